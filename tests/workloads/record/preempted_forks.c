// usage: preempted_forks THREADS. Has the kernel skip its hooks for new threads, where they can be
// preempted. On one CPU, a thread of the least weight starts threads without pause, and another
// interrupts it again and again to start a timed thread, which lives for two seconds.
#include "timed.h"

static _Atomic int done;

static void *nothing(void *unused) { return unused; }

static void *churn(void *unused) {
    name_thread("churn");
    CHECK(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}) == 0);
    while (!done) pthread_join(start_thread(nothing, NULL), NULL);
    return unused;
}

static void live(void) { sleep_ms(2000); }

int main(int argc, char **argv) {
    CHECK(argc == 2);
    int count = atoi(argv[1]);
    struct timed *threads = calloc(count, sizeof *threads);
    pin(0, 0);
    pthread_t churner = start_thread(churn, NULL);
    for (int i = 0; i < count; i++) {
        sleep_us(1000 + i * 37 % 1000);
        threads[i] = (struct timed){.name = "late", .body = live};
        timed_start(&threads[i]);
    }
    done = 1;
    pthread_join(churner, NULL);
    for (int i = 0; i < count; i++) timed_join(&threads[i]);
}
