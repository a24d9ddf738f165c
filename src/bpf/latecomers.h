/* Threads whose birth the hooks missed. An iterator enrols them, while they run on other CPUs. */
#pragma once

#include "ledger.h"

/* Such a thread has waited for as much of its life as it has not run. */
static __always_inline void catch_up(struct thread *fresh, struct task_struct *task)
{
	struct thread *leader = thread_of(task->group_leader);
	u64 now = bpf_ktime_get_ns(), since = max(fresh->born, control.start), end;
	struct hot *hot = &fresh->hot;

	if (leader && leader->execs == fresh->execs)
		fresh->generation = leader->generation;
	if (!hot->in_scope)
		return;
	fresh->caught_up_at = hot->since = now;
	hot->switches = switches_of(task);
	hot->runtime = task->se.sum_exec_runtime;
	barrier();
	hot->resumed = is_on_cpu(task) ? now : 0;
	/* A task is still on its CPU when its switch-out has been counted. So the count is spoiled,
	 * which has the next switch-out go by CPU time. */
	if (hot->resumed)
		hot->switches--;
	end = min(max(now - hot->runtime, since), control.stop);
	hot->ran = recorded(end, now);
	if (end > since && is_wanted(hot->state, end - since))
		lose_span(fresh, hot->state, since, end);
	control.enrol_again = true;
}

/* For the pass after that. No hook sees a switch between `catch_up` and the enrolment, so a thread
 * that fell asleep just then would have no wait for as long as it slept. */
static __always_inline void settle(struct hot *hot, struct thread *thread, struct task_struct *task)
{
	u64 switches = switches_of(task), runtime = task->se.sum_exec_runtime;
	u64 caught_up_at = thread->caught_up_at, resumed, left_at;

	thread->caught_up_at = 0;
	barrier();
	if (is_on_cpu(task))
		return;
	/* A switch that the hooks have seen has changed one of the stamps. */
	resumed = *(volatile u64 *)&hot->resumed;
	if (*(volatile u64 *)&hot->since != caught_up_at ||
	    (resumed ? resumed != caught_up_at : switches == hot->switches))
		return;
	left_at = min(caught_up_at + runtime - hot->runtime, bpf_ktime_get_ns());
	hot->ran += recorded(caught_up_at, left_at);
	hot->state = state_of(task, raw_state(task));
	if (hot->state == STATE_RUNNABLE && SETTING(waking_hook) && last_waking(hot) > left_at)
		hot->state = STATE_INTERRUPTIBLE;
	hot->since = left_at;
	hot->switches = switches;
	hot->runtime = runtime;
	barrier();
	hot->resumed = 0;
}
