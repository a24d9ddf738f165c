// usage: successor library|fork|pid FIRST SECOND. Runs two builds of twin.c, one in the other's
// place. With fork, a child calls the second library at once after its parent has loaded it.
#include "waits.h"
#include <dlfcn.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/wait.h>

static int forks;

HELPER void *call_library(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library != NULL);
    void (*function)(void) = dlsym(library, name);
    pid_t child = forks ? fork() : 0;
    if (child) CHECK(waitpid(child, NULL, 0) == child);
    else function();
    dlclose(library);
    return function;
}

FRAME void *load_first(const char *path) { return call_library(path, "first"); }

FRAME void *load_second(const char *path) { return call_library(path, "second"); }

// Zero asks for any pid.
HELPER pid_t run_as(pid_t pid, char *path) {
    struct clone_args arguments = {.exit_signal = SIGCHLD};
    if (pid) arguments.set_tid = (uintptr_t)&pid, arguments.set_tid_size = 1;
    pid_t child = syscall(SYS_clone3, &arguments, sizeof arguments);
    if (child == 0) CHECK(execv(path, (char *[]){path, NULL}) == 0);
    CHECK(child > 0 && waitpid(child, NULL, 0) == child);
    return child;
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    if (strcmp(argv[1], "pid") != 0) {
        void *address = load_first(argv[2]);
        forks = strcmp(argv[1], "fork") == 0;
        CHECK(load_second(argv[3]) == address);
    } else {
        pid_t pid = run_as(0, argv[2]);
        CHECK(run_as(pid, argv[3]) == pid);
    }
}
