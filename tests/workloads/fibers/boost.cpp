// usage: boost MS COUNT. Sleeps COUNT times, each time in a new fiber of Boost.Context.
#include "../waits.h"
#include <boost/context/fiber.hpp>

using boost::context::fiber;

extern "C" FRAME void inner(long ms) { sleep_ms(ms); }

int main(int argc, char **argv) {
    CHECK(argc == 3);
    long ms = atol(argv[1]);
    say("ready");
    for (long left = atol(argv[2]); left > 0; left--) {
        fiber([ms](fiber &&caller) {
            inner(ms);
            return std::move(caller);
        }).resume();
    }
}
