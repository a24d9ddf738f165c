/* The hooks for what threads do rarely: being born, calling exec and changing cgroup. */
#pragma once

#include "latecomers.h"
#include "rare.h"
#include "sampler.h"

static __always_inline struct task_record task_record_of(struct thread *thread, u32 event)
{
	return (struct task_record){
		.head = { RECORD_TASK, sizeof(struct task_record) },
		.generation = event == TASK_EXECED ? thread->generation : generation_of(thread),
		.mm = thread->mm,
		.event = event,
		.pid = thread->pid,
		.tid = thread->tid,
	};
}

static __always_inline void announce(void *ctx, u32 event, struct thread *thread)
{
	struct task_record record = task_record_of(thread, event);

	if (event == TASK_BORN) {
		record.parent_pid = pid_of((void *)bpf_get_current_task());
		record.parent_tid = tid_of(bpf_get_current_task());
	}
	emit(ctx, &record.head, RECORD_TASK, sizeof(record));
}

/* Unlike sched_process_fork, this also sees the threads that io_uring makes. */
SEC("tp_btf/task_newtask")
int on_new_task(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct thread *parent = thread_of(current_task()), *fresh;
	bool same_process = ctx[1] & CLONE_THREAD;
	bool inherits = parent && parent->hereditary && (same_process || SETTING(children));
	u64 now = bpf_ktime_get_ns();

	/* Its address may be that of a thread whose last switch we did not see. */
	leave_slot(task);
	if (now >= control.stop || !(fresh = prepare(SLOT_NEW_TASK, task, inherits)))
		return 0;
	fresh->hereditary = inherits;
	if (parent)
		fresh->generation = same_process ? parent->generation : generation_of(parent);
	if (fresh->hot.in_scope) {
		fresh->hot.since = now;
		fresh->hot.cpu = bpf_get_smp_processor_id();
		fresh->hot.flags = same_process ? WAIT_NEWBORN : 0;
		start_queueing(&fresh->hot, task);
	}
	if (enrol(fresh, task) && fresh->hot.in_scope)
		announce(ctx, TASK_BORN, fresh);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	bool command = SETTING(command) && pid_of(task->real_parent) == SETTING(own_pid);
	struct thread *thread = thread_of(task), *fresh;
	u64 now = bpf_ktime_get_ns();
	struct cpu_state *cpu = this_cpu();
	struct hot *hot;

	/* Without state so far, it is our command or a helper that a kernel thread started. */
	if (!thread && (fresh = prepare(SLOT_EXEC, task, command))) {
		fresh->hot.resumed = fresh->born = now;
		thread = enrol(fresh, task);
	}
	if (!thread || !(hot = hot_of(task)))
		return 0;
	if (command) {
		thread->chosen = thread->hereditary = true;
		if (!hot->in_scope) {
			cross(hot, thread, task, now);
			hot->resumed = now;
		}
	}
	/* It may have come into scope without a switch. */
	if (hot->in_scope)
		note_no_stranger(cpu);
	/* A thread other than the leader takes over the leader's id. */
	cache_ids(thread, task);
	cache_address_space(thread, task);
	if (hot->in_scope || is_under_target_cgroup((u64)cgroup_of((u64)task->cgroups)))
		announce(ctx, TASK_EXECED, thread);
	return 0;
}

SEC("tp_btf/cgroup_attach_task")
int on_cgroup_move(u64 *ctx)
{
	struct cgroup *cgroup = (void *)ctx[0];
	struct task_struct *task = (void *)ctx[2];
	struct thread *thread = thread_of(task), *leader = thread_of(task->group_leader);
	struct cpu_state *cpu = this_cpu();
	bool whole_process = ctx[3];
	struct cgroup_move move, last;
	struct hot *hot;

	if (!is_in_our_hierarchy(cgroup))
		return 0;
	control.moves++;
	if (!SETTING(by_cgroup))
		return 0;
	move.inside = is_under_target_cgroup(untyped(cgroup));
	if (move.inside)
		__sync_fetch_and_add(&control.unsieved_moves, 1);
	move.time = bpf_ktime_get_ns();
	if (!thread || !leader)
		return 0;
	last = leader->group_move.time > thread->own_move.time ? leader->group_move :
								 thread->own_move;
	if (move.inside == last.inside && !(whole_process && leader->scattered))
		return 0;
	/* It has not run since its last move, so the wait that spans both cannot be divided. */
	hot = thread->dead ? 0 : hot_of(task);
	if (hot && !thread->chosen && last.time > thread->crossed_at && move.inside == hot->in_scope)
		cpu->counters.untracked_threads++;
	if (whole_process)
		leader->group_move = move;
	else
		thread->own_move = move;
	leader->scattered = !whole_process;
	if (move.inside && !thread->chosen)
		announce(ctx, TASK_ENTERED, thread);
	return 0;
}

/* A cgroup can be gone before user space would look for its name. */
SEC("tp_btf/cgroup_mkdir")
int on_cgroup_mkdir(u64 *ctx)
{
	struct cgroup *cgroup = (void *)ctx[0];
	union small_scratch *s = small_scratch_of(SLOT_MKDIR);

	if (!s || !is_in_our_hierarchy(cgroup))
		return 0;
	s->cgroup.id = id_of(cgroup);
	s->cgroup.parent = id_of((void *)BPF_CORE_READ(cgroup, self.parent));
	bpf_probe_read_kernel_str(s->cgroup.name, sizeof(s->cgroup.name),
				  BPF_CORE_READ(cgroup, kn, name));
	emit(ctx, &s->cgroup.head, RECORD_CGROUP, sizeof(s->cgroup));
	return 0;
}

/* Enrols the threads that are there at the start, and lists those in scope. Later it does so for
 * the threads whose birth or exec the hooks have missed. */
SEC("iter/task")
int enrol_tasks(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task, *own = (void *)bpf_get_current_task();
	bool started = control.start != ~0ULL, descends, named, is_new, is_in_exec;
	struct thread *thread, *fresh;
	struct task_record record;
	struct hot *hot;

	control.namespace_level = BPF_CORE_READ(own, thread_pid, level);
	if (!task || task->exit_state)
		return 0;
	is_new = raw_state(task) & TASK_NEW;
	is_in_exec = BPF_CORE_READ_BITFIELD(task, in_execve);
	thread = thread_of(task);
	if (thread && thread->caught_up_at && (hot = hot_of(task)))
		settle(hot, thread, task);
	if (started && thread && thread->execs == task->self_exec_id)
		return 0;
	descends = descends_from_target(untyped(task));
	named = descends || is_target(TARGET_TID, tid_of(untyped(task)));
	/* The hook for its birth or exec may be still to come, or may just have been skipped. */
	if ((is_new && !thread) || (started && is_in_exec)) {
		if (thread || named || SETTING(enrols_all))
			control.enrol_again = true;
		return 0;
	}
	if (!thread) {
		fresh = prepare(SLOT_ENROL, task, named);
		if (!fresh)
			return 0;
		if (!fresh->hot.in_scope)
			fresh->hot.switches = switches_of(task);
		fresh->hot.state = state_of(task, raw_state(task));
		if (!SETTING(waking_hook))
			fresh->hot.run_delay =
				queues_asleep(task) ? RUN_DELAY_SPOILED : run_delay_of(task);
		if (started)
			catch_up(fresh, task);
		thread = enrol(fresh, task);
	} else if (started) {
		cache_ids(thread, task);
		cache_address_space(thread, task);
	}
	if (!thread || !(hot = hot_of(task)))
		return 0;
	if (descends) {
		thread->chosen = thread->hereditary = true;
		admit(hot, task);
		/* One that is out of scope so far follows at its next switch. */
		if (started)
			hot->cgroup_token = 0;
		else
			thread->ever_in_scope = hot->in_scope = true;
	}
	if (hot->in_scope && thread->mm) {
		record = task_record_of(thread, TASK_ENTERED);
		bpf_seq_write(ctx->meta->seq, &record, sizeof(record));
	}
	return 0;
}

static __always_inline u32 code_pages(u64 address)
{
	struct mm_struct *mm = (void *)address;

	return BPF_CORE_READ(mm, mm_users.counter) ? BPF_CORE_READ(mm, exec_vm) : 0;
}

/* Takes the address of an mm_struct, which may have been freed. User space runs it. */
SEC("raw_tp")
int count_code_pages(u64 *arguments)
{
	return code_pages(arguments[0]);
}

/* Takes several such addresses, and gives a hash of their counts. */
SEC("raw_tp")
int hash_code_pages(u64 *arguments)
{
	u64 hash = 0;

#pragma unroll
	for (int i = 0; i < SPACES_AT_ONCE; i++)
		hash = mix(hash, code_pages(arguments[i]));
	return hash;
}
