// Works 1 ms and sleeps 3 ms in turn until it is killed. Ten times a second it prints
// "at WALL WAITED": the wall clock, and its waits so far, both in nanoseconds.
#include "waits.h"

FRAME void rest(void) { sleep_ms(3); }

int main(void) {
    int64_t start = clock_ns(CLOCK_MONOTONIC) - clock_ns(CLOCK_THREAD_CPUTIME_ID);
    for (;;) {
        long long waited = clock_ns(CLOCK_MONOTONIC) - clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
        printf("at %lld %lld\n", (long long)clock_ns(CLOCK_REALTIME), waited);
        fflush(stdout);
        for (int turn = 0; turn < 25; turn++) {
            spin_us(1000);
            rest();
        }
    }
}
