// usage: sleepers THREADS MICROSECONDS. Threads that sleep that long, again and again. It says
// "ready" once they all do.
#include "../waits.h"

static void *doze(void *microseconds) {
    for (;;) sleep_us((long)microseconds);
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    for (int i = 0; i < atoi(argv[1]); i++) start_thread(doze, (void *)atol(argv[2]));
    say("ready");
    await_go();
}
