// Counts one thread's sleeps, by the state that the short way through a switch gives them.
#pragma clang diagnostic ignored "-Wunused-function"
#include "../../src/bpf/usual.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// As since Linux 5.18.
const volatile struct settings settings = {.switch_has_state = true};

// The last is for sleeps that it refuses.
u32 sleeps[STATE_COUNT + 1];
u64 watched;

// Watches the thread that runs it from then on, and takes one of the counts.
SEC("raw_tp")
int take(u64 *arguments) {
    u64 index = arguments[0];
    watched = bpf_get_current_task();
    if (index > STATE_COUNT) return 0;
    u32 count = sleeps[index];
    sleeps[index] = 0;
    return count;
}

SEC("tp_btf/sched_switch")
int on_switch(u64 *ctx) {
    struct task_struct *task = (void *)ctx[1];
    if ((u64)task != watched || ctx[0]) return 0;
    struct hot hot = {.cgroup_token = cgroup_token(task)};
    u64 state;
    if (is_usual_leaving(ctx, &hot, &state)) sleeps[state]++;
    else sleeps[STATE_COUNT]++;
    return 0;
}
