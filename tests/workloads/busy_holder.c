// usage: busy_holder compute|sleep. `holder` spends 50 ms at a time with a lock that `waiter` wants.
#include "waits.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

FRAME void rebuild_index(void) { spin_us(50 * 1000); }

static void *waiter(void *unused) {
    name_thread("waiter");
    for (;;) {
        pthread_mutex_lock(&lock);
        pthread_mutex_unlock(&lock);
        sleep_ms(2);
    }
    return unused;
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    start_thread(waiter, NULL);
    name_thread("holder");
    for (int round = 0; round < 20; round++) {
        pthread_mutex_lock(&lock);
        if (strcmp(arguments[1], "compute") == 0) rebuild_index();
        else sleep_ms(50);
        pthread_mutex_unlock(&lock);
        sleep_ms(1);
    }
}
