/* What a waker did while the thread that it wakes was blocked.
 *
 * Nobody knows at the start of a wait who will end it. So each thread keeps a few of its captured
 * waits, each with its totals of running and queueing time. Those give the totals at any earlier
 * moment: exactly, if no wait is missing in between, and else by interpolation. Long waits are all
 * captured and stay longest, so what is missing is short beside the time that is asked about. */
#pragma once

#include "maps.h"

struct totals_at {
	u64 ran, queued;
};

/* `value` times `part` over `whole`, to 16 bits. */
static __always_inline u64 scaled(u64 value, u64 part, u64 whole)
{
	return value * ((min(part, whole) << 16) / (whole ?: 1)) >> 16;
}

/* Makes room by dropping the wait that says least: the one whose neighbours are closest for its age. */
static __always_inline void forget_one(struct past *past, struct past_wait *new)
{
	u64 least = ~0ULL, victim = 0;

	for (int i = 1; i < PAST_WAITS; i++) {
		struct past_wait *wait = &past->waits[i];
		u64 next = i + 1 < PAST_WAITS ? wait[1].since : new->since;
		u64 worth = ((next - wait[-1].end) << 10) / (new->end - wait[-1].end + 1);

		least = min(least, worth << 3 | i);
	}
	victim = least & 7;
	barrier_var(victim);
	for (int i = 1; i + 1 < PAST_WAITS; i++)
		if (i >= victim)
			past->waits[i] = past->waits[i + 1];
}

/* Adds the wait that this CPU has closed to its thread's past. */
static __noinline void remember(struct thread *thread, struct closed *closed)
{
	struct past_wait new = {
		closed->since,	closed->end,	closed->runqueue, closed->ran,
		closed->queued, thread->stacks, thread->object,	  closed->state,
	};
	struct past *past = &thread->past;
	u64 count = past->count;

	if (!count) {
		past->waits[0].since = past->waits[0].end = max(thread->born, control.start);
		count = 1;
	}
	barrier_var(count);
	if (count >= PAST_WAITS) {
		forget_one(past, &new);
		count = PAST_WAITS - 1;
	}
	past->waits[count] = new;
	past->count = count + 1;
}

/* The totals at `time`, which lies between the end of one wait and the end of the next. */
static __always_inline struct totals_at totals_between(struct past_wait *before,
						       struct past_wait *after, u64 time)
{
	u64 gap = after->since - before->end, passed = time - min(time, before->end);
	u64 woken_at = after->end - after->runqueue;

	return (struct totals_at){
		before->ran + scaled(after->ran - before->ran, passed, gap),
		before->queued + scaled(after->queued - after->runqueue - before->queued, passed, gap) +
			(time - min(time, woken_at)),
	};
}

static __always_inline bool is_same_place(struct past_wait *a, struct past_wait *b)
{
	return !((a->stacks.user ^ b->stacks.user) | (a->object ^ b->object) | (a->state ^ b->state));
}

/* How long the thread whose past is in the scratch has spent at one wait's place since then, as far
 * as that wait shows it. The waits that are missing between two in one place count as theirs. */
__noinline int note_overlap(u32 slot, u32 number, u64 since)
{
	struct scratch *s = scratch_of(slot);
	struct past_wait *wait, *before;
	u64 index = number, overlap, gap;

	barrier_var(index);
	if (!s || index < 1 || index >= PAST_WAITS)
		return 0;
	wait = &s->past.waits[index];
	before = wait - 1;
	overlap = wait->end - min(wait->end, max(wait->since, since));
	gap = wait->since - before->end;
	if (is_same_place(wait, before))
		overlap += scaled(gap - min(gap, wait->ran - before->ran),
				  wait->since - min(wait->since, since), gap);
	s->overlaps[index] = index < s->past.count ? overlap : 0;
	return 0;
}

/* Leaves the sum of those for one wait's place in the scratch. False if there is none, or if
 * another wait in that place was longer and so stands for it. */
__noinline int overlap_of_place(u32 slot, u32 number)
{
	struct scratch *s = scratch_of(slot);
	u64 index = number, sum = 0;

	barrier_var(index);
	if (!s || index >= PAST_WAITS)
		return 0;
	for (int i = 1; i < PAST_WAITS; i++) {
		if (!is_same_place(&s->past.waits[i], &s->past.waits[index]))
			continue;
		if (s->overlaps[i] > s->overlaps[index])
			return 0;
		sum += s->overlaps[i];
	}
	s->place_overlap = sum;
	return sum != 0;
}

/* Says how a waker's time from `since` to `now` divided, and at which place it waited longest.
 * `present` has its totals now. */
static __noinline void look_back(struct thread *woken, struct thread *waker,
				 struct totals_at *present, u64 since, u64 now)
{
	struct past_wait last = {
		.since = now, .end = now, .ran = present->ran, .queued = present->queued
	};
	struct waker_time *time = &woken->waker_time;
	struct scratch *s = scratch_of(SLOT_WAKING);
	struct past_wait *before, *after = &last;
	struct totals_at then;

	if (!s)
		return;
	s->past = waker->past;
	before = &s->past.waits[0];
	if (!s->past.count)
		before->end = max(waker->born, control.start);
	since = min(max(since, before->end), now);
	for (int i = 1; i < PAST_WAITS && i < s->past.count; i++) {
		if (s->past.waits[i].end > since) {
			after = &s->past.waits[i];
			break;
		}
		before = &s->past.waits[i];
	}
	then = totals_between(before, after, since);
	time->running = min(present->ran - min(then.ran, present->ran), now - since);
	time->queueing = min(present->queued - min(then.queued, present->queued),
			     now - since - time->running);
	time->blocked = now - since - time->running - time->queueing;

	for (int i = 1; i < PAST_WAITS; i++)
		note_overlap(SLOT_WAKING, i, since);
	for (int i = 1; i < PAST_WAITS; i++) {
		if (!overlap_of_place(SLOT_WAKING, i) || s->place_overlap <= time->overlap)
			continue;
		time->overlap = s->place_overlap;
		woken->waker.meanwhile = s->past.waits[i].stacks;
		woken->waker.meanwhile_object = s->past.waits[i].object;
		woken->waker.meanwhile_state = s->past.waits[i].state;
	}
}
