/* Who ends a wait. This runs in the waker, before the woken thread is back on a CPU. */
#pragma once

#include "ledger.h"

static __always_inline void note_meanwhile(struct thread *woken, struct last_wait *last)
{
	u64 since = max(woken->since, control.start);

	if (last->end <= since)
		return;
	woken->waker.meanwhile = last->stacks;
	woken->waker.meanwhile_object = last->object;
	woken->waker.meanwhile_state = last->state;
	woken->overlap = min(last->time, last->end - since);
}

static __always_inline void capture_waker(void *ctx, struct thread *woken, struct cpu_state *cpu,
					  u64 blocked)
{
	struct scratch *s = scratch_of(SLOT_WAKING);
	struct waker *waker = &woken->waker;
	struct task_struct *task;
	struct thread *thread;
	bool interrupt;

	if (!s)
		return;
	__builtin_memset(waker, 0, sizeof(*waker));
	woken->overlap = 0;
	interrupt = read_kernel_stack(ctx, s, SLOT_WAKING, true);
	waker->stacks.kernel = define_stack(ctx, s, SLOT_WAKING, false);
	/* The idle task wakes nobody of its own accord. */
	if (interrupt || !(u32)bpf_get_current_pid_tgid()) {
		waker->kind = WAKER_INTERRUPT;
		return;
	}
	/* With no addresses to tell an interrupt by, the current thread may be a bystander. */
	if (!control.irq_text_end)
		return;
	waker->kind = WAKER_THREAD;
	task = current_task();
	thread = thread_of(task);
	identify_current(&waker->who, thread);
	if (!thread || !thread->in_scope)
		return;
	note_meanwhile(woken, &thread->last);
	if (load_registers(s, task, thread))
		waker->stacks.user = take_user_stack(ctx, s, SLOT_WAKING, thread, cpu, blocked);
}

/* The blocked time is known here, so the wait's lot can be tried for the waker's stacks. Its
 * quantum is fixed here too, so that a wait that gets a waker is always captured. */
static __always_inline void note_waking(void *ctx, struct thread *woken, struct task_struct *task)
{
	struct cpu_state *cpu = this_cpu();
	u64 now = bpf_ktime_get_ns(), since = max(woken->since, control.start), blocked = 0;

	if (!cpu)
		return;
	if (!woken->resumed && now > since)
		blocked = now - since;
	woken->woken_at = now;
	woken->quantum = quantum_at(woken, max(cpu->budget_clock, woken->budget_clock), now);
	woken->waker.kind = WAKER_NONE;
	woken->paid_on = 0;
	start_queueing(woken, task);
	if (!settings.wakers || now < control.start || !(settings.states >> woken->state & 1))
		return;
	/* A wait that is far too short so far would have to queue for long to pass the filter. */
	if (blocked < settings.min_length / 2 || blocked > settings.max_length)
		return;
	/* One that is too short may yet pass it, and a thread that still runs may never wait. */
	if ((blocked < settings.min_length || woken->resumed) && !can_spare(cpu, now))
		return;
	if (blocked < settings.threshold && !wins(woken->lot, blocked, woken->quantum))
		return;
	/* It is paid for here, whatever becomes of the wait. */
	spend(woken, cpu, now);
	woken->paid_on = bpf_get_smp_processor_id() + 1;
	cpu->counters.captured_wakers++;
	capture_waker(ctx, woken, cpu, blocked);
}
