// Sleeps under awkward thread names.
#include "timed.h"

FRAME void *named(void *name) {
    name_thread(name);
    sleep_ms(100);
    return NULL;
}

FRAME void before_rename(void) { sleep_ms(100); }

FRAME void after_rename(void) { sleep_ms(100); }

FRAME void *christened(void *unused) {
    name_thread("unborn");
    sleep_ms(1500);
    return unused;
}

int main(int count, char **arguments) {
    (void)arguments;
    // With any argument, a thread is renamed by another, halfway through its one wait.
    if (count > 1) {
        pthread_t sleeper = start_thread(christened, NULL);
        sleep_ms(700);
        pthread_setname_np(sleeper, "christened");
        return pthread_join(sleeper, NULL);
    }
    pthread_t invalid = start_thread(named, "bad\xff" "byte");
    // The kernel keeps 15 bytes, which ends this name inside the é.
    pthread_t cut = start_thread(named, "fourteen-bytes\xc3\xa9");
    name_thread("a-rather-long-1");
    before_rename();
    name_thread("ab");
    after_rename();
    pthread_join(invalid, NULL);
    pthread_join(cut, NULL);
}
