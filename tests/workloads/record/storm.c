// usage: storm forks|threads|one-pid COUNT. After "ready", each go starts COUNT short lives, timed
// as in timed.h, and then it says "wave N". Those that share one pid are "even" and "odd" in turn.
#include "timed.h"
#include <linux/sched.h>
#include <signal.h>
#include <sys/wait.h>

enum { AT_ONCE = 20 };

// A thread has its name for longer than this stopwatch runs, and for less than that of timed.h.
HELPER void nap_once(long us, const char *label) {
    struct stopwatch watch = {0};
    stopwatch_start(&watch);
    block_us(us);
    stopwatch_stop(&watch);
    name_thread("done");
    stopwatch_print(&watch, label);
}

FRAME void nap(void) { nap_once(10000, "nap of even"); }

FRAME void long_nap(void) { nap_once(30000, "nap of odd"); }

// Zero asks for any pid.
static void fork_timed(struct timed *timed, pid_t pid) {
    struct clone_args arguments = {.exit_signal = SIGCHLD};
    if (pid) arguments.set_tid = (uintptr_t)&pid, arguments.set_tid_size = 1;
    timed->created_ns = clock_ns(CLOCK_MONOTONIC);
    pid_t child = syscall(SYS_clone3, &arguments, sizeof arguments);
    CHECK(child >= 0);
    if (child == 0) {
        timed_main(timed);
        _exit(0);
    }
    timed->tid = child;
}

static void reap_timed(struct timed *timed) {
    CHECK(waitpid(timed->tid, NULL, 0) == timed->tid);
    timed_print_life(timed);
}

static void wave(const char *kind, long count) {
    static pid_t shared;
    int threads = strcmp(kind, "threads") == 0, one_pid = strcmp(kind, "one-pid") == 0;
    int at_once = one_pid ? 1 : AT_ONCE;
    struct timed lives[AT_ONCE];
    for (long done = 0; done < count; done += at_once) {
        for (int i = 0; i < at_once; i++) {
            lives[i] = (struct timed){.name = "even", .body = nap};
            if ((done + i) % 2) lives[i] = (struct timed){.name = "odd", .body = long_nap};
            threads ? timed_start(&lives[i]) : fork_timed(&lives[i], shared);
        }
        if (one_pid) shared = lives[0].tid;
        for (int i = 0; i < at_once; i++) threads ? timed_join(&lives[i]) : reap_timed(&lives[i]);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    say("ready");
    for (int waves = 1; await_go(); waves++) {
        wave(argv[1], atol(argv[2]));
        printf("wave %d\n", waves);
        fflush(stdout);
    }
}
