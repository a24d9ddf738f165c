/* Gives a closed wait its stacks and hands it on: to the totals, to the perf buffer, or, when
 * neither has room, to its thread's lost time. */
#pragma once

#include "budget.h"
#include "object.h"
#include "stacks.h"

static __always_inline struct account *account_of(struct thread *thread)
{
	u64 state = thread->state;

	barrier_var(state);
	if (state >= STATE_COUNT)
		state = STATE_RUNNABLE;
	return &thread->ledger.accounts[state];
}

static __always_inline void lose_span(struct thread *thread, u64 since, u64 end)
{
	struct account *account = account_of(thread);
	struct span *span = &thread->ledger.lost_spans[control.era & 1];

	if (since < control.charged_before) {
		span->end = end;
		span->state = thread->state;
		/* The iterator takes a span when this changes, so it is written last. */
		barrier();
		span->since = since;
	} else {
		account->lost_time += end - since;
		account->lost_count++;
	}
}

static __always_inline void lose(struct thread *thread, struct closed *closed)
{
	/* A wait that was drawn by lot is in the ledger already. */
	if (!closed->quantum)
		lose_span(thread, closed->since, closed->end);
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

static __always_inline void weigh(struct wait_sum *sum, struct closed *closed, u64 overlap)
{
	u64 length = closed->end - closed->since;
	u64 weight = closed->quantum ? (closed->quantum << COUNT_SHIFT) / length : 1 << COUNT_SHIFT;

	sum->time = length;
	sum->estimated_time = closed->quantum ?: length;
	sum->runqueue = closed->runqueue * weight >> COUNT_SHIFT;
	sum->overlap = overlap * weight >> COUNT_SHIFT;
	sum->estimated_count = weight;
	sum->longest = length;
	sum->longest_end = sum->last_end = closed->end;
	sum->count = 1;
	sum->cpu = bpf_get_smp_processor_id();
}

/* Only the thread in the key ever adds to an entry, so this needs no atomics. */
static __always_inline bool add_to_totals(struct wait_record *wait)
{
	u32 zero = 0;
	void *totals = bpf_map_lookup_elem(&live_totals, &zero);
	struct wait_sum *sum;

	if (!totals)
		return false;
	sum = bpf_map_lookup_elem(totals, &wait->key);
	if (!sum)
		return !bpf_map_update_elem(totals, &wait->key, &wait->sum, BPF_NOEXIST);
	sum->time += wait->sum.time;
	sum->estimated_time += wait->sum.estimated_time;
	sum->runqueue += wait->sum.runqueue;
	sum->overlap += wait->sum.overlap;
	sum->estimated_count += wait->sum.estimated_count;
	sum->last_end = wait->sum.last_end;
	sum->count++;
	if (wait->sum.longest > sum->longest) {
		sum->longest = wait->sum.longest;
		sum->longest_end = wait->sum.longest_end;
		sum->cpu = wait->sum.cpu;
	}
	return true;
}

/* Notes what to blame if this thread goes on to wake another. One system call can wait many
 * times, as fsync does, so close waits in one place add up. A preemption on the way to the
 * unlock displaces nothing longer than itself. */
static __always_inline void remember(struct last_wait *last, struct wait_key *key,
				     struct closed *closed)
{
	u64 length = closed->end - closed->since;

	if (key->state == STATE_RUNNABLE && length < last->time &&
	    closed->since - last->end < last->time)
		return;
	if (key->stacks.user != last->stacks.user || key->object != last->object ||
	    key->state != last->state || key->state != STATE_UNINTERRUPTIBLE ||
	    closed->since - last->end > last->time)
		last->time = last->longest = 0;
	last->time += length;
	last->end = closed->end;
	if (length >= last->longest) {
		last->longest = length;
		last->stacks = key->stacks;
		last->object = key->object;
		last->state = key->state;
	}
}

/* Takes the stacks and object of the current thread, which is entering or leaving a wait. */
static __always_inline void capture(void *ctx, struct scratch *s, u32 slot, struct thread *thread,
				    struct cpu_state *cpu, u64 length)
{
	thread->stacks.kernel = take_kernel_stack(ctx, s, slot);
	thread->stacks.user = thread->object = 0;
	if (!load_registers(s, current_task(), thread))
		return;
	thread->stacks.user = take_user_stack(ctx, s, slot, thread, cpu, length);
	if (thread->state != STATE_RUNNABLE)
		thread->object = take_object(ctx, s, slot);
}

/* Delivers the CPU's closed wait. The caller has named the thread in the record's key. */
static __always_inline void deliver(void *ctx, struct wait_record *wait, struct thread *thread,
				    struct cpu_state *cpu)
{
	struct closed *closed = &cpu->closed;
	struct wait_key *key = &wait->key;

	key->serial = thread->serial;
	key->cgroup = thread->cgroup;
	key->stacks = thread->stacks;
	key->object = thread->object;
	key->state = thread->state;
	key->bucket = log2(closed->end - closed->since) / 2;
	key->flags = thread->flags | (closed->quantum ? WAIT_SAMPLED : 0);
	__builtin_memset(key->unused, 0, sizeof(key->unused));
	__builtin_memset(&key->waker, 0, sizeof(key->waker));
	__builtin_memset(&key->rival, 0, sizeof(key->rival));
	if (thread->waker.kind)
		key->waker = thread->waker;
	if (thread->flags & WAIT_RIVAL)
		key->rival = thread->rival;
	weigh(&wait->sum, closed, thread->waker.kind ? thread->overlap : 0);
	remember(&thread->last, key, closed);
	wait->since = closed->alone ? closed->since : 0;

	cpu->counters.captured++;
	if (!closed->alone) {
		if (add_to_totals(wait))
			return;
		cpu->counters.spilled++;
	}
	if (!emit(ctx, &wait->head, RECORD_WAIT, sizeof(*wait)))
		lose(thread, closed);
}
