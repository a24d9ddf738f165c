/* The usual switch in a storm: a wait begins, and one that has lost its lot ends.
 *
 * Between two switches a server pushes this code out of the caches and the branch predictor. So it
 * runs straight through, and hands anything else to the general code in switch.h before it has
 * changed a thread's state. build.rs keeps the code in the order of its source, so a jump is taken
 * only to skip something: the usual case comes first at each fork, and the others after it. */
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

/* Whether the task that leaves has an ordinary state, which it gives, and the cgroup that it had. */
static __always_inline bool is_usual_leaving(u64 *ctx, struct hot *hot, u64 *state)
{
	struct task_struct *task = (void *)ctx[1];
	/* Most sleeps in system calls have one of these flags. No bit counts if it was preempted. */
	u64 bits = (ctx[0] - 1) & ~(TASK_FREEZABLE | TASK_WAKEKILL);

	*state = raw_state(task) & bits;
	REQUIRE(*state <= TASK_UNINTERRUPTIBLE);
	REQUIRE(!SETTING(switch_has_state) || *state == (ctx[3] & bits));
	return !is_frozen(task) && !may_have_moved(hot, task);
}

/* Whether the stint that ends was seen to begin, and ends before the stop with no switch missed. */
static __always_inline bool is_usual_stint(struct task_struct *task, struct hot *hot, u64 now)
{
	REQUIRE(now < control.stop && hot->resumed - 1 < now);
	return switches_of(task) == hot->switches + 1 && !is_throttled(task);
}

/* The wait's lot must have been drawn, and the stint must have begun inside the recording. */
static __always_inline void leave_as_usual(struct task_struct *task, struct hot *hot,
					   struct cpu_state *cpu, u64 state, u64 now)
{
	u64 stint = now - hot->resumed;

	hot->switches++;
	open_wait(hot, task, cpu, state, now, 0);
	barrier();
	hot->ran += stint;
}

/* As `woken_at_of`, but a waking that is not known lies before the wait or at its end. */
static __always_inline u64 usual_waking(struct hot *hot, struct task_struct *task, u64 now)
{
	return SETTING(waking_hook) ? hot->woken_at : woken_at_of(hot, task, now) ?: now;
}

/* Passes over a wait that began in this period. `now` must lie before the stop. Fields are read
 * anew, or clang would put them aside on the stack. */
static __always_inline bool return_as_usual(struct task_struct *task, struct hot *hot,
					    struct cpu_state *cpu, u64 now)
{
	u64 woken_at, length, blocked, runqueue;

	/* The thread's CPU time shows a missed switch as well as its count does, and is in the cache. */
	REQUIRE(now < hot->due && !hot->resumed && task->se.sum_exec_runtime == hot->runtime);
	REQUIRE(hot->since >= control.charged_before && hot->since <= now);
	REQUIRE(hot->state < USUAL_STATES && is_wanted(hot->state, now - hot->since));
	woken_at = usual_waking(hot, task, now);
	length = now - hot->since;
	blocked = (woken_at - hot->since) & if_negative(-(u64)hot->state);
	/* An earlier waking may be that of the last wait. */
	REQUIRE((s64)blocked >= 0);
	resume(hot, now, woken_at);
	runqueue = time_between(blocked, length);
	hot->queued += runqueue;
	enter_lottery(&hot->lotteries[hot->state & 3], length, runqueue);
	cpu->counters.skipped++;
	count_wait(cpu, length, runqueue, true);
	return true;
}

/* For the task that gets the CPU, whoever that is. Unless the CPU may have idled, `is_usual_stint`
 * has vouched for `now`. */
static __always_inline bool arrive_as_usual(u64 *ctx, struct hot_slot *slot, struct cpu_state *cpu,
					    u64 now, bool may_have_idled)
{
	struct task_struct *task = (void *)ctx[2];

	if (owns(slot, task)) {
		/* A move that cannot change the scope is left to the switch-out. */
		REQUIRE(!SETTING(by_cgroup) || !may_have_moved(&slot->hot, task));
		if (may_have_idled) {
			if (!slot->hot.in_scope)
				return true;
			REQUIRE(now);
			/* On a CPU that was idle, the scheduler's clock stands at the waking. */
			if (!((struct task_struct *)ctx[1])->pid)
				now = bpf_ktime_get_ns();
			REQUIRE(now < control.stop);
		}
		/* A task out of scope has no `due`, so the usual way need not ask. */
		return return_as_usual(task, &slot->hot, cpu, now) || !slot->hot.in_scope;
	}
	return !slot->displaced || !cpu->knows_running;
}
