// Takes the reading thread's child through a late enrolment, with no hook to see it switch.
#pragma clang diagnostic ignored "-Wunused-function"
#include "../../src/bpf/latecomers.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

volatile struct control control = {.stop = ~0ULL};
struct thread child;

// Each step writes the words of a `Child` in tests/it/latecomers.rs.
#define STEP(name, action)                                                                         \
    SEC("iter/task")                                                                               \
    int name(struct bpf_iter__task *ctx) {                                                         \
        struct task_struct *task = ctx->task;                                                      \
        struct hot *hot = &child.hot;                                                              \
        if (!task || (u64)task->real_parent != bpf_get_current_task()) return 0;                   \
        hot->in_scope = true;                                                                      \
        child.born = task->start_time;                                                             \
        action;                                                                                    \
        u64 switches = switches_of(task);                                                          \
        u64 words[] = {is_waiting(hot, switches), hot->state, hot->since, hot->ran,                \
                       switches - hot->switches, control.enrol_again};                             \
        bpf_seq_write(ctx->meta->seq, words, sizeof words);                                        \
        return 0;                                                                                  \
    }

STEP(first_pass, catch_up(&child, task))
STEP(second_pass, settle(hot, &child, task))
// A switch-in is stamped before the task is on its CPU.
STEP(stamp_a_return, resume(hot, bpf_ktime_get_ns(), 0))
