// Waits for different lengths and in different states, and prints each under its function's name.
#include "timed.h"
#include <signal.h>
#include <sys/wait.h>

FRAME void many_short(void) {
    for (int i = 0; i < 50; i++) block_us(2000);
}

FRAME void one_long(void) { block_us(400000); }

static int sleep_and_exit(void *unused) {
    sleep_ms(300);
    return unused != NULL;
}

// The parent of a vfork waits uninterruptibly, with no disk involved.
FRAME void in_vfork(void) {
    static char stack[1 << 16] __attribute__((aligned(16)));
    CHECK(clone(sleep_and_exit, stack + sizeof stack, CLONE_VFORK | SIGCHLD, NULL) > 0);
}

FRAME void stopped(void) { raise(SIGSTOP); }

static pid_t start_resumer(void) {
    pid_t parent = getpid(), child = fork();
    CHECK(child >= 0);
    while (child == 0) {
        sleep_ms(100);
        if (kill(parent, SIGCONT) != 0) _exit(0);
    }
    return child;
}

int main(void) {
    TIMED("many_short", many_short());
    TIMED("one_long", one_long());
    TIMED("in_vfork", in_vfork());
    pid_t resumer = start_resumer();
    TIMED("stopped", stopped());
    kill(resumer, SIGKILL);
    while (wait(NULL) > 0) {}
}
