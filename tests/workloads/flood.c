// Threads on one CPU take many brief sleeps and then a longer one, for ever. It says "ready", and at a
// go "waited BRIEF LONGER": the nanoseconds that each kind has taken.
#include "waits.h"
#include <stdatomic.h>

enum { THREADS = 64, BRIEF_SLEEPS = 30 };

static atomic_llong in_brief, in_longer;

FRAME void brief(void) { sleep_ms(2); }

FRAME void longer(void) { sleep_ms(20); }

static void *alternate(void *unused) {
    for (;;) {
        int64_t start = clock_ns(CLOCK_MONOTONIC);
        for (int i = 0; i < BRIEF_SLEEPS; i++) brief();
        int64_t between = clock_ns(CLOCK_MONOTONIC);
        longer();
        in_brief += between - start;
        in_longer += clock_ns(CLOCK_MONOTONIC) - between;
    }
    return unused;
}

int main(void) {
    pin(0, sched_getcpu());
    for (int i = 0; i < THREADS; i++) start_thread(alternate, NULL);
    say("ready");
    await_go();
    printf("waited %lld %lld\n", in_brief, in_longer);
    fflush(stdout);
    await_go();
}
