// The main thread sleeps 50 times on the CPU that "spinner" keeps busy, so its timer interrupts that one.
#include "record/timed.h"

static _Atomic int done;

static void *spin(void *unused) {
    name_thread("spinner");
    while (!done) {}
    return unused;
}

FRAME static void nap(void) { block_us(5000); }

int main(void) {
    pin(0, sched_getcpu());
    pthread_t spinner = start_thread(spin, NULL);
    for (int round = 0; round < 50; round++) nap();
    done = 1;
    pthread_join(spinner, NULL);
}
