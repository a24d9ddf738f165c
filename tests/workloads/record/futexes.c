// usage: futexes SCENE. Threads that wait on futexes for good. It says "ready", with the address of
// the futex where the scene has one.
//
//   timed   "left" and "right" deadlock in pthread_mutex_timedlock
//   list    "lister" waits in futex_waitv, and "napper" does so for 10 ms at a time
//   arena   "starved" waits for a malloc arena's lock, which "hoarder" holds
#include "../waits.h"
#include <linux/futex.h>
#include <malloc.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both;
static uint32_t word;

static void *take_both(void *side) {
    name_thread(side ? "right" : "left");
    pthread_mutex_lock(&locks[side != NULL]);
    pthread_barrier_wait(&both);
    pthread_mutex_timedlock(&locks[side == NULL], &(struct timespec){time(NULL) + 3600, 0});
    return NULL;
}

static void *wait_on_list(void *napping) {
    struct futex_waitv list = {.uaddr = (uintptr_t)&word, .flags = FUTEX_32 | FUTEX_PRIVATE_FLAG};
    name_thread(napping ? "napper" : "lister");
    for (;;) {
        int64_t end = clock_ns(CLOCK_MONOTONIC) + 10000000;
        struct timespec limit = {end / 1000000000, end % 1000000000};
        syscall(SYS_futex_waitv, &list, 1, 0, napping ? &limit : NULL, CLOCK_MONOTONIC);
        CHECK(errno == ETIMEDOUT);
    }
    return NULL;
}

static ssize_t hang(void *cookie, const char *bytes, size_t size) {
    (void)cookie, (void)bytes;
    pthread_barrier_wait(&both);
    pause();
    return size;
}

// malloc_stats prints while it holds the arena's lock.
static void *hoard(void *unused) {
    name_thread("hoarder");
    malloc_stats();
    return unused;
}

static void *starve(void *unused) {
    name_thread("starved");
    pthread_barrier_wait(&both);
    return malloc(100000) ?: unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && pthread_barrier_init(&both, NULL, 2) == 0);
    setvbuf(stdout, NULL, _IONBF, 0);
    if (strcmp(argv[1], "timed") == 0) {
        start_thread(take_both, NULL);
        start_thread(take_both, &word);
    } else if (strcmp(argv[1], "list") == 0) {
        start_thread(wait_on_list, NULL);
        start_thread(wait_on_list, &word);
    } else {
        mallopt(M_ARENA_MAX, 1);
        stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = hang});
        setvbuf(stderr, NULL, _IONBF, 0);
        start_thread(starve, NULL);
        // Small blocks that are freed set the field of the arena that a mutex has its owner in.
        void *volatile blocks[32];
        for (int i = 0; i < 32; i++) blocks[i] = malloc(24);
        for (int i = 0; i < 32; i++) free(blocks[i]);
        start_thread(hoard, NULL);
    }
    sleep_ms(300);
    printf("ready %p\n", (void *)&word);
    await_go();
    _exit(0);
}
