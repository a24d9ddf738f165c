/* Walks the current thread's Java frames in HotSpot on x86-64. They lie on the native stack, so the
 * native walk stops at the first of them, and goes on behind the anchor that this one leaves.
 * src/runtime/java/walk.rs is the same walk from outside. */
#define RUNTIME java
#define RUNTIME_GENERATES_CODE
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

/* Words of `struct pt_regs`. A method is entered with itself in rbx and its caller's stack pointer
 * in r13, where the interpreter then keeps its place. */
enum { REG_R13 = 2, REG_RBX = 5 };

/* The first eight bytes of some blobs' names. */
#define NAME_NMETHOD 0x00646f6874656d6eULL /* nmethod */
#define NAME_NATIVE 0x6e2065766974616eULL /* native nmethod */
#define NAME_STUBS 0x74756f5262757453ULL /* StubRoutines */
#define NAME_VTABLE 0x6320656c62617476ULL /* vtable chunks */
#define NAME_ADAPTERS 0x204932432f433249ULL /* I2C/C2I adapters */

/* For so many bytes of a method's entry into the interpreter, the stack is as its caller left it. */
#define ENTRY_BYTES 16

/* JavaFrameAnchor: a thread's last Java frame, while it is in native code. */
struct frame_anchor {
	u64 sp, ip, fp;
};

struct position {
	u64 ip, sp, fp;
	/* The thread stands at `ip`, or has called native code from there without leaving an anchor. */
	u32 is_stopped, is_leaf;
	u64 blob, number;
	/* For describing code. */
	u64 slot, used, scopes, metadata, cursor, low, high;
};

enum outcome { GO_ON, DONE, BROKEN };

static __always_inline struct position *position_of(struct scratch *s)
{
	return (void *)s->walk;
}

static __always_inline bool is_generated(struct scratch *s, u64 address)
{
	struct java *java = runtime_of(s);

	return address - java->code_start < java->code_end - java->code_start;
}

/* Zero if it cannot be read. It goes through the scratch, since the calls here are too deep for
 * each read to have a place on the stack. */
static __always_inline u64 user_number(struct scratch *s, u64 address, u32 size)
{
	u64 *number = &position_of(s)->number;

	*number = 0;
	bpf_probe_read_user(number, size, (void *)address);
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

/* Forks share a generation, but not the code that they make. */
static __always_inline u64 process_id(struct scratch *s)
{
	return mix(s->stack.generation, s->stack.pid);
}

static __always_inline u64 pool_symbol(struct scratch *s, u64 pool, u16 index)
{
	return index ? word_at(s, pool + runtime_of(s)->pool_size + index * sizeof(u64)) : 0;
}

/* Leaves the blob that the walk has reached in the position. */
__noinline int find_blob(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	u64 start = 0, map = 0, segment, block, shift;
	struct position *at;
	struct java *java;

	if (!s)
		return false;
	java = runtime_of(s);
	at = position_of(s);
	for (int i = 0; i < CODE_HEAPS; i++) {
		if (java->heaps[i].start && java->heaps[i].start <= at->ip) {
			start = java->heaps[i].start;
			map = java->heaps[i].segment_map;
		}
	}
	shift = java->segment_shift & 31;
	segment = (at->ip - start) >> shift;
	for (int i = 0; i < SEGMENT_HOPS; i++) {
		u8 back;

		if (bpf_probe_read_user(&back, 1, (void *)map + segment) || back == FREE_SEGMENT)
			return false;
		if (!back) {
			block = start + (segment << shift);
			at->blob = block + java->block_size;
			return user_number(s, block + java->block_used, 1) != 0;
		}
		segment -= back;
	}
	return false;
}

/* Adds an interpreted method that stands at one of two addresses. Its id holds the random hashes of
 * its names, since a class that is unloaded leaves all its addresses to the next. */
__noinline int add_method(u32 slot, u64 method, u64 bytecode, u64 saved_bytecode)
{
	struct scratch *s = scratch_of(slot);
	struct interpreted_frame out = { .address = method };
	u64 constant, code, size, pool, name, id;
	struct java *java;

	if (!s)
		return false;
	java = runtime_of(s);
	constant = word_at(s, method + java->method_const);
	if (method & 7 || !load_struct(s, constant, java->const_size - 1))
		return false;
	code = constant + java->const_size;
	size = (u16)field(s, java->const_code_size);
	pool = field(s, java->const_pool);
	out.position = bytecode - code;
	if ((u64)out.position >= size)
		out.position = saved_bytecode - code;
	/* While it collects, Java 8 keeps the index in place of the address. */
	if ((u64)out.position > size)
		out.position = size ? saved_bytecode : 0;
	if ((u64)out.position > size)
		return false;
	name = word_at(s, pool_symbol(s, pool, field(s, java->const_name)));
	id = mix(mix(process_id(s), constant), field(s, java->const_words));
	id = mix(id, name & java->symbol_mask);
	name = word_at(s, word_at(s, word_at(s, pool + java->pool_class) + java->class_name));
	if (!name)
		return false;
	out.code = mix(id, name & java->symbol_mask) | 1;
	add_frame(s, out);
	return true;
}

/* Leaves a frame that ends at `top`, with its return address there and maybe the frame pointer. */
static __always_inline int leave(struct position *at, u64 top, bool has_fp)
{
	u64 record[2];

	if (top <= at->sp || bpf_probe_read_user(record, sizeof(record), (void *)top - sizeof(record)))
		return BROKEN;
	if (has_fp)
		at->fp = record[0];
	at->ip = record[1];
	at->sp = top;
	return GO_ON;
}

__noinline int step_interpreted(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	u64 fp, caller_sp, last_sp, method, saved, live = 0;
	struct position *at;
	struct java *java;

	if (!s)
		return BROKEN;
	java = runtime_of(s);
	at = position_of(s);
	method = s->regs[REG_RBX];
	if (at->is_stopped && at->ip - word_at(s, method + java->method_entry) < ENTRY_BYTES) {
		if (!add_method(slot, method, 0, 0) || leave(at, at->sp + sizeof(u64), false) != GO_ON)
			return BROKEN;
		at->sp = s->regs[REG_R13];
		return GO_ON;
	}
	fp = at->fp;
	if (fp < at->sp || !load_struct(s, fp - 64, 63))
		return BROKEN;
	caller_sp = field(s, 64 - FRAME_CALLER_SP);
	last_sp = field(s, 64 - FRAME_LAST_SP);
	method = field(s, 64 - FRAME_METHOD);
	saved = field(s, 64 - java->frame_bytecode);
	if (at->is_stopped) {
		live = s->regs[REG_R13];
		if (fp - at->sp < java->frame_bytecode) {
			/* Its frame is being built. */
			caller_sp = fp == at->sp ? live : caller_sp;
			method = s->regs[REG_RBX];
			saved = 0;
		} else if (last_sp && last_sp != live && last_sp > at->sp + sizeof(u64)) {
			/* That frame has made a call, so compiled frames may lie before it. */
			return BROKEN;
		}
	}
	if (!add_method(slot, method, live, saved) || leave(at, fp + 16, true) != GO_ON)
		return BROKEN;
	/* An adapter may have moved the arguments, and the stack pointer with them. */
	at->sp = caller_sp;
	return caller_sp > fp ? GO_ON : BROKEN;
}

/* Whether the code at an address returns after no more than a poll for a safepoint. */
__noinline int is_about_to_return(u32 slot, u64 address)
{
	struct scratch *s = scratch_of(slot);

	for (int i = 0; s && i < 3; i++) {
		u32 code = user_number(s, address, 3);

		if ((u8)code == 0xc3)
			return true;
		if ((u16)code == 0x0585 || (u16)code == 0x870f) /* test eax, [rip+n]; ja */
			address += 6;
		else if (code == 0x028541) /* test eax, [r10] */
			address += 3;
		else if (code == 0x578b4d || code == 0x673b49) /* mov r10, [r15+n]; cmp rsp, [r15+n] */
			address += 4;
		else if (code == 0x978b4d || code == 0xa73b49)
			address += 7;
		else if ((u16)code == 0xba49) /* mov r10, n */
			address += 10;
		else
			break;
	}
	return false;
}

enum shape { SHAPE_WHOLE, SHAPE_NONE, SHAPE_PUSHED, SHAPE_UNSAVED };

/* How much of its frame a thread has that is stopped at an instruction. */
__noinline int shape_at(u32 slot, u64 address, int may_be_building)
{
	struct scratch *s = scratch_of(slot);
	u32 code = s ? user_number(s, address, 3) : 0;

	if (is_about_to_return(slot, address))
		return SHAPE_NONE;
	if ((u8)code == 0x5d && is_about_to_return(slot, address + 1)) /* pop rbp */
		return SHAPE_PUSHED;
	if (!may_be_building)
		return SHAPE_WHOLE;
	if ((u8)code == 0x55 || code == 0x248489) /* push rbp; mov [rsp-n], eax */
		return SHAPE_NONE;
	/* mov rbp, rsp; sub rsp, n */
	if (code == 0xec8b48 || code == 0xe58948 || code == 0xec8348 || code == 0xec8148)
		return SHAPE_PUSHED;
	/* mov [rsp+n], rbp */
	return code == 0x6c8948 || code == 0xac8948 ? SHAPE_UNSAVED : SHAPE_WHOLE;
}

static __always_inline int leave_shape(struct position *at, int shape, u64 top)
{
	if (shape == SHAPE_NONE || shape == SHAPE_PUSHED)
		top = at->sp + (shape == SHAPE_NONE ? 8 : 16);
	return leave(at, top, shape == SHAPE_WHOLE || shape == SHAPE_PUSHED);
}

/* The blob has been loaded. Its id holds the number of its compilation, which is never used again. */
__noinline int step_compiled(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	struct interpreted_frame out = {};
	int shape = SHAPE_WHOLE;
	struct position *at;
	struct java *java;
	u64 code, entry;

	if (!s)
		return BROKEN;
	java = runtime_of(s);
	at = position_of(s);
	code = part_of(s, at->blob, &java->code);
	if (at->ip == part_of(s, at->blob, &java->deopt) ||
	    at->ip == part_of(s, at->blob, &java->deopt_handle)) {
		at->ip = word_at(s, at->sp + (int)field(s, java->nmethod_original_pc));
		at->is_stopped = false;
	}
	out.position = at->ip - code;
	if (out.position >> 31)
		return BROKEN;
	if (at->is_stopped) {
		entry = java->nmethod_entry ? field(s, java->nmethod_entry) :
					      code + (u16)field(s, java->nmethod_entry_offset);
		shape = SHAPE_NONE;
		if (at->ip > entry)
			shape = shape_at(slot, at->ip, out.position < (short)field(s, java->blob_frame_complete));
		if (shape != SHAPE_WHOLE)
			out.position = -1;
	}
	out.address = at->blob | 1;
	out.code = mix(mix(process_id(s), at->blob), (u32)field(s, java->nmethod_id));
	out.code = mix(mix(out.code, field(s, java->nmethod_method)), out.position) | 1;
	add_frame(s, out);
	return leave_shape(at, shape, at->sp + (u32)field(s, java->blob_frame_size) * sizeof(u64));
}

/* Stubs are not shown. */
__noinline int step_stub(u32 slot, u64 name)
{
	struct scratch *s = scratch_of(slot);
	struct position *at;
	int words;

	if (!s)
		return BROKEN;
	at = position_of(s);
	words = field(s, runtime_of(s)->blob_frame_size);
	if (name == NAME_STUBS && (at->is_stopped || at->is_leaf))
		return leave_shape(at, at->is_stopped ? shape_at(slot, at->ip, true) : SHAPE_WHOLE, at->fp + 16);
	if (at->is_stopped) {
		/* An adapter begins with mov rax, [rsp] or mov r11, rsp. Then it moves the arguments. */
		u32 code = user_number(s, at->ip, 3);
		bool is_frameless = name == NAME_VTABLE ||
				    (name == NAME_ADAPTERS && (code == 0x048b48 || code == 0xdc8b4c));

		return is_frameless ? leave_shape(at, SHAPE_NONE, 0) : BROKEN;
	}
	return words > 0 ? leave(at, at->sp + words * sizeof(u64), true) : BROKEN;
}

static __always_inline int start_at_anchor(struct scratch *s, u64 address, u64 above)
{
	struct position *at = position_of(s);
	struct frame_anchor anchor;

	if (bpf_probe_read_user(&anchor, sizeof(anchor), (void *)address))
		return BROKEN;
	if (!anchor.sp)
		return DONE;
	at->ip = anchor.ip ?: word_at(s, anchor.sp - sizeof(u64));
	at->sp = anchor.sp;
	at->fp = anchor.fp;
	return anchor.sp >= above ? GO_ON : BROKEN;
}

/* Native code has called Java here. It may have been called from Java itself. */
__noinline int step_call_stub(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	struct position *at;

	if (!s)
		return BROKEN;
	at = position_of(s);
	if (at->fp < at->sp)
		return BROKEN;
	add_frame(s, (struct interpreted_frame){ .anchor = at->fp + 16 });
	return start_at_anchor(s, word_at(s, at->fp - FRAME_CALL_WRAPPER) + runtime_of(s)->wrapper_anchor,
			       at->fp);
}

__noinline int step_java(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	struct position *at;
	struct java *java;
	int outcome;
	u64 name;

	if (!s)
		return BROKEN;
	java = runtime_of(s);
	at = position_of(s);
	if (at->ip == java->call_stub_return) {
		outcome = step_call_stub(slot);
	} else if (java->interpreter_start <= at->ip && at->ip < java->interpreter_end) {
		outcome = step_interpreted(slot);
	} else if (is_generated(s, at->ip) && find_blob(slot) &&
		   load_struct(s, at->blob, java->nmethod_size - 1)) {
		name = word_at(s, field(s, java->blob_name));
		outcome = name == NAME_NMETHOD || name == NAME_NATIVE ? step_compiled(slot) :
									step_stub(slot, name);
	} else {
		return BROKEN;
	}
	at->is_stopped = at->is_leaf = false;
	return outcome;
}

/* What any thread of a process has last seen of its collections, and since when. */
struct collections {
	u64 process, state, since;
};

#define WATCHED_HEAPS 1024

struct collections watched_heaps[WATCHED_HEAPS] SEC(".data.heaps");

/* Whether a collection has begun or ended during the wait whose stack is being taken, or is under
 * way. Every stack of the process is a look, and a pause ends with many, so changes are seen at once. */
__noinline int has_collected(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	struct cpu_state *cpu = this_cpu();
	u64 process, state, is_collecting;
	struct collections *seen;

	if (!s || !cpu)
		return false;
	process = process_id(s);
	seen = &watched_heaps[process % WATCHED_HEAPS];
	is_collecting = user_number(s, runtime_of(s)->is_collecting, 1) & 1;
	state = user_number(s, runtime_of(s)->collections, 4) << 1 | is_collecting;
	if (seen->process != process)
		*seen = (struct collections){ process, state };
	if (seen->state != state) {
		seen->since = bpf_ktime_get_ns();
		seen->state = state;
	}
	return slot == SLOT_LATE &&
	       (is_collecting || (settings.late_capture && seen->since > cpu->closed.since));
}

/* Starts at the thread's anchor, so the native frames further in need not be known. Code that runs,
 * or calls a mere leaf, has left none. */
__noinline int find_first_frame(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	struct position *at;
	struct java *java;
	u64 thread;

	if (!s)
		return BROKEN;
	java = runtime_of(s);
	at = position_of(s);
	*at = (struct position){ .slot = slot };
	/* The JVM's other threads have an object of another class there. */
	thread = word_at(s, thread_pointer((void *)bpf_get_current_task()) + java->thread_slot);
	if (!(s->ip & INTERRUPTED && is_generated(s, s->ip & ~INTERRUPTED)) &&
	    start_at_anchor(s, thread + java->thread_anchor, s->regs[REG_SP]) == GO_ON &&
	    at->sp < word_at(s, thread + java->thread_stack_base) && is_generated(s, at->ip))
		return GO_ON;
	at->ip = s->ip & ~INTERRUPTED;
	at->sp = s->sp;
	at->fp = s->fp;
	at->is_stopped = s->ip >> FRAME_INTERRUPTED_BIT;
	at->is_leaf = true;
	return is_generated(s, at->ip) ? GO_ON : DONE;
}

__noinline int walk_java_frames(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	int has_paused, outcome;

	if (!s || !runtime_of(s)->code_end)
		return DONE;
	has_paused = has_collected(slot);
	outcome = find_first_frame(slot);
	if (has_paused && outcome == GO_ON)
		add_frame(s, (struct interpreted_frame){ .code = mix(process_id(s), 0) | 1 });
	for (int i = 0; i < MAX_FRAMES && outcome == GO_ON; i++)
		outcome = s->interpreted.depth < MAX_FRAMES ? step_java(slot) : BROKEN;
	return outcome;
}

static __always_inline bool walk_runtime(struct scratch *s, u32 slot, struct thread *thread)
{
	/* A newborn's stack has not been walked, so the registers are those of another. */
	if (!s->stack.depth)
		s->ip = s->regs[REG_IP] | INTERRUPTED;
	return walk_java_frames(slot) == DONE;
}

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
	    bpf_probe_read_user(s->code.table + used, size, (void *)address))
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
	barrier_var(start);
	constant = word_at(s, method + java->method_const);
	if (start > CODE_TABLE_BYTES - LINES_BYTES || !load_struct(s, constant, java->const_size - 1))
		return false;
	head = (void *)s->code.table + start;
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
	if ((sizes[0] | sizes[1] | sizes[2] | sizes[3]) < 0) {
		at->used = start;
		return false;
	}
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
