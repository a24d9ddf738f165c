/* Everything shared with Rust, which sees it through the generated skeleton.
 * Constants are enums, since macros do not get that far. */
#pragma once

#include <stdbool.h>

typedef unsigned char __u8, u8;
typedef unsigned short __u16, u16, __be16;
typedef unsigned int __u32, u32, __be32, __wsum;
typedef unsigned long long __u64, u64;
typedef short __s16;
typedef int __s32;
typedef long long __s64, s64;

enum limit {
	MAX_FRAMES = 127,
	REGISTER_WORDS = 34,
	PIECE_BYTES = 4096,
	/* How much stack is copied when its top is known, and when it is not. */
	COPY_BYTES = 128 * 1024,
	BLIND_COPY_BYTES = 32 * 1024,
	PATH_DEPTH = 16,
	PATH_PART_BYTES = 128,
	HISTOGRAM_BUCKETS = 28,
	/* Ids up to this are slots of the stack-trace map, plus one. Larger ones are hashes. */
	KERNEL_STACK_SLOTS = 4096,
	RULE_SETS = 32768,
	RULE_WAYS = 4,
	/* The budget doubles the quantum in this many steps. */
	QUANTUM_STEPS = 21,
};

enum wait_state {
	STATE_RUNNABLE,
	STATE_INTERRUPTIBLE,
	STATE_UNINTERRUPTIBLE,
	STATE_STOPPED,
	STATE_IDLE,
	STATE_COUNT,
};

/* Fixed before loading. */
struct settings {
	u64 threshold;
	u64 min_length;
	u64 max_length;
	/* The budget: what one capture costs on a CPU's budget clock, how far that clock may run
	 * ahead before sampling starts, and log2 of the further lead that doubles the quantum. */
	u64 capture_cost;
	u64 burst;
	u64 step_shift;
	u32 page_bytes;
	u32 pid_namespace;
	u32 own_pid;
	u32 states;
	/* The v1 controller whose hierarchy is used, or -1 for v2. */
	int controller;
	u8 root_namespace;
	u8 all;
	u8 by_cgroup;
	u8 by_id;
	u8 command;
	u8 children;
	u8 kernel_threads;
	u8 exact;
	u8 wakers;
	u8 late_capture;
	u8 task_storage;
	u8 task_pt_regs;
	u8 switch_has_state;
	u8 unused[7];
};

/* Written by user space while the programs run. */
struct control {
	/* Waits are cut to this span. */
	u64 start;
	u64 stop;
	/* A wait that began before this may have been charged in part while it was open, so it
	 * leaves on its own and user space takes that part off. */
	u64 charged_before;
	/* The iterator describes open waits that began from here to `charged_before`. */
	u64 describe_from;
	/* Counts drains. A stack or object is defined once in each era. */
	u64 era;
	/* Bytes of stack that a CPU may copy out between two reads of its buffer. */
	u64 copy_allowance;
	/* Addresses in the kernel, or zero where it hides them. */
	u64 irq_text_start;
	u64 irq_text_end;
	/* Counts reads of the buffers. It changes often, so it has a cache line to itself. */
	u64 polls;
};

enum target_kind { TARGET_PID, TARGET_TID, TARGET_CGROUP };

struct target {
	u64 kind;
	u64 id;
};

/* A thread, under the ids of the recorder's namespace. */
struct who {
	u32 pid;
	u32 tid;
	u8 comm[16];
};

/* Zero stands for no frames. */
struct stacks {
	u64 kernel;
	u64 user;
};

/* An object's id has its tag in the top two bits. */
enum object_tag { OBJECT_NONE, OBJECT_FUTEX, OBJECT_PIPE, OBJECT_DEFINED, OBJECT_SHIFT = 62 };

enum waker_kind { WAKER_NONE, WAKER_THREAD, WAKER_INTERRUPT };

struct waker {
	struct who who;
	struct stacks stacks;
	/* The waker's own last wait, if it overlapped the one that it ended. */
	struct stacks meanwhile;
	u64 meanwhile_object;
	u8 kind;
	u8 meanwhile_state;
	u8 unused[6];
};

enum wait_flag { WAIT_SAMPLED = 1, WAIT_IOWAIT = 2, WAIT_THROTTLED = 4, WAIT_RIVAL = 8 };

struct wait_key {
	/* Tells a thread from every other, whatever becomes of its ids. */
	u64 serial;
	struct who who;
	u64 cgroup;
	struct stacks stacks;
	u64 object;
	struct waker waker;
	struct who rival;
	u8 state;
	/* Half the logarithm of the length. */
	u8 bucket;
	u8 flags;
	u8 unused[5];
};

enum bit {
	/* Fraction bits of `estimated_count`. */
	COUNT_SHIFT = 8,
	/* Set in a user frame that is not a return address. */
	FRAME_INTERRUPTED_BIT = 63,
};

struct wait_sum {
	u64 time;
	/* These four weigh each wait by the inverse of its chance of being drawn. */
	u64 estimated_time;
	u64 runqueue;
	u64 overlap;
	u64 estimated_count;
	u64 longest;
	u64 longest_end;
	u64 last_end;
	u32 count;
	u32 cpu;
};

/* Time that user space gets from nowhere else. The figures only grow. */
struct account {
	/* All waits that were left to chance, drawn or not. */
	u64 lottery_time;
	u64 lottery_runqueue;
	u64 lottery_count;
	u64 lost_time;
	u64 lost_count;
};

struct span {
	u64 since;
	u64 end;
	u64 state;
};

struct ledger {
	struct account accounts[STATE_COUNT];
	/* Lost waits that began before `charged_before`: at most one an era, by its parity. */
	struct span lost_spans[2];
};

/* Health, per CPU. The figures only grow. */
struct counters {
	u64 captured;
	u64 captured_wakers;
	u64 skipped;
	u64 spilled;
	u64 stack_copies;
	u64 missed_switches;
	u64 anomalies;
	u64 untracked_threads;
	u64 unattributed;
	/* Records that found no open buffer, as on a CPU that came online. */
	u64 unbuffered;
	u64 length_sum;
	u64 runqueue_sum;
	u64 lengths[HISTOGRAM_BUCKETS];
	u64 runqueues[HISTOGRAM_BUCKETS];
};

/* A wait that sched_switch has closed and whose stacks are still to be taken. */
struct closed {
	u64 since;
	u64 end;
	u64 runqueue;
	/* Zero unless the wait was drawn by lot. */
	u64 quantum;
	/* It leaves on its own, not in a sum. */
	u64 alone;
};

struct cpu_state {
	/* The running task, once the late hook has nothing left to do for it. */
	u64 settled;
	u64 budget_clock;
	struct closed closed;
	u64 polls;
	u64 copied;
	u64 copies;
	struct counters counters;
};

enum record_kind {
	RECORD_WAIT,
	RECORD_STACK,
	RECORD_PIECE,
	RECORD_REGISTERS,
	RECORD_PATH,
	RECORD_SOCKET,
	RECORD_THREAD,
	RECORD_OPEN,
	RECORD_TASK,
	RECORD_CGROUP,
	RECORD_SCRIPT,
	RECORD_PYTHON_CODE,
};

struct head {
	u32 kind;
	/* Records may leave out the unused end of their last array. */
	u32 size;
};

struct wait_record {
	struct head head;
	struct wait_key key;
	struct wait_sum sum;
	/* Zero in a spill, which is summed like an entry of the totals. */
	u64 since;
};

enum stack_kind {
	STACK_KERNEL,
	STACK_COMPLETE,
	STACK_TRUNCATED,
	/* To be finished from the pieces and registers that came before under the same id. */
	STACK_COPIED,
};

struct stack_record {
	struct head head;
	u64 id;
	u64 generation;
	u32 pid;
	u8 kind;
	u8 wants_hints;
	u16 depth;
	u64 frames[MAX_FRAMES + 1];
};

struct piece_record {
	struct head head;
	u64 id;
	u64 address;
	u8 bytes[PIECE_BYTES];
};

struct registers_record {
	struct head head;
	u64 id;
	/* If not set, the words are a frame's ip (with its bit), sp and fp. */
	u64 innermost;
	u64 words[REGISTER_WORDS];
};

struct path_part {
	u8 name[PATH_PART_BYTES];
};

struct path_record {
	struct head head;
	u64 id;
	u32 depth;
	u32 whole;
	/* Innermost first. */
	struct path_part parts[PATH_DEPTH];
};

struct socket_record {
	struct head head;
	u64 id;
	u16 family;
	u16 local_port;
	u16 remote_port;
	u16 path_length;
	u8 local[16];
	u8 remote[16];
	u8 path[112];
};

/* A thread's ledger, from the iterator or at its exit. */
struct thread_record {
	struct head head;
	u64 serial;
	struct who who;
	u64 cgroup;
	/* Its own PID namespace and its id there, which is what its locks hold. */
	u32 inner_namespace;
	u32 inner_tid;
	u64 born;
	u64 read_at;
	/* Its open wait. `since` is zero if it runs; `end` is set if the wait is over but has not
	 * been delivered. */
	u64 since;
	u64 end;
	u64 woken_at;
	u32 cpu;
	u8 state;
	u8 flags;
	u8 exited;
	u8 unused;
	struct ledger ledger;
};

/* The memory that a stack is unwound from. */
struct copy_plan {
	u64 start;
	u64 end;
	/* Empty unless a signal handler runs on a stack of its own. */
	u64 interrupted_start;
	u64 interrupted_end;
};

/* What the iterator finds of an open wait. The user stack is left to user space. */
struct open_record {
	struct head head;
	u64 serial;
	u64 since;
	struct stacks stacks;
	u64 object;
	u64 generation;
	/* The user stack to read. */
	struct copy_plan copy;
	u64 thread_pointer;
	u32 pid;
	u32 tid;
	/* Its futex may be a glibc mutex. */
	u64 mutex;
	/* Where in its memory the address of its futex lies, if the registers do not have that. */
	u64 futex_pointer;
	u64 registers[REGISTER_WORDS];
};

enum task_event { TASK_BORN, TASK_EXECED, TASK_ENTERED };

struct task_record {
	struct head head;
	u64 generation;
	u64 mm;
	u32 event;
	u32 pid;
	u32 tid;
	u32 parent_pid;
	u32 parent_tid;
	u32 unused;
};

struct cgroup_record {
	struct head head;
	u64 id;
	u64 parent;
	u8 name[256];
};

struct script_frame {
	/* The id of its code and where that lies, or zero for a mere anchor. */
	u64 code;
	u64 address;
	u64 anchor;
	s64 position;
};

/* The interpreted frames of the stack that follows under the same id. */
struct script_record {
	struct head head;
	u64 id;
	u32 depth;
	u32 truncated;
	/* Of the native frames. */
	u64 stack_pointers[MAX_FRAMES + 1];
	struct script_frame frames[MAX_FRAMES + 1];
};

enum python_limit { PYTHON_TEXT_BYTES = 512, PYTHON_LINES_BYTES = 8192 };

/* User space tells the kernel up to this many words about each thread of an interpreter, by the
 * page that its thread pointer lies in. */
enum hint_layout { HINTS = 4, HINT_PAGE_SHIFT = 12 };

/* A CPython in a process, as src/runtime/python finds it. */
struct python {
	u64 runtime, code_type, thread_id_reach;
	u16 minor, on_c_stack, bytes_content;
	u16 runtime_first, runtime_main, interpreter_next, interpreter_threads;
	u16 thread_next, thread_id, thread_frame, thread_call, call_frame, call_previous;
	u16 frame_previous, frame_code, frame_position, frame_entry;
	u16 code_name, code_qualified_name, code_file, code_lines, code_first_line;
	u16 code_instructions, object_type, object_size, text_hash;
	u16 unused[2];
};

/* The objects that a code object refers to, as they lie in memory. */
struct python_code_record {
	struct head head;
	u64 id;
	u32 minor;
	int first_line;
	u8 name[PYTHON_TEXT_BYTES];
	u8 file[PYTHON_TEXT_BYTES];
	u8 lines[PYTHON_LINES_BYTES];
};

/* User space moves a process to a new generation through a map with this key. */
struct generation_key {
	u64 born_with;
	u64 pid;
};

/* A rule is one word: its kind, then three fields that count words of stack. */
enum rule_layout {
	RULE_KIND_BITS = 4,
	RULE_FIELD_BITS = 20,
	RULE_OFFSET_SHIFT = 4,
	RULE_FP_SHIFT = 24,
	RULE_RETURN_SHIFT = 44,
};

enum rule_kind {
	RULE_NONE,
	RULE_FROM_SP,
	RULE_FROM_FP,
	RULE_FROM_PRESUMED_FP,
	RULE_FROM_FP_ELSEWHERE,
	RULE_SIGNAL,
	RULE_OUTERMOST,
	RULE_DEAD_END,
};

/* `check` is the slot's key xor its rule, so that a slot read while it is written matches nothing. */
struct rule_slot {
	u64 check;
	u64 rule;
};

struct rule_set {
	struct rule_slot ways[RULE_WAYS];
};
