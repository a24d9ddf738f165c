/* The maps, and the ways into them. A runtime's object declares the same ones, and is given those
 * of the main object. */
#pragma once

#include "thread.h"

/* A runtime's object is given these sections too, so each holds nothing but its one variable. */
const volatile struct settings settings SEC(".rodata.settings");
volatile struct control control SEC(".data.control");

/* Loads a setting, unsigned, with the instructions that src/capture/constants.rs makes a constant of. */
#define SETTING(name)                                                                      \
	({                                                                                 \
		u64 value;                                                                 \
		asm volatile("%0 = settings ll; %0 = *(u%c1 *)(%0 + %c2)"                  \
			     : "=r"(value)                                                 \
			     : "i"(sizeof(settings.name) * 8),                             \
			       "i"(__builtin_offsetof(struct settings, name)));            \
		value;                                                                     \
	})

#define WINDOW_BYTES 512

/* Room that the BPF stack is too small for. */
struct scratch {
	u64 regs[REG_COUNT];
	/* The frame that the walk has reached. */
	u64 ip, sp, fp, lr, recipe;
	/* User stack bytes from `window_start`, so that small frames share one read. */
	u64 window_start, window_size;
	u8 window[WINDOW_BYTES + 8];
	struct stack_record stack;
	/* The process's interpreter, and room for its walker's own state. */
	struct runtime runtime;
	u64 walk[16];
	/* As `stack.unread`, for the last code that was described. */
	u64 unread_of_code;
	struct interpreted_record interpreted;
	/* For a look into a thread's past. */
	struct past past;
	u64 overlaps[PAST_WAITS], place_overlap;
	union {
		struct chunk_record chunk;
		struct registers_record registers;
		struct path_record path;
		struct socket_record socket;
		struct wait_record wait;
		struct thread_record thread;
		struct code_record code;
	};
	struct open_record open;
	struct sighting_record sighting;
	/* See polled.h. */
	struct {
		u64 file;
		u32 sockets, listens;
	} polled;
};

/* One program can interrupt or preempt any other, but never itself. So each has its own scratch. */
enum slot { SLOT_SWITCH, SLOT_LATE, SLOT_WAKING, SLOT_SAMPLE, SLOT_ITERATOR, SLOT_COUNT };

/* The same for those that take no stacks. */
union small_scratch {
	struct thread fresh;
	struct cgroup_record cgroup;
};

enum small_slot { SLOT_NEW_TASK, SLOT_EXEC, SLOT_MKDIR, SLOT_ENROL, SMALL_SLOT_COUNT };

/* A task that had a CPU until then. */
struct stint {
	u64 until;
	struct who who;
};

#define LOGGED_STINTS 1024

/* A ring. See cpu_log.h. */
struct cpu_log {
	u64 count;
	u64 unused[7];
	struct stint stints[LOGGED_STINTS];
};

/* The flag has the values begin with a page, and so with a cache line. */
#define ALIGNED_ARRAY(name, entries, value_type)           \
	struct {                                           \
		__uint(type, BPF_MAP_TYPE_ARRAY);          \
		__uint(map_flags, BPF_F_MMAPABLE);         \
		__uint(max_entries, entries);              \
		__type(key, u32);                          \
		__type(value, value_type);                 \
	} name SEC(".maps")

#define MAP(name, map_type, entries, key_type, value_type) \
	struct {                                           \
		__uint(type, map_type);                    \
		__uint(max_entries, entries);              \
		__type(key, key_type);                     \
		__type(value, value_type);                 \
	} name SEC(".maps")

/* Maps with one entry here are sized before loading. */
ALIGNED_ARRAY(cpu_logs, 1, struct cpu_log);
ALIGNED_ARRAY(recipes, RECIPE_SETS, struct recipe_set);
ALIGNED_ARRAY(range_recipes, RANGE_SETS, struct range_set);

/* Every switch looks into these two tables. They are variables, since finding an entry of a map
 * takes a dozen instructions and a jump more. User space makes them larger before loading. */
u64 cpus[sizeof(struct cpu_state) / sizeof(u64)] SEC(".bss.cpus");
u64 hot_slots[HOT_SLOT_BYTES / sizeof(u64)] SEC(".bss.slots");

_Static_assert(sizeof(struct cpu_state) % 64 == 0, "CPUs share no cache line");

/* Hashes are preallocated: allocating under the run-queue lock can deadlock, and an update from
 * user space can fail in a cgroup that is full of page cache. */
MAP(scratches, BPF_MAP_TYPE_PERCPU_ARRAY, SLOT_COUNT, u32, struct scratch);
MAP(small_scratches, BPF_MAP_TYPE_PERCPU_ARRAY, SMALL_SLOT_COUNT, u32, union small_scratch);
MAP(targets, BPF_MAP_TYPE_HASH, 1, struct target, u8);
MAP(generations, BPF_MAP_TYPE_HASH, 8192, struct generation_key, u64);
/* By generation. */
MAP(runtimes, BPF_MAP_TYPE_HASH, 4096, u64, struct runtime);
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
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u32));
} buffers SEC(".maps");

static __always_inline void *entry_of(void *table, u64 offset)
{
	void *entry = table + offset;

	/* Otherwise clang keeps both halves, and adds them again at each use. */
	barrier_var(entry);
	return entry;
}

static __always_inline struct cpu_state *cpu_at(u64 index)
{
	return entry_of(cpus, (index & SETTING(cpu_mask)) * sizeof(struct cpu_state));
}

static __always_inline struct cpu_state *this_cpu(void)
{
	/* As a word, it is not cut to 32 bits first. */
	return cpu_at(((u64 (*)(void))bpf_get_smp_processor_id)());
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
	if (SETTING(task_storage))
		return bpf_get_current_task_btf();
	return (void *)bpf_get_current_task();
}

static __always_inline struct thread *thread_of(struct task_struct *task)
{
	u64 key;

	if (SETTING(task_storage))
		return bpf_task_storage_get(&thread_storage, task, 0, 0);
	key = (u64)task;
	return bpf_map_lookup_elem(&thread_table, &key);
}

/* A number that stands for a task. To the verifier its address is a pointer, which no arithmetic
 * but this turns into a number. */
static __always_inline u64 task_number(void *task)
{
	u64 number = (u64)task;

	asm volatile("%0 = -%0" : "+r"(number));
	return number;
}

/* The factor is the golden ratio for addresses that are 64 bytes apart, and fits an instruction. */
static __always_inline struct hot_slot *slot_of(void *task)
{
	return entry_of(hot_slots, task_number(task) * 0x278dde7 >> 12 & SETTING(slot_mask));
}

static __always_inline bool owns(struct hot_slot *slot, void *task)
{
	return slot->task == task_number(task);
}

/* For a task that does not own its slot. */
static __always_inline struct hot *displaced_hot(struct hot_slot *slot, struct task_struct *task)
{
	struct thread *thread;

	if (likely(!slot->displaced))
		return 0;
	thread = thread_of(task);
	return thread && thread->displaced ? &thread->hot : 0;
}

/* It reads nothing of the task, so the pointer may be untyped, as the current one is on 5.10. */
static __always_inline struct hot *hot_of(struct task_struct *task)
{
	struct hot_slot *slot = slot_of(task);

	return likely(owns(slot, task)) ? &slot->hot : displaced_hot(slot, task);
}

static __always_inline struct hot *current_hot(void)
{
	return hot_of(current_task());
}

/* src/capture/event.rs has the same function. */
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

/* All ones if the number is negative, or else zero. */
static __always_inline u64 if_negative(s64 number)
{
	/* Clang would make a branch of it, and a poor one. */
	barrier_var(number);
	number >>= 63;
	barrier_var(number);
	return number;
}

/* Zero if they are out of order. They must be less than 2^63 apart. */
static __always_inline u64 time_between(u64 from, u64 to)
{
	return (to - from) & ~if_negative(to - from);
}
