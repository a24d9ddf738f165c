/* Who had a CPU while another thread wanted it.
 *
 * Each CPU logs the task that is running whenever the scheduler's clock passes a step of half a
 * millisecond. That names every long stint, and short ones in proportion to their lengths, for at
 * least the last half second. */
#pragma once

#include "scope.h"

#define LOG_STEP_SHIFT 19
/* From this much run-queue time, one look at the log is too few. */
#define LONG_QUEUEING_NS 20000000

static __always_inline struct cpu_log *log_of(u32 cpu)
{
	return bpf_map_lookup_elem(&cpu_logs, &cpu);
}

static __always_inline struct stint *stint_at(struct cpu_log *log, u64 number)
{
	barrier_var(number);
	return &log->stints[number & (LOGGED_STINTS - 1)];
}

static __always_inline bool is_idle_task(u64 task)
{
	return !BPF_CORE_READ((struct task_struct *)task, pid);
}

/* The idle task has no name. */
static __always_inline void identify_rival(struct who *who, u64 task)
{
	if (is_idle_task(task))
		__builtin_memset(who, 0, sizeof(*who));
	else
		identify(who, task);
}

/* Whether a task's stint that has just ended may have passed a step. That goes by the task's own
 * clock, which keeps the scheduler's pace. Only the fair class tells, so for others it is true. */
static __always_inline bool may_have_passed_a_step(struct task_struct *task)
{
	u64 length = task->se.sum_exec_runtime - task->se.prev_sum_exec_runtime;

	return (task->se.exec_start & ((1 << LOG_STEP_SHIFT) - 1)) <= length - 1;
}

/* Logs the task that has just left this CPU. */
static __always_inline void log_stint(u32 index, struct task_struct *task, u64 now)
{
	struct cpu_log *log = log_of(index);
	struct stint *stint;

	if (!log)
		return;
	stint = stint_at(log, log->count);
	stint->until = now;
	if (task->pid)
		identify_directly(&stint->who, task);
	else
		__builtin_memset(&stint->who, 0, sizeof(stint->who));
	barrier();
	log->count++;
}

static __always_inline u64 task_on(struct cpu_state *cpu)
{
	struct rq *queue = (void *)cpu->queue;

	return has_scheduler_clock() && queue ? (u64)BPF_CORE_READ(queue, curr) : cpu->running;
}

/* Leaves who had a CPU at some time as one of the rivals in the scratch. False if nobody had. */
__noinline int find_rival(u32 slot, u32 draw, u32 index, u64 time)
{
	struct scratch *s = scratch_of(slot);
	struct cpu_state *cpu = cpu_at(index);
	struct cpu_log *log = log_of(index);
	u64 number, position = draw;
	struct who *who;

	barrier_var(position);
	if (!s || !log || position >= RIVAL_DRAWS)
		return false;
	who = &s->wait.rivals[position];
	number = log->count - 1;
	if (stint_at(log, number)->until <= time) {
		identify_rival(who, index == bpf_get_smp_processor_id() ? cpu->previous : task_on(cpu));
		return who->comm[0];
	}
	/* The earliest stint that ended later. Without branches, which the verifier would multiply. */
	for (u64 step = LOGGED_STINTS / 2; step; step /= 2)
		number -= step & (s64)(time - stint_at(log, number - step)->until) >> 63;
	*who = stint_at(log, number)->who;
	return who->comm[0];
}

/* Fills in `draws` rivals of the wait that this CPU has closed. */
__noinline int draw_rivals(u32 slot, u32 draws)
{
	u32 here = bpf_get_smp_processor_id(), first, second;
	struct cpu_state *cpu = cpu_at(here);
	struct cpu_log *log;
	u64 since, share;

	if (!draws)
		return 0;
	/* A thread that changes CPU is pulled to one that has room, so it has queued on the other. A
	 * sleeper, though, is put on a new CPU when it is woken. */
	first = cpu->closed.state == STATE_RUNNABLE ? cpu->closed.cpu : here;
	second = first == here ? cpu->closed.cpu : here;
	log = log_of(first);
	if (!log)
		return 0;
	since = max(cpu->closed.end - cpu->closed.runqueue, stint_at(log, log->count)->until);
	share = (cpu->closed.end - min(since, cpu->closed.end)) / draws;
	since += share * (bpf_get_prandom_u32() >> 16) >> 16;
	for (u32 i = 0; i < RIVAL_DRAWS && i < draws; i++)
		if (!find_rival(slot, i, first, since + i * share) && second != first)
			find_rival(slot, i, second, since + i * share);
	return 0;
}
