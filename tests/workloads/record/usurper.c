// A thread that is not the leader sleeps and then execs, which ends the leader and gives the thread
// its id. The new program sleeps too. Each prints its own sleep, and the leader's life at most.
#include "timed.h"

static char *program;
static char born[32];

FRAME void before_exec(void) { block_us(300000); }

FRAME void after_exec(void) { block_us(600000); }

FRAME void lead(void) { pause(); }

static void *usurp(void *unused) {
    TIMED("before_exec", before_exec());
    CHECK(execl(program, program, born, NULL) == 0);
    return unused;
}

int main(int argc, char **argv) {
    if (argc == 2) {
        long long life = clock_ns(CLOCK_MONOTONIC) - atoll(argv[1]);
        printf("waited %d %d %lld 0 lead at most\n", getpid(), getpid(), life);
        TIMED("after_exec", after_exec());
        return 0;
    }
    program = argv[0];
    snprintf(born, sizeof born, "%lld", (long long)clock_ns(CLOCK_MONOTONIC));
    start_thread(usurp, NULL);
    lead();
}
