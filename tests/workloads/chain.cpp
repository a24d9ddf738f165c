// Sleeps under main, app::outer, a destructor and app::inner while an exception is in flight.
#include "waits.h"

namespace app {

FRAME void inner() { sleep_ms(30); }

struct Middle {
    FRAME ~Middle() { inner(); }
};

// The destructor runs from a landing pad, which compilers move out of the function's body.
FRAME void outer() {
    Middle middle;
    if (getpid() > 0) throw 1;
}

} // namespace app

int main() {
    try {
        app::outer();
    } catch (int) {
    }
}
