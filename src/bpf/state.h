/* The maps, and what is kept per thread and per CPU. */
#pragma once

#include "arch.h"

const volatile struct settings settings;
volatile struct control control __attribute__((aligned(64)));

/* A thread's latest run of captured waits in one place. */
struct last_wait {
	struct stacks stacks;
	u64 object;
	u64 time;
	u64 longest;
	u64 end;
	u64 state;
};

/* A move to another cgroup. */
struct cgroup_move {
	u64 time;
	/* Whether that is under a target cgroup. */
	u64 inside;
};

/* Only the thread's own switches and its waking write here, and those never overlap but for a
 * waking that races with the switch-out, which is why the two write different fields. */
struct thread {
	/* The last switch-out, or zero if none was seen. */
	u64 since;
	/* The switch-in after it, or zero. */
	u64 resumed;
	/* The kernel's own counts at `since`, which reveal switches that we missed. */
	u64 switches;
	u64 runtime;
	u64 css_set;
	/* Its CPU's budget clock at `since`. */
	u64 budget_clock;
	/* The lot of the wait to come. */
	u64 lot;
	u32 cpu;
	u8 state;
	u8 flags;
	u8 in_scope;
	u8 pending;

	u64 woken_at;
	u64 quantum;
	u64 overlap;
	/* One more than the CPU whose budget has paid for this wait's waker, or zero. */
	u64 paid_on;
	u64 queue;
	u64 throttled_clock;
	struct who rival;
	u32 pid;
	u32 tid;
	struct waker waker;
	struct ledger ledger;

	u64 serial;
	u64 born;
	u64 cgroup;
	/* The last move of it alone, and in a leader that of the whole process. */
	struct cgroup_move own_move, group_move;
	/* When a switch last found that it had entered or left the scope. */
	u64 crossed_at;
	u64 execs;
	/* The address space that its registers belong to, and that one's first generation. */
	u64 mm;
	u64 generation;
	u32 inner_namespace;
	u32 inner_tid;
	/* In scope whatever its cgroup, and whether what it starts is too. */
	u8 chosen;
	u8 hereditary;
	/* A new thread before its first instruction. */
	u8 newborn;
	/* It has left the scope, but its ledger may still hold time. */
	u8 ever_in_scope;
	u8 dead;
	/* In a leader: a thread has been moved alone since `group_move`. */
	u8 scattered;
	u8 unused[2];
	/* What was captured of its latest wait. */
	struct stacks stacks;
	u64 object;
	struct last_wait last;
	/* Its PyThreadState. */
	u64 python_state;
};

#define WINDOW_BYTES 512

/* Room that the BPF stack is too small for. */
struct scratch {
	u64 regs[REG_COUNT];
	/* The frame that the walk has reached. */
	u64 ip, sp, fp, lr;
	/* User stack bytes from `window_start`, so that small frames share one read. */
	u64 window_start, window_size;
	u8 window[WINDOW_BYTES + 8];
	struct stack_record stack;
	/* Where the walk of interpreted frames stands. */
	struct python python;
	u64 thread_pointer, python_state, python_frame, python_call, python_unsearched;
	struct script_record script;
	union {
		struct piece_record piece;
		struct registers_record registers;
		struct path_record path;
		struct socket_record socket;
		struct wait_record wait;
		struct thread_record thread;
		struct python_code_record python_code;
	};
	struct open_record open;
};

/* One program can interrupt or preempt any other, but never itself. So each has its own scratch. */
enum slot { SLOT_SWITCH, SLOT_LATE, SLOT_WAKING, SLOT_ITERATOR, SLOT_COUNT };

/* The same for those that take no stacks. */
union small_scratch {
	struct thread fresh;
	struct cgroup_record cgroup;
};

enum small_slot { SLOT_NEW_TASK, SLOT_EXEC, SLOT_MKDIR, SLOT_ENROL, SMALL_SLOT_COUNT };

#define MAP(name, map_type, entries, key_type, value_type) \
	struct {                                           \
		__uint(type, map_type);                    \
		__uint(max_entries, entries);              \
		__type(key, key_type);                     \
		__type(value, value_type);                 \
	} name SEC(".maps")

/* Hashes are preallocated: allocating under the run-queue lock can deadlock. Those with one
 * entry here are sized before loading. */
MAP(cpus, BPF_MAP_TYPE_PERCPU_ARRAY, 1, u32, struct cpu_state);
MAP(scratches, BPF_MAP_TYPE_PERCPU_ARRAY, SLOT_COUNT, u32, struct scratch);
MAP(small_scratches, BPF_MAP_TYPE_PERCPU_ARRAY, SMALL_SLOT_COUNT, u32, union small_scratch);
MAP(targets, BPF_MAP_TYPE_HASH, 1, struct target, u8);
MAP(generations, BPF_MAP_TYPE_HASH, 8192, struct generation_key, u64);
/* By generation. */
MAP(pythons, BPF_MAP_TYPE_HASH, 4096, u64, struct python);
/* The ledgers of threads that exited while their CPU's buffer was full. */
MAP(farewells, BPF_MAP_TYPE_HASH, 2048, u64, struct thread_record);

#define DEFINED_SLOTS 32768
MAP(defined, BPF_MAP_TYPE_ARRAY, DEFINED_SLOTS, u32, u64);

/* Threads by task, where tracing programs have no task storage (5.10). */
MAP(thread_table, BPF_MAP_TYPE_HASH, 1, u64, struct thread);

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread);
} thread_storage SEC(".maps");

struct totals {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(struct wait_key));
	__uint(value_size, sizeof(struct wait_sum));
};

/* Holds one of two totals maps; a drain swaps them. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, u32);
	__array(values, struct totals);
} live_totals SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_STACK_TRACE);
	__uint(max_entries, KERNEL_STACK_SLOTS);
	__uint(key_size, sizeof(u32));
	__uint(value_size, MAX_FRAMES * sizeof(u64));
} kernel_stacks SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, RULE_SETS);
	__type(key, u32);
	__type(value, struct rule_set);
} rules SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u32));
} buffers SEC(".maps");

static __always_inline struct cpu_state *this_cpu(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&cpus, &zero);
}

static __always_inline struct scratch *scratch_of(u32 slot)
{
	return bpf_map_lookup_elem(&scratches, &slot);
}

static __always_inline union small_scratch *small_scratch_of(u32 slot)
{
	return bpf_map_lookup_elem(&small_scratches, &slot);
}

static __always_inline struct task_struct *current_task(void)
{
	if (settings.task_storage)
		return bpf_get_current_task_btf();
	return (void *)bpf_get_current_task();
}

static __always_inline struct thread *thread_of(struct task_struct *task)
{
	u64 key;

	if (settings.task_storage)
		return bpf_task_storage_get(&thread_storage, task, 0, 0);
	key = (u64)task;
	return bpf_map_lookup_elem(&thread_table, &key);
}

/* src/capture/rules.rs has the same function. */
static __always_inline u64 mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 32;
}

static __always_inline u64 min(u64 a, u64 b)
{
	return a < b ? a : b;
}

static __always_inline u64 max(u64 a, u64 b)
{
	return a > b ? a : b;
}

/* Stamps a record and puts it in this CPU's perf buffer. False if there was no room. */
static __always_inline bool emit(void *ctx, struct head *head, u32 kind, u64 size)
{
	struct cpu_state *cpu;
	long error;

	*head = (struct head){ kind, size };
	error = bpf_perf_event_output(ctx, &buffers, BPF_F_CURRENT_CPU, head, size);
	if (error && error != -ENOSPC && (cpu = this_cpu()))
		cpu->counters.unbuffered++;
	return !error;
}

/* Stacks and objects go by hashes of their content, which user space is told once an era. A
 * slot that another id takes over only costs a repeat. */
static __always_inline u64 *definition_slot(u64 id)
{
	u32 index = (id >> 8) % DEFINED_SLOTS;

	return bpf_map_lookup_elem(&defined, &index);
}

static __always_inline bool is_defined(u64 id)
{
	u64 *slot = definition_slot(id);

	return slot && *slot == id + control.era;
}

static __always_inline bool define(void *ctx, u64 id, struct head *head, u32 kind, u64 size)
{
	u64 era = control.era;
	u64 *slot = definition_slot(id);

	if (!slot || !emit(ctx, head, kind, size))
		return false;
	*slot = id + era;
	return true;
}
