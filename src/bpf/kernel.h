/* The kernel's types, as far as we read them. CO-RE finds the real offsets at load time, and
 * every difference between kernel versions is settled here. */
#pragma once

#include "types.h"

enum {
	BPF_MAP_TYPE_HASH = 1,
	BPF_MAP_TYPE_ARRAY = 2,
	BPF_MAP_TYPE_PROG_ARRAY = 3,
	BPF_MAP_TYPE_PERF_EVENT_ARRAY = 4,
	BPF_MAP_TYPE_PERCPU_ARRAY = 6,
	BPF_MAP_TYPE_STACK_TRACE = 7,
	BPF_MAP_TYPE_ARRAY_OF_MAPS = 12,
	BPF_MAP_TYPE_RINGBUF = 27,
	BPF_MAP_TYPE_TASK_STORAGE = 29,
};

#define BPF_ANY 0
#define BPF_NOEXIST 1
#define BPF_F_NO_PREALLOC 1
#define BPF_F_MMAPABLE (1 << 10)
#define BPF_F_CURRENT_CPU 0xffffffffULL
#define BPF_LOCAL_STORAGE_GET_F_CREATE 1
#define BPF_RB_FORCE_WAKEUP 2

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

#ifndef likely
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#endif

#define ENOSPC 28

#define TASK_INTERRUPTIBLE 0x1
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_STOPPED_OR_TRACED 0xc
#define TASK_PARKED 0x40
#define TASK_DEAD 0x80
#define TASK_WAKEKILL 0x100
#define TASK_WAKING 0x200
#define TASK_NOLOAD 0x400
#define TASK_NEW 0x800
#define TASK_RTLOCK_WAIT 0x1000
#define TASK_FREEZABLE 0x2000
#define TASK_FROZEN 0x8000

#define PF_IO_WORKER 0x10
#define PF_KTHREAD 0x200000
#define CLONE_VM 0x100
#define CLONE_THREAD 0x10000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
	unsigned int level;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct kernfs_node {
	u64 id;
	const char *name;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};

struct cgroup_root {
	unsigned int subsys_mask;
	int hierarchy_id;
};

struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
	struct cgroup_root *root;
};

struct css_set {
	struct cgroup_subsys_state *subsys[1];
	struct cgroup *dfl_cgrp;
};

struct rq {
	u64 nr_switches;
	struct task_struct *curr;
	u64 clock;
};

struct sched_info {
	u64 run_delay;
	u64 last_queued;
};

struct cfs_rq {
	struct rq *rq;
	u64 throttled_clock_pelt_time;
};

struct cfs_rq___before_5_19 {
	u64 throttled_clock_task_time;
};

struct sched_entity {
	u64 exec_start;
	u64 sum_exec_runtime;
	u64 prev_sum_exec_runtime;
	struct cfs_rq *cfs_rq;
	u8 sched_delayed;
};

struct mm_struct {
	struct {
		int counter;
	} mm_users;
	unsigned long exec_vm;
	unsigned long start_stack;
};

struct signal_struct {
	struct {
		int counter;
	} live;
};

struct restart_block {
	struct {
		u32 *uaddr;
		u32 val;
	} futex;
};

/* It is as large as a kernel stack. */
union thread_union {
	unsigned long stack[1];
};

struct qstr {
	u64 hash_len;
	const unsigned char *name;
};

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
};

struct vfsmount {
	struct dentry *mnt_root;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct inode {
	unsigned short i_mode;
	unsigned long i_ino;
	struct file_lock_context *i_flctx;
	struct pipe_inode_info *i_pipe;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
	unsigned int f_mode;
	void *private_data;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

/* Each architecture has one of these fields. */
struct thread_struct {
	unsigned long fsbase;
	struct {
		unsigned long tp_value;
	} uw;
};

struct task_struct {
	unsigned int __state;
	void *stack;
	unsigned int flags;
	int on_cpu;
	struct sched_entity se;
	bool throttled;
	struct sched_info sched_info;
	struct mm_struct *mm;
	int exit_state;
	unsigned int sched_contributes_to_load : 1;
	unsigned int in_execve : 1;
	unsigned int in_iowait : 1;
	unsigned int frozen : 1;
	struct restart_block restart_block;
	int pid;
	int tgid;
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	unsigned long nvcsw;
	unsigned long nivcsw;
	u64 start_time;
	char comm[16];
	struct files_struct *files;
	struct signal_struct *signal;
	unsigned long sas_ss_sp;
	unsigned long sas_ss_size;
	u64 self_exec_id;
	struct css_set *cgroups;
	struct thread_struct thread;
};

struct task_struct___before_5_14 {
	long state;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

#pragma clang attribute pop

/* The functions from here on that take a task read it directly, so they need a typed pointer. */

static __always_inline u64 raw_state(struct task_struct *task)
{
	if (bpf_core_field_exists(task->__state))
		return task->__state;
	return ((struct task_struct___before_5_14 *)task)->state;
}

/* A cgroup of v2 freezes its tasks in an ordinary sleep. */
static __always_inline bool is_frozen(struct task_struct *task)
{
	/* It is one bit of 32. libbpf's macro allows for any widths, which takes registers from the hooks. */
	u64 offset = __builtin_preserve_field_info(task->frozen, BPF_FIELD_BYTE_OFFSET);
	u64 word = *(u32 *)((void *)task + offset);

	return (s64)(word << __builtin_preserve_field_info(task->frozen, BPF_FIELD_LSHIFT_U64)) < 0;
}

static __always_inline u64 state_of(struct task_struct *task, u64 raw)
{
	if (!raw)
		return STATE_RUNNABLE;
	if (unlikely(raw != TASK_INTERRUPTIBLE)) {
		if (raw & (TASK_STOPPED_OR_TRACED | TASK_FROZEN))
			return STATE_STOPPED;
		if (raw & (TASK_NOLOAD | TASK_PARKED))
			return STATE_IDLE;
		if (raw & (TASK_UNINTERRUPTIBLE | TASK_RTLOCK_WAIT))
			return STATE_UNINTERRUPTIBLE;
		/* A waker on another CPU has overwritten the state. */
		if (raw & TASK_WAKING && BPF_CORE_READ_BITFIELD(task, sched_contributes_to_load))
			return STATE_UNINTERRUPTIBLE;
	}
	return is_frozen(task) ? STATE_STOPPED : STATE_INTERRUPTIBLE;
}

static __always_inline u64 switches_of(struct task_struct *task)
{
	return task->nvcsw + task->nivcsw;
}

/* The field is an int or a byte, by version, and absent without SMP. */
static __always_inline bool is_on_cpu(struct task_struct *task)
{
	return bpf_core_field_exists(task->on_cpu) && BPF_CORE_READ_BITFIELD(task, on_cpu);
}

/* Since 6.18 a quota throttles tasks one by one, on their way back to user space. */
static __always_inline bool throttles_tasks(void)
{
	return bpf_core_field_exists(((struct task_struct *)0)->throttled);
}

static __always_inline bool is_throttled(struct task_struct *task)
{
	return throttles_tasks() && task->throttled;
}

/* Before that it throttles a whole run queue, which adds up the time. */
static __always_inline u64 throttled_clock(struct task_struct *task)
{
	struct cfs_rq___before_5_19 *old;
	struct cfs_rq *queue;

	if (!bpf_core_field_exists(task->se.cfs_rq))
		return 0;
	queue = task->se.cfs_rq;
	old = (void *)queue;
	if (bpf_core_field_exists(queue->throttled_clock_pelt_time))
		return queue->throttled_clock_pelt_time;
	if (bpf_core_field_exists(old->throttled_clock_task_time))
		return old->throttled_clock_task_time;
	return 0;
}

static __always_inline u32 queue_of(struct task_struct *task)
{
	u64 queue;

	if (!bpf_core_field_exists(task->se.cfs_rq))
		return 0;
	/* The difference of two pointers is a number to the verifier, and tells queues apart too. */
	queue = (u64)task->se.cfs_rq - (u64)task;
	barrier_var(queue);
	return queue;
}

static __always_inline bool has_scheduler_clock(void)
{
	return bpf_core_field_exists(((struct task_struct *)0)->se.cfs_rq);
}

/* The scheduler's clock on a task's CPU, as of its last look. Without group scheduling nothing
 * leads to it, and ticks of 1 ms or more stand in. */
static __always_inline u64 scheduler_clock(struct task_struct *task)
{
	return has_scheduler_clock() ? task->se.cfs_rq->rq->clock : bpf_jiffies64() << 20;
}

/* Since 6.12 a task that has gone to sleep can linger in its run queue. */
static __always_inline bool lingers(struct task_struct *task)
{
	return bpf_core_field_exists(task->se.sched_delayed) && task->se.sched_delayed;
}

/* Whether the scheduler counts a task as queueing although it sleeps. It may, once it has moved one
 * that lingered. This is also true of one that is just being woken. */
static __always_inline bool queues_asleep(struct task_struct *task)
{
	return bpf_core_field_exists(task->se.sched_delayed) &&
	       bpf_core_field_exists(task->sched_info.last_queued) && task->sched_info.last_queued &&
	       raw_state(task) && !is_on_cpu(task);
}

/* The scheduler's own sum of a task's time in run queues. */
static __always_inline u64 run_delay_of(struct task_struct *task)
{
	u64 queued_at;

	if (!bpf_core_field_exists(task->sched_info.run_delay))
		return 0;
	queued_at = task->sched_info.last_queued;
	return task->sched_info.run_delay + (queued_at ? scheduler_clock(task) - queued_at : 0);
}

/* The same of a task that runs, through a pointer that the verifier does not know. */
static __always_inline u64 settled_run_delay_of(struct task_struct *task)
{
	if (!bpf_core_field_exists(task->sched_info.run_delay))
		return 0;
	return BPF_CORE_READ(task, sched_info.run_delay);
}
