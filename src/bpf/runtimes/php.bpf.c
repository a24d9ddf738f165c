/* Walks the current thread's PHP frames. src/runtime/php is the same walk from outside. */
#define RUNTIME php
#include "../captures.h"
#include "../frame_loop.h"

/* A PHP in a process. Byte offsets of fields are named STRUCT_FIELD. */
struct php {
	/* The address of executor_globals, and the code of execute_ex. */
	u64 globals, loop_start, loop_end;
	/* The x of 8.x. */
	u16 minor;
	u16 current_frame;
	u16 function_instructions, function_length, function_file, function_line;
};

/* What all versions agree in. */
enum php_fact {
	FRAME_INSTRUCTION = 0,
	FRAME_FUNCTION = 24,
	FRAME_FLAGS = 40,
	FRAME_PREVIOUS = 48,
	FUNCTION_NAME = 8,
	FUNCTION_CLASS = 16,
	CLASS_NAME = 8,
	STRING_TYPE = 4,
	STRING_HASH = 8,
	STRING_LENGTH = 16,
	STRING_CONTENT = 24,
	INSTRUCTION_LINE = 24,
	INSTRUCTION_BYTES = 32,
	/* A frame's flag: execute_ex returns when it does. */
	CALLED_FROM_C = 1 << 17,
	/* The first byte of a function. */
	WRITTEN_IN_C = 1,
	/* The low four bits of a type. */
	IS_STRING = 6,
};

SHARE_WITH_RUST(struct php php; enum php_fact fact);

/* Where the walk stands. */
struct position {
	u64 frame, id;
};

/* The strings that name a function, or zero. */
struct names {
	u64 function, class, file;
};

static __always_inline struct position *position_of(struct scratch *s)
{
	return (void *)s->walk;
}

/* Leaves the function in the window. One that is written in C is shorter. */
static __always_inline bool load_function(struct scratch *s, u64 function, struct names *names)
{
	if (!load_struct(s, function, FUNCTION_CLASS + 7))
		return false;
	*names = (struct names){ field(s, FUNCTION_NAME) };
	if (field(s, FUNCTION_CLASS))
		names->class = user_word(field(s, FUNCTION_CLASS) + CLASS_NAME);
	if ((u8)field(s, 0) == WRITTEN_IN_C)
		return true;
	if (!load_struct(s, function, runtime_of(s)->function_line + 3))
		return false;
	names->file = field(s, runtime_of(s)->function_file);
	return true;
}

/* Mixes a string into the id of the frame at hand. Forks and later requests use the same addresses,
 * so it goes by its content. The code record is free till the walk has ended. */
__noinline int mix_string(u32 slot, u64 string)
{
	struct scratch *s = scratch_of(slot);
	struct {
		u64 hash, length;
	} found = {};
	u64 size = 0, id;

	if (!s)
		return 0;
	if (string)
		bpf_probe_read_user(&found, sizeof(found), (void *)string + STRING_HASH);
	id = mix(mix(position_of(s)->id, found.length), found.hash);
	/* Some have no hash, such as the name of the file that eval makes up. */
	if (found.length && !found.hash) {
		copy_text(s, 0, string + STRING_CONTENT, found.length);
		size = s->code.words[0];
	}
	for (u64 at = 0; at < CODE_TEXT_BYTES && at < size; at += 8) {
		u64 word = *(u64 *)&s->code.texts[0][at];

		id = mix(id, size - at < 8 ? word << (8 - (size - at)) * 8 : word);
	}
	position_of(s)->id = id;
	return 0;
}

/* A frame that has called nothing yet may still hold the instruction of an earlier one. */
static __always_inline u32 line_of(struct scratch *s, u64 instruction)
{
	struct php *php = runtime_of(s);
	u64 bytes = (u64)(u32)field(s, php->function_length) * INSTRUCTION_BYTES;

	if (instruction - field(s, php->function_instructions) < bytes)
		return user_word(instruction + INSTRUCTION_LINE);
	return field(s, php->function_line);
}

__noinline int walk_frame(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	struct interpreted_frame out = {};
	struct names names = {};
	u64 instruction, flags;

	if (!s || !load_struct(s, position_of(s)->frame, FRAME_PREVIOUS + 7))
		return BROKEN;
	position_of(s)->frame = field(s, FRAME_PREVIOUS);
	instruction = field(s, FRAME_INSTRUCTION);
	flags = field(s, FRAME_FLAGS);
	out.address = field(s, FRAME_FUNCTION);
	if (out.address && !load_function(s, out.address, &names))
		return BROKEN;
	if (names.file) {
		out.position = line_of(s, instruction);
		out.anchor = flags & CALLED_FROM_C ? IN_NEXT_LOOP : 0;
	}
	/* The others are placeholders, as at the bottom of a fiber. */
	if (names.function || names.file) {
		position_of(s)->id = s->stack.generation;
		mix_string(slot, names.function);
		mix_string(slot, names.class);
		mix_string(slot, names.file);
		out.code = position_of(s)->id | 1;
		add_frame(s, out);
	}
	return position_of(s)->frame ? GO_ON : DONE;
}

static __always_inline bool walk_runtime(struct scratch *s, u32 slot, struct thread *thread)
{
	u64 ids = bpf_get_current_pid_tgid();

	/* Other threads are a library's, such as curl's resolver. */
	if (ids >> 32 != (u32)ids)
		return true;
	position_of(s)->frame = user_word(runtime_of(s)->globals + runtime_of(s)->current_frame);
	return !position_of(s)->frame || walk_all_frames(slot);
}

static __always_inline bool copy_string(struct scratch *s, const int index, u64 string)
{
	s->code.words[index] = 0;
	if (!string)
		return true;
	if (!load_struct(s, string, STRING_CONTENT - 1) || (field(s, STRING_TYPE) & 15) != IS_STRING)
		return false;
	copy_text(s, index, string + STRING_CONTENT, field(s, STRING_LENGTH));
	return s->code.words[index];
}

static __always_inline int describe_code(struct scratch *s, struct interpreted_frame *frame)
{
	struct names names;

	if (!load_function(s, frame->address, &names) || !copy_string(s, 0, names.function) ||
	    !copy_string(s, 1, names.class) || !copy_string(s, 2, names.file))
		return -1;
	return 0;
}
