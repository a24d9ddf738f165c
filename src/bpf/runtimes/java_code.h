/* Describes a Java method, or the methods at one place in compiled code, for user space to name. */
#pragma once

#include "java_layout.h"

/* Adds bytes to the code's table, and returns how many, or -1. */
__noinline int append(u32 slot, u64 address, u64 size)
{
	struct scratch *s = scratch_of(slot);
	u64 used;

	if (!s)
		return -1;
	used = position_of(s)->used;
	barrier_var(used);
	barrier_var(size);
	if (used > CODE_TABLE_BYTES - LINES_BYTES || size > LINES_BYTES ||
	    !read_user(s, s->code.table + used, size, address))
		return -1;
	position_of(s)->used = used + size;
	return size;
}

static __always_inline int append_symbol(struct scratch *s, u32 slot, u64 symbol)
{
	if (!symbol)
		return 0;
	return append(slot, symbol + runtime_of(s)->symbol_body,
		      min(user_number(s, symbol + runtime_of(s)->symbol_length, 2), NAME_BYTES));
}

__noinline int append_scope(u32 slot, u64 method, int bytecode)
{
	struct scratch *s = scratch_of(slot);
	u64 start, constant, pool, class, source, code_size, lines;
	struct scope_head *head;
	struct position *at;
	struct java *java;
	int sizes[4];

	if (!s)
		return false;
	java = runtime_of(s);
	at = position_of(s);
	start = at->used;
	constant = word_at(s, method + java->method_const);
	if (start > CODE_TABLE_BYTES - LINES_BYTES || !load_struct(s, constant, java->const_size - 1))
		return false;
	pool = field(s, java->const_pool);
	class = word_at(s, pool + java->pool_class);
	source = java->pool_source ? pool + java->pool_source : class + java->class_source;
	code_size = (u16)field(s, java->const_code_size);
	/* The line table follows the bytecodes, and only its last byte tells its size. */
	lines = (u32)field(s, java->const_words) * sizeof(u64) - java->const_size - code_size;
	lines = min(min(lines, 4 * code_size + 8), LINES_BYTES) * (field(s, java->const_flags) & 1);

	at->used += sizeof(*head);
	sizes[0] = append_symbol(s, slot, word_at(s, class + java->class_name));
	sizes[1] = append_symbol(s, slot, pool_symbol(s, pool, field(s, java->const_name)));
	sizes[2] = append_symbol(s, slot, pool_symbol(s, pool, user_number(s, source, 2)));
	sizes[3] = append(slot, constant + java->const_size + code_size, lines);
	if ((sizes[0] | sizes[1] | sizes[2] | sizes[3]) < 0 || s->stack.unread) {
		at->used = start;
		return false;
	}
	/* Older verifiers do not carry its bound to a copy on the stack. */
	barrier_var(start);
	head = (void *)s->code.table + (start & (CODE_TABLE_BYTES - 1));
	*head = (struct scope_head){ bytecode, { sizes[0], sizes[1], sizes[2], sizes[3] } };
	/* The next head is aligned. */
	at->used = (at->used + 3) & ~3;
	return true;
}

/* Reads a number in UNSIGNED5 at the cursor, and moves that on. */
__noinline int next_number(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	u32 number = 0;
	u64 bytes;

	if (!s)
		return 0;
	bytes = user_number(s, position_of(s)->cursor, 5);
	for (int i = 0; i < 5; i++, bytes >>= 8) {
		number += ((u8)bytes - runtime_of(s)->number_bias) << 6 * i;
		position_of(s)->cursor++;
		if ((u8)bytes < 192)
			break;
	}
	return number;
}

/* Adds the scope at an offset, and returns that of its caller's: zero if it has none, or -1. */
__noinline int append_inlined(u32 slot, u32 offset)
{
	struct scratch *s = scratch_of(slot);
	u32 caller, method, bytecode;
	struct position *at;

	if (!s)
		return -1;
	at = position_of(s);
	at->cursor = at->scopes + offset;
	caller = next_number(slot);
	method = next_number(slot) - 1;
	bytecode = next_number(slot) - 1;
	/* What follows from a number that could not be read would hide where that was. */
	if (s->stack.unread)
		return -1;
	return append_scope(slot, word_at(s, at->metadata + method * sizeof(u64)), bytecode) ? caller : -1;
}

/* PcDesc: the methods that stand at an offset in compiled code. */
struct place {
	int offset, scope, unused[2];
};

/* Halves the places between `low` and `high`, towards the first that is not before `offset`. */
__noinline int narrow_places(u32 slot, int offset)
{
	struct scratch *s = scratch_of(slot);
	struct position *at;
	u64 middle;

	if (!s || position_of(s)->low >= position_of(s)->high)
		return false;
	at = position_of(s);
	middle = at->low + (at->high - at->low) / sizeof(struct place) / 2 * sizeof(struct place);
	if ((int)user_number(s, middle, 4) < offset)
		at->low = middle + sizeof(struct place);
	else
		at->high = middle;
	return true;
}

/* The offset of the innermost scope at an offset in an nmethod's code: zero if there is none, or -1. */
__noinline int find_scope(u32 slot, u64 blob, int offset)
{
	struct scratch *s = scratch_of(slot);
	struct position *at;
	struct java *java;
	u64 end;

	if (!s || !load_struct(s, blob, runtime_of(s)->nmethod_size - 1))
		return -1;
	java = runtime_of(s);
	at = position_of(s);
	at->scopes = part_of(s, blob, &java->scopes);
	at->metadata = part_of(s, blob, &java->metadata);
	at->low = part_of(s, blob, &java->places);
	at->high = end = part_of(s, blob, &java->places_end);
	for (int i = 0; i < 24 && narrow_places(slot, offset); i++)
		;
	if (offset < 0 || at->low >= end)
		return 0;
	return user_number(s, at->low + __builtin_offsetof(struct place, scope), 4);
}

/* The thread stands in this nmethod, so it is still there. */
static __always_inline int describe_place(struct scratch *s, u32 slot, u64 blob, int offset)
{
	int scope = find_scope(slot, blob, offset);

	if (!scope && !append_scope(slot, field(s, runtime_of(s)->nmethod_method), NO_BYTECODE))
		return CODE_CUT;
	for (int i = 0; i < MAX_SCOPES && scope > 0; i++)
		scope = append_inlined(slot, scope);
	return scope ? CODE_CUT : CODE_COMPILED;
}

static __always_inline int describe_code(struct scratch *s, struct interpreted_frame *frame)
{
	u32 slot = position_of(s)->slot;

	position_of(s)->used = 0;
	if (!frame->address)
		s->code.words[0] = CODE_COLLECTION;
	else if (frame->address & 1)
		s->code.words[0] = describe_place(s, slot, frame->address - 1, frame->position);
	else
		s->code.words[0] = append_scope(slot, frame->address, 0) ? CODE_INTERPRETED : CODE_CUT;
	return position_of(s)->used;
}
