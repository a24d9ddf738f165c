// usage: spawner PER_SECOND MILLISECONDS COMMAND... After "ready" and a go, it starts the command
// at that rate, then prints "started COUNT CPU_NANOSECONDS", its children's time included.
#include "waits.h"
#include <fcntl.h>
#include <sys/wait.h>

static int64_t cpu_ns(int who) {
    struct rusage usage;
    getrusage(who, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000000LL +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000LL;
}

int main(int argc, char **argv) {
    CHECK(argc > 3);
    long rate = atol(argv[1]), count = rate * atol(argv[2]) / 1000;
    say("ready");
    await_go();

    int64_t start = clock_ns(CLOCK_MONOTONIC);
    for (long i = 0; i < count; i++) {
        int64_t early = start + i * 1000000000LL / rate - clock_ns(CLOCK_MONOTONIC);
        if (early > 0) sleep_us(early / 1000);
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
            CHECK(execv(argv[3], argv + 3) == 0);
        }
        while (waitpid(-1, NULL, WNOHANG) > 0) {}
    }
    while (wait(NULL) > 0) {}
    printf("started %ld %lld\n", count, (long long)(cpu_ns(RUSAGE_SELF) + cpu_ns(RUSAGE_CHILDREN)));
}
