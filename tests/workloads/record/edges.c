// Says "ready" with two threads asleep. On a go, one of them wakes and a third is born; then
// it says "changed". All sleep on until standard input closes.
#include "../waits.h"
#include <semaphore.h>

static sem_t arrived, alarm_clock;

FRAME void rest(void) {
    sem_post(&arrived);
    for (;;) pause();
}

FRAME void *throughout(void *unused) {
    name_thread("throughout");
    rest();
    return unused;
}

FRAME void doze(void) {
    sem_post(&arrived);
    sem_wait(&alarm_clock);
}

FRAME void *woken(void *unused) {
    name_thread("woken");
    doze();
    rest();
    return unused;
}

FRAME void *born(void *unused) {
    name_thread("born");
    rest();
    return unused;
}

static void await_two(const char *news) {
    sem_wait(&arrived);
    sem_wait(&arrived);
    say(news);
    await_go();
}

int main(void) {
    CHECK(sem_init(&arrived, 0, 0) == 0 && sem_init(&alarm_clock, 0, 0) == 0);
    start_thread(throughout, NULL);
    start_thread(woken, NULL);
    await_two("ready");
    sem_post(&alarm_clock);
    start_thread(born, NULL);
    await_two("changed");
}
