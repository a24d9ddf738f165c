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
	CHUNK_BYTES = 4096,
	/* How much stack is copied when its top is known, and when it is not. */
	COPY_BYTES = 128 * 1024,
	BLIND_COPY_BYTES = 32 * 1024,
	PATH_DEPTH = 16,
	PATH_PART_BYTES = 128,
	HISTOGRAM_BUCKETS = 28,
	/* Ids up to this are slots of the stack-trace map, plus one. Larger ones are hashes. */
	KERNEL_STACK_SLOTS = 2048,
	/* As many arguments as a program can be run with. */
	SPACES_AT_ONCE = 12,
	HOT_SLOT_BYTES = 256,
	RECIPE_SETS = 32768,
	RECIPE_WAYS = 4,
	RANGE_SETS = 8192,
	RANGE_WAYS = 8,
	/* A recipe for a range covers a part of one block of this many bytes of code. */
	RANGE_BLOCK_BYTES = 256,
	/* How often a long wait for a CPU is looked at, to see who had the CPU. */
	RIVAL_DRAWS = 16,
	/* The native walker is the first. */
	MAX_WALKERS = 16,
	/* The budget doubles the quantum in this many steps. */
	QUANTUM_STEPS = 21,
	/* No mark that is kept has more, so neither has a wait that is passed over at a glance. */
	SHORT_WAIT_BITS = 25,
	/* A connection counts as waiting from this age on. */
	UNANSWERED_AFTER_NS = 20000000,
};

enum wait_state {
	STATE_RUNNABLE,
	STATE_INTERRUPTIBLE,
	STATE_UNINTERRUPTIBLE,
	STATE_STOPPED,
	STATE_IDLE,
	STATE_COUNT,
	/* No wait: a sample of a thread on a CPU. */
	STATE_RUNNING = STATE_COUNT,
};

/* Fixed before loading. */
struct settings {
	u64 threshold;
	/* Keeps a mark under the threshold, and within SHORT_WAIT_BITS. */
	u64 longest_mark;
	u64 min_length;
	u64 max_length;
	/* The budget: what one capture costs on a CPU's budget clock, how far that clock may run
	 * ahead before sampling starts, and log2 of the further lead that doubles the quantum. */
	u64 capture_cost;
	u64 burst;
	u64 step_shift;
	/* The same for the clock that thins a flood. */
	u64 flood_cost;
	u64 flood_step_shift;
	/* In nanoseconds. */
	u64 jiffy;
	/* The offset of the last hot slot, and the index of the last state of a CPU. Both tables have a
	 * power of two of entries. */
	u32 slot_mask;
	u32 cpu_mask;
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
	/* Without it, run-queue time comes from the scheduler's own accounts. */
	u8 waking_hook;
	/* Some states or lengths are left out. */
	u8 filters;
	/* Any thread may come into scope. */
	u8 enrols_all;
	/* See sieve.h. */
	u8 sieves;
	u8 unused[3];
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
	/* Counts drains. A stack or object is defined once in each pair of eras. */
	u64 era;
	/* No hook follows every switch, so a CPU interrupts itself for the waits that it captures. */
	u64 by_interrupt;
	/* Counts moves between cgroups. The programs write this one. */
	u64 moves;
	/* Those into a target cgroup that no drain has followed up. */
	u64 unsieved_moves;

	/* No switch reads the cache line that begins here. */
	/* Addresses in the kernel, or zero where it hides them. */
	u64 irq_text_start;
	u64 irq_text_end;
	/* Counts reads of the buffers. */
	u64 polls;
	/* Bytes of stack that a CPU may copy out between two of them. */
	u64 copy_allowance;
	/* How deep our PID namespace lies. The first iterator runs in it and finds that out. */
	u64 namespace_level;
	/* A routine sleep that is shorter than this is summed, though it reaches the threshold. */
	u64 routine_below;
	/* The iterator that enrols threads has left something to its next pass. */
	u64 enrol_again;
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

/* The id of the many descriptors of an event loop. Its tag is OBJECT_NONE. */
enum object_id { OBJECT_EVENTS = 1 };

/* `Turn` in src/model/socket.rs explains these. */
enum turn {
	TURN_UNKNOWN,
	TURN_LISTENING,
	TURN_NEXT_REQUEST,
	TURN_REST_OF_REQUEST,
	TURN_REPLY,
	TURN_STREAM,
	TURN_SENDING,
	TURN_ACCEPTED,
	TURN_CONNECTED,
};

enum waker_kind { WAKER_NONE, WAKER_THREAD, WAKER_INTERRUPT };

struct waker {
	struct who who;
	struct stacks stacks;
	/* The waker's own wait that overlapped most of the one that it ended. */
	struct stacks meanwhile;
	u64 meanwhile_object;
	u8 kind;
	u8 meanwhile_state;
	u8 unused[6];
};

enum wait_flag { WAIT_SAMPLED = 1, WAIT_IOWAIT = 2, WAIT_THROTTLED = 4, WAIT_RIVAL = 8 };

/* Waits that agree in all of this are summed. */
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

/* What a waker did while the thread that it woke was blocked. */
struct waker_time {
	u64 running;
	u64 queueing;
	u64 blocked;
	/* The part that its wait `meanwhile` covered. */
	u64 overlap;
};

struct wait_sum {
	u64 time;
	/* These four weigh each wait by the inverse of its chance of being drawn. */
	u64 estimated_time;
	u64 runqueue;
	struct waker_time waker;
	u64 estimated_count;
	u64 longest;
	u64 longest_end;
	u64 last_end;
	u32 count;
	u32 cpu;
};

/* All waits of one state that were left to chance, drawn or not. The figures only grow. */
struct lottery {
	u64 time;
	u64 runqueue;
	u64 count;
};

struct span {
	u64 since;
	u64 end;
	u64 state;
};

/* Waits that could not be delivered. The figures only grow. */
struct losses {
	u64 time[STATE_COUNT];
	u64 count[STATE_COUNT];
	/* Those that began before `charged_before`: at most one an era, by its parity. */
	struct span spans[2];
};

/* Health, per CPU. The figures only grow. */
struct counters {
	/* Of all threads, in scope or not. */
	u64 switches;
	u64 length_sum;
	u64 runqueue_sum;
	u64 skipped;
	u64 runqueues[HISTOGRAM_BUCKETS];
	u64 lengths[HISTOGRAM_BUCKETS];
	u64 captured;
	u64 captured_wakers;
	u64 interrupts_heard;
	u64 spilled;
	u64 stack_copies;
	u64 missed_switches;
	u64 anomalies;
	u64 untracked_threads;
	u64 unattributed;
	/* Records that found no open buffer, as on a CPU that came online. */
	u64 unbuffered;
};

/* A wait that sched_switch has closed and whose stacks are still to be taken. */
struct closed {
	u64 since;
	u64 end;
	u64 runqueue;
	/* Zero unless the wait was drawn by lot. */
	u64 quantum;
	/* When it was woken, if that may have been captured. */
	u64 woken_at;
	/* Its thread's totals at its end. */
	u64 ran;
	u64 queued;
	/* Where its thread last ran. */
	u32 cpu;
	u8 state;
	u8 flags;
	/* It leaves on its own, not in a sum. */
	u8 alone;
	/* Its thread has yet to run its first instruction. */
	u8 newborn;
};

/* Whole cache lines, which no other CPU's hooks write. */
struct cpu_state {
	/* The task that has the CPU, and the one that had it before, unless both are strangers. */
	u64 running;
	u64 previous;
	/* `closed` is the running task's, and waits for the late hook or the interrupt. */
	u64 owes_capture;
	/* User space sets both. A task that is no stranger clears the first, and the second says whether
	 * the running one may be such a task. See sampler.h. */
	u64 clock_in_doubt;
	u64 knows_running;
	/* The quantum, as of a step of the log ago at most. */
	u16 quantum;
	/* See clock.h. */
	u16 by_scheduler_clock;
	/* Asking for it takes a call before 6.10. */
	u32 index;
	u64 clock_offset;
	/* The step of the scheduler's clock in which the CPU's log was last written. */
	u64 log_step;
	struct counters counters;
	struct closed closed;
	/* The blocked time that a waking has just ended. */
	u64 blocked_since;
	u64 woken_at;
	u64 polls;
	u64 copied;
	u64 copies;
	u64 calibrated_at;
	/* The address of the CPU's run queue, and its count of switches, as of the log's last step. */
	u64 queue;
	u64 queue_switches;
	/* See budget.h. */
	u64 budget_clock;
	u64 flood_clock;
};

enum record_kind {
	RECORD_WAIT,
	RECORD_STACK,
	RECORD_CHUNK,
	RECORD_REGISTERS,
	RECORD_PATH,
	RECORD_SOCKET,
	RECORD_THREAD,
	RECORD_OPEN,
	RECORD_TASK,
	RECORD_CGROUP,
	RECORD_INTERPRETED,
	RECORD_CODE,
	RECORD_UNCHANGED,
	RECORD_SIGHTING,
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
	/* Only in a long wait for a CPU: who had that, at evenly spread moments. */
	struct who rivals[RIVAL_DRAWS];
};

enum stack_kind {
	STACK_KERNEL,
	/* That of a running thread, which has none of our frames. */
	STACK_KERNEL_SAMPLE,
	STACK_COMPLETE,
	STACK_TRUNCATED,
	/* To be finished from the chunks and registers that came before under the same id. */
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
	/* In a user stack: an address that its runtime's walker needed and could not read, or zero. */
	u64 unread;
	u64 frames[MAX_FRAMES + 1];
};

struct chunk_record {
	struct head head;
	u64 id;
	u64 address;
	u8 bytes[CHUNK_BYTES];
};

struct registers_record {
	struct head head;
	u64 id;
	/* If not set, the words are a frame's ip (with its bit), sp and fp. */
	u32 innermost;
	/* The thread was stopped at any instruction, not at one of the few where it waits. */
	u32 anywhere;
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
	u8 path[111];
	u8 turn;
};

enum sight {
	SIGHT_NOTHING,
	SIGHT_LISTENER,
	SIGHT_UDP_LISTENER,
	SIGHT_UNANSWERED,
	SIGHT_OWED,
	SIGHT_SILENT,
	SIGHT_HOLDS_LOCK,
	SIGHT_FACES_LOCK,
	/* Of a process, not of a descriptor. No record comes before it. */
	SIGHT_CHILD,
};

/* Who waits for a socket's data: nobody, an event loop that is at work and has read all of it,
 * or a sleeping thread. */
enum watcher { WATCHER_NONE, WATCHER_BUSY, WATCHER_THREAD };

/* What a survey finds of one descriptor. The record before it describes that. */
struct sighting_record {
	struct head head;
	struct who who;
	/* The same in each process that has it open. */
	u64 file;
	u64 age;
	/* The inode of a pipe. */
	u64 pipe;
	/* Connections of a listener, or messages of a Unix socket. */
	u32 queued;
	u32 network;
	/* The thread that has it in a poll or select. */
	u32 poller;
	/* The thread that started a child. */
	struct who parent;
	u8 kind;
	u8 watcher;
	/* The watcher has few other descriptors. */
	u8 dedicated;
	/* Its client has closed its side. */
	u8 closing;
	/* Its age is not known, though it has an Internet address. */
	u8 timeless;
	u8 unused[7];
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
	/* For `has_slept_on`. */
	u64 task;
	u64 switches;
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
	/* Its time on a CPU inside the recording. */
	u64 ran;
	struct lottery lotteries[STATE_COUNT];
	struct losses losses;
};

/* Stands for a thread's last record, which had its wait described: it has not been woken since. */
struct unchanged_record {
	struct head head;
	u64 serial;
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

struct interpreted_frame {
	/* The id of its code and where that lies, or zero for a mere anchor. */
	u64 code;
	u64 address;
	/* An address in the native frame that runs this frame and those since the last anchor. */
	u64 anchor;
	s64 position;
};

/* The interpreted frames of the stack that follows under the same id. */
struct interpreted_record {
	struct head head;
	u64 id;
	u32 depth;
	u32 truncated;
	/* Of the native frames. */
	u64 stack_pointers[MAX_FRAMES + 1];
	struct interpreted_frame frames[MAX_FRAMES + 1];
};

enum code_limit { CODE_TEXTS = 3, CODE_TEXT_BYTES = 512, CODE_TABLE_BYTES = 8192, RUNTIME_WORDS = 31 };

/* An interpreted function: whatever its runtime needs to name it, as that lies in memory. */
struct code_record {
	struct head head;
	u64 id;
	u64 generation;
	u64 pid;
	u64 words[4];
	u8 texts[CODE_TEXTS][CODE_TEXT_BYTES];
	u8 table[CODE_TABLE_BYTES];
};

/* An interpreter in a process. */
struct runtime {
	/* The index of its walker's programs. */
	u64 walker;
	/* A struct of that walker's own. */
	u64 words[RUNTIME_WORDS];
};

/* User space tells the kernel up to this many words about each thread of an interpreter, by the
 * page that its thread pointer lies in. */
enum hint_layout { HINTS = 4, HINT_PAGE_SHIFT = 12 };

/* User space moves a process to a new generation through a map with this key. */
struct generation_key {
	u64 born_with;
	u64 pid;
};

/* A recipe is one word: its kind, then three fields that count words of stack. */
enum recipe_layout {
	RECIPE_KIND_BITS = 4,
	RECIPE_FIELD_BITS = 20,
	RECIPE_OFFSET_SHIFT = 4,
	RECIPE_FP_SHIFT = 24,
	RECIPE_RETURN_SHIFT = 44,
};

enum recipe_kind {
	RECIPE_NONE,
	RECIPE_FROM_SP,
	RECIPE_FROM_FP,
	RECIPE_FROM_PRESUMED_FP,
	RECIPE_FROM_FP_ELSEWHERE,
	RECIPE_SIGNAL,
	RECIPE_OUTERMOST,
	RECIPE_DEAD_END,
};

/* `check` is the slot's key xor its recipe, so that a slot read while it is written matches nothing. */
struct recipe_slot {
	u64 check;
	u64 recipe;
};

struct recipe_set {
	struct recipe_slot ways[RECIPE_WAYS];
};

/* Here the low 16 bits of a slot's key are the first and the last byte of its range in the block. */
struct range_set {
	struct recipe_slot ways[RANGE_WAYS];
};
