/* Walks the current thread's Python frames. src/runtime/python is the same walk from outside,
 * and says what the fields of `struct python` mean. */
#pragma once

#include "state.h"

/* The search for a thread's state goes in blocks, which the verifier checks once. */
#define THREADS_PER_BLOCK 128

enum script_step { SCRIPT_ON, SCRIPT_DONE, SCRIPT_BROKEN };

static __always_inline u64 user_word(u64 address)
{
	u64 word = 0;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

/* Reads a struct as far as its `last` byte that we use, for `field` to take from. */
static __always_inline bool load_struct(struct scratch *s, u64 address, u64 last)
{
	barrier_var(last);
	return last < WINDOW_BYTES && !bpf_probe_read_user(s->window, last + 1, (void *)address);
}

static __always_inline u64 field(struct scratch *s, u64 offset)
{
	barrier_var(offset);
	return *(u64 *)&s->window[offset & (WINDOW_BYTES - 1)];
}

/* Starts the walk at a thread state, if it is the current thread's and has a frame. */
__noinline int python_try_state(u32 slot, u64 state)
{
	struct scratch *s = scratch_of(slot);
	struct python *python;

	if (!s || !state)
		return false;
	python = &s->python;
	if (s->thread_pointer - user_word(state + python->thread_id) >= python->thread_id_reach)
		return false;
	s->python_call = user_word(state + python->thread_call);
	s->python_frame = user_word(python->thread_frame ? state + python->thread_frame :
							   s->python_call + python->call_frame);
	return s->python_frame != 0;
}

/* Searches the next block of thread states. `python_state` is left at the one found, or at the
 * next to try. */
__noinline int python_search_block(u32 slot)
{
	struct scratch *s = scratch_of(slot);

	for (int i = 0; s && i < THREADS_PER_BLOCK && s->python_state; i++) {
		if (python_try_state(slot, s->python_state))
			return true;
		s->python_state = user_word(s->python_state + s->python.thread_next);
	}
	return false;
}

__noinline int python_search(u32 slot, int thorough)
{
	struct scratch *s = scratch_of(slot);

	if (!s)
		return false;
	s->python_state = user_word(user_word(s->python.runtime + s->python.runtime_main) +
				    s->python.interpreter_threads);
	for (int i = 0; i < PYTHON_THREADS / THREADS_PER_BLOCK && s->python_state; i++) {
		if (python_search_block(slot))
			return true;
		if (!thorough)
			break;
	}
	return false;
}

/* New states go to the head of the list. A thread that runs no Python looks there every time,
 * and through the whole list ever more rarely. */
static __always_inline bool find_python_state(struct scratch *s, u32 slot, struct thread *thread)
{
	if (python_try_state(slot, thread->python_state))
		return true;
	thread->python_misses++;
	if (!python_search(slot, !(thread->python_misses & (thread->python_misses - 1))))
		return false;
	thread->python_state = s->python_state;
	thread->python_misses = 0;
	return true;
}

/* Tells a code object from another that takes over its address. Zero if it is no code object. */
static __always_inline u64 python_code_id(struct scratch *s, u64 code)
{
	struct python *python = &s->python;
	u64 id = mix(s->stack.generation, code);

	if (!load_struct(s, code, python->code_lines + 7) ||
	    field(s, python->object_type) != python->code_type)
		return 0;
	id = mix(mix(id, field(s, python->code_lines)), field(s, python->code_file));
	id = mix(id, (u32)field(s, python->code_first_line));
	return mix(id, user_word(field(s, python->code_name) + python->text_hash)) | 1;
}

__noinline int python_walk_frame(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	struct script_frame *out;
	struct python *python;
	u64 frame, position, depth;
	u8 entry;

	if (!s)
		return SCRIPT_BROKEN;
	python = &s->python;
	frame = s->python_frame;
	if (!load_struct(s, frame, max(python->frame_position + 3, python->frame_entry)))
		return SCRIPT_BROKEN;
	depth = s->script.depth;
	barrier_var(depth);
	out = &s->script.frames[depth & MAX_FRAMES];
	__builtin_memset(out, 0, sizeof(*out));
	s->python_frame = field(s, python->frame_previous);
	entry = field(s, python->frame_entry);

	if (python->minor >= 12 && entry >= python->on_c_stack) {
		out->anchor = frame;
	} else {
		if (python->minor == 10 || (python->minor == 11 && entry)) {
			out->anchor = s->python_call;
			s->python_call = user_word(s->python_call + python->call_previous);
		}
		out->address = field(s, python->frame_code) & ~7ULL;
		position = field(s, python->frame_position);
		out->position = python->minor == 10 ?
					(int)position * 2 :
					position - out->address - python->code_instructions;
		out->code = python_code_id(s, out->address);
		if (!out->code)
			return SCRIPT_BROKEN;
	}
	s->script.depth++;
	s->stack.id = mix(mix(s->stack.id, out->code), out->position);
	return s->python_frame ? SCRIPT_ON : SCRIPT_DONE;
}

/* Reads an object of unknown size, which may end with its page. */
static __always_inline void read_text(u8 *to, u64 address)
{
	u64 rest = -address % 4096;

	if (!bpf_probe_read_user(to, PYTHON_TEXT_BYTES, (void *)address))
		return;
	barrier_var(rest);
	if (rest < PYTHON_TEXT_BYTES)
		bpf_probe_read_user(to, rest, (void *)address);
}

/* Leaves the definition of a frame's code in the scratch and returns its size, or zero if user
 * space has it. */
__noinline int python_describe_code(u32 slot, u32 index)
{
	struct scratch *s = scratch_of(slot);
	struct python_code_record *out;
	struct script_frame *frame;
	u64 lines, size;

	if (!s)
		return 0;
	frame = &s->script.frames[index & MAX_FRAMES];
	if (!frame->code || is_defined(frame->code) ||
	    !load_struct(s, frame->address, s->python.code_lines + 7))
		return 0;
	out = &s->python_code;
	out->id = frame->code;
	out->minor = s->python.minor;
	out->first_line = field(s, s->python.code_first_line);
	read_text(out->name, field(s, s->python.code_qualified_name));
	read_text(out->file, field(s, s->python.code_file));
	lines = field(s, s->python.code_lines);
	size = user_word(lines + s->python.object_size) + s->python.bytes_content;
	barrier_var(size);
	if (size > PYTHON_LINES_BYTES)
		size = PYTHON_LINES_BYTES;
	bpf_probe_read_user(out->lines, size, (void *)lines);
	return __builtin_offsetof(struct python_code_record, lines) + size;
}

__noinline int python_walk(u32 slot)
{
	int step = SCRIPT_ON;

	for (int i = 0; i < MAX_FRAMES && step == SCRIPT_ON; i++)
		step = python_walk_frame(slot);
	return step;
}

/* Adds the thread's interpreted frames to the scratch, and to the stack's hash. Other processes
 * pay one lookup for each stack that is taken. */
static __always_inline void walk_script(struct scratch *s, u32 slot, struct thread *thread)
{
	struct python *python = bpf_map_lookup_elem(&pythons, &s->stack.generation);

	s->script.depth = 0;
	if (!python)
		return;
	s->python = *python;
	s->thread_pointer = thread_pointer((void *)bpf_get_current_task());
	if (find_python_state(s, slot, thread))
		s->script.truncated = python_walk(slot) != SCRIPT_DONE;
}

/* Sends the interpreted frames ahead of the stack that they belong to, whose id is final. */
static __noinline bool send_script(void *ctx, struct scratch *s, u32 slot)
{
	u64 depth;

	for (u32 i = 0; i < MAX_FRAMES && i < *(volatile u32 *)&s->script.depth; i++) {
		u64 size = python_describe_code(slot, i) & 0x3fff;

		if (!size)
			continue;
		barrier_var(size);
		if (size > sizeof(s->python_code) ||
		    !define(ctx, s->python_code.id, &s->python_code.head, RECORD_PYTHON_CODE, size))
			return false;
	}
	depth = s->script.depth;
	barrier_var(depth);
	s->script.id = s->stack.id;
	return !depth || emit(ctx, &s->script.head, RECORD_SCRIPT,
			      __builtin_offsetof(struct script_record, frames) +
				      (depth & MAX_FRAMES) * sizeof(struct script_frame));
}
