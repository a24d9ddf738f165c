/* Finds the thread-local variable that points at a runtime's state for the current thread. Stripped
 * builds do not say where that lies, so each word near the thread pointer is put to a test. */
#pragma once

#include "interpreted.h"

/* On x86-64 the variables lie below the thread pointer, and glibc's first keys above it. */
enum thread_locals { LOCALS_BELOW = 4096, LOCALS_ABOVE = 1024, LOCALS_PART = WINDOW_BYTES };

/* The walker defines this. It must leave the window alone. */
__noinline int is_thread_state(u32 slot, u64 address);

/* The index of the first word in the window that passes the test, or -1. */
__noinline int search_window(u32 slot)
{
	struct scratch *s = scratch_of(slot);

	for (int i = 0; s && i < LOCALS_PART / 8; i++) {
		u64 word = field(s, i * 8);

		/* Only an aligned address in user space is worth a read. */
		if (word && !(word & 0xffff000000000007) && is_thread_state(slot, word))
			return i;
	}
	return -1;
}

/* The variable's offset from the lowest word that is searched, or -1. */
__noinline int search_thread_locals(u32 slot, u64 lowest)
{
	struct scratch *s = scratch_of(slot);

	/* Parts are aligned, so that none straddles the end of a mapping. */
	for (int at = LOCALS_BELOW + LOCALS_ABOVE; s && at >= 0; at -= LOCALS_PART) {
		int index = load_struct(s, lowest + at, LOCALS_PART - 1) ? search_window(slot) : -1;

		if (index >= 0)
			return at + index * 8;
	}
	return -1;
}

/* The current thread's state, or zero. The thread remembers where the variable was. */
static __always_inline u64 find_thread_state(u32 slot, struct thread *thread, u64 thread_pointer)
{
	u64 lowest = (thread_pointer - LOCALS_BELOW) & -LOCALS_PART;
	u64 state = thread->walker_word ? user_word(thread->walker_word) : 0;
	int offset;

	if (state && is_thread_state(slot, state))
		return state;
	offset = search_thread_locals(slot, lowest);
	thread->walker_word = offset < 0 ? 0 : lowest + offset;
	return offset < 0 ? 0 : user_word(lowest + offset);
}
