// A hang on demand. At each "go" the main thread takes a lock that "victim" then waits for, and
// at the next it lets go, whereupon victim prints its wait as "hang".
#include "waits.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

FRAME void serve_request(void) {
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
}

FRAME void hold_lock(void) { await_go(); }

FRAME int stay_calm(void) { return await_go(); }

static void *victim(void *unused) {
    name_thread("victim");
    struct stopwatch watch = {0};
    say("hanging");
    stopwatch_start(&watch);
    serve_request();
    stopwatch_stop(&watch);
    stopwatch_print(&watch, "hang");
    return unused;
}

int main(void) {
    printf("ready %p\n", (void *)&lock);
    fflush(stdout);
    while (stay_calm()) {
        pthread_mutex_lock(&lock);
        pthread_t thread = start_thread(victim, NULL);
        hold_lock();
        pthread_mutex_unlock(&lock);
        pthread_join(thread, NULL);
    }
}
