/* Walks the current thread's Java frames in HotSpot on x86-64. They lie on the native stack, so the
 * native walk stops at the first of them, and goes on behind the anchor that this one leaves.
 * src/runtime/java/walk.rs is the same walk from outside. */
#define RUNTIME java
#define RUNTIME_GENERATES_CODE
#include "java_code.h"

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

enum outcome { GO_ON, DONE, BROKEN };

static __always_inline bool is_generated(struct scratch *s, u64 address)
{
	struct java *java = runtime_of(s);

	return address - java->code_start < java->code_end - java->code_start;
}

/* Forks share a generation, but not the code that they make. */
static __always_inline u64 process_id(struct scratch *s)
{
	return mix(s->stack.generation, s->stack.pid);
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
		if (!name)
			return BROKEN;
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

	if (!s)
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
	       (is_collecting || (SETTING(late_capture) && seen->since > cpu->closed.since));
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
