/* Which waits get their stacks walked.
 *
 * Each capture moves its CPU's budget clock on by a fixed cost. While that clock leads real time
 * by less than a burst, every wait is captured. Beyond that, a wait of length d is captured with
 * probability min(1, d / Q) and stands for max(d, Q), which is unbiased for any Q that does not
 * depend on the wait's lot. The quantum Q doubles with each further step of lead, so it settles where
 * captures come at the budget's rate, and falls by itself when they stop. */
#pragma once

#include "maps.h"

/* Quanta go by their logarithms. Zero stands for none. */
#define LEAST_QUANTUM 14
/* A thread's samples stand only for its own time, so one that lives for a few waits would mostly
 * get none. Its first waits have a smaller quantum, and take less of the budget. */
#define YOUNG_SWITCHES 32
#define YOUNG_QUANTUM 6
#define YOUNG_COST_SHIFT 3
/* Below this quantum, 16 ms, a thread that mostly waits gets plenty of samples. Captures then count
 * sixteen times, so that a storm of switches costs little of the budget. */
#define FINE_QUANTUM 24
#define FINE_COST_SHIFT 4
/* From that quantum on, a flood of sleeps under a quarter of it is thinned. Of those that win in a
 * thread that has just had a sample, as few as every eighth is captured. It stands for that many, and
 * takes as much of the budget. So the quantum stays where it was for longer waits, and for threads
 * that lack samples. */
#define FLOOD_SHIFT 2
#define MOST_THINNING 3
/* Each sample of a flood moves another clock on by 17 ms, and each step of its lead thins by half. */
#define FLOOD_COST_NS (1 << 24)
/* A thread has just had a sample for four steps of 134 ms. */
#define SATED_STEP_SHIFT 27
#define SATED_STEPS 4

static __always_inline bool is_young(struct hot *hot)
{
	return hot->switches < YOUNG_SWITCHES;
}

static __always_inline u64 cpu_quantum(struct cpu_state *cpu, u64 now)
{
	s64 lead = cpu->budget_clock - now - SETTING(burst);

	if (SETTING(exact) || !SETTING(late_capture) || lead <= 0)
		return 0;
	return LEAST_QUANTUM + min(lead >> SETTING(step_shift), QUANTUM_STEPS);
}

/* That for a thread's wait, as it ends or is ended on this CPU. */
static __always_inline u64 quantum_at(struct hot *hot, struct cpu_state *cpu, u64 now)
{
	u64 quantum = max(cpu_quantum(cpu, now), hot->least_quantum);

	return quantum && is_young(hot) ? quantum - (LEAST_QUANTUM - YOUNG_QUANTUM) : quantum;
}

/* Other states are few beside a flood of sleeps, and need samples of their own. */
static __always_inline bool is_flood(struct hot *hot, u64 length, u64 quantum)
{
	return hot->state == STATE_INTERRUPTIBLE && quantum >= FINE_QUANTUM &&
	       !(length >> (quantum - FLOOD_SHIFT));
}

static __always_inline bool is_thinned(struct hot *hot, u64 length, u64 quantum)
{
	u8 steps = (hot->since >> SATED_STEP_SHIFT) - hot->sated_at;

	return steps < SATED_STEPS && is_flood(hot, length, quantum);
}

/* How many winners the next thinned one stands for, or zero if it is left out. They are counted,
 * since a second draw would leave a thread without any for whole periods. */
static __always_inline u64 next_winners(struct hot *hot)
{
	u64 winners = hot->left_out + 1;

	return winners >> hot->thinning ? winners : 0;
}

/* Takes note of a sample of a flood, for the thread's next waits. */
static __always_inline void sate(struct hot *hot, struct cpu_state *cpu, u64 now)
{
	u64 lead = max(cpu->flood_clock, now) - now + FLOOD_COST_NS, thinning;

	lead = min(lead, ((MOST_THINNING + 1ULL) << SETTING(flood_step_shift)) - 1);
	thinning = lead >> SETTING(flood_step_shift) & MOST_THINNING;
	cpu->flood_clock = now + lead;
	hot->sated_at = now >> SATED_STEP_SHIFT;
	hot->thinning = thinning;
	/* A random start makes up for the winners that are left out at the end of the thread's life. */
	if (thinning && !hot->was_thinned) {
		hot->was_thinned = true;
		hot->left_out = bpf_get_prandom_u32() & ((1 << thinning) - 1);
	}
}

/* How many waits a winner that ends now is captured for, or zero. */
static __always_inline u64 thin(struct hot *hot, struct cpu_state *cpu, u64 length, u64 quantum,
				u64 now)
{
	u64 winners = 1;

	if (is_thinned(hot, length, quantum)) {
		winners = next_winners(hot);
		hot->left_out = winners ? 0 : hot->left_out + 1;
	}
	if (winners && is_flood(hot, length, quantum))
		sate(hot, cpu, now);
	return winners;
}

/* Whether a capture that may turn out useless takes nothing from those that are sure. */
static __always_inline bool can_spare(struct cpu_state *cpu, u64 now)
{
	return SETTING(exact) || cpu->budget_clock < now + SETTING(burst) / 2;
}

static __always_inline void spend(struct hot *hot, struct cpu_state *cpu, u64 quantum, u64 winners,
				  u64 now)
{
	u64 limit = now + SETTING(burst) + ((u64)QUANTUM_STEPS << SETTING(step_shift));
	u64 cost = SETTING(capture_cost) * winners;

	if (is_young(hot))
		cost >>= YOUNG_COST_SHIFT;
	else if (quantum && quantum < FINE_QUANTUM)
		cost <<= FINE_COST_SHIFT;
	cpu->budget_clock = min(max(cpu->budget_clock, now) + cost, limit);
	cpu->quantum = cpu_quantum(cpu, now);
}

/* A wait wins if it is at least this long. Its lot comes from the nanosecond at which it began, and
 * says nothing of its length. It has only one, so a wait that wins for its blocked time also wins
 * for its whole length, and one that loses for a quantum also loses for any larger one. */
static __always_inline u64 mark_for(struct hot *hot, u64 quantum)
{
	return quantum ? (hot->since ^ hot->runtime) * 0x9e3779b97f4a7c15ULL >> (64 - quantum) : 0;
}

static __always_inline bool wins(struct hot *hot, u64 length, u64 quantum)
{
	return length >= mark_for(hot, quantum);
}

/* Draws at the start of a wait. Most waits then take one comparison to pass over. Keeping too low a
 * mark only costs a closer look. */
static __always_inline void draw(struct hot *hot, u64 quantum)
{
	hot->least_quantum = quantum;
	hot->mark = is_young(hot) ? 0 : mark_for(hot, quantum) & SETTING(mark_mask);
}
