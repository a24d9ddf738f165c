// usage: switchers MS COUNT STYLE... A thread for each STYLE sleeps COUNT times, each time in a new
// coroutine that begins in that style. With an MS of 0 it traps instead.
#include "../waits.h"
#include <sys/mman.h>

// Saves the registers that calls keep on this stack, and takes them from another.
void switch_stacks(void **from, void *to);
// Where a coroutine may return to, and ways to call the entry that is in a saved register. Tables
// that are "linked" say that the caller's frame is on another stack.
void finish(void), finish_linked(void);
void call_and_trap(void), call_and_leave(void), call_with_tables(void), call_linked(void);

#ifdef __x86_64__
struct saved {
    void *r15, *r14, *r13, *entry, *rbx, *rbp, *start;
};

__asm__(".text\n"
        "switch_stacks:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n"
        "finish: xor %edi, %edi; call leave_coroutine; hlt\n"
        "call_and_trap: call *%r12; ud2\n"
        "call_and_leave: call *%r12; call leave_coroutine\n"
        "call_with_tables: .cfi_startproc; call *%r12; ud2; .cfi_endproc\n"
        // DW_CFA_def_cfa_expression: the word that rbp points to
        "call_linked: .cfi_startproc; .cfi_escape 0x0f, 3, 0x76, 0, 0x06\n"
        "  call *%r12; ud2; .cfi_endproc\n"
        ".cfi_startproc; .cfi_signal_frame; jmp *%r12; finish_linked: int3; .cfi_endproc\n");
#else
struct saved {
    void *entry, *x20_to_x29[10], *link, *start, *padding;
};

__asm__(".text\n"
        "switch_stacks:\n"
        "  sub sp, sp, #112; stp x19, x20, [sp]; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]\n"
        "  stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]\n"
        "  str x30, [sp, #96]; mov x2, sp; str x2, [x0]; mov sp, x1\n"
        "  ldp x19, x20, [sp]; ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]\n"
        "  ldp x25, x26, [sp, #48]; ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]\n"
        "  ldr x2, [sp, #96]; add sp, sp, #112; ret x2\n"
        "finish: mov x0, #0; bl leave_coroutine; brk #0\n"
        "call_and_trap: blr x19; brk #0\n"
        "call_and_leave: blr x19; bl leave_coroutine\n"
        "call_with_tables: .cfi_startproc; blr x19; brk #0; .cfi_endproc\n"
        // DW_CFA_def_cfa_expression: the word that x29 points to
        "call_linked: .cfi_startproc; .cfi_escape 0x0f, 3, 0x8d, 0, 0x06; .cfi_offset x30, -8\n"
        "  blr x19; brk #0; .cfi_endproc\n"
        ".cfi_startproc; .cfi_signal_frame; br x19; finish_linked: brk #0; .cfi_endproc\n");
#endif

enum { STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10 };

#define GARBAGE ((void *)0xdeaddeaddeaddead)

static long sleep_length, count;
static volatile long sink;
static __thread void *scheduler, *coroutine;

FRAME void inner(void) {
    if (sleep_length == 0) __builtin_trap();
    sleep_ms(sleep_length);
}

FRAME void work(void) { inner(); }

FRAME __attribute__((used)) void leave_coroutine(void) { switch_stacks(&coroutine, scheduler); }

// Entries.

FRAME void returning(void) { work(); }

FRAME void leaving(void) {
    work();
    leave_coroutine();
}

FRAME void looping(void) {
    for (;;) {
        work();
        // Nothing in the code tells where this goes.
        void (*volatile yield)(void) = leave_coroutine;
        yield();
    }
}

// Too deep for a copy that starts at the innermost frame.
FRAME void roomy(int more) {
    volatile char bytes[10 << 10];
    bytes[sink] = 0;
    if (more) roomy(more - 1);
    else work();
    sink = bytes[sink];
}

FRAME void deep(void) {
    roomy(1);
    leave_coroutine();
}

// Its frame is larger than any copy.
FRAME void vast(void) {
    volatile char bytes[160 << 10];
    bytes[sink] = 0;
    work();
    leave_coroutine();
    sink = bytes[sink];
}

// Overwrites its return address for the time of the wait.
FRAME void damaging(void) {
    void *volatile *slot = (void **)__builtin_frame_address(0) + 1;
    static __thread void *volatile real;
    real = *slot;
    *slot = GARBAGE;
    work();
    *slot = real;
}

FRAME void damaged(void) {
    damaging();
    leave_coroutine();
}

// It copes with a stack that is not aligned.
#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
FRAME void aligning(void) {
    work();
    leave_coroutine();
}

static const struct style {
    const char *name;
    void (*entry)(void);
    // Either a trampoline calls the entry, or it is jumped to with this return address.
    void (*trampoline)(void);
    void *return_address;
    // The stack's memory ends where the return address would be.
    int no_slot;
    // The return address differs from one coroutine to the next.
    int varies;
} styles[] = {
    {"zero", looping, .return_address = NULL},
    {"label", returning, .return_address = finish},
    {"label_linked", leaving, .return_address = finish_linked},
    {"function", returning, .return_address = leave_coroutine},
    {"garbage", leaving, .return_address = GARBAGE},
    {"garbage_loop", looping, .return_address = GARBAGE},
    {"garbage_deep", deep, .return_address = GARBAGE, .varies = 1},
    {"no_slot", aligning, .return_address = GARBAGE, .no_slot = 1},
    {"trap", leaving, .trampoline = call_and_trap},
    {"leave", returning, .trampoline = call_and_leave},
    {"tables", leaving, .trampoline = call_with_tables},
    {"linked", leaving, .trampoline = call_linked},
    {"vast", vast, .return_address = finish},
    {"damaged", damaged, .return_address = finish},
};

static const struct style *style_named(const char *name) {
    size_t found = 0;
    while (strcmp(styles[found].name, name) != 0) CHECK(++found < sizeof styles / sizeof *styles);
    return &styles[found];
}

// What `switch_stacks` would have left on a stack that ends at `top`.
static void *first_frame(const struct style *style, void **top, long round) {
    void *return_address = (char *)style->return_address + (style->varies ? round / 8 % 4 * 8 : 0);
    struct saved saved = {.entry = style->entry};
    saved.start = style->trampoline ? style->trampoline : style->entry;
#ifdef __x86_64__
    if (!style->trampoline && !style->no_slot) *--top = return_address;
#else
    saved.link = return_address;
#endif
    return memcpy((struct saved *)top - 1, &saved, sizeof saved);
}

FRAME void *run(void *name) {
    const struct style *style = style_named(name);
    name_thread(style->name);
    char *stack = mmap(NULL, STACK_BYTES + GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    CHECK(mprotect(stack, STACK_BYTES, PROT_READ | PROT_WRITE) == 0);
    for (long round = 0; round < count; round++)
        switch_stacks(&scheduler, first_frame(style, (void **)(stack + STACK_BYTES), round));
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc > 3);
    sleep_length = atol(argv[1]);
    count = atol(argv[2]);
    // The main thread takes the last style.
    pthread_t threads[argc];
    for (int i = 3; i < argc - 1; i++) threads[i] = start_thread(run, argv[i]);
    say("ready");
    run(argv[argc - 1]);
    for (int i = 3; i < argc - 1; i++) pthread_join(threads[i], NULL);
}
