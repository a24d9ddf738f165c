/* What the task iterator reports at a drain: each thread's ledger and its open wait. It changes
 * nothing of a thread in scope that a switch reads, since that may be switching on another CPU. */
#pragma once

#include "object.h"
#include "rare.h"
#include "stacks.h"

/* A late hook takes microseconds. A wait that is pending for longer has missed it. */
#define HOOK_MISSED_AFTER 5000000

/* Adds what the thread is in the midst of: a wait, or a stint on a CPU. */
static __always_inline void add_the_present(struct thread_record *record, struct task_struct *task,
					    struct thread *thread, struct hot *hot)
{
	/* A switch-out is stamped before the task leaves its CPU, so look in this order. */
	bool on_cpu = is_on_cpu(task), in_scope = hot->in_scope, in_scope_now = in_scope;
	u64 resumed = *(volatile u64 *)&hot->resumed, since = *(volatile u64 *)&hot->since;
	u64 now = record->read_at, moved = 0;
	struct cgroup *cgroup;

	record->cpu = hot->cpu;
	record->flags = (hot->flags & ~WAIT_NEWBORN) | iowait_flag(hot, task);
	/* The scheduler's clock on another CPU can be stale, so its accounts tell only the length. */
	if (SETTING(waking_hook) || !raw_state(task))
		record->woken_at = woken_at_of(hot, task, now);
	if (may_have_moved(hot, task)) {
		cgroup = cgroup_of((u64)task->cgroups);
		in_scope_now = thread->chosen || is_under_target_cgroup((u64)cgroup);
		if (in_scope_now) {
			record->cgroup = id_of(cgroup);
			admit(hot, task);
		}
		if (in_scope_now != in_scope)
			moved = moved_at(task, thread, in_scope_now);
	}
	record->state = hot->state;

	if (in_scope && (resumed || (on_cpu && !since))) {
		record->ran += recorded(resumed, moved ?: now);
		if (thread->pending && now - min(resumed, now) > HOOK_MISSED_AFTER) {
			record->since = max(since, control.start);
			record->end = resumed;
		}
	} else if (on_cpu) {
		record->ran += moved && !in_scope ? recorded(moved, now) : 0;
	} else if (in_scope && (!since || switches_of(task) == hot->switches)) {
		record->since = max(since, control.start);
		record->end = moved ? max(moved, record->since) : 0;
	} else if (!in_scope && moved) {
		record->since = max(moved, control.start);
	}
	/* Since 6.1, a cgroup of v1 freezes a sleeper where it lies. */
	if (raw_state(task) & TASK_FROZEN && SETTING(states) >> STATE_STOPPED & 1 &&
	    SETTING(states) >> record->state & 1)
		record->state = STATE_STOPPED;
}

/* False if that did not fit. */
static __always_inline bool describe_open_wait(struct seq_file *out, struct scratch *s,
					       struct task_struct *task, struct thread *thread,
					       u64 since)
{
	int bytes = bpf_get_task_stack(task, s->stack.frames, MAX_FRAMES * sizeof(u64), 0);
	struct open_record *open = &s->open;
	u64 file = 0, size, state = s->thread.state;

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
		if (state != STATE_RUNNABLE) {
			open->object = find_object(s, SLOT_ITERATOR, task, false, 0, &file);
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
	return !bpf_seq_write(out, open, sizeof(*open));
}

/* A hash of what others can change about a sleeper: its cgroup and its name. In v2 it takes no call. */
static __always_inline u64 labels_of(struct task_struct *task)
{
	u64 *name = (u64 *)task->comm;
	u64 cgroup = is_unified() ? task->cgroups->dfl_cgrp->kn->id :
				    id_of(cgroup_of((u64)task->cgroups));

	return mix(mix(mix(0, cgroup), name[0]), name[1]);
}

/* Whether a thread sleeps on in the wait that its last record told of, which was an ordinary one. */
static __always_inline bool is_unchanged(struct task_struct *task, struct hot *hot)
{
	u32 raw = raw_state(task);

	return hot->in_scope && !hot->resumed && raw && !(raw & (TASK_FROZEN | TASK_WAKING)) &&
	       (!hot->since || switches_of(task) == hot->switches) &&
	       hot->described.hash == mix(labels_of(task), max(hot->since, control.start));
}

SEC("iter/task")
int list_threads(struct bpf_iter__task *ctx)
{
	struct seq_file *out = ctx->meta->seq;
	struct task_struct *task = ctx->task;
	struct unchanged_record unchanged;
	u64 since, switches, labels;
	struct thread *thread;
	struct scratch *s;
	struct hot *hot;

	if (!task || !(hot = hot_of(task)))
		return 0;
	if (is_unchanged(task, hot)) {
		unchanged = (struct unchanged_record){ { RECORD_UNCHANGED, sizeof(unchanged) },
						       hot->described.serial };
		bpf_seq_write(out, &unchanged, sizeof(unchanged));
		return 0;
	}
	if (!(s = scratch_of(SLOT_ITERATOR)) || !(thread = thread_of(task)) || thread->dead)
		return 0;
	switches = switches_of(task);
	labels = labels_of(task);
	fill_thread_record(&s->thread, task, thread, hot);
	/* A switch-out ends the stint before it adds it. */
	barrier();
	add_the_present(&s->thread, task, thread, hot);
	since = s->thread.since;
	if (!since && !s->thread.ran && !thread->ever_in_scope)
		return 0;
	s->thread.task = untyped(task);
	s->thread.switches = switches;
	/* A record that does not fit is written again, into the next buffer. */
	if (bpf_seq_write(out, &s->thread, sizeof(s->thread)))
		return 0;
	hot->described.hash = 0;
	if (!since || hot->resumed || since >= control.charged_before)
		return 0;
	if (since >= control.describe_from && !describe_open_wait(out, s, task, thread, since))
		return 0;
	if (!s->thread.end && s->thread.state == hot->state && s->thread.woken_at < since) {
		hot->described.serial = thread->serial;
		hot->described.hash = mix(labels, since);
	}
	return 0;
}

/* Whether a task has been off the CPU since it had made so many switches. User space runs it, once
 * it has read the task's memory. The task may have been freed. */
SEC("raw_tp")
int has_slept_on(u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];

	if (bpf_core_field_exists(task->on_cpu) && BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu))
		return false;
	return BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw) == arguments[1];
}
