// Three threads share one CPU. `victim` and `hog` always compute. `sprinter` runs for 0.2 ms in
// every 5, so it often takes the CPU from the victim, and leaves it to the hog.
#include "waits.h"

static void *victim(void *unused) {
    name_thread("victim");
    spin_us(1000 * 1000);
    exit(0);
    return unused;
}

static void *hog(void *unused) {
    name_thread("hog");
    for (;;) spin_us(1000 * 1000);
    return unused;
}

int main(void) {
    pin(0, sched_getcpu());
    start_thread(victim, NULL);
    start_thread(hog, NULL);
    name_thread("sprinter");
    for (;;) {
        spin_us(200);
        sleep_ms(5);
    }
}
