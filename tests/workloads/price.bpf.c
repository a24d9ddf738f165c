// Charges one capture to a CPU's budget, in a state that a test makes up.
#pragma clang diagnostic ignored "-Wunused-function"
#include "../../src/bpf/budget.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// As `COST`, `BURST` and `STEP` in the test.
const volatile struct settings settings = {
    .capture_cost = 1000,
    .burst = 1 << 24,
    .step_shift = 20,
    .late_capture = true,
};

struct hot thread;

// Takes the budget clock's lead, the thread's switches, and the wait's length and quantum.
// Returns how far the clock has moved.
SEC("raw_tp")
int price(u64 *arguments) {
    struct cpu_state *cpu = cpu_at(0);
    u64 now = 1ULL << 40, clock = now + arguments[0];

    cpu->budget_clock = clock;
    thread.switches = arguments[1];
    spend(&thread, cpu, arguments[2], arguments[3] & 63, now);
    return cpu->budget_clock - clock;
}
