// Says "ready TID" with a thread, a child and a grandchild. A go starts one more of each, and it
// says "grown". All end when standard input closes.
#include "../waits.h"
#include <signal.h>

static int arrivals[2];

static void *rest(void *name) {
    name_thread(name);
    sleep_ms(10);
    pid_t tid = syscall(SYS_gettid);
    CHECK(write(arrivals[1], &tid, sizeof tid) == sizeof tid);
    for (;;) pause();
    return NULL;
}

static pid_t await_arrival(void) {
    pid_t tid;
    CHECK(read(arrivals[0], &tid, sizeof tid) == sizeof tid);
    return tid;
}

static int in_child(void) {
    pid_t child = fork();
    CHECK(child >= 0 && (child > 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) == 0));
    return child == 0;
}

static pid_t grow(char *thread, char *child, char *grandchild) {
    if (in_child()) rest(in_child() ? grandchild : child);
    await_arrival();
    await_arrival();
    start_thread(rest, thread);
    return await_arrival();
}

int main(void) {
    CHECK(pipe(arrivals) == 0);
    printf("ready %d\n", grow("old-thread", "old-child", "old-grandchild"));
    fflush(stdout);
    if (!await_go()) return 0;
    grow("new-thread", "new-child", "new-grandchild");
    say("grown");
    await_go();
}
