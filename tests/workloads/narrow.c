// A 32-bit program without a C library. It sleeps for 300 ms.
void _start(void) {
    long pause[2] = {0, 300000000}, result;
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(162), "b"(pause), "c"(0) : "memory");
    __asm__ volatile("int $0x80" : : "a"(1), "b"(0));
}
