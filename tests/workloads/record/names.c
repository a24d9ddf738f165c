// Sleeps under awkward thread names.
#include "timed.h"

FRAME void *named(void *name) {
    name_thread(name);
    sleep_ms(100);
    return NULL;
}

FRAME void before_rename(void) { sleep_ms(100); }

FRAME void after_rename(void) { sleep_ms(100); }

int main(void) {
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
