// Built twice, with another NAME and LOCALS: the same addresses, but other names and frame sizes.
// As a program, it then executes its arguments.
#include "waits.h"

FRAME void NAME(void) {
    volatile char locals[LOCALS];
    locals[0] = 0;
    for (int left = 20; left > 0; left--) sleep_ms(5 + locals[0]);
}

int main(int argc, char **argv) {
    NAME();
    if (argc > 1) CHECK(execv(argv[1], argv + 1) == 0);
}
