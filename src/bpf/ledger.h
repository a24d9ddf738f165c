/* What happens at every switch: stamping, adding up, and deciding which waits get stacks. It calls
 * nothing, and touches only the thread's hot state and its CPU's own. */
#pragma once

#include "budget.h"
#include "deliver.h"

static __always_inline bool is_wanted(u8 state, u64 length)
{
	return settings.states >> state & 1 && length >= settings.min_length &&
	       length <= settings.max_length;
}

static __always_inline void count_in(u64 *histogram, u64 nanoseconds)
{
	u64 units = nanoseconds >> 9;
	/* Where switches come fast, waits are short. The constant lists the logarithms of 0 to 15. */
	u64 bucket = units < 16 ? 0xffffaa50 >> 2 * units & 3 : log2(units);

	barrier_var(bucket);
	if (bucket >= HISTOGRAM_BUCKETS)
		bucket = HISTOGRAM_BUCKETS - 1;
	histogram[bucket]++;
}

static __always_inline void start_queueing(struct hot *hot, struct task_struct *task)
{
	if (!throttles_tasks()) {
		hot->queue = queue_of(task);
		hot->throttled_clock = throttled_clock(task);
	}
}

/* A thread that changed run queue meanwhile was not held by a throttled one. Without a waking hook
 * the clock was noted before the sleep, so only a long stay in the queue counts. */
static __always_inline bool was_throttled(struct hot *hot, struct task_struct *task, u64 runqueue)
{
	u64 least = settings.waking_hook || hot->state == STATE_RUNNABLE ? 1 : 1000000;

	return !throttles_tasks() && runqueue >= least && hot->queue == queue_of(task) &&
	       (throttled_clock(task) - hot->throttled_clock) * 2 >= runqueue;
}

/* The part of a stretch of time that lies inside the recording. */
static __always_inline u64 recorded(u64 since, u64 end)
{
	s64 length = min(end, control.stop) - min(max(since, control.start), control.stop);

	return length > 0 ? length : 0;
}

static __always_inline void open_wait(struct hot *hot, struct task_struct *task,
				      struct cpu_state *cpu, u32 index, u8 state, u64 now)
{
	hot->since = now;
	hot->switches = switches_of(task);
	hot->runtime = task->se.sum_exec_runtime;
	hot->budget_clock = cpu->budget_clock;
	hot->cpu = index;
	hot->state = state;
	hot->flags = 0;
	if (!settings.waking_hook)
		hot->run_delay = run_delay_of(task);
	/* The iterator takes a thread to wait when this is zero, so it is written last. */
	barrier();
	hot->resumed = 0;
	if (state == STATE_RUNNABLE || !settings.waking_hook)
		start_queueing(hot, task);
	if (state == STATE_RUNNABLE) {
		if (throttles_tasks() && task->throttled)
			hot->flags = WAIT_THROTTLED;
	} else if (BPF_CORE_READ_BITFIELD(task, in_iowait)) {
		hot->flags = WAIT_IOWAIT;
	}
}

/* Whether the thread has waited since `since`, going by the kernel's count of its switches. After
 * a missed switch that is not known, and its next switch-out makes up for the time. */
static __always_inline bool is_waiting(struct hot *hot, u32 switches)
{
	return hot->in_scope && !hot->resumed && (!hot->since || switches == hot->switches);
}

/* Ends the thread's wait at `end`. It became runnable at `woken_at`, or zero if that is not known.
 * True if it is to be captured, and is in `cpu->closed`. */
static __always_inline bool close_wait(struct hot *hot, struct cpu_state *cpu, u64 now, u64 end,
				       u64 woken_at)
{
	u64 since = max(hot->since, control.start), length, runqueue = 0, quantum;
	struct closed *closed = &cpu->closed;
	struct lottery *lottery;
	bool alone, by_lot;

	hot->resumed = now;
	if (settings.waking_hook)
		hot->woken_at = 0;
	if (unlikely(end < hot->since))
		cpu->counters.anomalies++;
	end = min(end, control.stop);
	if (unlikely(end <= since))
		return false;
	length = end - since;
	if (hot->state == STATE_RUNNABLE) {
		runqueue = length;
		woken_at = 0;
	} else if (woken_at) {
		/* A waking can come just before the switch-out, and can be stale if nothing blocked. */
		runqueue = end - min(max(woken_at, since), end);
	}
	hot->queued += runqueue;
	if (!is_wanted(hot->state, length))
		return false;
	cpu->counters.length_sum += length;
	cpu->counters.runqueue_sum += runqueue;
	count_in(cpu->counters.lengths, length);
	count_in(cpu->counters.runqueues, runqueue);

	if (!settings.waking_hook)
		woken_at = 0;
	quantum = woken_at ? hot->quantum : quantum_at(hot, cpu->budget_clock, now);
	alone = length >= settings.threshold || since < control.charged_before;
	by_lot = !alone && !(length >> quantum) && settings.late_capture;
	if (by_lot) {
		lottery = lottery_of(hot, hot->state);
		lottery->time += length;
		lottery->runqueue += runqueue;
		lottery->count++;
		if (likely(!wins(hot, length, quantum))) {
			cpu->counters.skipped++;
			return false;
		}
	}
	if (!woken_at || hot->paid_on != bpf_get_smp_processor_id() + 1)
		spend(hot, cpu, quantum, now);
	*closed = (struct closed){
		.since = since,
		.end = end,
		.runqueue = runqueue,
		.quantum = by_lot ? 1ULL << quantum : 0,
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

/* When a thread that is not on a CPU became runnable, or zero. */
static __always_inline u64 woken_at_of(struct hot *hot, struct task_struct *task, u64 now)
{
	u64 queued;

	if (settings.waking_hook)
		return hot->woken_at;
	queued = run_delay_of(task) - hot->run_delay;
	return queued ? now - min(queued, now - 1) : 0;
}

/* The blocked time is known at a waking, so the wait's lot can be tried for the waker's stacks. Its
 * quantum is fixed here too, so that a wait that gets a waker is always captured. True if the
 * waker is to be captured. */
static __always_inline bool note_waking(struct hot *woken, struct task_struct *task)
{
	u64 now = bpf_ktime_get_ns(), since = max(woken->since, control.start), blocked = 0, quantum;
	u32 index = bpf_get_smp_processor_id();
	struct cpu_state *cpu = cpu_at(index);

	if (!cpu)
		return false;
	if (!woken->resumed && now > since)
		blocked = now - since;
	quantum = quantum_at(woken, max(cpu->budget_clock, woken->budget_clock), now);
	woken->woken_at = now;
	woken->quantum = quantum;
	woken->paid_on = 0;
	start_queueing(woken, task);
	if (likely(blocked < settings.threshold && !wins(woken, blocked, quantum)))
		return false;
	if (!settings.wakers || now < control.start || !(settings.states >> woken->state & 1))
		return false;
	/* A wait that is far too short so far would have to queue for long to pass the filter. */
	if (blocked < settings.min_length / 2 || blocked > settings.max_length)
		return false;
	/* One that is too short may yet pass it, and a thread that still runs may never wait. */
	if ((blocked < settings.min_length || woken->resumed) && !can_spare(cpu, now))
		return false;
	/* It is paid for here, whatever becomes of the wait. */
	spend(woken, cpu, quantum, now);
	woken->paid_on = index + 1;
	cpu->blocked_since = now - blocked;
	cpu->woken_at = now;
	return true;
}
