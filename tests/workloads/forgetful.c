// A library to preload. At SIGUSR1 its process loses the pages of its read-only files, as it does
// when memory is short, and says "forgot".
#include "waits.h"
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>

static sem_t asked;

static void ask(int signal) {
    (void)signal;
    sem_post(&asked);
}

static void forget(void) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    unsigned long start = 0, end = 0, from, to, inode = 0, written;
    char line[4096], access[5] = "";
    CHECK(maps);
    while (fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%lx-%lx %4s %*s %*s %lu", &from, &to, access, &inode) == 4)
            start = from, end = to;
        else if (sscanf(line, "Anonymous: %lu", &written) == 1 && !written && inode && access[1] == '-')
            CHECK(madvise((void *)start, end - start, MADV_DONTNEED) == 0);
    }
    fclose(maps);
}

static void *serve(void *unused) {
    while (sem_wait(&asked) != 0) {}
    forget();
    say("forgot");
    return unused;
}

__attribute__((constructor)) static void begin(void) {
    sem_init(&asked, 0, 0);
    signal(SIGUSR1, ask);
    start_thread(serve, NULL);
}
