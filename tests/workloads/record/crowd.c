// usage: crowd THREADS. Says "ready" once that many threads idle, until standard input closes.
#include "../waits.h"

static pthread_barrier_t all_started;

FRAME void *idle(void *unused) {
    pthread_barrier_wait(&all_started);
    for (;;) pause();
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && pthread_barrier_init(&all_started, NULL, atoi(argv[1]) + 1) == 0);
    for (int left = atoi(argv[1]); left > 0; left--) start_thread(idle, NULL);
    pthread_barrier_wait(&all_started);
    say("ready");
    await_go();
}
