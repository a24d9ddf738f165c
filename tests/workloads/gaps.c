// usage: gaps MILLISECONDS. After "go" it reads the clock for so long, and prints "lost NS OF": how
// much of that went by in gaps of 1 to 200 µs, which interrupts take, and the whole.
#include "waits.h"

int main(int count, char **arguments) {
    CHECK(count == 2);
    pin(0, sched_getcpu());
    say("ready");
    await_go();
    int64_t start = clock_ns(CLOCK_MONOTONIC), last = start, lost = 0;
    while (last - start < atol(arguments[1]) * 1000000) {
        int64_t now = clock_ns(CLOCK_MONOTONIC);
        if (now - last > 1000 && now - last < 200000) lost += now - last;
        last = now;
    }
    printf("lost %lld %lld\n", (long long)lost, (long long)(last - start));
    fflush(stdout);
    await_go();
}
