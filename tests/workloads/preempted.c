// Two threads share one CPU and stop each other at any instruction: in libc, the PLT and the vDSO.
#include "waits.h"

static int compare(const void *a, const void *b) { return strcmp(a, b); }

FRAME void busy(void) {
    char words[16][24];
    for (int i = 0; i < 16; i++) {
        for (int reads = 0; reads < 8; reads++) clock_ns(CLOCK_MONOTONIC);
        snprintf(words[i], sizeof words[i], "%x", (unsigned)clock_ns(CLOCK_MONOTONIC) * 2654435761u);
    }
    qsort(words, 16, sizeof *words, compare);
}

static volatile int done;

// Each wakeup preempts the other thread, far more often than the tick would.
FRAME void *interrupter(void *unused) {
    name_thread("interrupter");
    for (int left = 1500; left > 0; left--) sleep_us(300);
    done = 1;
    return unused;
}

int main(void) {
    pin(0, sched_getcpu());
    pthread_t thread = start_thread(interrupter, NULL);
    while (!done) busy();
    CHECK(pthread_join(thread, NULL) == 0);
}
