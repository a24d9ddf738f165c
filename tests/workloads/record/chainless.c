// Sleeps by a raw system call, in code with no unwind table and with wild stack and frame pointers.
#include "timed.h"

void raw_sleep(const struct timespec *length, long number, uintptr_t stack_mask);

__asm__(".text\n.globl raw_sleep\n.type raw_sleep, %function\nraw_sleep:\n"
#if defined(__x86_64__)
        "push %rbp; mov $0x11, %rbp; mov %rsi, %rax; xor %esi, %esi; xor %rdx, %rsp\n"
        "syscall\n"
        "xor %rdx, %rsp; pop %rbp; ret\n"
#else
        "stp x29, x30, [sp, -16]!; mov x29, 0x11; mov x30, 0x11; mov x8, x1; mov x1, 0\n"
        "mov x3, sp; eor x3, x3, x2; mov sp, x3; svc 0\n"
        "eor x3, x3, x2; mov sp, x3; ldp x29, x30, [sp], 16; ret\n"
#endif
        ".size raw_sleep, . - raw_sleep\n");

int main(void) {
    const struct timespec length = {0, 30000000};
    TIMED("raw_sleep", for (int i = 0; i < 10; i++) raw_sleep(&length, SYS_nanosleep, 1UL << 46));
}
