// usage: yardstick CPU. Does a little fixed work on that CPU a hundred times a second. At each go it
// prints "lap N NANOSECONDS", the CPU time that the work has taken on average since the last one.
#include "waits.h"
#include <poll.h>

int main(int argc, char **argv) {
    int own[2];
    CHECK(argc == 2 && pipe(own) == 0);
    pin(0, atoi(argv[1]));
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    for (long lap = 0;; lap++) {
        int64_t spent = 0, times = 0;
        do {
            int64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
            char byte = 0;
            for (int i = 0; i < 400; i++)
                CHECK(write(own[1], &byte, 1) == 1 && read(own[0], &byte, 1) == 1);
            spent += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
            times++;
        } while (poll(&input, 1, 10) == 0);
        if (!await_go()) return 0;
        printf("lap %ld %lld\n", lap, (long long)(spent / times));
        fflush(stdout);
    }
}
