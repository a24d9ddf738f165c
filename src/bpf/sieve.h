/* Tells in a few instructions that a task is a stranger: one that is not enrolled, as all but the
 * targets are when these are processes. */
#pragma once

#include "maps.h"

#define SIEVE_WORDS 16384

/* Counts the threads that have claimed a slot, by their tasks' addresses. It is a variable, since
 * finding an entry of a map takes three times as long. */
u32 sieve[SIEVE_WORDS];

/* Switches between strangers leave no trace, so the run queue must be there to tell of them. */
static __always_inline bool has_sieve(void)
{
	return has_scheduler_clock() && !settings.enrols_all;
}

/* No two tasks lie within 2 KiB. */
static __always_inline u32 *sieve_word(void *task)
{
	return &sieve[task_number(task) >> 11 & (SIEVE_WORDS - 1)];
}

/* A few strangers share a word with an enrolled thread, and are not told. */
static __always_inline bool is_stranger(void *task)
{
	return has_sieve() && !*sieve_word(task);
}
