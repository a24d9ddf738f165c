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
/* With this quantum, 16 ms, a thread that mostly waits gets plenty of samples. Captures count sixteen
 * times until the budget clock is in the middle of its step. So a finer one is only used while it
 * yields less than a sixteenth of the budget. */
#define FINE_QUANTUM 24
#define FINE_COST_SHIFT 4
/* From that quantum on, a flood of waits under a quarter of it is thinned. Of those that win in a
 * thread that has just had a sample, as few as every eighth is captured. It stands for that many. The
 * others take their part of the budget all the same. So the quantum stays where it was for longer
 * waits, and for threads that lack samples. */
#define FLOOD_SHIFT 2
#define MOST_THINNING 3
/* A thread has just had a sample for four steps of 134 ms. */
#define SATED_STEP_SHIFT 27
#define SATED_STEPS 4
/* Lots are drawn anew in each round of 17 ms. */
#define ROUND_SHIFT 24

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

/* The flood that a wait is part of, if any. Each state has its own, since it needs samples of its own. */
static __always_inline struct flood *flood_of(struct hot *hot, u64 length, u64 quantum)
{
	u64 state = hot->state;

	barrier_var(state);
	if (state >= USUAL_STATES || quantum < FINE_QUANTUM || length >> (quantum - FLOOD_SHIFT))
		return 0;
	return &hot->floods[state];
}

static __always_inline bool is_sated(struct flood *flood, u64 since)
{
	return (u8)((since >> SATED_STEP_SHIFT) - flood->sated_at) < SATED_STEPS;
}

/* How many winners the next thinned one stands for, or zero if it is left out. They are counted,
 * since a second draw would leave a thread without any for whole periods. */
static __always_inline u64 next_winners(struct flood *flood)
{
	u64 winners = flood->left_out + 1;

	return winners >> flood->thinning ? winners : 0;
}

/* Takes note of a sample of a flood, for the thread's next waits. It moves another clock on, and each
 * step of that one's lead thins by half. */
static __always_inline void sate(struct flood *flood, struct cpu_state *cpu, u64 now)
{
	u64 lead = max(cpu->flood_clock, now) - now + SETTING(flood_cost), thinning;

	lead = min(lead, ((MOST_THINNING + 1ULL) << SETTING(flood_step_shift)) - 1);
	thinning = lead >> SETTING(flood_step_shift) & MOST_THINNING;
	cpu->flood_clock = now + lead;
	flood->sated_at = now >> SATED_STEP_SHIFT;
	flood->thinning = thinning;
	/* A random start makes up for the winners that are left out at the end of the thread's life. */
	if (thinning && !flood->was_thinned) {
		flood->was_thinned = true;
		flood->left_out = bpf_get_prandom_u32() & ((1 << thinning) - 1);
	}
}

/* How many waits a winner that ends now is captured for, or zero. */
static __always_inline u64 thin(struct hot *hot, struct cpu_state *cpu, u64 length, u64 quantum,
				u64 now)
{
	struct flood *flood = flood_of(hot, length, quantum);
	u64 winners = 1;

	if (!flood)
		return 1;
	if (is_sated(flood, hot->since)) {
		winners = next_winners(flood);
		flood->left_out = winners ? 0 : flood->left_out + 1;
	}
	if (winners)
		sate(flood, cpu, now);
	return winners;
}

/* Whether a capture that may turn out useless takes nothing from those that are sure. */
static __always_inline bool can_spare(struct cpu_state *cpu, u64 now)
{
	return SETTING(exact) || cpu->budget_clock < now + SETTING(burst) / 2;
}

/* A wait can bring its quantum from another CPU. Here it then counts for more only if it stands for more. */
static __always_inline void spend(struct hot *hot, struct cpu_state *cpu, u64 length, u64 quantum,
				  u64 now)
{
	u64 clock = max(cpu->budget_clock, now), cost = SETTING(capture_cost);
	u64 step = 1ULL << SETTING(step_shift), first_step = now + SETTING(burst);
	u64 amid_fine = first_step + (FINE_QUANTUM - LEAST_QUANTUM) * step + step / 2;

	if (is_young(hot))
		cost >>= YOUNG_COST_SHIFT;
	else if (clock > first_step || length < 1ULL << quantum >> FINE_COST_SHIFT)
		cost = max(cost, min(cost << FINE_COST_SHIFT, time_between(clock, amid_fine)));
	cpu->budget_clock = min(clock + cost, first_step + QUANTUM_STEPS * step);
	cpu->quantum = cpu_quantum(cpu, now);
}

/* A lot comes from the nanosecond at which it is drawn, and says nothing of any wait's length. */
static __always_inline u64 fresh_lot(struct hot *hot, u64 since)
{
	/* A single step would leave the lots of a strictly regular thread related. */
	return mix(mix(0, since), hot->runtime);
}

/* A kept lot names one instant in each `least_quantum`. The mark is the time from the start of the wait
 * to the next of them. It is as evenly spread as that of a fresh lot. */
static __always_inline u64 kept_mark(struct hot *hot, u64 since)
{
	u64 shift = 64 - hot->least_quantum;

	return (((u64)hot->lot << 32) - (since << shift)) >> shift;
}

/* Whether a wait's waking fixes its quantum depends on the kept lot. So that decides only for the
 * least quantum, and a fresh lot thins its winners out for any larger one. A wait that wins for its
 * blocked time also wins for its whole length. */
static __always_inline bool wins(struct hot *hot, u64 length, u64 quantum)
{
	if (hot->due) {
		if (length < kept_mark(hot, hot->since))
			return false;
		length = max(length, 1ULL << hot->least_quantum);
	}
	return !quantum || length >= fresh_lot(hot, hot->since) >> (64 - quantum);
}

static __always_inline bool is_same_round(struct hot *hot, u64 now)
{
	return !((now ^ hot->since) >> ROUND_SHIFT);
}

/* Whether `draw` has nothing to change. */
static __always_inline bool is_drawn(struct hot *hot, u64 now)
{
	return is_same_round(hot, now) && now < hot->due;
}

/* Draws for the wait that is about to begin. A thread keeps its lot and its quantum for a round, so
 * that `due` is seldom written. To draw anew once its instant has passed would favour later waits.
 * Too early a `due` only costs a closer look. */
static __always_inline void draw(struct hot *hot, struct cpu_state *cpu, u64 now)
{
	if (!is_same_round(hot, now) || !hot->due) {
		hot->least_quantum = cpu->quantum;
		hot->lot = fresh_lot(hot, now) >> 32;
	}
	if (!hot->least_quantum || is_young(hot))
		hot->due = 0;
	else
		hot->due = now + min(kept_mark(hot, now), SETTING(longest_mark));
}
