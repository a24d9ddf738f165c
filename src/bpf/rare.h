/* What a switch does only now and then: changes of cgroup, missed switches, and exits. */
#pragma once

#include "enrol.h"
#include "ledger.h"

/* Takes note of a thread's cgroup. Returns whether that puts it in scope. */
static __always_inline bool follow_cgroup(struct hot *hot, struct thread *thread,
					  struct task_struct *task)
{
	struct cgroup *cgroup;

	hot->cgroup_token = cgroup_token(task);
	cgroup = cgroup_of((u64)task->cgroups);
	if (!thread->chosen && !is_under_target_cgroup((u64)cgroup))
		return false;
	thread->cgroup = id_of(cgroup);
	return true;
}

/* Forgets the thread's switches, since it enters or leaves the scope. */
static __always_inline void cross(struct hot *hot, struct thread *thread, struct task_struct *task,
				  u64 now)
{
	make_known(hot, task);
	hot->since = hot->resumed = hot->woken_at = hot->due = 0;
	hot->in_scope = !hot->in_scope;
	thread->ever_in_scope = true;
	thread->crossed_at = now;
}

/* For a thread that is leaving a CPU, and has changed cgroup while it ran. */
static __noinline void move_running(struct task_struct *task)
{
	struct thread *thread = thread_of(task);
	struct hot *hot = hot_of(task);
	u64 now = bpf_ktime_get_ns(), moved;

	if (!thread || !hot || follow_cgroup(hot, thread, task) == hot->in_scope)
		return;
	moved = min(moved_at(task, thread, !hot->in_scope) ?: now, now);
	if (hot->in_scope && (hot->resumed || !hot->since))
		hot->ran += recorded(hot->resumed, moved);
	cross(hot, thread, task, now);
	hot->resumed = moved;
}

/* For a thread that is coming back, and has changed cgroup while it waited. If it has left the
 * scope, this returns when, and the caller takes it out once its wait is closed. */
static __noinline u64 move_waiting(struct task_struct *task, u64 now)
{
	struct thread *thread = thread_of(task);
	struct hot *hot = hot_of(task);
	u64 moved;

	if (!thread || !hot || follow_cgroup(hot, thread, task) == hot->in_scope)
		return 0;
	moved = min(moved_at(task, thread, !hot->in_scope) ?: now, now);
	if (hot->in_scope) {
		thread->crossed_at = now;
		return max(moved, hot->since);
	}
	cross(hot, thread, task, now);
	hot->since = moved;
	hot->flags = 0;
	/* It left its CPU as a stranger, and has not been woken since the move. */
	if (hot->switches != switches_of(task))
		note_state(hot, task, STATE_RUNNABLE);
	hot->runtime = task->se.sum_exec_runtime;
	if (!SETTING(waking_hook))
		hot->run_delay = run_delay_of(task);
	return 0;
}

/* Makes up for switches that we did not see, from the CPU time that the kernel counted. */
static __noinline void make_up(struct task_struct *task, struct cpu_state *cpu, u64 now)
{
	struct thread *thread = thread_of(task);
	struct hot *hot = hot_of(task);
	u64 since, end, resumed;

	if (!thread || !hot)
		return;
	since = hot->resumed ?: hot->since;
	resumed = max(now - (task->se.sum_exec_runtime - hot->runtime), since);
	since = max(since, control.start);
	end = min(resumed, control.stop);
	cpu->counters.missed_switches++;
	if (end > since && is_wanted(hot->state, end - since))
		lose_span(thread, hot->state, since, end);
	hot->resumed = resumed;
}

/* The late hook never came for the wait that this CPU closed last. */
static __noinline void give_up_capture(struct task_struct *task, struct cpu_state *cpu)
{
	struct thread *thread = thread_of(task);

	cpu->owes_capture = false;
	if (thread && thread->pending) {
		thread->pending = false;
		lose(thread, &cpu->closed);
	}
}

static __always_inline void fill_thread_record(struct thread_record *record,
					       struct task_struct *task, struct thread *thread,
					       struct hot *hot)
{
	__builtin_memset(record, 0, __builtin_offsetof(struct thread_record, lotteries));
	record->head = (struct head){ RECORD_THREAD, sizeof(*record) };
	record->serial = thread->serial;
	identify_thread(&record->who, task, thread);
	record->cgroup = thread->cgroup;
	record->inner_namespace = thread->inner_namespace;
	record->inner_tid = thread->inner_tid;
	record->born = max(thread->born, control.start);
	record->ran = hot->ran;
	__builtin_memcpy(record->lotteries, hot->lotteries, sizeof(hot->lotteries));
	__builtin_memcpy(record->lotteries + USUAL_STATES, hot->rare_lotteries,
			 sizeof(hot->rare_lotteries));
	record->losses = thread->losses;
	record->read_at = bpf_ktime_get_ns();
}

/* A thread's last switch: its ledger leaves with it. */
static __noinline void bid_farewell(void *ctx, struct task_struct *task, struct cpu_state *cpu)
{
	struct scratch *s = scratch_of(SLOT_SWITCH);
	struct thread *thread = thread_of(task);
	struct hot *hot = hot_of(task);

	if (!thread)
		return;
	if (s && hot && thread->ever_in_scope) {
		fill_thread_record(&s->thread, task, thread, hot);
		s->thread.exited = true;
		if (!emit(ctx, &s->thread.head, RECORD_THREAD, sizeof(s->thread)) &&
		    bpf_map_update_elem(&farewells, &thread->serial, &s->thread, BPF_ANY))
			for (int i = 0; i < STATE_COUNT; i++)
				cpu->counters.unattributed +=
					s->thread.lotteries[i].time + thread->losses.time[i];
	}
	dismiss(task, thread);
}
