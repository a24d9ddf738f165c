/* What is kept for each thread: a little that every switch touches, and the rest. */
#pragma once

#include "arch.h"

/* The states that usual.h takes come first among all. */
#define USUAL_STATES (STATE_UNINTERRUPTIBLE + 1)

/* How a thread's short waits in one state are thinned. See `thin`. */
struct flood {
	u8 thinning : 2;
	u8 left_out : 3;
	u8 was_thinned : 1;
	u8 sated_at;
};

/* Only the thread's own switches and its waking write here, and those never overlap but for a
 * waking that races with the switch-out, which is why the two write different fields.
 *
 * A waking mostly comes from another CPU, and to fetch a cache line that another has written can
 * cost more than both hooks. So the fields lie in lines by who writes them. */
struct hot {
	/* With the head of the slot: what both read, and write only a few times in a round. */
	/* A wait that ends before this time is sure to lose its lot. Zero if it keeps no lot, and usual.h
	 * relies on that being so out of scope and before the start. */
	u64 due;
	/* See `cgroup_token`. */
	u64 cgroup_token;
	/* The open wait that user space has a description of. Only the iterator writes it. */
	struct {
		u64 serial, hash;
	} described;
	/* See `draw`. */
	u32 lot;
	/* One more than the CPU whose budget has paid for this wait's waker, and than the quantum that
	 * the waking fixed, or zero. A waking before `due` sets neither. */
	u16 paid_on;
	u8 fixed_quantum;
	/* Its CPU's quantum when it drew the lot. */
	u8 least_quantum;
	/* It is counted in the sieve. */
	u8 is_known;
	u8 in_scope;
	struct flood floods[USUAL_STATES];

	/* What the waking writes, and little else. */
	union {
		/* See `last_waking`. */
		u64 woken_at;
		/* Without a waking hook: the scheduler's sum of its run-queue time at `since`, or
		 * RUN_DELAY_SPOILED. */
		u64 run_delay;
	};
	u32 throttled_clock;
	/* The run queue whose `throttled_clock` was noted. */
	u32 queue;
	struct lottery rare_lotteries[STATE_COUNT - USUAL_STATES];

	/* What its switches write. */
	struct lottery lotteries[USUAL_STATES];
	/* The last switch-out, or zero if none was seen. */
	u64 since;
	/* The switch-in after `since`, or zero. */
	u64 resumed;
	/* The kernel's own count at `since`, which reveals switches that we missed. */
	u64 switches;
	/* Its time on a CPU until `since`, and in run queues until `resumed`. */
	u64 ran;
	u64 queued;
	/* The kernel's own count of its CPU time, at `since`. */
	u64 runtime;
	/* The low half of `woken_at`, as of the last switch-in. */
	u32 spent_waking;
	u16 cpu;
	u8 state;
	u8 flags;
};

/* The scheduler's sum will have this wait's sleep in it too. */
#define RUN_DELAY_SPOILED (~0ULL)

/* A flag that stays in the kernel: the wait is a new thread's first. */
#define WAIT_NEWBORN 0x80

/* A thread's hot state lies in a slot of one array, where finding it takes no call. A thread that
 * finds its slot taken keeps that state with the rest. */
struct hot_slot {
	/* The owner's `task_number`. Unlike its ids, that never changes. */
	u64 task;
	/* How many threads have this slot for theirs. */
	u32 claims;
	/* How many of those did not get it, and how many are no strangers. Only whole words can be
	 * added to atomically. */
	union {
		struct {
			u16 displaced, known;
		};
		u32 counts;
	};
	struct hot hot;
};

enum slot_count { ONE_DISPLACED = 1, ONE_KNOWN = 1 << 16 };

_Static_assert(sizeof(struct hot_slot) == HOT_SLOT_BYTES, "a slot has whole cache lines");
_Static_assert(__builtin_offsetof(struct hot_slot, hot.woken_at) == 64 &&
		       __builtin_offsetof(struct hot_slot, hot.lotteries) == 128,
	       "each writer has its own");

/* A move to another cgroup. */
struct cgroup_move {
	u64 time;
	/* Whether that is under a target cgroup. */
	u64 inside;
};

/* One of a thread's captured waits. */
struct past_wait {
	u64 since;
	u64 end;
	u64 runqueue;
	/* The thread's totals at its end. */
	u64 ran;
	u64 queued;
	struct stacks stacks;
	u64 object;
	u64 state;
};

#define PAST_WAITS 6

/* The oldest first. The first stands for the thread's beginning. */
struct past {
	u64 count;
	struct past_wait waits[PAST_WAITS];
};

struct thread {
	u64 serial;
	u64 born;
	u64 cgroup;
	/* The address space that its registers belong to, and that one's first generation. */
	u64 mm;
	u64 generation;
	u64 execs;
	u32 pid;
	u32 tid;
	u32 inner_namespace;
	u32 inner_tid;
	/* In scope whatever its cgroup, and whether what it starts is too. */
	u8 chosen;
	u8 hereditary;
	/* It has been in scope, so its ledger may hold time. */
	u8 ever_in_scope;
	u8 dead;
	/* Its last wait has been closed but not delivered. */
	u8 pending;
	/* Its hot state is the one below. */
	u8 displaced;
	/* In a leader: a thread has been moved alone since `group_move`. */
	u8 scattered;
	u8 unused;
	/* The last move of it alone, and in a leader that of the whole process. */
	struct cgroup_move own_move, group_move;
	/* When a switch last found that it had entered or left the scope. */
	u64 crossed_at;
	/* When it was enrolled late, until that has been settled. */
	u64 caught_up_at;

	/* What was captured of its latest wait, and of the waking at `waker_at`. */
	struct stacks stacks;
	u64 object;
	u64 waker_at;
	struct waker waker;
	struct waker_time waker_time;
	/* A word for its runtime's walker to keep. */
	u64 walker_word;
	/* Its last wait that reached the threshold: a hash of where that was, and its length. */
	u64 last_place, last_length;
	struct losses losses;
	struct past past;
	struct hot hot;
};

static __always_inline struct lottery *lottery_of(struct hot *hot)
{
	u64 state = hot->state;

	barrier_var(state);
	if (state < USUAL_STATES)
		return &hot->lotteries[state];
	return &hot->rare_lotteries[state != USUAL_STATES];
}

_Static_assert(STATE_COUNT == USUAL_STATES + 2, "`lottery_of` knows two rare states");

/* When it was woken since its last switch-in, or zero. */
static __always_inline u64 last_waking(struct hot *hot)
{
	u64 woken_at = *(volatile u64 *)&hot->woken_at;

	return (u32)woken_at == hot->spent_waking ? 0 : woken_at;
}
