/* What happens at every switch: stamping, adding up, and deciding which waits get stacks. It calls
 * nothing, and touches only the thread's hot state and its CPU's own. */
#pragma once

#include "budget.h"
#include "deliver.h"

static __always_inline bool is_wanted(u8 state, u64 length)
{
	return !SETTING(filters) || (SETTING(states) >> state & 1 &&
				     length >= SETTING(min_length) && length <= SETTING(max_length));
}

#define TIMES_2(n) n, n
#define TIMES_8(n) TIMES_2(n), TIMES_2(n), TIMES_2(n), TIMES_2(n)
#define TIMES_32(n) TIMES_8(n), TIMES_8(n), TIMES_8(n), TIMES_8(n)

/* Where switches come fast, waits are short. */
static const u8 small_logarithms[256] SEC(".rodata.logs") = {
	TIMES_2(0),  TIMES_2(1),  TIMES_2(2),  TIMES_2(2),  TIMES_8(3),	 TIMES_8(4),  TIMES_8(4),
	TIMES_32(5), TIMES_32(6), TIMES_32(6), TIMES_32(7), TIMES_32(7), TIMES_32(7), TIMES_32(7),
};

_Static_assert(SHORT_WAIT_BITS == 9 + 2 * 8, "two steps of that table reach every short wait");

/* A caller that knows the time to be within SHORT_WAIT_BITS says so, and is spared a jump. */
static __always_inline void count_in(u64 *histogram, u64 nanoseconds, bool is_short)
{
	u64 units = nanoseconds >> 9, shift, bucket;

	if (is_short || !(nanoseconds >> SHORT_WAIT_BITS)) {
		shift = if_negative(255 - units) & 8;
		/* The verifier does not know what the table holds. */
		bucket = (small_logarithms[units >> shift & 255] + shift) & 15;
	} else {
		bucket = log2(units);
		barrier_var(bucket);
		bucket = min(bucket, HISTOGRAM_BUCKETS - 1);
	}
	histogram[bucket]++;
}

static __always_inline void count_wait(struct cpu_state *cpu, u64 length, u64 runqueue,
				       bool is_short)
{
	cpu->counters.length_sum += length;
	cpu->counters.runqueue_sum += runqueue;
	count_in(cpu->counters.lengths, length, is_short);
	count_in(cpu->counters.runqueues, runqueue, is_short);
}

static __always_inline void enter_lottery(struct lottery *lottery, u64 length, u64 runqueue)
{
	lottery->time += length;
	lottery->runqueue += runqueue;
	lottery->count++;
}

/* A throttled clock is kept in microseconds, of which 32 bits hold more than an hour. */
#define THROTTLED_SHIFT 10

static __always_inline void start_queueing(struct hot *hot, struct task_struct *task)
{
	if (!throttles_tasks()) {
		/* Read first, so that both uses share one load of the queue's address. */
		u32 clock = throttled_clock(task) >> THROTTLED_SHIFT;

		hot->queue = queue_of(task);
		hot->throttled_clock = clock;
	}
}

/* A thread that changed run queue meanwhile was not held by a throttled one. Without a waking hook
 * the clock was noted before the sleep, so only a long stay in the queue counts. */
static __always_inline bool was_throttled(struct hot *hot, struct task_struct *task, u64 runqueue)
{
	u64 least = SETTING(waking_hook) || hot->state == STATE_RUNNABLE ? 1 : 1000000;
	u32 throttled = (throttled_clock(task) >> THROTTLED_SHIFT) - hot->throttled_clock;

	return !throttles_tasks() && runqueue >= least && hot->queue == queue_of(task) &&
	       ((u64)throttled << THROTTLED_SHIFT) * 2 >= runqueue;
}

/* The part of a stretch of time that lies inside the recording. */
static __always_inline u64 recorded(u64 since, u64 end)
{
	u64 from = max(since, control.start);

	return time_between(min(from, end), min(end, control.stop));
}

/* The caller has counted the switch. */
static __always_inline void open_wait(struct hot *hot, struct task_struct *task,
				      struct cpu_state *cpu, u64 state, u64 now, u8 flags)
{
	hot->flags = flags;
	hot->since = now;
	hot->runtime = task->se.sum_exec_runtime;
	hot->cpu = cpu->index;
	hot->state = state;
	if (!SETTING(waking_hook))
		hot->run_delay = run_delay_of(task);
	/* `start_queueing` asks the same, but too late to spare the other tests. */
	if (!throttles_tasks() && (state == STATE_RUNNABLE || !SETTING(waking_hook)))
		start_queueing(hot, task);
	/* The iterator takes a thread to wait when this is zero, so it is written last. */
	barrier();
	hot->resumed = 0;
}

/* The kernel's mark stays until the thread runs on, so only a wait that is told of needs to ask. */
static __always_inline u8 iowait_flag(struct hot *hot, struct task_struct *task)
{
	bool is_marked = BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait);

	return is_marked && hot->state != STATE_RUNNABLE ? WAIT_IOWAIT : 0;
}

/* Whether the thread has waited since `since`, going by the kernel's count of its switches. After
 * a missed switch that is not known, and its next switch-out makes up for the time. */
static __always_inline bool is_waiting(struct hot *hot, u64 switches)
{
	return hot->in_scope && !hot->resumed && (!hot->since || switches == hot->switches);
}

/* How much of a wait its thread was ready to run. `woken_at` is zero if that is not known. */
static __always_inline u64 runqueue_time(u64 state, u64 since, u64 end, u64 woken_at)
{
	/* The nanosecond before it was ready: zero if it always was, and never if that is not known. */
	u64 ready = (woken_at - 1) & if_negative(-state) >> 1;

	/* A waking can come just before the switch-out, and can be stale if nothing blocked. */
	return time_between(time_between(since - 1, ready), end - since);
}

static __always_inline void resume(struct hot *hot, u64 now, u64 woken_at)
{
	hot->resumed = now;
	hot->spent_waking = woken_at;
}

/* Returns what `close_wait` does for such a wait. */
static __always_inline bool pass_over(struct cpu_state *cpu)
{
	cpu->counters.skipped++;
	return false;
}

/* Ends the thread's wait at `end`. True if it is to be captured, and is in `cpu->closed`. */
static __always_inline bool close_wait(struct hot *hot, struct cpu_state *cpu, u64 now, u64 end,
				       u64 woken_at)
{
	u64 since = max(hot->since, control.start), length, runqueue, quantum, winners = 1;
	u32 fixed_quantum = hot->fixed_quantum, paid_on = hot->paid_on;
	struct closed *closed = &cpu->closed;
	bool alone, by_lot;

	/* Wakings read this line, and mostly it need not be taken from them. */
	if (fixed_quantum | paid_on)
		hot->fixed_quantum = hot->paid_on = 0;
	resume(hot, now, hot->woken_at);
	if (unlikely(end < hot->since))
		cpu->counters.anomalies++;
	end = min(end, control.stop);
	if (unlikely(end <= since))
		return false;
	length = end - since;
	runqueue = runqueue_time(hot->state, since, end, woken_at);
	hot->queued += runqueue;
	if (!is_wanted(hot->state, length))
		return false;
	count_wait(cpu, length, runqueue, false);

	if (!SETTING(waking_hook) || hot->state == STATE_RUNNABLE)
		woken_at = 0;
	quantum = woken_at && fixed_quantum ? fixed_quantum - 1 : quantum_at(hot, cpu, now);
	/* A waking that raced with the switch-out may have gone by the last lot. */
	if (hot->due)
		quantum = max(quantum, hot->least_quantum);
	quantum &= 63;
	alone = length >= SETTING(threshold) || since < control.charged_before;
	by_lot = !alone && !(length >> quantum);
	if (by_lot) {
		enter_lottery(lottery_of(hot), length, runqueue);
		if (!wins(hot, length, quantum))
			return pass_over(cpu);
	}
	if (!woken_at || paid_on != bpf_get_smp_processor_id() + 1)
		spend(hot, cpu, length, quantum, now);
	if (by_lot && !(winners = thin(hot, cpu, length, quantum, now)))
		return pass_over(cpu);
	*closed = (struct closed){
		.since = since,
		.end = end,
		.runqueue = runqueue,
		.quantum = by_lot ? winners << quantum : 0,
		.woken_at = woken_at,
		.ran = hot->ran,
		.queued = hot->queued,
		.cpu = hot->cpu,
		.state = hot->state,
		.flags = hot->flags & ~WAIT_NEWBORN,
		.alone = alone,
		.newborn = hot->flags & WAIT_NEWBORN,
	};
	return true;
}

/* When a thread became runnable, going by what the scheduler's sum has grown to, or zero. */
static __always_inline u64 woken_at_by_delay(struct hot *hot, u64 run_delay, u64 now)
{
	u64 queued = run_delay - hot->run_delay;

	return queued && hot->run_delay != RUN_DELAY_SPOILED ? now - min(queued, now - 1) : 0;
}

/* When a thread that is not on a CPU became runnable, or zero. */
static __always_inline u64 woken_at_of(struct hot *hot, struct task_struct *task, u64 now)
{
	return SETTING(waking_hook) ? last_waking(hot) :
				      woken_at_by_delay(hot, run_delay_of(task), now);
}

/* The blocked time is known at a waking, so the wait's lot can be tried for the waker's stacks. Its
 * quantum is fixed here too, so that few wakers are taken for waits that then lose. True if the waker
 * is to be captured. */
static __always_inline bool try_waking(struct hot *woken, u64 now)
{
	u64 since, blocked = 0, quantum;
	struct cpu_state *cpu;
	struct flood *flood;
	u32 index;

	if (likely(now < woken->due))
		return false;

	woken->paid_on = 0;
	index = bpf_get_smp_processor_id();
	cpu = cpu_at(index);
	since = max(woken->since, control.start);
	if (!woken->resumed && now > since)
		blocked = now - since;
	quantum = quantum_at(woken, cpu, now);
	woken->fixed_quantum = quantum + 1;
	if (blocked < SETTING(threshold)) {
		if (!wins(woken, blocked, quantum))
			return false;
		/* It may yet queue for as long again, and so be too long for a flood. */
		flood = flood_of(woken, 2 * blocked, quantum);
		if (flood && is_sated(flood, woken->since) && !next_winners(flood))
			return false;
	}
	if (!SETTING(wakers) || now < control.start || !(SETTING(states) >> woken->state & 1))
		return false;
	/* A wait that is far too short so far would have to queue for long to pass the filter. */
	if (blocked < SETTING(min_length) / 2 || blocked > SETTING(max_length))
		return false;
	/* One that is too short may yet pass it, and a thread that still runs may never wait. */
	if ((blocked < SETTING(min_length) || woken->resumed) && !can_spare(cpu, now))
		return false;
	/* It is paid for here, whatever becomes of the wait. */
	spend(woken, cpu, blocked, quantum, now);
	woken->paid_on = index + 1;
	cpu->blocked_since = now - blocked;
	cpu->woken_at = now;
	return true;
}

/* True if the waker is to be captured. */
static __always_inline bool note_waking(struct hot *woken, struct task_struct *task)
{
	u64 now = bpf_ktime_get_ns();

	woken->woken_at = now;
	start_queueing(woken, task);
	return try_waking(woken, now);
}
