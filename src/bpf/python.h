/* Walks the current thread's Python frames. src/runtime/python is the same walk from outside,
 * and says what the fields of `struct python` mean. */
#pragma once

#include "walk.h"

/* New states go to the head of their interpreter's list, and so do new interpreters. The kernel
 * looks only there. User space finds the other states, and leaves them as hints. */
#define STATES_SEARCHED 12
#define INTERPRETERS_SEARCHED 3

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

/* Starts the walk at a thread state, if it is the current thread's and has a frame. One without a
 * frame is noted all the same, for next time. */
__noinline int python_try_state(u32 slot, u64 state)
{
	struct scratch *s = scratch_of(slot);
	struct python *python;

	if (!s || !state)
		return false;
	python = &s->python;
	if (s->thread_pointer - user_word(state + python->thread_id) >= python->thread_id_reach)
		return false;
	s->python_state = state;
	s->python_call = user_word(state + python->thread_call);
	s->python_frame = user_word(python->thread_frame ? state + python->thread_frame :
							   s->python_call + python->call_frame);
	return s->python_frame != 0;
}

__noinline int python_search_interpreter(u32 slot, u64 interpreter)
{
	struct scratch *s = scratch_of(slot);
	u64 state;

	if (!s)
		return false;
	state = user_word(interpreter + s->python.interpreter_threads);
	for (int i = 0; i < STATES_SEARCHED && state; i++) {
		if (python_try_state(slot, state))
			return true;
		state = user_word(state + s->python.thread_next);
	}
	s->python_unsearched |= state;
	return false;
}

/* A thread's id lies in the page of its thread pointer, or on aarch64 in the one before. */
__noinline int python_try_hints(u32 slot, u64 thread_pointer)
{
	struct scratch *s = scratch_of(slot);

	for (int i = 0; s && i < HINTS; i++) {
		u64 state = find_rule(mix(s->stack.generation, s->stack.pid),
				      (thread_pointer >> HINT_PAGE_SHIFT) * HINTS + i);

		if (!state)
			break;
		if (python_try_state(slot, state))
			return true;
	}
	return false;
}

/* A thread that has entered another interpreter from the main one has frames in both, and the
 * other's are the inner ones. So the main interpreter comes last. */
__noinline int python_search(u32 slot, u64 last_found)
{
	struct scratch *s = scratch_of(slot);
	u64 main, other;

	if (!s)
		return false;
	main = user_word(s->python.runtime + s->python.runtime_main);
	other = user_word(s->python.runtime + s->python.runtime_first);
	s->python_state = s->python_unsearched = 0;
	for (int i = 0; i < INTERPRETERS_SEARCHED && other && other != main; i++) {
		if (python_search_interpreter(slot, other))
			return true;
		other = user_word(other + s->python.interpreter_next);
	}
	if (python_try_state(slot, last_found) || python_try_hints(slot, s->thread_pointer) ||
	    python_try_hints(slot, s->thread_pointer - s->python.thread_id_reach) ||
	    python_search_interpreter(slot, main))
		return true;
	s->stack.wants_hints = s->python_unsearched || other != main;
	return false;
}

static __always_inline bool find_python_state(struct scratch *s, u32 slot, struct thread *thread)
{
	bool found = python_search(slot, thread->python_state);

	thread->python_state = s->python_state;
	return found;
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
