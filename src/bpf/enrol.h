/* Gives a thread its state, and takes it away. */
#pragma once

#include "records.h"
#include "scope.h"
#include "sieve.h"

__noinline int clear_fresh(u32 slot)
{
	union small_scratch *s = small_scratch_of(slot);

	for (u32 i = 0; s && i < sizeof(s->fresh) / sizeof(u64); i++)
		((volatile u64 *)&s->fresh)[i] = 0;
	return 0;
}

/* Prepares a thread's state in a scratch. `named` says that a target names it by id or descent.
 * Null if it can never come into scope. */
static __always_inline struct thread *prepare(u32 slot, struct task_struct *task, bool named)
{
	bool eligible = !(task->flags & PF_KTHREAD) || SETTING(kernel_threads);
	union small_scratch *s = small_scratch_of(slot);
	struct cgroup *cgroup;
	struct thread *fresh;

	if (!s || (!named && !(eligible && SETTING(enrols_all))))
		return 0;
	fresh = &s->fresh;
	clear_fresh(slot);
	cache_ids(fresh, task);
	if (!fresh->tid || fresh->pid == SETTING(own_pid))
		return 0;
	cache_address_space(fresh, task);
	fresh->born = task->start_time;
	fresh->serial = bpf_ktime_get_ns() << 22 | task->pid;
	fresh->hot.cgroup_token = cgroup_token(task);
	cgroup = cgroup_of((u64)task->cgroups);
	fresh->cgroup = id_of(cgroup);
	fresh->chosen = named || SETTING(all);
	fresh->own_move.inside = is_under_target_cgroup((u64)cgroup);
	fresh->ever_in_scope = fresh->hot.in_scope = fresh->chosen || fresh->own_move.inside;
	return fresh;
}

/* Frees the slot that a task owns, if it does. */
static __always_inline void leave_slot(struct task_struct *task)
{
	struct hot_slot *slot = slot_of(task);

	if (owns(slot, task)) {
		slot->hot.in_scope = false;
		forget(&slot->hot, task);
		slot->task = 0;
		__sync_fetch_and_add(&slot->claims, -1);
	}
}

/* 5.10 has no atomic operation but this one. Of two threads that claim a slot at once, at most one
 * reads that it is alone. */
static __always_inline void claim_slot(struct task_struct *task, struct thread *thread)
{
	struct hot_slot *slot = slot_of(task);

	if (thread->hot.in_scope)
		make_known(&thread->hot, task);
	__sync_fetch_and_add(&slot->claims, 1);
	if (*(volatile u32 *)&slot->claims == 1) {
		slot->hot = thread->hot;
		barrier();
		slot->task = task_number(task);
	} else {
		thread->displaced = true;
		__sync_fetch_and_add(&slot->counts, ONE_DISPLACED);
	}
}

/* Gives a task its prepared state. Never called under the run-queue lock. */
static __always_inline struct thread *enrol(struct thread *fresh, struct task_struct *task)
{
	struct thread *thread;
	u64 key = (u64)task;

	if (SETTING(task_storage)) {
		thread = bpf_task_storage_get(&thread_storage, task, fresh,
					      BPF_LOCAL_STORAGE_GET_F_CREATE);
	} else {
		bpf_map_update_elem(&thread_table, &key, fresh, BPF_ANY);
		thread = thread_of(task);
	}
	/* Another program may have been quicker. */
	if (thread && thread->serial == fresh->serial) {
		/* As in `on_new_task`, which may have been skipped. */
		leave_slot(task);
		claim_slot(task, thread);
	}
	if (!thread && fresh->hot.in_scope)
		this_cpu()->counters.untracked_threads++;
	return thread;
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

static __always_inline void dismiss(struct task_struct *task, struct thread *thread)
{
	struct hot_slot *slot = slot_of(task);

	thread->dead = true;
	if (thread->displaced) {
		thread->displaced = false;
		__sync_fetch_and_add(&slot->counts, -ONE_DISPLACED);
		__sync_fetch_and_add(&slot->claims, -1);
		forget(&thread->hot, task);
	}
	leave_slot(task);
	if (!SETTING(task_storage))
		leave_table(task);
}
