// usage: pingpong MILLISECONDS CPU. Two threads on one CPU pass a byte through pipes, 20 frames
// deep. After "ready" and a go, it prints "cost CPU_NANOSECONDS SWITCHES".
#include "waits.h"

enum { DEPTH = 20 };

static int ping[2], pong[2];
static long milliseconds;

static int64_t switches(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

FRAME void serve(void) {
    char byte = 0;
    int64_t end = clock_ns(CLOCK_MONOTONIC) + milliseconds * 1000000;
    while (clock_ns(CLOCK_MONOTONIC) < end)
        for (int i = 0; i < 256; i++)
            CHECK(write(ping[1], &byte, 1) == 1 && read(pong[0], &byte, 1) == 1);
    close(ping[1]);
}

FRAME void answer(void) {
    char byte;
    while (read(ping[0], &byte, 1) == 1) CHECK(write(pong[1], &byte, 1) == 1);
}

FRAME void descend(int depth, void (*play)(void)) {
    if (depth > 1) descend(depth - 1, play);
    else play();
}

FRAME void *partner(void *unused) {
    descend(DEPTH, answer);
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 3 && pipe(ping) == 0 && pipe(pong) == 0);
    milliseconds = atol(argv[1]);
    pin(0, atoi(argv[2]));
    pthread_t thread = start_thread(partner, NULL);
    say("ready");
    await_go();

    int64_t cpu = clock_ns(CLOCK_PROCESS_CPUTIME_ID), switched = switches();
    descend(DEPTH, serve);
    pthread_join(thread, NULL);
    printf("cost %lld %lld\n", (long long)(clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu),
           (long long)(switches() - switched));
    fflush(stdout);
    // offcputime can name frames only while their process lives.
    await_go();
}
