/* Walks the current thread's JavaScript frames. src/runtime/node is the same walk from outside. */
#define RUNTIME node
#include "../captures.h"
#include "../frame_loop.h"
#include "../thread_local.h"

/* A V8 in a process. Byte offsets of fields are named STRUCT_FIELD. Those of objects in its heap
 * count from their tagged pointers, which are one more than their addresses. */
struct node {
	/* Node's major version. */
	u16 version;
	/* An isolate points at itself, at the outermost frame by which C entered JavaScript, and at the
	 * innermost by which that left, whether by an exit frame or by a fast call. */
	u16 isolate_self, isolate_entry, isolate_exit, isolate_fast_exit;
	/* What all closures of a function share: its name or scope, and its script. */
	u16 function_shared, shared_scope, shared_script;
	u16 shared_type, scope_type, script_type;
};

/* What all versions agree in. */
enum node_fact {
	/* Words below a frame's pointer. A frame of V8's own has its kind in place of a context. */
	BELOW_CONTEXT = 8,
	BELOW_FUNCTION = 16,
	BELOW_LAST_EXIT = 64,
	BELOW_LAST_FAST_EXIT = 72,
	KIND_ENTRY = 2,
	KIND_CONSTRUCT_ENTRY = 4,
	MAP_TYPE = 11,
	/* A string's type holds its form and its width. */
	STRING_TYPES = 128,
	FORM_MASK = 7,
	FORM_FLAT = 0,
	FORM_JOINED = 1,
	FORM_EXTERNAL = 2,
	FORM_SLICE = 3,
	IS_NARROW = 8,
	IS_UNCACHED = 16,
	STRING_LENGTH = 11,
	STRING_FIRST = 15,
	STRING_SECOND = 23,
	/* Of a string that is joined from others: how many objects are looked at, how many wait their
	 * turn, and how many have characters. */
	STRING_STEPS = 48,
	STRING_DEPTH = 8,
	STRING_PIECES = 16,
	/* In the size of a piece: it has two bytes a character. */
	PIECE_IS_WIDE = 1 << 15,
	SCRIPT_SOURCE = 7,
	SCRIPT_NAME = 15,
	SCRIPT_FIRST_LINE = 23,
	SCRIPT_ID = 63,
	/* A scope has its locals' names, in a table from so many on, and a word for each. Then come its
	 * own name, the name that V8 inferred, and before Node 24 its start. */
	SCOPE_FLAGS = 7,
	SCOPE_LOCALS = 23,
	SCOPE_REST = 31,
	MANY_LOCALS = 75,
	HAS_NAME = 3 << 12,
	HAS_INFERRED_NAME = 1 << 14,
	IS_MODULE = 5,
};

/* The table of a code record. Its texts are the names of the function and of its script. */
struct js_function {
	u64 script;
	u32 script_id, start;
	/* For each text: the sizes of its pieces, and whether it has all of them. */
	u16 pieces[2][STRING_PIECES];
	u16 is_whole[2];
	/* User space fills this in. */
	u32 line;
};

SHARE_WITH_RUST(struct node node; enum node_fact fact; struct js_function function);

/* Where the walk stands. */
struct position {
	u64 thread_pointer, frame, lowest, outermost;
	/* And where the copy of a string does: the part at hand, and those that follow it. */
	u64 string, pending[STRING_DEPTH];
	u32 skipped, length;
	u32 slot, depth, pieces;
};

_Static_assert(sizeof(struct position) <= sizeof(((struct scratch *)0)->walk), "it has no room");

static __always_inline struct position *position_of(struct scratch *s)
{
	return (void *)s->walk;
}

/* An index below a power of two, in a way that 5.10's verifier sees at the place of its use. */
static __always_inline u64 below(u64 count, u64 index)
{
	barrier_var(index);
	return index & (count - 1);
}

/* A small integer lies in the upper half of its word. */
static __always_inline u32 integer_at(u64 address)
{
	return user_word(address) >> 32;
}

/* The type of an object. It has none while the collector moves it. */
static __noinline u32 type_of(u64 object)
{
	u64 map = object & 1 ? user_word(object - 1) : 0;

	return map & 1 ? (u16)user_word(map + MAP_TYPE) : ~0U;
}

__noinline int is_thread_state(u32 slot, u64 isolate)
{
	struct scratch *s = scratch_of(slot);

	return s && user_word(isolate + runtime_of(s)->isolate_self) == isolate;
}

__noinline int walk_frame(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	struct interpreted_frame out = {};
	u64 frame, context, id;
	struct position *at;
	struct node *node;

	if (!s)
		return BROKEN;
	node = runtime_of(s);
	at = position_of(s);
	frame = at->frame;
	if (frame == at->outermost)
		return DONE;
	if (frame < at->lowest || frame > at->outermost || !load_struct(s, frame - BELOW_FUNCTION, 23))
		return BROKEN;
	at->lowest = frame + 16;
	at->frame = field(s, BELOW_FUNCTION);
	context = field(s, BELOW_FUNCTION - BELOW_CONTEXT);
	/* It is still being built. */
	if (frame - BELOW_FUNCTION < s->regs[REG_SP])
		return GO_ON;
	if (context == KIND_ENTRY || context == KIND_CONSTRUCT_ENTRY) {
		at->frame = user_word(frame - BELOW_LAST_EXIT);
		if (!at->frame && node->version >= 24)
			at->frame = user_word(frame - BELOW_LAST_FAST_EXIT);
	}
	if (!(context & 1))
		return GO_ON;

	out.address = user_word(field(s, 0) + node->function_shared);
	if (type_of(out.address) != node->shared_type ||
	    !load_struct(s, out.address + node->shared_scope, 23))
		return BROKEN;
	/* Objects move, and others take their place. */
	id = mix(mix(s->stack.generation, out.address), field(s, 0));
	out.code = mix(id, user_word(field(s, 16) + SCRIPT_ID)) | 1;
	out.anchor = frame;
	add_frame(s, out);
	return GO_ON;
}

static __always_inline bool walk_runtime(struct scratch *s, u32 slot, struct thread *thread)
{
	struct position *at = position_of(s);
	struct node *node = runtime_of(s);
	u64 isolate;

	at->slot = slot;
	at->thread_pointer = thread_pointer((void *)bpf_get_current_task());
	isolate = find_thread_state(slot, thread, at->thread_pointer);
	if (!isolate)
		return true;
	at->lowest = s->regs[REG_SP];
	at->outermost = user_word(isolate + node->isolate_entry);
	/* V8's own threads know the isolates that they work for, whose frames lie on other stacks. A
	 * stack ends at its thread pointer, unless it is the main thread's. */
	if (at->outermost < at->lowest || at->thread_pointer - at->lowest < at->outermost - at->lowest)
		return true;
	at->frame = user_word(isolate + node->isolate_fast_exit) ?:
			    user_word(isolate + node->isolate_exit) ?: s->regs[REG_FP];
	return walk_all_frames(slot);
}

static __always_inline void begin_string(struct position *at, u64 string)
{
	at->string = string;
	at->skipped = 0;
	at->length = user_word(string + STRING_LENGTH);
}

/* Appends the characters of the part at hand to a text. False if they do not all fit. */
static __always_inline bool add_piece(struct scratch *s, u64 index, u64 content, bool is_wide)
{
	struct js_function *function = (void *)s->code.table;
	struct position *at = position_of(s);
	u64 used = s->code.words[below(2, index)], bytes = (u64)at->length << is_wide;
	u64 size = min(bytes, CODE_TEXT_BYTES - used), piece = at->pieces++;

	content += (u64)at->skipped << is_wide;
	if (!size || piece >= STRING_PIECES ||
	    !read_user(s, &s->code.texts[below(2, index)][below(CODE_TEXT_BYTES, used)],
		       below(CODE_TEXT_BYTES, size - 1) + 1, content))
		return false;
	s->code.words[below(2, index)] += size;
	function->pieces[below(2, index)][below(STRING_PIECES, piece)] =
		size | (is_wide ? PIECE_IS_WIDE : 0);
	return size == bytes;
}

/* Looks at one of the objects that make up a string, from left to right. */
__noinline int copy_part(u32 slot, u64 index)
{
	struct scratch *s = scratch_of(slot);
	u64 string, second, depth;
	struct position *at;
	u32 type, form;

	if (!s)
		return BROKEN;
	at = position_of(s);
	string = at->string;
	type = type_of(string);
	form = type & FORM_MASK;
	second = user_word(string + STRING_SECOND);
	depth = at->depth;
	if (type >= STRING_TYPES || (form == FORM_EXTERNAL && type & IS_UNCACHED))
		return BROKEN;
	if (form == FORM_JOINED) {
		if (depth >= STRING_DEPTH)
			return BROKEN;
		at->pending[below(STRING_DEPTH, depth)] = second;
		at->depth++;
		begin_string(at, user_word(string + STRING_FIRST));
	} else if (form != FORM_FLAT && form != FORM_EXTERNAL) {
		at->skipped += form == FORM_SLICE ? second >> 32 : 0;
		at->string = user_word(string + STRING_FIRST);
	} else {
		u64 content = form == FORM_FLAT ? string + STRING_FIRST : second;

		if (at->length && !add_piece(s, index, content, !(type & IS_NARROW)))
			return BROKEN;
		if (!depth)
			return DONE;
		begin_string(at, at->pending[below(STRING_DEPTH, --at->depth)]);
	}
	return GO_ON;
}

/* Whether it has copied all of the string at hand. */
__noinline int copy_parts(u32 slot, u64 index)
{
	int outcome = GO_ON;

	for (int i = 0; i < STRING_STEPS && outcome == GO_ON; i++)
		outcome = copy_part(slot, index);
	return outcome == DONE;
}

static __always_inline void copy_string(struct scratch *s, const int index, u64 string)
{
	struct js_function *function = (void *)s->code.table;
	struct position *at = position_of(s);

	s->code.words[index] = at->depth = at->pieces = 0;
	begin_string(at, string);
	function->is_whole[index] = copy_parts(at->slot, index);
}

/* Notes where a scope's function starts, and returns its name. */
static __always_inline u64 read_scope(struct scratch *s, u64 scope, struct js_function *function)
{
	u64 locals = integer_at(scope + SCOPE_LOCALS), flags = user_word(scope + SCOPE_FLAGS);
	u64 next = scope + SCOPE_REST + 8 * (locals + (locals < MANY_LOCALS ? locals : 1)), name = 0;
	bool starts_early = runtime_of(s)->version >= 24;

	if (starts_early)
		next += (flags & 15) == IS_MODULE ? 24 : 16;
	else
		flags >>= 32;
	if (flags & HAS_NAME) {
		name = user_word(next);
		next += 16;
	}
	if (flags & HAS_INFERRED_NAME) {
		if (!(u32)user_word(name + STRING_LENGTH))
			name = user_word(next);
		next += 8;
	}
	function->start = integer_at(starts_early ? scope + SCOPE_REST : next);
	return name;
}

static __always_inline int describe_code(struct scratch *s, struct interpreted_frame *frame)
{
	struct js_function *function = (void *)s->code.table;
	struct node *node = runtime_of(s);
	u64 name = user_word(frame->address + node->shared_scope);
	u64 script = user_word(frame->address + node->shared_script), file = 0;

	__builtin_memset(function, 0, sizeof(*function));
	if (type_of(name) == node->scope_type)
		name = read_scope(s, name, function);
	if (type_of(script) == node->script_type) {
		function->script = script;
		function->script_id = integer_at(script + SCRIPT_ID);
		file = user_word(script + SCRIPT_NAME);
	}
	copy_string(s, 0, name);
	copy_string(s, 1, file);
	return sizeof(*function);
}
