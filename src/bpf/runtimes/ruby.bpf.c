/* Walks the current thread's Ruby frames. src/runtime/ruby is the same walk from outside. */
#define RUNTIME ruby
#include "../captures.h"
#include "../frame_loop.h"
#include "../thread_local.h"

/* A CRuby in a process. Byte offsets of fields are named STRUCT_FIELD. A *context* is the
 * execution context of a thread's current fiber, and a *body* is that of a compiled method. */
struct ruby {
	/* The address of the variable with the array of all names, or zero. */
	u64 names;
	/* Where its code lies. */
	u64 code_start, code_end;
	/* As 301 for 3.1. */
	u16 version;
	/* nil, and the highest id that is its own index among the names. */
	u16 nil, last_operator;
	u16 frame_bytes, body_lines;
	/* Since 3.2, a thread's condition variable is that of its native thread. */
	u16 thread_context, thread_unblock, condition, native_id;
};

/* What all versions agree in. */
enum ruby_fact {
	CONTEXT_STACK = 0,
	CONTEXT_STACK_WORDS = 8,
	CONTEXT_FRAME = 16,
	CONTEXT_TAG = 24,
	CONTEXT_INTERRUPTS = 32,
	CONTEXT_THREAD = 48,
	THREAD_NATIVE = 40,
	CONDITION_BYTES = 48,
	/* The interrupts by which another thread or a signal ends a sleep. */
	WOKEN = 0x2 | 0x8,
	/* A tag is a place on the C stack that exceptions unwind to. The compiler's setjmp keeps
	 * the address to resume at here. The C library's takes more room. */
	TAG_RESULT = 8,
	TAG_RESUME = 24,
	TAG_PREVIOUS = 56,
	LONG_TAG_RESUME = 72,
	LONG_TAG_PREVIOUS = 216,
	/* In all, and between two calls of the loop. */
	MOST_TAGS = 128,
	TAGS_SEARCHED = 16,
	FRAME_PC = 0,
	FRAME_CODE = 16,
	FRAME_ENVIRONMENT = 32,
	/* The first word of an environment, and how far below it the method's entry lies. */
	KIND_MASK = 0x7fff0001,
	KIND_C_METHOD = 0x55550001,
	KIND_DUMMY = 0x79990001,
	ENDS_A_LOOP = 0x20,
	RUNS_C = 0x80,
	ENTRY_BELOW = 16,
	ENTRY_DEFINITION = 16,
	DEFINITION_ID = 32,
	CODE_BODY = 16,
	BODY_LENGTH = 4,
	BODY_INSTRUCTIONS = 8,
	BODY_PATH = 64,
	BODY_LABEL = 80,
	/* A body's lines: entries, and a bit for each position at which the next one begins. */
	LINES_COUNT = 16,
	LINES_RANKS = 24,
	LINE_BYTES = 12,
	RANKS_AT_ONCE = 54,
	RANKS_BLOCKS = 48,
	BLOCK_BYTES = 80,
	/* The first word of an object. The flag marks a string that is not embedded, or an array that
	 * is. */
	TYPE_MASK = 0x1f,
	TYPE_STRING = 5,
	TYPE_ARRAY = 7,
	OTHER_FORM = 1 << 13,
	OBJECT_LENGTH = 16,
	STRING_CONTENT = 24,
	ARRAY_EMBEDDED = 16,
	ARRAY_CONTENT = 32,
	/* Names come in arrays of this many pairs. */
	NAMES_AT_ONCE = 512,
	ID_SHIFT = 4,
};

/* What a code record's last word says of it. A frame's position is its line, or else minus this. */
enum ruby_kind { COMPILED, C_METHOD, GVL };

SHARE_WITH_RUST(struct ruby ruby; enum ruby_fact fact; enum ruby_kind kind;
		enum thread_locals locals);

/* Where the walk stands. */
struct position {
	u64 thread_pointer, frame, end;
	u64 tag, loop, tag_resume, tag_previous;
	u64 id;
};

static __always_inline struct position *position_of(struct scratch *s)
{
	return (void *)s->walk;
}

__noinline int is_thread_state(u32 slot, u64 context)
{
	struct scratch *s = scratch_of(slot);
	u64 thread = user_word(context + CONTEXT_THREAD), native, stack;

	if (!s || !thread || user_word(thread + runtime_of(s)->thread_context) != context)
		return false;
	/* A thread would pass for its own context. And where threads share native ones, an idle one
	 * still points at the last that it ran. */
	native = user_word(thread + THREAD_NATIVE) + runtime_of(s)->native_id;
	if (runtime_of(s)->version >= 302 && user_word(native) != position_of(s)->thread_pointer)
		return false;
	stack = user_word(context + CONTEXT_STACK);
	return (user_word(context + CONTEXT_FRAME) - stack) / 8 <
	       user_word(context + CONTEXT_STACK_WORDS);
}

/* A thread waits on its own condition variable both for the GVL and in a sleep. A sleep has a
 * function that ends it. Since 3.3 its waker takes that away, and leaves an interrupt. */
static __always_inline bool waits_for_gvl(struct scratch *s, u64 context)
{
	struct ruby *ruby = runtime_of(s);
	u64 thread = user_word(context + CONTEXT_THREAD);
	u64 owner = ruby->version >= 302 ? user_word(thread + THREAD_NATIVE) : thread;

	return (int)s->regs[REG_SYSCALL] >= 0 &&
	       s->regs[REG_ARG0] - owner - ruby->condition < CONDITION_BYTES &&
	       !user_word(thread + ruby->thread_unblock) &&
	       (ruby->version < 303 || !(user_word(context + CONTEXT_INTERRUPTS) & WOKEN));
}

/* The index of the entry for a position, from one. */
static __always_inline u64 rank_of(u64 ranks, u64 position)
{
	u64 bit = (position - RANKS_AT_ONCE) % 512, word = bit / 64, rank;
	u64 block = ranks + RANKS_BLOCKS + (position - RANKS_AT_ONCE) / 512 * BLOCK_BYTES;

	if (position < RANKS_AT_ONCE)
		return user_word(ranks + position / 9 * 8) >> position % 9 * 7 & 0x7f;
	rank = __builtin_popcountll(user_word(block + 16 + word * 8) << (63 - bit % 64));
	rank += (u32)user_word(block);
	return word ? rank + (user_word(block + 8) >> (word - 1) * 9 & 0x1ff) : rank;
}

/* The line at a program counter of the body in the window, or zero. YJIT may not have set it yet. */
__noinline int line_at(u32 slot, u64 pc)
{
	struct scratch *s = scratch_of(slot);
	u64 lines, position, count, rank;
	int line = 0;

	if (!s)
		return 0;
	lines = runtime_of(s)->body_lines;
	position = (pc - field(s, BODY_INSTRUCTIONS)) / 8 - 1;
	if (position >= (u32)field(s, BODY_LENGTH))
		position = 0;
	count = (u32)field(s, lines + LINES_COUNT);
	rank = count > 1 ? rank_of(field(s, lines + LINES_RANKS), position) : 1;
	if (rank - 1 < count)
		bpf_probe_read_user(&line, sizeof(line),
				    (void *)field(s, lines) + (rank - 1) * LINE_BYTES);
	return line > 0 ? line : 0;
}

/* Takes a tag for the loop's if its result is nil, unless it is the outermost. */
__noinline int pass_tag(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	struct position *at;

	if (!s)
		return false;
	at = position_of(s);
	if (!load_struct(s, at->tag, at->tag_previous + 7))
		return false;
	at->tag = field(s, at->tag_previous);
	if (at->tag && field(s, TAG_RESULT) == runtime_of(s)->nil)
		at->loop = field(s, at->tag_resume);
	return at->tag != 0;
}

/* Each call of the interpreter's loop has a tag, whose result is nil. Other tags leave theirs as they
 * find it, so the loop's are told by where they resume. The outermost tag guards the whole thread,
 * and the loop's first is the next one with such a result. */
__noinline int find_loop(u32 slot, u64 tag)
{
	struct scratch *s = scratch_of(slot);
	struct position *at;
	struct ruby *ruby;
	bool is_short;

	if (!s)
		return 0;
	at = position_of(s);
	ruby = runtime_of(s);
	is_short = user_word(tag + TAG_RESUME) - ruby->code_start < ruby->code_end - ruby->code_start;
	at->tag_resume = is_short ? TAG_RESUME : LONG_TAG_RESUME;
	at->tag_previous = is_short ? TAG_PREVIOUS : LONG_TAG_PREVIOUS;
	at->loop = 0;
	at->tag = tag;
	for (int i = 0; i < MOST_TAGS && pass_tag(slot); i++)
		;
	at->tag = tag;
	return 0;
}

/* Moves past the tag of the loop's next call. Returns its address, or one beyond any stack. */
static __always_inline u64 next_loop(struct scratch *s)
{
	struct position *at = position_of(s);

	for (int i = 0; i < TAGS_SEARCHED && at->tag; i++) {
		u64 tag = at->tag;

		at->tag = user_word(tag + at->tag_previous);
		if (user_word(tag + at->tag_resume) == at->loop)
			return tag;
	}
	at->tag = 0;
	return ~0ULL;
}

/* An element of an array, or zero. */
static __noinline u64 element(u64 array, u64 index)
{
	u64 flags = user_word(array);

	if ((flags & TYPE_MASK) != TYPE_ARRAY)
		return 0;
	if (flags & OTHER_FORM)
		return index < (flags >> 15 & 0x7f) ? user_word(array + ARRAY_EMBEDDED + index * 8) : 0;
	if (index >= user_word(array + OBJECT_LENGTH))
		return 0;
	return user_word(user_word(array + ARRAY_CONTENT) + index * 8);
}

static __always_inline void copy_string(struct scratch *s, const int index, u64 string)
{
	u64 flags = user_word(string), size = user_word(string + OBJECT_LENGTH);
	u64 content = string + STRING_CONTENT;

	if (flags & OTHER_FORM) {
		content = user_word(content);
	} else if (runtime_of(s)->version == 301) {
		content = string + OBJECT_LENGTH;
		size = flags >> 14 & 0x1f;
	}
	copy_text(s, index, content, (flags & TYPE_MASK) == TYPE_STRING ? size : 0);
}

/* A body has a string, or a pair of that and the real path. */
static __always_inline u64 path_in(u64 paths)
{
	return element(paths, 0) ?: paths;
}

/* Mixes a string's content into the id of the frame at hand. The code record is free till the walk
 * has ended. */
__noinline int mix_string(u32 slot, u64 string)
{
	struct scratch *s = scratch_of(slot);
	u64 size, id;

	if (!s)
		return 0;
	copy_string(s, 0, string);
	size = s->code.words[0];
	id = mix(position_of(s)->id, size);
	for (u64 at = 0; at < CODE_TEXT_BYTES && at < size; at += 8) {
		u64 word = *(u64 *)&s->code.texts[0][at];

		id = mix(id, size - at < 8 ? word << (8 - (size - at)) * 8 : word);
	}
	position_of(s)->id = id;
	return 0;
}

__noinline int walk_frame(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	struct interpreted_frame out = {};
	u64 pc, environment, flags, definition;
	struct position *at;

	if (!s)
		return BROKEN;
	at = position_of(s);
	if (!load_struct(s, at->frame, FRAME_ENVIRONMENT + 7))
		return BROKEN;
	at->frame += runtime_of(s)->frame_bytes;
	pc = field(s, FRAME_PC);
	environment = field(s, FRAME_ENVIRONMENT);
	flags = user_word(environment);
	/* Forks share a generation, but not the names that they make. */
	at->id = mix(s->stack.generation, s->stack.pid);

	if ((flags & KIND_MASK) == KIND_C_METHOD) {
		definition = user_word(user_word(environment - ENTRY_BELOW) + ENTRY_DEFINITION);
		out.address = user_word(definition + DEFINITION_ID);
		out.position = -C_METHOD;
		out.code = mix(mix(at->id, definition), out.address) | 1;
		add_frame(s, out);
	} else if (pc && !(flags & RUNS_C) && (flags & KIND_MASK) != KIND_DUMMY) {
		out.address = user_word(field(s, FRAME_CODE) + CODE_BODY);
		if (!load_struct(s, out.address, runtime_of(s)->body_lines + LINES_RANKS + 7))
			return BROKEN;
		/* The collector gives the addresses of a body and its strings to the next ones. */
		mix_string(slot, field(s, BODY_LABEL));
		mix_string(slot, path_in(field(s, BODY_PATH)));
		out.code = at->id | 1;
		out.position = line_at(slot, pc);
		if (flags & ENDS_A_LOOP)
			out.anchor = next_loop(s);
		add_frame(s, out);
	}
	/* The outermost frame is a dummy. */
	return at->frame + runtime_of(s)->frame_bytes < at->end ? GO_ON : DONE;
}

static __always_inline bool walk_runtime(struct scratch *s, u32 slot, struct thread *thread)
{
	struct interpreted_frame gvl = { mix(s->stack.generation, GVL) | 1, .position = -GVL };
	struct position *at = position_of(s);
	u64 context;

	at->thread_pointer = thread_pointer((void *)bpf_get_current_task());
	context = find_thread_state(slot, thread, at->thread_pointer);
	if (!context)
		return true;
	if (waits_for_gvl(s, context))
		add_frame(s, gvl);
	if (!load_struct(s, context, CONTEXT_TAG + 7))
		return false;
	at->frame = field(s, CONTEXT_FRAME);
	at->end = field(s, CONTEXT_STACK) + field(s, CONTEXT_STACK_WORDS) * 8;
	find_loop(slot, field(s, CONTEXT_TAG));
	return walk_all_frames(slot);
}

static __always_inline int describe_code(struct scratch *s, struct interpreted_frame *frame)
{
	struct ruby *ruby = runtime_of(s);
	u64 name = 0, path = 0, index = frame->address;

	s->code.words[3] = frame->position < 0 ? -frame->position : COMPILED;
	if (frame->position == -C_METHOD) {
		if (index > ruby->last_operator)
			index >>= ID_SHIFT;
		name = element(user_word(ruby->names), index / NAMES_AT_ONCE);
		name = element(name, index % NAMES_AT_ONCE * 2);
	} else if (frame->position >= 0) {
		name = user_word(frame->address + BODY_LABEL);
		path = path_in(user_word(frame->address + BODY_PATH));
	}
	copy_string(s, 0, name);
	copy_string(s, 1, path);
	return 0;
}
