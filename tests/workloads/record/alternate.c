// usage: alternate SECONDS. Threads sleep 100 µs and 300 µs by turns, and print the time at each.
#include "../waits.h"

enum { THREADS = 16 };

static int64_t end;

FRAME void short_site(void) { sleep_us(100); }

FRAME void long_site(void) { sleep_us(300); }

static void *alternate(void *unused) {
    struct stopwatch at_short = {0}, at_long = {0};
    while (clock_ns(CLOCK_MONOTONIC) < end) {
        stopwatch_start(&at_short);
        short_site();
        stopwatch_stop(&at_short);
        stopwatch_start(&at_long);
        long_site();
        stopwatch_stop(&at_long);
    }
    stopwatch_print(&at_short, "short_site");
    stopwatch_print(&at_long, "long_site");
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    end = clock_ns(CLOCK_MONOTONIC) + atol(argv[1]) * 1000000000LL;
    pthread_t threads[THREADS];
    CHECK(prctl(PR_SET_TIMERSLACK, 1) == 0);
    for (int i = 0; i < THREADS; i++) threads[i] = start_thread(alternate, NULL);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}
