// Runs once through frames of many shapes, for a test that stops at every instruction.
#include "waits.h"
#include <alloca.h>
#include <signal.h>

static volatile long sink;

FRAME long leaf(long n) { return sink + n; }

FRAME long many_registers(long a, long b, long c) {
    long d = leaf(a), e = leaf(b), f = leaf(c), g = leaf(d + e);
    return leaf(a * b + c * d + e * f + g) + a + b + c + d + e + f + g;
}

FRAME long stack_arguments(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
    return leaf(a + b + c + d + e + f + g + h) + i;
}

FRAME long with_alloca(long size) {
    volatile char *bytes = alloca(size);
    bytes[0] = 1;
    return many_registers(size, 2, 3) + bytes[0];
}

FRAME long over_aligned(long size) {
    _Alignas(256) volatile char aligned[256];
    volatile char *bytes = alloca(size);
    aligned[sink] = bytes[0] = 1;
    return stack_arguments(1, 2, 3, 4, 5, 6, 7, 8, size) + aligned[sink] + bytes[0];
}

FRAME long huge(long n) {
    volatile char bytes[70000];
    bytes[n] = 1;
    return with_alloca(n) + bytes[n];
}

FRAME long tail_call(long n) { return n > 5 ? huge(n) : leaf(n); }

FRAME long recursive(long depth) { return depth ? leaf(recursive(depth - 1)) : tail_call(100); }

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

FRAME void through_libc(void) {
    int numbers[] = {3, 1, 2, 5, 4};
    char text[64];
    qsort(numbers, 5, sizeof *numbers, compare);
    snprintf(text, sizeof text, "%d %s %.2f", numbers[0], "two", 3.0 + sink);
    char *volatile copy = strdup(text);
    free(copy);
}

FRAME void handler(int signal) { sink = 0 * many_registers(signal, 1, 2); }

#ifdef __aarch64__
// qemu-user has no vDSO to return through, so this does what musl does.
void restorer(void);
__asm__(".text\n nop\n restorer: mov x8, #139\n svc #0");

FRAME void handle(int signal) {
    void *action[] = {handler, (void *)(0x04000000L | SA_SIGINFO), restorer, NULL};
    CHECK(syscall(SYS_rt_sigaction, signal, action, NULL, 8) == 0);
}
#else
FRAME void handle(int number) { signal(number, handler); }
#endif

FRAME __attribute__((noreturn)) void never_returns(long n) {
    sink = 0 * over_aligned(n);
    exit(0);
}

int main(void) {
    recursive(3);
    through_libc();
    handle(SIGUSR1);
    kill(getpid(), SIGUSR1);
    never_returns(40);
}
