// Sleeps under a method of a class template in a namespace.
#include "waits.h"

namespace shop {
template <typename Item> struct Queue {
    FRAME void take(const Item &ms) { sleep_ms(ms); }
};
} // namespace shop

int main() { shop::Queue<long>().take(100); }
