/* What is known of a JVM, and the reads that its walker makes. */
#pragma once

#include "../captures.h"

enum java_fact {
	CODE_HEAPS = 3,
	/* In the map of a code heap, which for other segments tells how far back to go. */
	FREE_SEGMENT = 0xff,
	SEGMENT_HOPS = 255,
	/* Bytes below the frame pointer, in an interpreted frame and in the call stub's. */
	FRAME_CALLER_SP = 8,
	FRAME_LAST_SP = 16,
	FRAME_METHOD = 24,
	FRAME_CALL_WRAPPER = 48,
	/* The most that is read of a name, and of a line table. */
	NAME_BYTES = 512,
	LINES_BYTES = 2048,
	/* How many methods can stand at one place in compiled code. */
	MAX_SCOPES = 48,
	/* An index that no bytecode has, for a method that stands at no known one. */
	NO_BYTECODE = 0x10000,
};

/* The first word of a code record. */
enum java_code {
	/* Its table has one scope, and a frame's position is the bytecode's index. */
	CODE_INTERPRETED = 1,
	/* One place in compiled code. Its table has the methods there, innermost first. */
	CODE_COMPILED,
	/* The same, without its outer methods. */
	CODE_CUT,
	/* No method: the heap was collected during this wait. */
	CODE_COLLECTION,
};

/* A method in a code record's table. Its class, name, file and line table follow. */
struct scope_head {
	int bytecode;
	u16 sizes[4];
};

/* Where a part of a compiled method lies: at the pointer in one of its fields, or else at its own
 * start, plus the number in another field. Zero stands for no field. */
struct part {
	u16 base, offset;
};

struct code_heap {
	u64 start, segment_map;
};

/* A JVM in a process, or zeros while it starts. Byte offsets of fields are named STRUCT_FIELD. A
 * *blob* is anything in the code cache, and an *nmethod* one that is a compiled method. */
struct java {
	u64 code_start, code_end, interpreter_start, interpreter_end, call_stub_return;
	/* In ascending order. */
	struct code_heap heaps[CODE_HEAPS];
	/* Where the heap counts its collections, and says that one is under way. */
	u64 collections, is_collecting;
	/* The bits of a symbol's first word that do not change. */
	u64 symbol_mask;
	struct part code, deopt, deopt_handle, places, places_end, scopes, metadata;
	/* How far above the thread pointer the address of a thread's JavaThread lies. */
	u16 thread_slot;
	u16 thread_anchor, thread_stack_base, wrapper_anchor;
	u16 segment_shift, block_used, block_size;
	u16 blob_name, blob_frame_size, blob_frame_complete;
	u16 nmethod_size, nmethod_method, nmethod_id, nmethod_original_pc;
	/* An address, or else 16 bits that count from the start of the code. */
	u16 nmethod_entry, nmethod_entry_offset;
	u16 method_entry, method_const;
	u16 const_pool, const_words, const_flags, const_code_size, const_name, const_size;
	/* The source file is in one of the two. */
	u16 pool_class, pool_size, pool_source, class_source, class_name;
	u16 symbol_length, symbol_body;
	/* Bytes below the frame pointer. */
	u16 frame_bytecode;
	/* What is added to each byte of a compressed number. */
	u16 number_bias;
};

SHARE_WITH_RUST(struct java java; struct scope_head head; enum java_fact fact; enum java_code code);

struct position {
	u64 ip, sp, fp;
	/* The thread stands at `ip`, or has called native code from there without leaving an anchor. */
	u32 is_stopped, is_leaf;
	u64 blob, number;
	/* For describing code. */
	u64 slot, used, scopes, metadata, cursor, low, high;
};

static __always_inline struct position *position_of(struct scratch *s)
{
	return (void *)s->walk;
}

/* Zero if it cannot be read. It goes through the scratch, since the calls here are too deep for
 * each read to have a place on the stack. */
static __always_inline u64 user_number(struct scratch *s, u64 address, u32 size)
{
	u64 *number = &position_of(s)->number;

	*number = 0;
	read_user(s, number, size, address);
	return *number;
}

static __always_inline u64 word_at(struct scratch *s, u64 address)
{
	return user_number(s, address, sizeof(u64));
}

/* Of the nmethod that has been loaded. */
static __always_inline u64 part_of(struct scratch *s, u64 blob, struct part *part)
{
	u64 base = field(s, part->base), offset = (int)field(s, part->offset);

	return (part->base ? base : blob) + (part->offset ? offset : 0);
}

static __always_inline u64 pool_symbol(struct scratch *s, u64 pool, u16 index)
{
	return index ? word_at(s, pool + runtime_of(s)->pool_size + index * sizeof(u64)) : 0;
}
