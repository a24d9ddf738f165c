// After "ready" and a go, a thread naps for ever, and the main one waits uninterruptibly from
// "waiting" until the next go. Then it says "done" and waits for another.
#include "../waits.h"
#include <signal.h>

FRAME void *nap(void *unused) {
    for (;;) sleep_ms(5);
    return unused;
}

static int hold_parent(void *unused) {
    say("waiting");
    await_go();
    return unused != NULL;
}

FRAME void in_vfork(void) {
    static char stack[1 << 16] __attribute__((aligned(16)));
    CHECK(clone(hold_parent, stack + sizeof stack, CLONE_VFORK | SIGCHLD, NULL) > 0);
}

int main(void) {
    say("ready");
    await_go();
    start_thread(nap, NULL);
    in_vfork();
    say("done");
    await_go();
}
