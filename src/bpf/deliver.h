/* Hands a captured wait on: to the totals, to the perf buffer, or, when neither has room, to its
 * thread's losses. */
#pragma once

#include "cpu_log.h"
#include "past.h"
#include "records.h"

static __always_inline void lose_span(struct thread *thread, u64 state, u64 since, u64 end)
{
	struct span *span = &thread->losses.spans[control.era & 1];

	barrier_var(state);
	if (since < control.charged_before) {
		span->end = end;
		span->state = state;
		/* The iterator takes a span when this changes, so it is written last. */
		barrier();
		span->since = since;
	} else if (state < STATE_COUNT) {
		thread->losses.time[state] += end - since;
		thread->losses.count[state]++;
	}
}

static __always_inline void lose(struct thread *thread, struct closed *closed)
{
	/* A wait that was drawn by lot is in the ledger already. */
	if (!closed->quantum)
		lose_span(thread, closed->state, closed->since, closed->end);
}

static __always_inline u64 log2(u64 value)
{
	u64 result = 0;

	/* Without branches, which the processor mispredicts and the verifier multiplies. */
	for (u64 bits = 32; bits; bits /= 2) {
		u64 high = value >> bits, shift;

		high = -high;
		barrier_var(high);
		shift = (s64)high >> 63 & bits;
		value >>= shift;
		result |= shift;
	}
	return result;
}

static __always_inline void weigh(struct wait_sum *sum, struct closed *closed,
				  struct waker_time *waker)
{
	u64 length = closed->end - closed->since;
	u64 weight = closed->quantum ? (closed->quantum << COUNT_SHIFT) / length : 1 << COUNT_SHIFT;

	sum->time = length;
	sum->estimated_time = closed->quantum ?: length;
	sum->runqueue = closed->runqueue * weight >> COUNT_SHIFT;
	sum->waker.running = waker->running * weight >> COUNT_SHIFT;
	sum->waker.queueing = waker->queueing * weight >> COUNT_SHIFT;
	sum->waker.blocked = waker->blocked * weight >> COUNT_SHIFT;
	sum->waker.overlap = waker->overlap * weight >> COUNT_SHIFT;
	sum->estimated_count = weight;
	sum->longest = length;
	sum->longest_end = sum->last_end = closed->end;
	sum->count = 1;
	sum->cpu = bpf_get_smp_processor_id();
}

/* Adds the wait in the scratch. Only the thread in the key ever adds to an entry, so this needs no
 * atomics. */
__noinline int add_to_totals(u32 slot)
{
	u32 zero = 0;
	void *totals = bpf_map_lookup_elem(&live_totals, &zero);
	struct scratch *s = scratch_of(slot);
	struct wait_sum *sum, *new;

	if (!totals || !s)
		return false;
	new = &s->wait.sum;
	sum = bpf_map_lookup_elem(totals, &s->wait.key);
	if (!sum)
		return !bpf_map_update_elem(totals, &s->wait.key, new, BPF_NOEXIST);
	sum->time += new->time;
	sum->estimated_time += new->estimated_time;
	sum->runqueue += new->runqueue;
	sum->waker.running += new->waker.running;
	sum->waker.queueing += new->waker.queueing;
	sum->waker.blocked += new->waker.blocked;
	sum->waker.overlap += new->waker.overlap;
	sum->estimated_count += new->estimated_count;
	sum->last_end = new->last_end;
	sum->count++;
	if (new->longest > sum->longest) {
		sum->longest = new->longest;
		sum->longest_end = new->longest_end;
		sum->cpu = new->cpu;
	}
	return true;
}

#define SHORT_WAIT_RECORD __builtin_offsetof(struct wait_record, rivals)

/* Names who had the CPU, if the wait was mostly for one. True if the record has a list of them. */
static __always_inline bool name_rivals(struct wait_record *wait, u32 slot, struct closed *closed)
{
	bool is_long = closed->runqueue >= LONG_QUEUEING_NS && !closed->quantum;

	if (closed->flags & WAIT_THROTTLED ||
	    (!is_long && closed->runqueue * 2 <= closed->end - closed->since))
		return false;
	wait->rivals[0].comm[0] = 0;
	draw_rivals(slot, is_long ? RIVAL_DRAWS : 1);
	if (!is_long && wait->rivals[0].comm[0]) {
		wait->key.rival = wait->rivals[0];
		wait->key.flags |= WAIT_RIVAL;
	}
	return is_long;
}

/* Whether a long wait is a sleep just like the thread's last one, of which no drain has told. */
static __always_inline bool is_routine(struct thread *thread, struct wait_key *key,
				       struct closed *closed)
{
	u64 place = mix(mix(key->stacks.user, key->stacks.kernel), key->object);
	u64 length = closed->end - closed->since;
	bool is_alike = place == thread->last_place &&
			length - thread->last_length + length / 16 < length / 8;

	thread->last_place = place;
	thread->last_length = length;
	return is_alike && length < control.routine_below &&
	       closed->since >= control.charged_before && closed->state == STATE_INTERRUPTIBLE &&
	       key->waker.kind == WAKER_INTERRUPT;
}

/* Delivers the CPU's closed wait. The caller has named the thread in the record's key. */
static __always_inline void deliver(void *ctx, struct scratch *s, u32 slot, struct thread *thread,
				    struct cpu_state *cpu)
{
	struct closed *closed = &cpu->closed;
	struct wait_record *wait = &s->wait;
	struct wait_key *key = &wait->key;
	bool has_rivals, alone;

	if (!closed->woken_at || thread->waker_at != closed->woken_at) {
		__builtin_memset(&thread->waker, 0, sizeof(thread->waker));
		__builtin_memset(&thread->waker_time, 0, sizeof(thread->waker_time));
	}
	key->serial = thread->serial;
	key->cgroup = thread->cgroup;
	key->stacks = thread->stacks;
	key->object = thread->object;
	key->waker = thread->waker;
	key->state = closed->state;
	key->bucket = log2(closed->end - closed->since) / 2;
	key->flags = closed->flags | (closed->quantum ? WAIT_SAMPLED : 0);
	__builtin_memset(key->unused, 0, sizeof(key->unused));
	__builtin_memset(&key->rival, 0, sizeof(key->rival));
	weigh(&wait->sum, closed, &thread->waker_time);
	remember(thread, closed);
	has_rivals = name_rivals(wait, slot, closed);
	alone = (closed->alone && !is_routine(thread, key, closed)) || has_rivals;
	wait->since = alone ? closed->since : 0;

	cpu->counters.captured++;
	if (!alone) {
		if (add_to_totals(slot))
			return;
		cpu->counters.spilled++;
	}
	if (!emit(ctx, &wait->head, RECORD_WAIT, has_rivals ? sizeof(*wait) : SHORT_WAIT_RECORD))
		lose(thread, closed);
}
