/* Which waits get their stacks walked.
 *
 * Each capture moves its CPU's budget clock on by a fixed cost. While that clock leads real time
 * by less than a burst, every wait is captured. Beyond that, a wait of length d is captured with
 * probability min(1, d / Q) and stands for max(d, Q), which is unbiased for any Q that does not
 * depend on d. The quantum Q doubles with each further step of lead, so it settles where captures
 * come at the budget's rate, and falls by itself when they stop. */
#pragma once

#include "state.h"

#define MIN_QUANTUM (1ULL << 14)
/* A thread's samples stand only for its own time, so one that lives for a few waits would mostly
 * get none. Its first waits have a smaller quantum, and take less of the budget. */
#define YOUNG_SWITCHES 32
#define YOUNG_QUANTUM (MIN_QUANTUM >> 8)
#define YOUNG_COST_SHIFT 3

static __always_inline bool is_young(struct thread *thread)
{
	return thread->switches < YOUNG_SWITCHES;
}

static __always_inline u64 quantum_at(struct thread *thread, u64 budget_clock, u64 now)
{
	s64 lead = budget_clock - now - settings.burst;
	u64 least;

	if (settings.exact || lead <= 0)
		return 0;
	least = is_young(thread) ? YOUNG_QUANTUM : MIN_QUANTUM;
	return least << min(lead >> settings.step_shift, QUANTUM_STEPS);
}

/* Whether a capture that may turn out useless takes nothing from those that are sure. */
static __always_inline bool can_spare(struct cpu_state *cpu, u64 now)
{
	return settings.exact || cpu->budget_clock < now + settings.burst / 2;
}

static __always_inline void spend(struct thread *thread, struct cpu_state *cpu, u64 now)
{
	u64 cost = settings.capture_cost >> (is_young(thread) ? YOUNG_COST_SHIFT : 0);
	u64 limit = now + settings.burst + ((u64)QUANTUM_STEPS << settings.step_shift);

	cpu->budget_clock = min(max(cpu->budget_clock, now) + cost, limit);
}

/* A wait has one lot, so one that wins for its blocked time also wins for its whole length. */
static __always_inline bool wins(u64 lot, u64 length, u64 quantum)
{
	return !quantum || length > (lot >> 24 & (quantum - 1));
}
