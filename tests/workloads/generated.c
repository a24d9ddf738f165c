// Makes code at run time as a JIT compiler does, and says "ready ADDRESS SIZE" of it in hex. Then
// for each line of input it sleeps 100 ms under main;(that code);nap. It writes no perf map.
#include "waits.h"
#include <sys/mman.h>

// Sets up a frame and calls its first argument.
#ifdef __x86_64__
static const uint8_t code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
static const uint32_t code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

FRAME void nap(void) { sleep_ms(100); }

int main(void) {
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    char *page = mmap(NULL, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, page + sizeof code);
    printf("ready %lx %zx\n", (unsigned long)page, sizeof code);
    fflush(stdout);
    while (await_go()) {
        ((void (*)(void (*)(void)))page)(nap);
        say("slept");
    }
}
