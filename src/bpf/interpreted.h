/* The kernel's side of the seam for runtimes.
 *
 * A runtime is one file in runtimes/. It defines RUNTIME, includes captures.h, and then defines the
 * two functions that are declared here. src/runtime/NAME fills in its `struct NAME`. */
#pragma once

#include "records.h"
#include "walk.h"

#ifdef RUNTIME

struct RUNTIME;

/* A lower address is that of a field behind a null pointer. */
#define NULL_FIELD_BYTES (1 << 20)

/* Appends the current thread's frames, innermost first, with `add_frame`. The native stack has been
 * walked. Returns false if there are more frames than it could read. */
static __always_inline bool walk_runtime(struct scratch *s, u32 slot, struct thread *thread);

/* Fills in the words, texts and table of `s->code` for a frame, as far as the runtime's folder needs
 * them. Returns how many bytes of the table it used, or -1 if the code cannot be read. */
static __always_inline int describe_code(struct scratch *s, struct interpreted_frame *frame);

/* The anchor of frames that the next call outward of the interpreter's loop runs. User space finds
 * that call by `Interpreter::loop_code`. */
enum anchor { IN_NEXT_LOOP = 1 };

/* For a walk from outside, which gets the same registers. */
enum register_index {
	STACK_POINTER = REG_SP,
	FRAME_POINTER = REG_FP,
	FIRST_ARGUMENT = REG_ARG0,
	SYSTEM_CALL = REG_SYSCALL,
};

/* Puts types into the object's BTF, from which Rust gets them.
 * The macro's argument is a list of fields. */
#define SHARE_WITH_RUST(fields)                                                          \
	_Static_assert(sizeof(struct RUNTIME) <= RUNTIME_WORDS * 8, "it has no room");  \
	struct shared_types {                                                            \
		enum code_limit code_limit;                                              \
		enum anchor anchor;                                                      \
		enum register_index register_index;                                      \
		fields;                                                                  \
	} *shared_types SEC(".data.types")

/* The interpreter, as user space described it. */
static __always_inline struct RUNTIME *runtime_of(struct scratch *s)
{
	return (void *)s->runtime.words;
}

/* A program cannot wait for a page, and the kernel evicts those of files that a process has stopped
 * using. So this notes where a read has failed, and user space has that page brought in. */
static __always_inline bool read_user(struct scratch *s, void *to, u64 size, u64 address)
{
	if (!bpf_probe_read_user(to, size, (void *)address))
		return true;
	if (address >= NULL_FIELD_BYTES)
		s->stack.unread = address;
	return false;
}

static __always_inline u64 user_word(u64 address)
{
	u64 word = 0;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

/* Reads a struct as far as its `last` byte that we use, for `field` to take from. */
static __always_inline bool load_struct(struct scratch *s, u64 address, u64 last)
{
	s->window_size = 0;
	barrier_var(last);
	return last < WINDOW_BYTES && read_user(s, s->window, last + 1, address);
}

static __always_inline u64 field(struct scratch *s, u64 offset)
{
	barrier_var(offset);
	return *(u64 *)&s->window[offset & (WINDOW_BYTES - 1)];
}

/* Reads an object of unknown size, which may end with its page, into one of a code's texts. */
static __always_inline void read_text(struct scratch *s, u8 *to, u64 address)
{
	u64 rest = PAGE_BYTES - address % PAGE_BYTES;

	if (!bpf_probe_read_user(to, CODE_TEXT_BYTES, (void *)address))
		return;
	barrier_var(rest);
	if (rest > CODE_TEXT_BYTES)
		rest = CODE_TEXT_BYTES;
	read_user(s, to, rest, address);
}

/* Copies a text of known size into the code record, and leaves that size in the word of the same
 * index. It is zero if the text cannot be read. */
static __always_inline void copy_text(struct scratch *s, const int index, u64 address, u64 size)
{
	s->code.words[index] = size;
	barrier_var(size);
	if (size > CODE_TEXT_BYTES)
		size = CODE_TEXT_BYTES;
	if (!read_user(s, s->code.texts[index], size, address))
		s->code.words[index] = 0;
}

/* One of the words that user space has left for a thread, or zero. A walker that needs them and
 * finds none sets `s->stack.wants_hints`. */
static __always_inline u64 hint_for(struct scratch *s, u64 thread_pointer, u64 index)
{
	return find_recipe(mix(s->stack.generation, s->stack.pid),
			 (thread_pointer >> HINT_PAGE_SHIFT) * HINTS + index);
}

/* A walker adds at most MAX_FRAMES. A frame's `code` must change whenever its name would. */
static __always_inline void add_frame(struct scratch *s, struct interpreted_frame frame)
{
	u64 depth = s->interpreted.depth++;

	barrier_var(depth);
	s->interpreted.frames[depth & MAX_FRAMES] = frame;
	s->stack.id = mix(mix(s->stack.id, frame.code), frame.position);
}

/* Before the native walk. */
static __always_inline void begin_interpreted(struct scratch *s)
{
	struct runtime *runtime = bpf_map_lookup_elem(&runtimes, &s->stack.generation);

	s->interpreted.depth = 0;
	s->runtime.walker = 0;
	if (runtime)
		s->runtime = *runtime;
}

/* Adds the thread's interpreted frames to the scratch, and to the stack's hash. */
static __always_inline void walk_interpreted(struct scratch *s, u32 slot, struct thread *thread)
{
	if (!s->runtime.walker)
		return;
	s->interpreted.truncated = !walk_runtime(s, slot, thread);
	if (!s->interpreted.truncated)
		s->stack.unread = 0;
}

/* Leaves the definition of a frame's code in the scratch and returns its size, or zero if user
 * space has it. */
__noinline int prepare_code(u32 slot, u32 index)
{
	struct scratch *s = scratch_of(slot);
	struct interpreted_frame *frame;
	u64 unread;
	int table;

	if (!s)
		return 0;
	frame = &s->interpreted.frames[index & MAX_FRAMES];
	if (!frame->code || is_defined(frame->code))
		return 0;
	s->code.id = frame->code;
	s->code.generation = s->stack.generation;
	s->code.pid = s->stack.pid;
	unread = s->stack.unread;
	s->stack.unread = 0;
	table = describe_code(s, frame);
	s->unread_of_code = s->stack.unread;
	s->stack.unread = s->stack.unread ?: unread;
	return table < 0 ? 0 : __builtin_offsetof(struct code_record, table) + table;
}

/* Sends the interpreted frames ahead of the stack that they belong to, whose id is final. */
static __noinline bool send_interpreted(void *ctx, struct scratch *s, u32 slot)
{
	u64 depth;

	for (u32 i = 0; i < MAX_FRAMES && i < *(volatile u32 *)&s->interpreted.depth; i++) {
		u64 size = prepare_code(slot, i) & 0x3fff;

		if (!size)
			continue;
		barrier_var(size);
		if (size > sizeof(s->code) ||
		    !define_for_now(ctx, s->code.id, &s->code.head, RECORD_CODE, size, s->unread_of_code))
			return false;
	}
	depth = s->interpreted.depth;
	barrier_var(depth);
	s->interpreted.id = s->stack.id;
	return !depth || emit(ctx, &s->interpreted.head, RECORD_INTERPRETED,
			      __builtin_offsetof(struct interpreted_record, frames) +
				      (depth & MAX_FRAMES) * sizeof(struct interpreted_frame));
}

#else

static __always_inline void begin_interpreted(struct scratch *s)
{
}

static __always_inline void walk_interpreted(struct scratch *s, u32 slot, struct thread *thread)
{
}

static __always_inline bool send_interpreted(void *ctx, struct scratch *s, u32 slot)
{
	return true;
}

#endif
