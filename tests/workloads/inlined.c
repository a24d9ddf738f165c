// Says "ready", then sleeps 100 ms for each line of input, under main;holder;middle;leaf. The
// last two are inlined. With an argument it sleeps once and exits.
#include "waits.h"

HELPER void leaf(void) {
    usleep(100 * 1000); // in leaf
}

HELPER void middle(void) {
    leaf(); // in middle
}

static FRAME void holder(void) {
    middle(); // in holder
    __asm__ volatile("");
}

int main(int argc, char **argv) {
    (void)argv;
    say("ready");
    while (argc > 1 || await_go()) {
        holder();
        say("slept");
        if (argc > 1) break;
    }
}
