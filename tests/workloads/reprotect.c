// Maps anonymous code over a file's, and then makes it executable again and again, and fresh pages
// too, as a JIT does. At each go it does that 100,000 times more, and says "round N".
#include "waits.h"
#include <fcntl.h>
#include <sys/mman.h>

enum { PAGE = 4096, TIMES = 100000, ROUNDS = 16 };

int main(void) {
    char *code = mmap(NULL, PAGE, PROT_EXEC, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), 0);
    int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    char *fresh = mmap(NULL, 2L * PAGE * TIMES * ROUNDS, PROT_NONE, anonymous, -1, 0);
    CHECK(code != MAP_FAILED && fresh != MAP_FAILED);
    say("ready");
    for (int round = 0; round < ROUNDS && await_go(); round++) {
        CHECK(mmap(code, PAGE, PROT_EXEC, anonymous | MAP_FIXED, -1, 0) == code);
        for (int i = 0; i < TIMES; i++, fresh += 2 * PAGE) {
            CHECK(mprotect(code, PAGE, PROT_WRITE) == 0 && mprotect(code, PAGE, PROT_EXEC) == 0);
            CHECK(mprotect(fresh, PAGE, PROT_EXEC) == 0 && mprotect(fresh, PAGE, PROT_NONE) == 0);
            // Slowly enough for the recorder to keep up, so that its queues stay short.
            if (i % 100 == 0) sleep_ms(2);
        }
        printf("round %d\n", round);
        fflush(stdout);
    }
}
