// Takes one thread through its waits, at times that a test makes up.
#pragma clang diagnostic ignored "-Wunused-function"
#include "../../src/bpf/ledger.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Captures cost nothing, so that the test alone sets the leads of the budget's and the floods' clocks.
const volatile struct settings settings = {
    .longest_mark = 1 << SHORT_WAIT_BITS,
    .threshold = 500000000,
    .max_length = ~0ULL,
    .step_shift = 1,
    .states = ~0U,
    .late_capture = true,
    .waking_hook = true,
    .wakers = true,
};
volatile struct control control = {.stop = ~0ULL};

struct hot thread = {.switches = YOUNG_SWITCHES, .state = STATE_INTERRUPTIBLE};

struct wait {
    u64 since, length, woken_at;
    // The quanta of the CPUs on which these happen.
    u64 at_start, at_waking, at_end;
    u64 thinning;
};

static __always_inline void set_quantum(struct cpu_state *cpu, u64 quantum, u64 now) {
    cpu->budget_clock = quantum ? now + 2 * (quantum - LEAST_QUANTUM) + 1 : 0;
    cpu->quantum = quantum;
}

static __always_inline bool wake(struct wait *wait) {
    set_quantum(cpu_at(0), wait->at_waking, wait->woken_at);
    return try_waking(&thread, wait->woken_at);
}

// The lowest bits of the result say that the wait is captured, that it is passed over at a glance,
// that the thread drew for it, and that its waker is captured. The others are the least quanta that
// it stands for, if it won by lot.
SEC("raw_tp")
int wait(struct wait *arguments) {
    struct wait wait = *arguments;
    struct cpu_state *cpu = cpu_at(0);
    u64 end = wait.since + wait.length;
    bool races = wait.woken_at < wait.since, has_waker = races && wake(&wait);
    bool draws = !is_drawn(&thread, wait.since);

    set_quantum(cpu, wait.at_start, wait.since);
    if (draws) draw(&thread, cpu, wait.since);
    thread.runtime += wait.since - thread.resumed;
    thread.since = wait.since;
    thread.resumed = 0;
    if (!races) has_waker = wake(&wait);

    bool is_passed_over = end < thread.due;
    set_quantum(cpu, wait.at_end, end);
    cpu->flood_clock = end + wait.thinning;
    bool is_captured = close_wait(&thread, cpu, end, end, wait.woken_at);
    return is_captured | is_passed_over << 1 | draws << 2 | has_waker << 3 |
           cpu->closed.quantum >> LEAST_QUANTUM << 4;
}
