// usage: holder ROUNDS MILLISECONDS NAME...
//
// In each round the main thread sleeps with a mutex held, and one thread for each NAME waits for
// it. The first of them prints its waits for the mutex as "waiter". Two more threads are idle.
#include "waits.h"
#include <semaphore.h>

enum { MOST_WAITERS = 16 };

static pthread_mutex_t contended = PTHREAD_MUTEX_INITIALIZER;
static sem_t turns[MOST_WAITERS], done;
static char **names;
static long rounds;

FRAME void take_lock(void) { pthread_mutex_lock(&contended); }

FRAME void release_lock(void) { pthread_mutex_unlock(&contended); }

FRAME void hold_lock(long ms) { sleep_ms(ms); }

FRAME void *wait_in_turn(void *turn) {
    struct stopwatch watch = {0};
    name_thread(names[(sem_t *)turn - turns]);
    for (long round = 0; round < rounds; round++) {
        sem_wait(turn);
        stopwatch_start(&watch);
        take_lock();
        stopwatch_stop(&watch);
        release_lock();
        sem_post(&done);
    }
    if (turn == turns) stopwatch_print(&watch, "waiter");
    return NULL;
}

FRAME void *park(void *unused) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    name_thread("parked");
    pthread_mutex_lock(&mutex);
    while (pthread_cond_wait(&never, &mutex) == 0) {}
    return unused;
}

int main(int argc, char **argv) {
    int count = argc - 3;
    CHECK(count > 0 && count <= MOST_WAITERS);
    rounds = atol(argv[1]);
    names = argv + 3;
    pthread_t waiters[MOST_WAITERS];
    sem_init(&done, 0, 0);
    for (int i = 0; i < 2; i++) start_thread(park, NULL);
    for (int i = 0; i < count; i++) {
        sem_init(&turns[i], 0, 0);
        waiters[i] = start_thread(wait_in_turn, &turns[i]);
    }
    say("ready");
    for (long round = 0; round < rounds; round++) {
        take_lock();
        for (int i = 0; i < count; i++) sem_post(&turns[i]);
        hold_lock(atol(argv[2]));
        release_lock();
        for (int i = 0; i < count; i++) sem_wait(&done);
    }
    for (int i = 0; i < count; i++) pthread_join(waiters[i], NULL);
}
