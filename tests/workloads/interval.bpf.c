// Runs the ledger's own `close_wait` on an interval that a test makes up.
#pragma clang diagnostic ignored "-Wunused-function"
#include "../../src/bpf/ledger.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

volatile struct control control = {.stop = ~0ULL};

// Takes the start and the end. Returns the time added, shifted by 8, and the anomalies counted.
SEC("raw_tp")
int close_interval(u64 *arguments) {
    union small_scratch *scratch = small_scratch_of(SLOT_ENROL);
    struct cpu_state *cpu = cpu_at(0);
    if (!scratch || !cpu) return -1;

    u64 time = cpu->counters.length_sum, anomalies = cpu->counters.anomalies;
    scratch->fresh.hot.since = arguments[0];
    close_wait(&scratch->fresh.hot, cpu, arguments[1], arguments[1], 0);
    return min(cpu->counters.length_sum - time, 0xffff) << 8 | (cpu->counters.anomalies - anomalies);
}
