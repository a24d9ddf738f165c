// Draws the lots of one thread's waits, at times that a test makes up.
#pragma clang diagnostic ignored "-Wunused-function"
#include "../../src/bpf/budget.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile struct settings settings = {.longest_mark = 1 << SHORT_WAIT_BITS};

struct hot thread = {.switches = YOUNG_SWITCHES};

// Takes a wait's start and length, and the quanta at its start, its waking and its end. The waking
// comes halfway. The three lowest bits of the result say that it wins, that it is passed over at a glance,
// and that the thread drew for it. The others are its quantum.
SEC("raw_tp")
int wait(u64 *arguments) {
    u64 since = arguments[0], length = arguments[1];
    struct cpu_state *cpu = cpu_at(0);
    bool draws = !is_drawn(&thread, since);

    cpu->quantum = arguments[2];
    if (draws) draw(&thread, cpu, since);
    thread.runtime += since - thread.resumed;
    thread.since = since;
    thread.resumed = since + length;
    u64 at_waking = arguments[3], at_end = arguments[4];
    u64 quantum = max(since + length / 2 < thread.due ? at_end : at_waking, thread.least_quantum);
    bool is_passed_over = since + length < thread.due;
    return wins(&thread, length, quantum) | is_passed_over << 1 | draws << 2 | quantum << 3;
}
