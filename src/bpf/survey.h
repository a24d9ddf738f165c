/* What the task iterator reports at a drain: each thread's ledger and its open wait. It changes
 * nothing, since the thread may be switching on another CPU. */
#pragma once

#include "ledger.h"

/* A late hook takes microseconds. A wait that is pending for longer has missed it. */
#define HOOK_MISSED_AFTER 5000000

static __always_inline void find_open_wait(struct thread_record *record, struct task_struct *task,
					   struct thread *thread)
{
	/* A switch-out is stamped before the task leaves its CPU, so look in this order. */
	bool on_cpu = is_on_cpu(task), in_scope = thread->in_scope;
	u64 resumed = *(volatile u64 *)&thread->resumed, since = *(volatile u64 *)&thread->since;
	struct cgroup *cgroup = cgroup_of((u64)task->cgroups);
	bool in_scope_now = thread->chosen || is_under_target_cgroup((u64)cgroup);
	u64 moved;

	record->cpu = thread->cpu;
	record->state = thread->state;
	record->flags = thread->flags & ~WAIT_RIVAL;
	record->woken_at = thread->woken_at;
	if (in_scope_now)
		record->cgroup = id_of(cgroup);

	if (in_scope && resumed) {
		if (thread->pending && bpf_ktime_get_ns() - resumed > HOOK_MISSED_AFTER) {
			record->since = max(since, control.start);
			record->end = resumed;
		}
	} else if (on_cpu) {
		return;
	} else if (in_scope && (!since || switches_of(task) == thread->switches)) {
		record->since = max(since, control.start);
		if (!in_scope_now && (moved = moved_at(task, thread, false)))
			record->end = max(moved, record->since);
	} else if (!in_scope && in_scope_now && (moved = moved_at(task, thread, true))) {
		record->since = max(moved, control.start);
	}
	/* Since 6.1, a cgroup of v1 freezes a sleeper where it lies. */
	if (raw_state(task) & TASK_FROZEN && settings.states >> STATE_STOPPED & 1 &&
	    settings.states >> record->state & 1)
		record->state = STATE_STOPPED;
}

static __always_inline void describe_open_wait(struct seq_file *out, struct scratch *s,
					       struct task_struct *task, struct thread *thread,
					       u64 since)
{
	int bytes = bpf_get_task_stack(task, s->stack.frames, MAX_FRAMES * sizeof(u64), 0);
	struct open_record *open = &s->open;
	u64 file = 0, size;

	__builtin_memset(open, 0, __builtin_offsetof(struct open_record, registers));
	open->head = (struct head){ RECORD_OPEN, sizeof(*open) };
	open->serial = thread->serial;
	open->since = since;
	open->pid = thread->pid;
	open->tid = thread->tid;

	hash_kernel_stack(SLOT_ITERATOR, bytes, false);
	open->stacks.kernel = s->stack.id |= HASHED;
	size = stack_record_size(&s->stack);
	s->stack.head = (struct head){ RECORD_STACK, size };
	bpf_seq_write(out, &s->stack, size);

	if (load_registers(s, task, thread)) {
		open->stacks.user = mix(thread->serial, since) | HASHED;
		open->generation = generation_of(thread);
		open->thread_pointer = thread_pointer(task);
		copy_registers(open->registers, s);
		if (!is_32_bit(s->regs))
			plan_copy(&open->copy, task, s->regs[REG_SP]);
		if (thread->state != STATE_RUNNABLE) {
			open->object = find_object(s, task, false, &file);
			open->mutex = waits_like_a_mutex(s, task);
			open->futex_pointer = futex_pointer(s);
		}
	}
	if (file) {
		size = (u32)describe_file(SLOT_ITERATOR, file, open->object);
		barrier_var(size);
		if (size <= sizeof(s->path))
			bpf_seq_write(out, &s->path, size);
	}
	bpf_seq_write(out, open, sizeof(*open));
}

static __always_inline void survey(struct seq_file *out, struct task_struct *task,
				   struct thread *thread)
{
	struct scratch *s = scratch_of(SLOT_ITERATOR);
	u64 since;

	if (!s || thread->dead)
		return;
	fill_thread_record(&s->thread, task, thread);
	find_open_wait(&s->thread, task, thread);
	since = s->thread.since;
	if (!since && !thread->in_scope && !thread->ever_in_scope)
		return;
	bpf_seq_write(out, &s->thread, sizeof(s->thread));
	if (since && !thread->resumed && since >= control.describe_from &&
	    since < control.charged_before)
		describe_open_wait(out, s, task, thread, since);
}
