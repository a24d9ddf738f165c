// Draws the lots of one thread's waits, at times that a test makes up.
#pragma clang diagnostic ignored "-Wunused-function"
#include "../../src/bpf/budget.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile struct settings settings = {.longest_mark = 1 << SHORT_WAIT_BITS};

struct hot thread = {.switches = YOUNG_SWITCHES};

// Takes a wait's start and length, and the quanta at its start and its end. The bits of the result say
// that it wins, that it is passed over at a glance, and that `due` was written for it.
SEC("raw_tp")
int wait(u64 *arguments) {
    u64 since = arguments[0], length = arguments[1];
    struct cpu_state *cpu = cpu_at(0);
    bool draws = !is_drawn(&thread, since);

    cpu->quantum = arguments[2];
    if (draws) draw(&thread, cpu, since);
    thread.since = since;
    u64 quantum = max(arguments[3], thread.least_quantum);
    return wins(&thread, length, quantum) | (since + length < thread.due) << 1 | draws << 2;
}
