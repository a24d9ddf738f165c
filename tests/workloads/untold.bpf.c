// Counts the sleeps of threads of one name that end without a waking that the kernel tells of.
#pragma clang diagnostic ignored "-Wunused-function"
#include "../../src/bpf/kernel.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// By thread id.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1024);
    __type(key, int);
    __type(value, int);
} asleep SEC(".maps");

u64 name;
u32 untold;

// Takes a name of eight bytes, and gives the count so far.
SEC("raw_tp")
int watch(u64 *arguments) {
    name = arguments[0];
    return untold;
}

static __always_inline bool is_watched(struct task_struct *task) {
    return *(u64 *)task->comm == name;
}

// True if it was taken to be asleep.
static __always_inline bool rouse(struct task_struct *task) {
    int id = task->pid;
    return is_watched(task) && !bpf_map_delete_elem(&asleep, &id);
}

SEC("tp_btf/sched_waking")
int on_waking(u64 *ctx) {
    rouse((void *)ctx[0]);
    return 0;
}

SEC("tp_btf/sched_switch")
int on_switch(u64 *ctx) {
    struct task_struct *previous = (void *)ctx[1];
    int id = previous->pid;
    // The switch to it may have been withheld too.
    if (rouse(previous)) __sync_fetch_and_add(&untold, 1);
    if (is_watched(previous) && !ctx[0] && raw_state(previous) & TASK_INTERRUPTIBLE)
        bpf_map_update_elem(&asleep, &id, &id, BPF_ANY);
    if (rouse((void *)ctx[2])) __sync_fetch_and_add(&untold, 1);
    return 0;
}
