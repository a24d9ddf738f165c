/* Walks the current thread's Python frames. src/runtime/python is the same walk from outside. */
#define RUNTIME python
#include "../captures.h"
#include "../frame_loop.h"

/* A CPython in a process. Byte offsets of fields are named STRUCT_FIELD, and are zero where a
 * version lacks the field. A *call* is one native call of the interpreter loop (_PyCFrame). */
struct python {
	/* The addresses of _PyRuntime and PyCode_Type. */
	u64 runtime, code_type;
	/* The x of 3.x. */
	u16 minor;
	/* The newest interpreter, and the main one, which is the last in their list. */
	u16 runtime_first, runtime_main;
	u16 interpreter_next, interpreter_threads;
	/* Without a current frame of its own, a thread has that in its current call. */
	u16 thread_next, thread_id, thread_frame, thread_call, call_frame, call_previous;
	/* A position is an instruction's index in 3.10, and its address since. The entry is
	 * `is_entry` in 3.11, and `owner` since. */
	u16 frame_previous, frame_code, frame_position, frame_entry;
	u16 code_name, code_qualified_name, code_file, code_lines, code_first_line;
	u16 code_instructions, object_type, object_size, text_hash;
};

enum python_fact {
	/* A pthread_t is the thread pointer, or on aarch64 lies this close below it. */
	THREAD_ID_REACH = 4096,
	/* Owners from this one up mark frames that lie on the C stack and run no code. */
	ON_C_STACK = 3,
	/* Where the content of a bytes object begins. */
	BYTES_CONTENT = 32,
};

SHARE_WITH_RUST(struct python python; enum python_fact fact);

/* New states go to the head of their interpreter's list, and so do new interpreters. The kernel
 * looks only there. User space finds the other states, and leaves them as hints. */
#define STATES_SEARCHED 12
#define INTERPRETERS_SEARCHED 3

/* Where the walk stands. */
struct position {
	u64 thread_pointer, state, frame, call, unsearched;
};

static __always_inline struct position *position_of(struct scratch *s)
{
	return (void *)s->walk;
}

/* Starts the walk at a thread state, if it is the current thread's and has a frame. One without a
 * frame is noted all the same, for next time. */
__noinline int try_state(u32 slot, u64 state)
{
	struct scratch *s = scratch_of(slot);
	struct python *python;
	struct position *at;

	if (!s || !state)
		return false;
	python = runtime_of(s);
	at = position_of(s);
	if (at->thread_pointer - user_word(state + python->thread_id) >= THREAD_ID_REACH)
		return false;
	at->state = state;
	at->call = user_word(state + python->thread_call);
	at->frame = user_word(python->thread_frame ? state + python->thread_frame :
						     at->call + python->call_frame);
	return at->frame != 0;
}

__noinline int search_interpreter(u32 slot, u64 interpreter)
{
	struct scratch *s = scratch_of(slot);
	u64 state;

	if (!s)
		return false;
	state = user_word(interpreter + runtime_of(s)->interpreter_threads);
	for (int i = 0; i < STATES_SEARCHED && state; i++) {
		if (try_state(slot, state))
			return true;
		state = user_word(state + runtime_of(s)->thread_next);
	}
	position_of(s)->unsearched |= state;
	return false;
}

__noinline int try_hints(u32 slot, u64 thread_pointer)
{
	struct scratch *s = scratch_of(slot);

	for (int i = 0; s && i < HINTS; i++) {
		u64 state = hint_for(s, thread_pointer, i);

		if (!state)
			break;
		if (try_state(slot, state))
			return true;
	}
	return false;
}

/* A thread that has entered another interpreter from the main one has frames in both, and the
 * other's are the inner ones. So the main interpreter comes last. */
__noinline int find_state(u32 slot, u64 last_found)
{
	struct scratch *s = scratch_of(slot);
	struct python *python;
	struct position *at;
	u64 main, other;

	if (!s)
		return false;
	python = runtime_of(s);
	at = position_of(s);
	*at = (struct position){ thread_pointer((void *)bpf_get_current_task()) };
	main = user_word(python->runtime + python->runtime_main);
	other = user_word(python->runtime + python->runtime_first);
	for (int i = 0; i < INTERPRETERS_SEARCHED && other && other != main; i++) {
		if (search_interpreter(slot, other))
			return true;
		other = user_word(other + python->interpreter_next);
	}
	if (try_state(slot, last_found) || try_hints(slot, at->thread_pointer) ||
	    try_hints(slot, at->thread_pointer - THREAD_ID_REACH) || search_interpreter(slot, main))
		return true;
	s->stack.wants_hints = at->unsearched || other != main;
	return false;
}

/* Tells a code object from another that takes over its address. Zero if it is no code object. */
static __always_inline u64 code_id(struct scratch *s, u64 code)
{
	struct python *python = runtime_of(s);
	u64 id = mix(s->stack.generation, code);

	if (!load_struct(s, code, python->code_lines + 7) ||
	    field(s, python->object_type) != python->code_type)
		return 0;
	id = mix(mix(id, field(s, python->code_lines)), field(s, python->code_file));
	id = mix(id, (u32)field(s, python->code_first_line));
	return mix(id, user_word(field(s, python->code_name) + python->text_hash)) | 1;
}

__noinline int walk_frame(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	struct interpreted_frame out = {};
	struct python *python;
	struct position *at;
	u64 frame, position;
	u8 entry;

	if (!s)
		return BROKEN;
	python = runtime_of(s);
	at = position_of(s);
	frame = at->frame;
	if (!load_struct(s, frame, max(python->frame_position + 3, python->frame_entry)))
		return BROKEN;
	at->frame = field(s, python->frame_previous);
	entry = field(s, python->frame_entry);

	if (python->minor >= 12 && entry >= ON_C_STACK) {
		out.anchor = frame;
	} else {
		if (python->minor == 10 || (python->minor == 11 && entry)) {
			out.anchor = at->call;
			at->call = user_word(at->call + python->call_previous);
		}
		out.address = field(s, python->frame_code) & ~7ULL;
		position = field(s, python->frame_position);
		out.position = python->minor == 10 ? (int)position * 2 :
						     position - out.address - python->code_instructions;
		out.code = code_id(s, out.address);
		if (!out.code)
			return BROKEN;
	}
	add_frame(s, out);
	return at->frame ? GO_ON : DONE;
}

static __always_inline bool walk_runtime(struct scratch *s, u32 slot, struct thread *thread)
{
	bool found = find_state(slot, thread->walker_word);

	thread->walker_word = position_of(s)->state;
	return !found || walk_all_frames(slot);
}

static __always_inline int describe_code(struct scratch *s, struct interpreted_frame *frame)
{
	struct python *python = runtime_of(s);
	u64 lines, size;

	if (!load_struct(s, frame->address, python->code_lines + 7))
		return -1;
	s->code.words[0] = field(s, python->code_first_line);
	read_text(s, s->code.texts[0], field(s, python->code_qualified_name));
	read_text(s, s->code.texts[1], field(s, python->code_file));
	lines = field(s, python->code_lines);
	size = user_word(lines + python->object_size) + BYTES_CONTENT;
	barrier_var(size);
	if (size > CODE_TABLE_BYTES)
		size = CODE_TABLE_BYTES;
	read_user(s, s->code.table, size, lines);
	return size;
}
