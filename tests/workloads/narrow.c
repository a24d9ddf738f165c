// A 32-bit program without a C library. It sleeps for 300 ms, and prints for how many microseconds
// it was off its CPU meanwhile.
enum { EXIT = 1, WRITE = 4, NANOSLEEP = 162, CLOCK_GETTIME = 265 };
enum { MONOTONIC = 1, THREAD_CPUTIME = 3 };

#define HELPER static inline __attribute__((always_inline))

HELPER void call(long number, long first, const void *second, long third) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
}

HELPER unsigned long clock_us(long clock) {
    unsigned long now[2] = {0};
    call(CLOCK_GETTIME, clock, now, 0);
    return now[0] * 1000000 + now[1] / 1000;
}

void _start(void) {
    long pause[2] = {0, 300000000};
    char digits[10];
    // In this order, the time between two readings never counts as waited.
    unsigned long ran = clock_us(THREAD_CPUTIME), waited = -clock_us(MONOTONIC);
    call(NANOSLEEP, (long)pause, 0, 0);
    waited += clock_us(MONOTONIC);
    waited -= clock_us(THREAD_CPUTIME) - ran;
    for (int place = sizeof digits; place--; waited /= 10) digits[place] = '0' + waited % 10;
    call(WRITE, 1, digits, sizeof digits);
    call(EXIT, 0, 0, 0);
}
