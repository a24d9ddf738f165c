// usage: awkward CASE [COUNT]. Waits in one place that is hard to unwind, COUNT times.
#include "waits.h"
#include <alloca.h>
#include <signal.h>
#include <spawn.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <ucontext.h>

static volatile long sink;

FRAME void inner(void) { sleep_ms(30); }

FRAME void handler(int signal) {
    inner();
    sink = signal;
}

FRAME void raiser(void) { kill(getpid(), SIGUSR1); }

FRAME void in_signal(void) {
    signal(SIGUSR1, handler);
    raiser();
}

FRAME void on_signal_stack(void) {
    static char memory[1 << 16];
    CHECK(sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = sizeof memory}, NULL) == 0);
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    CHECK(sigaction(SIGUSR1, &action, NULL) == 0);
    raiser();
}

FRAME void with_alloca(void) {
    volatile char *bytes = alloca(1000 + sink++ * 48);
    bytes[0] = 1;
    inner();
}

FRAME void over_aligned(void) {
    _Alignas(256) volatile char aligned[256];
    volatile char *bytes = alloca(100 + sink);
    aligned[sink] = bytes[0] = 1;
    inner();
    sink = aligned[sink] - 1;
}

// Most of its pages are never touched, so they are absent.
FRAME void sparse(int more) {
    volatile char bytes[50 << 10];
    bytes[sink] = 0;
    if (more) sparse(more - 1);
    else inner();
    sink = bytes[sink];
}

FRAME void huge_frames(void) { sparse(1); }

FRAME void beyond_one_copy(void) { sparse(5); }

FRAME void recurse(int more) {
    if (more) recurse(more - 1);
    else inner();
    sink++;
}

FRAME void deep(void) { recurse(100); }

FRAME void too_deep(void) { recurse(300); }

FRAME void in_vfork(void) {
    pid_t child = vfork();
    if (child == 0) {
        // The child runs on this stack, so it must not call anything that leaves a frame behind.
        syscall(SYS_nanosleep, &(struct timespec){0, 30000000}, NULL);
        _exit(0);
    }
    CHECK(waitpid(child, NULL, 0) == child);
}

static char fifo[64];

FRAME void *open_fifo_later(void *unused) {
    name_thread("helper");
    sleep_ms(60);
    close(open(fifo, O_WRONLY));
    return unused;
}

// The child blocks on a FIFO before its exec, and its parent waits in clone meanwhile.
FRAME void in_spawn(void) {
    snprintf(fifo, sizeof fifo, "fifo-%d", getpid());
    CHECK(mkfifo(fifo, 0600) == 0);
    pthread_t helper = start_thread(open_fifo_later, NULL);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 0, fifo, O_RDONLY, 0);
    pid_t child;
    CHECK(posix_spawn(&child, "/bin/true", &actions, NULL, (char *[]){"true", NULL}, environ) == 0);
    CHECK(waitpid(child, NULL, 0) == child && pthread_join(helper, NULL) == 0 && unlink(fifo) == 0);
}

#ifdef __GLIBC__
#include <linux/userfaultfd.h>

FRAME void coroutine(void) { inner(); }

FRAME void in_coroutine(void) {
    static char memory[1 << 16];
    ucontext_t back, context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = memory, .ss_size = sizeof memory};
    context.uc_link = &back;
    makecontext(&context, coroutine, 0);
    swapcontext(&back, &context);
}

// Closing the descriptor lets the fault proceed.
FRAME void *release_fault(void *faults) {
    name_thread("helper");
    struct uffd_msg message;
    CHECK(read(*(int *)faults, &message, sizeof message) == sizeof message);
    sleep_ms(30);
    close(*(int *)faults);
    return NULL;
}

FRAME void toucher(volatile char *page) { *page = 1; }

FRAME void in_page_fault(void) {
    long size = sysconf(_SC_PAGESIZE);
    char *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int faults = syscall(SYS_userfaultfd, 0);
    CHECK(ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0);
    struct uffdio_register range = {{(uintptr_t)page, size}, UFFDIO_REGISTER_MODE_MISSING, 0};
    CHECK(ioctl(faults, UFFDIO_REGISTER, &range) == 0);
    pthread_t helper = start_thread(release_fault, &faults);
    toucher(page);
    CHECK(pthread_join(helper, NULL) == 0);
}
#endif

// Runs machine code from anonymous memory, as a JIT does. It calls its argument.
HELPER void run_generated(const void *code, size_t size) {
    int all = PROT_READ | PROT_WRITE | PROT_EXEC;
    char *memory = mmap(NULL, size, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(memory, code, size);
    __builtin___clear_cache(memory, memory + size);
    ((void (*)(void (*)(void)))memory)(inner);
}

#ifdef __x86_64__
// push %rbp; mov %rsp, %rbp or xor %ebp, %ebp; call *%rdi; pop %rbp; ret
static const uint8_t framed[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
static const uint8_t frameless[] = {0x55, 0x31, 0xed, 0xff, 0xd7, 0x5d, 0xc3};
#else
// stp x29, x30, [sp, #-16]!; mov x29, sp or #0; blr x0; ldp x29, x30, [sp], #16; ret
static const uint32_t framed[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
static const uint32_t frameless[] = {0xa9bf7bfd, 0xd280001d, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

FRAME void in_jit(void) { run_generated(framed, sizeof framed); }

FRAME void in_frameless_jit(void) { run_generated(frameless, sizeof frameless); }

// The secret is computed, so that only the stack holds it.
FRAME void with_secret(void) {
    volatile char secret[8192];
    for (size_t i = 0; i < sizeof secret; i++) secret[i] = "TFDSFU.PO.TUBDL."[i % 16] - 1 - sink;
    inner();
    CHECK(secret[0] == 'S');
}

#define CASE(name) {#name, name}

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(in_signal),    CASE(on_signal_stack),  CASE(with_alloca), CASE(over_aligned),
    CASE(huge_frames),  CASE(beyond_one_copy),  CASE(deep),        CASE(too_deep),
    CASE(in_vfork),     CASE(in_spawn),         CASE(in_jit),      CASE(in_frameless_jit),
    CASE(with_secret),
#ifdef __GLIBC__
    CASE(in_coroutine), CASE(in_page_fault),
#endif
};

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    size_t found = 0;
    while (strcmp(cases[found].name, argv[1]) != 0) CHECK(++found < sizeof cases / sizeof *cases);
    for (int left = argc > 2 ? atoi(argv[2]) : 1; left > 0; left--) cases[found].run();
}
