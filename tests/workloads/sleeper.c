// usage: sleeper COUNT MILLISECONDS. Sleeps under main;outer;inner and prints "sleeper".
#include "waits.h"

FRAME void inner(long ms) { sleep_ms(ms); }

FRAME void outer(long ms) { inner(ms); }

int main(int argc, char **argv) {
    CHECK(argc == 3);
    struct stopwatch watch = {0};
    stopwatch_start(&watch);
    for (int left = atoi(argv[1]); left > 0; left--) outer(atol(argv[2]));
    stopwatch_stop(&watch);
    stopwatch_print(&watch, "sleeper");
}
