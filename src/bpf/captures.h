/* The programs that take stacks. The hooks in switch.h jump here.
 *
 * They are compiled once for native code, and once more with each runtime's walker. */
#pragma once

#include "deliver.h"
#include "object.h"
#include "stacks.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* The current thread is entering or leaving a wait. */
static __always_inline int capture_wait_at(void *ctx)
{
	struct thread *thread = thread_of(current_task());
	struct scratch *s = scratch_of(SLOT_LATE);
	struct cpu_state *cpu = this_cpu();
	struct moment moment = { .length = LONG_WAIT_NS };
	struct hot *hot;
	u8 state;

	if (!thread || !s)
		return 0;
	if (SETTING(late_capture)) {
		state = cpu->closed.state;
		moment.length = cpu->closed.end - cpu->closed.since;
		moment.newborn = cpu->closed.newborn;
	} else {
		hot = current_hot();
		state = hot ? hot->state : STATE_RUNNABLE;
	}
	moment.anywhere = state == STATE_RUNNABLE;

	thread->stacks.kernel = take_kernel_stack(ctx, s, SLOT_LATE);
	thread->stacks.user = thread->object = 0;
	if (load_registers(s, current_task(), thread)) {
		thread->stacks.user = take_user_stack(ctx, s, SLOT_LATE, thread, &moment);
		if (!moment.anywhere)
			thread->object = take_object(ctx, s, SLOT_LATE,
						     SETTING(late_capture) ? moment.length : 0);
	}
	if (SETTING(late_capture)) {
		identify_current(&s->wait.key.who, thread);
		deliver(ctx, s, SLOT_LATE, thread, cpu);
		cpu->owes_capture = thread->pending = false;
	}
	return 0;
}

SEC("raw_tp")
int capture_wait(void *ctx)
{
	return capture_wait_at(ctx);
}

SEC("kprobe")
int capture_at_kprobe(void *ctx)
{
	return capture_wait_at(ctx);
}

/* Who ends a wait. This runs in the waker, before the woken thread is back on a CPU. */
SEC("tp_btf/sched_waking")
int capture_waker(u64 *ctx)
{
	struct thread *woken = thread_of((void *)ctx[0]), *thread;
	struct scratch *s = scratch_of(SLOT_WAKING);
	struct cpu_state *cpu = this_cpu();
	struct totals_at present;
	struct moment moment = {};
	struct waker *waker;
	struct hot *hot;
	bool interrupt;

	if (!woken || !s)
		return 0;
	cpu->counters.captured_wakers++;
	waker = &woken->waker;
	__builtin_memset(waker, 0, sizeof(*waker));
	__builtin_memset(&woken->waker_time, 0, sizeof(woken->waker_time));
	woken->waker_at = cpu->woken_at;
	interrupt = read_kernel_stack(ctx, s, SLOT_WAKING, true);
	waker->stacks.kernel = define_stack(ctx, s, SLOT_WAKING, false);
	/* The idle task wakes nobody of its own accord. */
	if (interrupt || !(u32)bpf_get_current_pid_tgid()) {
		waker->kind = WAKER_INTERRUPT;
		return 0;
	}
	/* With no addresses to tell an interrupt by, the current thread may be a bystander. */
	if (!control.irq_text_end) {
		waker->stacks.kernel = 0;
		return 0;
	}
	waker->kind = WAKER_THREAD;
	thread = thread_of(current_task());
	identify_current(&waker->who, thread);
	hot = current_hot();
	if (!thread || !hot || !hot->in_scope)
		return 0;
	present.ran = hot->ran + time_between(max(hot->resumed, control.start), cpu->woken_at);
	present.queued = hot->queued;
	/* If its switch-in was missed, it is not known since when it has run. */
	if (hot->resumed || !hot->since)
		look_back(woken, thread, &present, cpu->blocked_since, cpu->woken_at);
	moment.length = cpu->woken_at - cpu->blocked_since;
	if (load_registers(s, current_task(), thread))
		waker->stacks.user = take_user_stack(ctx, s, SLOT_WAKING, thread, &moment);
	return 0;
}

/* Where a running thread stands. It is summed like a wait, and user space gives it its time. */
SEC("perf_event")
int capture_sample(void *ctx)
{
	struct thread *thread = thread_of(current_task());
	struct scratch *s = scratch_of(SLOT_SAMPLE);
	struct moment moment = { .anywhere = true };
	u64 now = bpf_ktime_get_ns();
	struct stacks stacks = {};

	if (!thread || !s || now < control.start || now >= control.stop)
		return 0;
	/* These stacks are too many for the stack-trace map, whose slots the waits need. */
	read_kernel_stack(ctx, s, SLOT_SAMPLE, false);
	s->stack.kind = STACK_KERNEL_SAMPLE;
	if (s->stack.depth)
		stacks.kernel = define_stack(ctx, s, SLOT_SAMPLE, false);
	if (load_registers(s, current_task(), thread))
		stacks.user = take_user_stack(ctx, s, SLOT_SAMPLE, thread, &moment);

	__builtin_memset(&s->wait, 0, SHORT_WAIT_RECORD);
	identify_current(&s->wait.key.who, thread);
	s->wait.key.serial = thread->serial;
	s->wait.key.cgroup = thread->cgroup;
	s->wait.key.stacks = stacks;
	s->wait.key.state = STATE_RUNNING;
	s->wait.sum.count = 1;
	s->wait.sum.longest_end = s->wait.sum.last_end = now;
	s->wait.sum.cpu = bpf_get_smp_processor_id();
	/* One that finds no room leaves its time to the thread's other samples. */
	if (!add_to_totals(SLOT_SAMPLE))
		emit(ctx, &s->wait.head, RECORD_WAIT, SHORT_WAIT_RECORD);
	return 0;
}
