// Sleeps under main;outer;middle;inner, and in a thread under worker;middle;inner.
// With an argument, both say "ready" and then sleep for good.
#include "waits.h"

static long ms = 30;

FRAME void inner(void) {
    struct timespec length = {ms / 1000, ms % 1000 * 1000000};
    while (nanosleep(&length, &length) != 0) {}
}

FRAME void middle(void) { inner(); }

FRAME void outer(void) { middle(); }

FRAME void *worker(void *unused) {
    middle();
    return unused;
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) ms = 3600 * 1000;
    pthread_t thread = start_thread(worker, NULL);
    if (argc > 1) say("ready");
    outer();
    CHECK(pthread_join(thread, NULL) == 0);
}
