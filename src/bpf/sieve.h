/* Tells by a count in its slot that a task is a stranger: one that has never been in scope. */
#pragma once

#include "maps.h"

/* Switches between strangers leave no trace, so the run queue must be there to tell of them. */
static __always_inline bool has_sieve(void)
{
	return has_scheduler_clock() && SETTING(sieves);
}

/* False if all tasks that have this slot are strangers. A move into a target cgroup can take any
 * number of threads along and names only one, so after that none is told until a drain has been
 * through them all. */
static __always_inline u64 may_be_known(struct hot_slot *slot)
{
	if (!has_sieve())
		return true;
	return SETTING(by_cgroup) ? slot->known | control.unsieved_moves : slot->known;
}

/* A stranger that shares its slot with a thread that is none is not told. */
static __always_inline bool is_stranger(void *task)
{
	return !may_be_known(slot_of(task));
}

/* If two programs do this at once, a slot stays known for ever. That only costs a stranger time. */
static __always_inline void make_known(struct hot *hot, void *task)
{
	if (has_sieve() && !hot->is_known) {
		__sync_fetch_and_add(&slot_of(task)->counts, ONE_KNOWN);
		hot->is_known = true;
	}
}

static __always_inline void forget(struct hot *hot, void *task)
{
	if (has_sieve() && hot->is_known) {
		hot->is_known = false;
		__sync_fetch_and_add(&slot_of(task)->counts, -ONE_KNOWN);
	}
}

/* Enough to place a wait, should the thread be moved into scope during it. */
static __always_inline void note_state(struct hot *hot, struct task_struct *task, u64 state)
{
	hot->state = state;
	hot->switches = switches_of(task);
}

/* For an iterator that finds a thread on its way into scope. One that runs notes its own state.
 * Unlike `note_state`, this reads the count first, since the thread may switch meanwhile. */
static __always_inline void admit(struct hot *hot, struct task_struct *task)
{
	u64 switches = switches_of(task);

	if (has_sieve() && !hot->is_known && !hot->in_scope && hot->switches != switches &&
	    !is_on_cpu(task)) {
		hot->state = state_of(task, raw_state(task));
		hot->switches = switches;
	}
	make_known(hot, task);
}
