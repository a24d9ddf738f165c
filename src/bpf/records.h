/* Sends records to user space. */
#pragma once

#include "maps.h"

/* Stamps a record and puts it in this CPU's perf buffer. False if there was no room. */
static __always_inline bool emit(void *ctx, struct head *head, u32 kind, u64 size)
{
	long error;

	*head = (struct head){ kind, size };
	error = bpf_perf_event_output(ctx, &buffers, BPF_F_CURRENT_CPU, head, size);
	if (error && error != -ENOSPC)
		this_cpu()->counters.unbuffered++;
	return !error;
}

/* Stacks and objects go by hashes of their content, which user space is told once in two
 * eras. A slot that another id takes over only costs a repeat. */
static __always_inline u64 *definition_slot(u64 id)
{
	u32 index = (id >> 8) % DEFINED_SLOTS;

	return bpf_map_lookup_elem(&defined, &index);
}

static __always_inline bool is_defined(u64 id)
{
	u64 *slot = definition_slot(id);

	return slot && *slot == id + control.era / 2;
}

/* A definition that is `lacking` something is sent again when it is next needed. */
static __always_inline bool define_for_now(void *ctx, u64 id, struct head *head, u32 kind, u64 size,
					   bool lacking)
{
	u64 pair = control.era / 2;
	u64 *slot = definition_slot(id);

	if (!slot || !emit(ctx, head, kind, size))
		return false;
	*slot = lacking ? 0 : id + pair;
	return true;
}

static __always_inline bool define(void *ctx, u64 id, struct head *head, u32 kind, u64 size)
{
	return define_for_now(ctx, id, head, kind, size, false);
}
