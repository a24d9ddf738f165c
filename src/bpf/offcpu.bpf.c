/* The programs. Each is a few lines that join what the headers beside this file do. */
#include "survey.h"
#include "waker.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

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

static __always_inline void switch_out(void *ctx, struct task_struct *task, struct thread *thread,
				       u32 raw, struct cpu_state *cpu, u64 now)
{
	struct scratch *s;

	if (thread->pending) {
		thread->pending = false;
		lose(thread, &cpu->closed);
	}
	if (thread->in_scope && thread->since &&
	    (!thread->resumed || switches_of(task) != thread->switches + 1))
		make_up(thread, task, cpu, now);
	if (raw & TASK_DEAD) {
		bid_farewell(ctx, task, thread, cpu);
		return;
	}
	if (!thread->in_scope) {
		/* Enough to place the wait, should the thread be moved into scope during it. */
		thread->state = state_of(task, raw);
		return;
	}
	open_wait(thread, task, cpu, state_of(task, raw), now);
	if (!settings.late_capture && (s = scratch_of(SLOT_SWITCH)))
		capture(ctx, s, SLOT_SWITCH, thread, cpu, LONG_WAIT_NS);
}

/* True if the wait that ends here is to be captured. */
static __always_inline bool switch_in(struct task_struct *task, struct thread *thread,
				      struct cpu_state *cpu, u64 now)
{
	bool in_scope = thread->in_scope, wanted;
	u64 end = now;

	if (thread->css_set != (u64)task->cgroups) {
		in_scope = follow_cgroup(thread, task);
		if (in_scope && !thread->in_scope) {
			set_scope(thread, true);
			thread->since = moved_at(task, thread, true) ?: now;
			thread->switches = switches_of(task);
			thread->runtime = task->se.sum_exec_runtime;
		} else if (!in_scope) {
			end = max(min(moved_at(task, thread, false) ?: now, now), thread->since);
		}
	}
	wanted = is_waiting(thread, switches_of(task)) && close_wait(thread, cpu, now, end);
	if (!in_scope)
		set_scope(thread, false);
	return wanted;
}

SEC("tp_btf/sched_switch")
int on_switch(u64 *ctx)
{
	struct task_struct *prev = (void *)ctx[1], *next = (void *)ctx[2];
	struct cpu_state *cpu = this_cpu();
	struct thread *leaving, *coming;
	struct scratch *s;
	u64 now = 0;

	if (!cpu)
		return 0;
	cpu->settled = (u64)next;
	leaving = thread_of(prev);
	coming = thread_of(next);
	if (leaving && leaving->css_set != (u64)prev->cgroups)
		set_scope(leaving, follow_cgroup(leaving, prev));
	if ((leaving && leaving->in_scope) ||
	    (coming && (coming->in_scope || coming->css_set != (u64)next->cgroups)))
		now = bpf_ktime_get_ns();

	if (leaving) {
		/* A preempted thread is runnable, whatever state it was about to sleep in. */
		u32 raw = (bool)ctx[0] ? 0 : raw_state(prev);

		/* A waker on another CPU can have changed the state since the scheduler read it. */
		if (raw && settings.switch_has_state)
			raw = ctx[3];
		switch_out(ctx, prev, leaving, raw, cpu, now);
		if (!raw && leaving->in_scope && next->pid && !leaving->flags) {
			identify(&leaving->rival, next, coming);
			leaving->flags = WAIT_RIVAL;
		}
	}
	if (!coming || !switch_in(next, coming, cpu, now))
		return 0;

	if (was_throttled(coming, next, cpu->closed.runqueue)) {
		coming->flags = (coming->flags & ~WAIT_RIVAL) | WAIT_THROTTLED;
	} else if (!(coming->flags & (WAIT_RIVAL | WAIT_THROTTLED)) && prev->pid &&
		   cpu->closed.runqueue * 2 > cpu->closed.end - cpu->closed.since) {
		identify(&coming->rival, prev, leaving);
		coming->flags |= WAIT_RIVAL;
	}
	if (settings.late_capture) {
		coming->pending = true;
		cpu->settled = 0;
	} else if ((s = scratch_of(SLOT_SWITCH))) {
		identify(&s->wait.key.who, next, coming);
		deliver(ctx, &s->wait, coming, cpu);
	}
	return 0;
}

/* Closes the current thread's wait, if sched_switch did not see it come back. */
static __always_inline bool switch_in_late(struct thread *thread, struct cpu_state *cpu)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	u64 switches = BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw);
	u64 now = bpf_ktime_get_ns();

	return is_waiting(thread, switches) && close_wait(thread, cpu, now, now);
}

/* The thread is back on the stack that it slept on. This also fires when nothing switched. */
static __always_inline int after_switch(void *ctx)
{
	struct cpu_state *cpu = this_cpu();
	u64 task = bpf_get_current_task();
	struct thread *thread;
	struct scratch *s;

	if (!cpu || cpu->settled == task)
		return 0;
	cpu->settled = task;
	thread = thread_of(current_task());
	s = scratch_of(SLOT_LATE);
	if (!thread || !s || !(thread->pending || switch_in_late(thread, cpu)))
		return 0;
	capture(ctx, s, SLOT_LATE, thread, cpu, cpu->closed.end - cpu->closed.since);
	identify_current(&s->wait.key.who, thread);
	deliver(ctx, &s->wait, thread, cpu);
	thread->pending = thread->newborn = false;
	return 0;
}

SEC("tp_btf/sched_exit_tp")
int on_sched_exit(u64 *ctx)
{
	return after_switch(ctx);
}

SEC("kprobe")
int on_finish_switch(struct pt_regs *ctx)
{
	return after_switch(ctx);
}

SEC("tp_btf/sched_waking")
int on_waking(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct thread *thread = thread_of(task);

	if (thread && thread->in_scope)
		note_waking(ctx, thread, task);
	return 0;
}

/* Unlike sched_process_fork, this also sees the threads that io_uring makes. */
SEC("tp_btf/task_newtask")
int on_new_task(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct thread *parent = thread_of(current_task()), *fresh;
	union small_scratch *s = small_scratch_of(SLOT_NEW_TASK);
	bool same_process = ctx[1] & CLONE_THREAD;
	bool inherits = parent && parent->hereditary && (same_process || settings.children);
	u64 now = bpf_ktime_get_ns();

	if (!s || now >= control.stop || !prepare(&s->fresh, task, inherits))
		return 0;
	fresh = &s->fresh;
	fresh->hereditary = inherits;
	fresh->newborn = same_process;
	if (parent)
		fresh->generation = same_process ? parent->generation : generation_of(parent);
	if (fresh->in_scope) {
		fresh->since = now;
		start_queueing(fresh, task);
	}
	if (enrol(fresh, task) && fresh->in_scope)
		announce(ctx, TASK_BORN, fresh);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct thread *thread = thread_of(task);
	bool command = settings.command && pid_of(task->real_parent) == settings.own_pid;
	union small_scratch *s = small_scratch_of(SLOT_EXEC);

	/* Without state so far, it is our command or a helper that a kernel thread started. */
	if (!thread && s && prepare(&s->fresh, task, command))
		thread = enrol(&s->fresh, task);
	if (!thread)
		return 0;
	if (command) {
		thread->chosen = thread->hereditary = true;
		set_scope(thread, true);
	}
	/* A thread other than the leader takes over the leader's id. */
	cache_ids(thread, task);
	cache_address_space(thread, task);
	if (thread->in_scope || is_under_target_cgroup((u64)cgroup_of((u64)task->cgroups)))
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

	if (!thread || !leader || !cpu || !settings.by_cgroup || !is_in_our_hierarchy(cgroup))
		return 0;
	move = (struct cgroup_move){ bpf_ktime_get_ns(), is_under_target_cgroup(untyped(cgroup)) };
	last = leader->group_move.time > thread->own_move.time ? leader->group_move :
								 thread->own_move;
	if (move.inside == last.inside && !(whole_process && leader->scattered))
		return 0;
	/* It has not run since its last move, so the wait that spans both cannot be divided. */
	if (!thread->chosen && !thread->dead && last.time > thread->crossed_at &&
	    move.inside == thread->in_scope)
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

/* A thread whose birth the hooks missed has waited for as much of its life as it has not run. */
static __always_inline void catch_up(struct thread *fresh, struct task_struct *task)
{
	struct thread *leader = thread_of(task->group_leader);
	u64 now = bpf_ktime_get_ns(), since = max(fresh->born, control.start), end;

	if (leader && leader->execs == fresh->execs)
		fresh->generation = leader->generation;
	if (!fresh->in_scope)
		return;
	fresh->since = now;
	fresh->resumed = is_on_cpu(task) ? now : 0;
	fresh->switches = switches_of(task);
	fresh->runtime = task->se.sum_exec_runtime;
	end = min(now - fresh->runtime, control.stop);
	if (end > since && is_wanted(fresh->state, end - since))
		lose_span(fresh, since, end);
}

/* Enrols the threads that are there at the start, and lists those in scope. Later it does so for
 * the threads whose birth or exec the hooks have missed. */
SEC("iter/task")
int enrol_tasks(struct bpf_iter__task *ctx)
{
	union small_scratch *s = small_scratch_of(SLOT_ENROL);
	bool started = control.start != ~0ULL, descends;
	struct task_struct *task = ctx->task;
	struct task_record record;
	struct thread *thread;

	namespace_level = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), thread_pid, level);
	if (!task || !s || task->exit_state)
		return 0;
	thread = thread_of(task);
	/* The hooks are still to come for a task that has yet to run, and for one in an exec. */
	if (started && (raw_state(task) & TASK_NEW || BPF_CORE_READ_BITFIELD(task, in_execve) ||
			(thread && thread->execs == task->self_exec_id)))
		return 0;
	descends = descends_from_target(untyped(task));
	if (!thread) {
		if (!prepare(&s->fresh, task, descends || is_target(TARGET_TID, tid_of(untyped(task)))))
			return 0;
		s->fresh.state = state_of(task, raw_state(task));
		if (s->fresh.state != STATE_RUNNABLE && BPF_CORE_READ_BITFIELD(task, in_iowait))
			s->fresh.flags = WAIT_IOWAIT;
		if (started)
			catch_up(&s->fresh, task);
		thread = enrol(&s->fresh, task);
	} else if (started) {
		cache_ids(thread, task);
		cache_address_space(thread, task);
	}
	if (!thread)
		return 0;
	if (descends) {
		thread->chosen = thread->hereditary = true;
		/* One that is out of scope so far follows at its next switch. */
		if (started)
			thread->css_set = 0;
		else
			thread->in_scope = true;
	}
	if (thread->in_scope && thread->mm) {
		record = task_record_of(thread, TASK_ENTERED);
		bpf_seq_write(ctx->meta->seq, &record, sizeof(record));
	}
	return 0;
}

SEC("iter/task")
int survey_tasks(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct thread *thread;

	if (task && (thread = thread_of(task)))
		survey(ctx->meta->seq, task, thread);
	return 0;
}

/* Takes the address of an mm_struct, which may have been freed. User space runs it. */
SEC("raw_tp")
int count_code_pages(u64 *arguments)
{
	struct mm_struct *mm = (void *)arguments[0];

	return BPF_CORE_READ(mm, mm_users.counter) ? BPF_CORE_READ(mm, exec_vm) : 0;
}

/* Nothing else puts these types in the object's BTF, where the skeleton looks for them. */
struct shared_types {
	enum limit limit;
	enum wait_state wait_state;
	enum target_kind target_kind;
	enum object_tag object_tag;
	enum waker_kind waker_kind;
	enum wait_flag wait_flag;
	enum record_kind record_kind;
	enum stack_kind stack_kind;
	enum task_event task_event;
	enum rule_layout rule_layout;
	enum rule_kind rule_kind;
	enum bit bit;
	enum python_limit python_limit;
	enum hint_layout hint_layout;
	struct cgroup_record cgroup_record;
	struct task_record task_record;
} *shared_types;
