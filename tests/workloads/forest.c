// usage: forest STACKS WAITS. Sleeps briefly WAITS times, under STACKS call paths in turn.
#include "waits.h"

enum { DEPTH = 9 };

HELPER void descend(unsigned path, int depth);

FRAME void north(unsigned path, int depth) { descend(path, depth); }

FRAME void east(unsigned path, int depth) { descend(path, depth); }

FRAME void south(unsigned path, int depth) { descend(path, depth); }

FRAME void west(unsigned path, int depth) { descend(path, depth); }

HELPER void descend(unsigned path, int depth) {
    static void (*const ways[])(unsigned, int) = {north, east, south, west};
    if (depth == 0) sleep_us(20);
    else ways[path % 4](path / 4, depth - 1);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    long stacks = atol(argv[1]), waits = atol(argv[2]);
    CHECK(stacks > 0 && stacks <= 1 << 2 * DEPTH);
    CHECK(prctl(PR_SET_TIMERSLACK, 1) == 0);
    for (long i = 0; i < waits; i++) descend(i % stacks, DEPTH);
}
