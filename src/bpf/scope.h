/* Which threads are recorded, and under which ids. */
#pragma once

#include "maps.h"

#define MAX_CGROUP_DEPTH 32
#define MAX_ANCESTORS 64

static __always_inline struct upid *upid_at(struct pid *pid, u64 level)
{
	return (void *)pid + bpf_core_field_offset(pid->numbers) +
	       level * bpf_core_type_size(struct upid);
}

/* Global functions are verified once, not at every call, but take only scalars. A typed pointer
 * becomes one by going through a helper. */
static __always_inline u64 untyped(void *pointer)
{
	u64 address = 0;

	bpf_probe_read_kernel(&address, sizeof(address), &pointer);
	return address;
}

/* A task's id in our namespace, or zero if it has none there. */
__noinline int tid_of(u64 task)
{
	struct pid *pid = BPF_CORE_READ((struct task_struct *)task, thread_pid);
	u32 level = control.namespace_level;
	struct upid *upid;

	if (!pid || BPF_CORE_READ(pid, level) < level)
		return 0;
	upid = upid_at(pid, level);
	if (BPF_CORE_READ(upid, ns, ns.inum) != SETTING(pid_namespace))
		return 0;
	return BPF_CORE_READ(upid, nr);
}

static __always_inline u32 pid_of(struct task_struct *task)
{
	return tid_of((u64)BPF_CORE_READ(task, group_leader));
}

static __always_inline bool is_target(u64 kind, u64 id)
{
	struct target target = { kind, id };

	return bpf_map_lookup_elem(&targets, &target);
}

/* Whether cgroups are those of v2. */
static __always_inline bool is_unified(void)
{
	return (int)SETTING(controller) < 0;
}

static __always_inline struct cgroup *cgroup_of(u64 css_set)
{
	struct css_set *set = (void *)css_set;
	struct cgroup_subsys_state *css = 0;

	if (is_unified())
		return BPF_CORE_READ(set, dfl_cgrp);
	bpf_probe_read_kernel(&css, sizeof(css),
			      (void *)set + bpf_core_field_offset(set->subsys) +
				      SETTING(controller) * sizeof(css));
	return BPF_CORE_READ(css, cgroup);
}

/* Changes when a task's cgroup does. Its css_set alone would not do: the one that a first move
 * frees can serve a second. */
static __always_inline u64 cgroup_token(struct task_struct *task)
{
	u64 token = (u64)task->cgroups - (u64)task;

	/* The difference of two pointers is a number to the verifier. */
	barrier_var(token);
	return token + control.moves;
}

static __always_inline bool may_have_moved(struct hot *hot, struct task_struct *task)
{
	return hot->cgroup_token != cgroup_token(task);
}

static __always_inline u64 id_of(struct cgroup *cgroup)
{
	return BPF_CORE_READ(cgroup, kn, id);
}

static __always_inline bool is_in_our_hierarchy(struct cgroup *cgroup)
{
	if (is_unified())
		return !BPF_CORE_READ(cgroup, root, hierarchy_id);
	return BPF_CORE_READ(cgroup, root, subsys_mask) >> SETTING(controller) & 1;
}

__noinline int is_under_target_cgroup(u64 address)
{
	struct cgroup *cgroup = (void *)address;

	for (int i = 0; SETTING(by_cgroup) && i < MAX_CGROUP_DEPTH && cgroup; i++) {
		if (is_target(TARGET_CGROUP, id_of(cgroup)))
			return true;
		/* A cgroup begins with its own css. */
		cgroup = (void *)BPF_CORE_READ(cgroup, self.parent);
	}
	return false;
}

__noinline int descends_from_target(u64 address)
{
	struct task_struct *task = (void *)address;

	for (int i = 0; SETTING(by_id) && i < MAX_ANCESTORS; i++) {
		u32 pid = pid_of(task);

		if (!pid)
			break;
		if (is_target(TARGET_PID, pid))
			return true;
		if (!SETTING(children))
			break;
		task = BPF_CORE_READ(task, real_parent);
	}
	return false;
}

/* When a task was moved into or out of the target cgroups. The kernel tells of a move only after
 * it has made it, so this is zero for one that is going on right now. */
static __always_inline u64 moved_at(struct task_struct *task, struct thread *thread, bool inside)
{
	struct thread *leader = thread_of(task->group_leader);
	struct cgroup_move move = thread->own_move;

	if (leader && leader->group_move.time > move.time)
		move = leader->group_move;
	return move.inside == inside ? move.time : 0;
}

static __always_inline void cache_ids(struct thread *thread, struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *inner = upid_at(pid, BPF_CORE_READ(pid, level));

	thread->tid = tid_of(untyped(task));
	thread->pid = pid_of(task);
	thread->inner_tid = BPF_CORE_READ(inner, nr);
	thread->inner_namespace = BPF_CORE_READ(inner, ns, ns.inum);
}

/* All threads of a process come to the same value, and no other process or program does. */
static __always_inline void cache_address_space(struct thread *thread, struct task_struct *task)
{
	u64 process = mix(task->tgid, task->group_leader->start_time);

	thread->mm = (u64)task->mm;
	thread->execs = task->self_exec_id;
	thread->generation = mix(process, task->self_exec_id);
}

static __always_inline u64 generation_of(struct thread *thread)
{
	struct generation_key key = { thread->generation, thread->pid };
	u64 *moved = bpf_map_lookup_elem(&generations, &key);

	return moved ? *moved : thread->generation;
}

/* Names any task, without needing a typed pointer. */
static __always_inline void identify(struct who *who, u64 address)
{
	struct task_struct *task = (void *)address;

	if (SETTING(root_namespace)) {
		who->pid = BPF_CORE_READ(task, tgid);
		who->tid = BPF_CORE_READ(task, pid);
	} else {
		who->pid = pid_of(task);
		who->tid = tid_of(address);
	}
	bpf_core_read(who->comm, sizeof(who->comm), &task->comm);
}

/* The same for a typed pointer, without a call where that can be. */
static __always_inline void identify_directly(struct who *who, struct task_struct *task)
{
	if (!SETTING(root_namespace))
		return identify(who, untyped(task));
	who->pid = task->tgid;
	who->tid = task->pid;
	((u64 *)who->comm)[0] = ((u64 *)task->comm)[0];
	((u64 *)who->comm)[1] = ((u64 *)task->comm)[1];
}

/* Names the current task. `thread` is its state, if it has any. */
static __always_inline void identify_current(struct who *who, struct thread *thread)
{
	u64 task = bpf_get_current_task();

	who->pid = thread ? thread->pid : pid_of((void *)task);
	who->tid = thread ? thread->tid : tid_of(task);
	bpf_get_current_comm(who->comm, sizeof(who->comm));
}

/* Names a task that has a state. Its ids are gone by its last switch. */
static __always_inline void identify_thread(struct who *who, struct task_struct *task,
					    struct thread *thread)
{
	who->pid = thread->pid;
	who->tid = thread->tid;
	for (int i = 0; i < 4; i++)
		((u32 *)who->comm)[i] = ((u32 *)task->comm)[i];
}
