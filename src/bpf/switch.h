/* The hooks that every switch and every waking run, and those that start a capture.
 *
 * Stacks are taken by other programs (captures.h), which these jump to. There is one set of those
 * for native code and one for each runtime, so that a walker costs nothing where it is not needed,
 * and takes nothing with it if the kernel rejects it. Before 6.0, a program that jumps can have no
 * functions on aarch64, so all that these use is inlined. */
#pragma once

#include "clock.h"
#include "rare.h"
#include "sampler.h"
#include "usual.h"

#define WALKERS(name) MAP(name, BPF_MAP_TYPE_PROG_ARRAY, MAX_WALKERS, u32, u32)

WALKERS(wait_walkers);
WALKERS(waker_walkers);
WALKERS(sample_walkers);

/* A write to a CPU's event here wakes its reader through an interrupt, though it has none. */
struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u32));
} doorbells SEC(".maps");

/* Who is to capture a wait. An interrupt can land on the hook, so it must be only one of them. */
enum debtor { BY_HOOK = 1, BY_INTERRUPT };

/* The interrupt comes as soon as they are enabled: after a switch, that is in the next thread. */
static __always_inline void interrupt_this_cpu(void *ctx)
{
	u32 nothing = 0;

	if (bpf_perf_event_output(ctx, &doorbells, BPF_F_CURRENT_CPU, &nothing, sizeof(nothing)))
		this_cpu()->counters.unbuffered++;
}

/* Goes on in the walker for the current thread's runtime, or if that is not loaded in the native one. */
static __always_inline int jump_to_walker(void *ctx, void *walkers)
{
	struct thread *thread = thread_of(current_task());
	struct runtime *runtime;
	u64 generation;

	if (thread) {
		generation = generation_of(thread);
		runtime = bpf_map_lookup_elem(&runtimes, &generation);
		if (runtime)
			bpf_tail_call(ctx, walkers, runtime->walker);
	}
	bpf_tail_call(ctx, walkers, 0);
	return 0;
}

/* A move can only bring a thread into a scope that has cgroups. */
static __always_inline bool needs_a_look(struct hot *hot, struct task_struct *task)
{
	return (hot->in_scope || SETTING(by_cgroup)) && may_have_moved(hot, task);
}

/* The state in which the scheduler found the task that leaves. */
static __always_inline u64 leaving_state(u64 *ctx, struct task_struct *task)
{
	/* A preempted thread is runnable, whatever state it was about to sleep in. */
	u64 raw = ctx[0] ? 0 : raw_state(task);

	/* A waker on another CPU can have changed the state since, and a signal can have undone it. */
	return SETTING(switch_has_state) && raw ? ctx[3] : raw;
}

static __always_inline void switch_out(u64 *ctx, struct task_struct *task, struct hot *hot,
				       struct cpu_state *cpu, u64 *time)
{
	u64 raw = leaving_state(ctx, task), now, ran, switches, state;

	if (unlikely(needs_a_look(hot, task)))
		move_running(task);
	if (likely(hot->in_scope)) {
		*time = time_of_switch(cpu, scheduler_clock(task));
		now = max(*time, hot->resumed);
		switches = switches_of(task);
		if (unlikely(!hot->resumed || switches != hot->switches + 1) && hot->since)
			make_up(task, cpu, now);
		/* The iterator must never find this stint both added and going on. */
		ran = hot->ran + recorded(hot->resumed, now);
		state = state_of(task, raw);
		hot->switches = switches;
		draw(hot, cpu, now);
		open_wait(hot, task, cpu, state, now,
			  is_throttled(task) && state == STATE_RUNNABLE ? WAIT_THROTTLED : 0);
		barrier();
		hot->ran = ran;
	} else if (SETTING(by_cgroup)) {
		note_state(hot, task, state_of(task, raw));
	}
	if (unlikely(raw & TASK_DEAD))
		bid_farewell(ctx, task, cpu);
}

/* Sees to it that the wait in `cpu->closed` is delivered. Its calls come close to the verifier's
 * limit of eight frames, so it is inlined. */
static __always_inline void order_capture(void *ctx, struct task_struct *task, struct cpu_state *cpu)
{
	struct thread *thread = thread_of(task);
	struct scratch *s;

	if (!thread)
		return;
	if (SETTING(late_capture)) {
		thread->pending = true;
		cpu->owes_capture = control.by_interrupt ? BY_INTERRUPT : BY_HOOK;
		if (cpu->owes_capture == BY_INTERRUPT)
			interrupt_this_cpu(ctx);
	} else if ((s = scratch_of(SLOT_SWITCH))) {
		identify_thread(&s->wait.key.who, task, thread);
		deliver(ctx, s, SLOT_SWITCH, thread, cpu);
	}
}

/* `now` is zero unless the switch-out has been stamped. */
static __noinline void switch_in(void *ctx, struct task_struct *task, struct hot *hot,
				 struct cpu_state *cpu, u64 now)
{
	u64 left_at;

	if (!hot->in_scope && !needs_a_look(hot, task))
		return;
	if (!now || cpu->by_scheduler_clock || now < hot->since)
		now = time_after(hot->since);
	left_at = may_have_moved(hot, task) ? move_waiting(task, now) : 0;
	if (is_waiting(hot, switches_of(task)) &&
	    close_wait(hot, cpu, now, left_at ?: now, woken_at_of(hot, task, now))) {
		if (was_throttled(hot, task, cpu->closed.runqueue))
			cpu->closed.flags |= WAIT_THROTTLED;
		cpu->closed.flags |= iowait_flag(hot, task);
		order_capture(ctx, task, cpu);
	}
	if (left_at)
		hot->in_scope = hot->since = hot->resumed = hot->due = 0;
}

/* What a CPU does at one switch in each step of the scheduler's clock. */
static __always_inline void begin_step(struct cpu_state *cpu, struct task_struct *prev, u64 clock)
{
	u64 now = bpf_ktime_get_ns(), switches;

	cpu->index = bpf_get_smp_processor_id();
	cpu->log_step = clock >> LOG_STEP_SHIFT;
	cpu->quantum = cpu_quantum(cpu, now);
	calibrate(cpu, clock, now);
	log_stint(cpu->index, prev, now);
	if (has_scheduler_clock()) {
		switches = prev->se.cfs_rq->rq->nr_switches;
		cpu->counters.switches += cpu->queue ? switches - cpu->queue_switches : 0;
		cpu->queue_switches = switches;
		cpu->queue = (u64)prev->se.cfs_rq->rq;
	}
}

/* What is left over from the last switch, and what is due in a new step. */
static __noinline void tend_cpu(struct cpu_state *cpu, struct task_struct *prev)
{
	u64 clock = scheduler_clock(prev);

	if (cpu->owes_capture)
		give_up_capture(prev, cpu);
	if (clock >> LOG_STEP_SHIFT != cpu->log_step)
		begin_step(cpu, prev, clock);
	if (cpu->knows_running || !is_stranger(prev))
		claim_clock(cpu);
}

/* All that a switch can mean for its two threads. */
static __noinline void look_into_switch(u64 *ctx, struct cpu_state *cpu)
{
	struct task_struct *prev = (void *)ctx[1], *next = (void *)ctx[2];
	struct hot *hot;
	u64 now = 0;

	if ((hot = hot_of(prev)))
		switch_out(ctx, prev, hot, cpu, &now);
	if ((hot = hot_of(next)))
		switch_in(ctx, next, hot, cpu, now);
}

/* The second half of that. */
static __noinline void look_into_return(u64 *ctx, struct cpu_state *cpu)
{
	struct hot *hot = hot_of((void *)ctx[2]);

	if (hot)
		switch_in(ctx, (void *)ctx[2], hot, cpu, 0);
}

/* Notes who has the CPU now. Not zero if `tend_cpu` has more to do than to claim the clock. */
static __always_inline u64 hand_over(u64 *ctx, struct cpu_state *cpu, u64 clock, u64 knows_next)
{
	if (!has_scheduler_clock())
		cpu->counters.switches++;
	cpu->previous = ctx[1];
	cpu->running = ctx[2];
	cpu->knows_running = knows_next;
	return cpu->owes_capture | (clock >> LOG_STEP_SHIFT ^ cpu->log_step);
}

/* With a cgroup as the target, strangers are enrolled too, so one that has died must be dismissed. */
static __always_inline u64 may_matter(struct hot_slot *slot, struct task_struct *prev)
{
	u64 known = may_be_known(slot);

	return SETTING(by_cgroup) ? known | (raw_state(prev) & TASK_DEAD) : known;
}

/* Its order is that of usual.h. The arrival is there twice, so that the two ways need not join. */
static __always_inline void follow_switch(u64 *ctx, struct hot_slot *from, struct hot_slot *to,
					  u64 knows_next)
{
	struct cpu_state *cpu = this_cpu();
	struct task_struct *prev = (void *)ctx[1];
	u64 clock = scheduler_clock(prev), now, state;

	if (hand_over(ctx, cpu, clock, knows_next) | cpu->clock_in_doubt)
		goto untended;
tended:
	now = usual_time(cpu, clock);
	if (!owns(from, prev))
		goto no_owner;
	if (!is_usual_leaving(ctx, &from->hot, &state))
		goto unusual;
	if (!is_drawn(&from->hot, now))
		goto undrawn;
	if (!is_usual_stint(prev, &from->hot, now))
		goto unusual;
drawn:
	leave_as_usual(prev, &from->hot, cpu, state, now);
	if (!arrive_as_usual(ctx, to, cpu, now, false))
		look_into_return(ctx, cpu);
	return;
no_owner:
	if (from->displaced && may_matter(from, prev))
		goto unusual;
left_unrecorded:
	if (!arrive_as_usual(ctx, to, cpu, now, true))
		look_into_return(ctx, cpu);
	return;
undrawn:
	barrier();
	if (!from->hot.in_scope) {
		note_state(&from->hot, prev, state);
		goto left_unrecorded;
	}
	if (from->hot.resumed < control.start || !is_usual_stint(prev, &from->hot, now))
		goto unusual;
	draw(&from->hot, cpu, now);
	goto drawn;
untended:
	tend_cpu(cpu, prev);
	/* Read again, so that nothing is put aside for the call at every switch. */
	prev = (void *)((volatile u64 *)ctx)[1];
	clock = scheduler_clock(prev);
	goto tended;
unusual:
	look_into_switch(ctx, cpu);
}

/* Between strangers there is only the log to keep. */
static __always_inline void follow_strangers(u64 *ctx)
{
	struct cpu_state *cpu = this_cpu();

	if (hand_over(ctx, cpu, scheduler_clock((void *)ctx[1]), false))
		tend_cpu(cpu, (void *)ctx[1]);
}

SEC("tp_btf/sched_switch")
int on_switch(u64 *ctx)
{
	struct task_struct *prev = (void *)ctx[1];
	struct hot_slot *from = slot_of(prev), *to = slot_of((void *)ctx[2]);
	u64 knows_next = may_be_known(to);

	if (knows_next | may_matter(from, prev))
		follow_switch(ctx, from, to, knows_next);
	else if (may_have_passed_a_step(prev))
		follow_strangers(ctx);
	return 0;
}

/* A thread that owns its slot comes first, as in usual.h. */
SEC("tp_btf/sched_waking")
int on_waking(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct hot_slot *slot = slot_of(task);
	struct hot *hot = &slot->hot;

	if (!may_be_known(slot))
		return 0;
	if (!owns(slot, task))
		goto no_owner;
found:
	if (hot->in_scope) {
		if (note_waking(hot, task))
			jump_to_walker(ctx, &waker_walkers);
	} else if (SETTING(by_cgroup) && hot->switches != switches_of(task)) {
		note_state(hot, task, state_of(task, raw_state(task)));
	}
	return 0;
no_owner:
	if ((hot = displaced_hot(slot, task)))
		goto found;
	return 0;
}

/* Only without a waking hook, where run-queue time comes from the scheduler's accounts. */
SEC("tp_btf/sched_migrate_task")
int on_migration(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct hot *hot;

	if (lingers(task) && (hot = hot_of(task)))
		hot->run_delay = RUN_DELAY_SPOILED;
	return 0;
}

/* Closes the current thread's wait, if sched_switch did not see it come back. It does not ask
 * whether the thread's queue was throttled, so such time counts as plain queueing. */
static __always_inline bool switch_in_late(struct cpu_state *cpu)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	u64 switches = BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw);
	struct thread *thread = thread_of(current_task());
	struct hot *hot = current_hot();
	u64 now = time_after(hot ? hot->since : 0), woken_at;

	/* Whichever task it was, the switch from it has not been seen. */
	cpu->previous = has_sieve() ? 0 : cpu->running;
	cpu->running = (u64)task;
	note_no_stranger(cpu);
	if (!thread || !hot || !is_waiting(hot, switches))
		return false;
	woken_at = SETTING(waking_hook) ? last_waking(hot) :
					  woken_at_by_delay(hot, settled_run_delay_of(task), now);
	if (!close_wait(hot, cpu, now, now, woken_at))
		return false;
	cpu->closed.flags |= iowait_flag(hot, task);
	cpu->owes_capture = BY_HOOK;
	thread->pending = true;
	return true;
}

/* The thread is back on the stack that it slept on. This also fires when nothing switched. */
static __always_inline int after_switch(void *ctx)
{
	u64 task = bpf_get_current_task();
	struct cpu_state *cpu;

	if (is_stranger((void *)task))
		return 0;
	cpu = this_cpu();
	if (likely(cpu->running == task) ? cpu->owes_capture == BY_HOOK : switch_in_late(cpu))
		jump_to_walker(ctx, &wait_walkers);
	return 0;
}

SEC("raw_tp/sched_exit_tp")
int on_sched_exit(void *ctx)
{
	return after_switch(ctx);
}

SEC("kprobe")
int on_finish_switch(void *ctx)
{
	return after_switch(ctx);
}

SEC("raw_tp/" INTERRUPT_TRACEPOINT)
int on_interrupt(void *ctx)
{
	struct cpu_state *cpu = this_cpu();

	cpu->counters.interrupts_heard++;
	if (cpu->owes_capture == BY_INTERRUPT && cpu->running == bpf_get_current_task())
		jump_to_walker(ctx, &wait_walkers);
	return 0;
}

/* User space runs it, to see that the interrupt comes. True if it has come by the end of this. */
SEC("raw_tp")
int try_interrupt(void *ctx)
{
	struct cpu_state *cpu = this_cpu();
	u64 heard = cpu->counters.interrupts_heard;

	interrupt_this_cpu(ctx);
	return *(volatile u64 *)&cpu->counters.interrupts_heard != heard;
}

/* Without a late hook, stacks are taken before every wait. This runs just after `on_switch`. */
SEC("raw_tp/sched_switch")
int before_wait(void *ctx)
{
	struct hot *hot = current_hot();

	return hot && hot->in_scope ? jump_to_walker(ctx, &wait_walkers) : 0;
}

SEC("perf_event")
int on_cpu_clock(void *ctx)
{
	struct hot *hot = current_hot();

	return hot && hot->in_scope ? jump_to_walker(ctx, &sample_walkers) : 0;
}
