/* What happens at every switch: stamping, adding up, and deciding which waits get stacks. */
#pragma once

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

static __always_inline void start_queueing(struct thread *thread, struct task_struct *task)
{
	if (!throttles_tasks()) {
		thread->queue = queue_of(task);
		thread->throttled_clock = throttled_clock(task);
	}
}

/* A thread that changed run queue meanwhile was not held by a throttled one. */
static __always_inline bool was_throttled(struct thread *thread, struct task_struct *task,
					  u64 runqueue)
{
	return !throttles_tasks() && runqueue && thread->queue == queue_of(task) &&
	       (throttled_clock(task) - thread->throttled_clock) * 2 >= runqueue;
}

/* Catches up with a change of cgroup. Returns whether the thread is in scope now. */
static __always_inline bool follow_cgroup(struct thread *thread, struct task_struct *task)
{
	struct cgroup *cgroup;

	thread->css_set = (u64)task->cgroups;
	cgroup = cgroup_of(thread->css_set);
	if (!thread->chosen && !is_under_target_cgroup((u64)cgroup))
		return false;
	thread->cgroup = id_of(cgroup);
	return true;
}

/* Forgets the thread's switches: it is then taken to wait, if at all, since it came into scope. */
static __always_inline void set_scope(struct thread *thread, bool in_scope)
{
	if (thread->in_scope != in_scope) {
		thread->since = thread->resumed = thread->woken_at = 0;
		thread->crossed_at = bpf_ktime_get_ns();
	}
	thread->ever_in_scope |= thread->in_scope;
	thread->in_scope = in_scope;
}

/* Makes up for switches that we did not see, from the CPU time that the kernel counted. */
static __always_inline void make_up(struct thread *thread, struct task_struct *task,
				    struct cpu_state *cpu, u64 now)
{
	u64 ran = task->se.sum_exec_runtime - thread->runtime;
	u64 since = max(thread->resumed ?: thread->since, control.start);
	u64 end = min(now - ran, control.stop);

	cpu->counters.missed_switches++;
	if (end > since && is_wanted(thread->state, end - since))
		lose_span(thread, since, end);
}

static __always_inline void fill_thread_record(struct thread_record *record,
					       struct task_struct *task, struct thread *thread)
{
	__builtin_memset(record, 0, __builtin_offsetof(struct thread_record, ledger));
	record->head = (struct head){ RECORD_THREAD, sizeof(*record) };
	record->serial = thread->serial;
	identify(&record->who, task, thread);
	record->cgroup = thread->cgroup;
	record->inner_namespace = thread->inner_namespace;
	record->inner_tid = thread->inner_tid;
	record->born = max(thread->born, control.start);
	record->ledger = thread->ledger;
	record->read_at = bpf_ktime_get_ns();
}

/* A leader's state stays while its process lives, since it holds the process's last move. */
static __always_inline void leave_table(struct task_struct *task)
{
	u64 own = (u64)task, first = (u64)task->group_leader;
	struct thread *leader = thread_of(task->group_leader);

	if (leader && leader->dead && !task->signal->live.counter)
		bpf_map_delete_elem(&thread_table, &first);
	if (task->pid != task->tgid)
		bpf_map_delete_elem(&thread_table, &own);
}

/* A thread's last switch: its ledger leaves with it. */
static __always_inline void bid_farewell(void *ctx, struct task_struct *task,
					 struct thread *thread, struct cpu_state *cpu)
{
	struct scratch *s = scratch_of(SLOT_SWITCH);

	if (s && (thread->in_scope || thread->ever_in_scope)) {
		fill_thread_record(&s->thread, task, thread);
		s->thread.exited = true;
		if (!emit(ctx, &s->thread.head, RECORD_THREAD, sizeof(s->thread)) &&
		    bpf_map_update_elem(&farewells, &thread->serial, &s->thread, BPF_ANY))
			for (int i = 0; i < STATE_COUNT; i++)
				cpu->counters.unattributed +=
					thread->ledger.accounts[i].lottery_time +
					thread->ledger.accounts[i].lost_time;
	}
	thread->in_scope = thread->ever_in_scope = false;
	thread->dead = true;
	if (!settings.task_storage)
		leave_table(task);
}

static __always_inline void open_wait(struct thread *thread, struct task_struct *task,
				      struct cpu_state *cpu, u8 state, u64 now)
{
	thread->since = now;
	thread->switches = switches_of(task);
	thread->runtime = task->se.sum_exec_runtime;
	thread->budget_clock = cpu->budget_clock;
	thread->cpu = bpf_get_smp_processor_id();
	thread->state = state;
	thread->flags = 0;
	thread->newborn = false;
	/* The iterator takes a thread to wait when this is zero, so it is written last. */
	barrier();
	thread->resumed = 0;
	if (state == STATE_RUNNABLE) {
		start_queueing(thread, task);
		if (throttles_tasks() && task->throttled)
			thread->flags = WAIT_THROTTLED;
	} else if (BPF_CORE_READ_BITFIELD(task, in_iowait)) {
		thread->flags = WAIT_IOWAIT;
	}
}

/* Whether the thread has waited since `since`, going by the kernel's count of its switches. After
 * a missed switch that is not known, and its next switch-out makes up for the time. */
static __always_inline bool is_waiting(struct thread *thread, u64 switches)
{
	return thread->in_scope && !thread->resumed &&
	       (!thread->since || switches == thread->switches);
}

/* Ends the thread's wait at `end`. True if it is to be captured, and is in `cpu->closed`. */
static __always_inline bool close_wait(struct thread *thread, struct cpu_state *cpu, u64 now,
				       u64 end)
{
	u64 since = max(thread->since, control.start), woken_at = thread->woken_at;
	struct closed *closed = &cpu->closed;
	u64 length, runqueue, quantum;
	struct account *account;
	u64 lot = thread->lot;

	thread->lot = mix(lot, thread->serial);
	thread->resumed = now;
	thread->woken_at = 0;
	if (end < thread->since)
		cpu->counters.anomalies++;
	end = min(end, control.stop);
	if (end <= since)
		return false;
	length = end - since;
	if (!is_wanted(thread->state, length))
		return false;

	/* A waking can come just before the switch-out, and can be stale if nothing blocked. */
	if (thread->state != STATE_RUNNABLE && woken_at) {
		runqueue = end - min(max(woken_at, since), end);
		quantum = thread->quantum;
	} else {
		runqueue = thread->state == STATE_RUNNABLE ? length : 0;
		quantum = quantum_at(thread, cpu->budget_clock, now);
		thread->waker.kind = WAKER_NONE;
		thread->paid_on = 0;
	}
	cpu->counters.length_sum += length;
	cpu->counters.runqueue_sum += runqueue;
	count_in(cpu->counters.lengths, length);
	count_in(cpu->counters.runqueues, runqueue);

	closed->alone = length >= settings.threshold || since < control.charged_before;
	if (closed->alone || length >= quantum || !settings.late_capture) {
		quantum = 0;
	} else {
		account = account_of(thread);
		account->lottery_time += length;
		account->lottery_runqueue += runqueue;
		account->lottery_count++;
		if (!wins(lot, length, quantum)) {
			cpu->counters.skipped++;
			return false;
		}
	}
	if (thread->paid_on != bpf_get_smp_processor_id() + 1)
		spend(thread, cpu, now);
	closed->since = since;
	closed->end = end;
	closed->runqueue = runqueue;
	closed->quantum = quantum;
	return true;
}
