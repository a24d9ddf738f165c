/* The usual switch in a storm: a wait begins, and one that has lost its lot ends.
 *
 * Between two switches a server pushes this code out of the caches and the branch predictor. So it
 * runs straight through, and hands anything else to the general code in switch.h before it has
 * changed a thread's state. */
#pragma once

#include "ledger.h"
#include "sieve.h"

#define REQUIRE(condition)            \
	do {                          \
		if (!(condition))     \
			return false; \
	} while (0)

_Static_assert(STATE_RUNNABLE == 0 && STATE_INTERRUPTIBLE == TASK_INTERRUPTIBLE &&
		       STATE_UNINTERRUPTIBLE == TASK_UNINTERRUPTIBLE,
	       "the usual states have the kernel's numbers");

/* The time of the switch by the scheduler's clock, or zero where that does not serve. */
static __always_inline u64 usual_time(struct cpu_state *cpu, u64 clock)
{
	return (clock + cpu->clock_offset) & -(u64)cpu->by_scheduler_clock;
}

static __always_inline bool leave_as_usual(u64 *ctx, struct cpu_state *cpu, u64 now)
{
	struct task_struct *task = (void *)ctx[1];
	u64 number = task_number(task), unless_preempted = ctx[0] - 1, state, resumed, switches, ran;
	struct hot_slot *slot = slot_of(number);
	struct hot *hot;

	REQUIRE(slot);
	if (slot->task != number)
		return !slot->displaced;
	hot = &slot->hot;
	state = raw_state(task) & unless_preempted;
	REQUIRE(state <= TASK_UNINTERRUPTIBLE);
	REQUIRE(!settings.switch_has_state || state == (ctx[3] & unless_preempted));
	REQUIRE(!is_frozen(task) && !may_have_moved(hot, task));
	if (!hot->in_scope) {
		note_state(hot, task, state);
		return true;
	}
	resumed = hot->resumed;
	REQUIRE(resumed >= control.start && resumed <= now && now < control.stop);
	switches = switches_of(task);
	REQUIRE(switches == hot->switches + 1 && switches >= YOUNG_SWITCHES);
	REQUIRE(cpu->quantum && !is_throttled(task));
	ran = hot->ran + now - resumed;
	open_wait(hot, task, cpu, state, now, switches);
	barrier();
	hot->ran = ran;
	return true;
}

/* Passes over a wait that no edge of the recording or of a period touches. */
static __always_inline bool return_as_usual(u64 *ctx, struct cpu_state *cpu, u64 now)
{
	struct task_struct *task = (void *)ctx[2];
	u64 number = task_number(task), since, length, runqueue;
	struct hot_slot *slot = slot_of(number);
	struct hot *hot;

	REQUIRE(slot);
	if (slot->task != number)
		return !slot->displaced;
	hot = &slot->hot;
	/* A move that cannot change the scope is left to the switch-out. */
	REQUIRE(!settings.by_cgroup || !may_have_moved(hot, task));
	if (!hot->in_scope)
		return true;
	REQUIRE(now);
	/* On a CPU that was idle, the scheduler's clock stands at the waking. */
	if (!((struct task_struct *)ctx[1])->pid)
		now = bpf_ktime_get_ns();
	/* The thread's CPU time shows a missed switch as well as its count does, and is in the cache. */
	REQUIRE(!hot->resumed && task->se.sum_exec_runtime == hot->runtime);
	since = hot->since;
	length = now - since;
	REQUIRE(length < hot->mark && since >= control.charged_before && now < control.stop);
	REQUIRE(is_wanted(hot->state, length));
	runqueue = runqueue_time(hot, since, now, woken_at_of(hot, task, now));
	resume(hot, now);
	hot->queued += runqueue;
	enter_lottery(hot, length, runqueue);
	count_wait(cpu, length, runqueue);
	cpu->counters.skipped++;
	return true;
}
