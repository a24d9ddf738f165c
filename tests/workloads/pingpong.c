// usage: pingpong CPU [MILLISECONDS]. After "ready" and a go, two threads on that CPU pass a byte
// through pipes, 20 frames deep.
#include "waits.h"

enum { DEPTH = 20 };

static int ping[2], pong[2];
static int64_t milliseconds;

FRAME void serve(void) {
    char byte = 0;
    int64_t end = clock_ns(CLOCK_MONOTONIC) + milliseconds * 1000000;
    while (clock_ns(CLOCK_MONOTONIC) < end)
        for (int i = 0; i < 256; i++)
            CHECK(write(ping[1], &byte, 1) == 1 && read(pong[0], &byte, 1) == 1);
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
    CHECK(argc >= 2 && pipe(ping) == 0 && pipe(pong) == 0);
    milliseconds = argc > 2 ? atol(argv[2]) : INT32_MAX;
    pin(0, atoi(argv[1]));
    start_thread(partner, NULL);
    say("ready");
    await_go();
    descend(DEPTH, serve);
}
