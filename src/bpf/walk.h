/* Walks a user stack by the recipes that user space has learned for its call sites. */
#pragma once

#include "maps.h"

#define INTERRUPTED (1ULL << FRAME_INTERRUPTED_BIT)
#define PAGE_BYTES 4096
/* Stands for a return address whose slot is the first word beyond a stack's memory. */
#define NO_SLOT 1

enum step { STEP_ON, STEP_OUTERMOST, STEP_DEAD_END, STEP_UNKNOWN, STEP_GENERATED };

#ifdef RUNTIME_GENERATES_CODE

/* Whether this is code that the runtime has made, whose frames only its walker can step through.
 * The walker ends each run of them with an anchor: the address just above the frame record that
 * leads back into native code. */
static __always_inline bool is_generated(struct scratch *s, u64 address);

/* Moves the walk past a run of generated frames, if the walker has found its end. */
__noinline int cross_generated(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	u64 record[2];

	for (u32 i = 0; s && i < MAX_FRAMES && i < s->interpreted.depth; i++) {
		u64 anchor = s->interpreted.frames[i].anchor;

		if (anchor <= s->sp)
			continue;
		s->sp = anchor;
		if (bpf_probe_read_user(record, sizeof(record), (void *)anchor - sizeof(record)))
			return STEP_DEAD_END;
		s->fp = record[0];
		s->ip = record[1];
		return STEP_ON;
	}
	return STEP_GENERATED;
}

#endif

static __always_inline u64 find_recipe(u64 generation, u64 address)
{
	u64 key = mix(generation, address);
	u32 index = key % RECIPE_SETS;
	struct recipe_set *set = bpf_map_lookup_elem(&recipes, &index);

	for (int i = 0; set && i < RECIPE_WAYS; i++) {
		u64 recipe = *(volatile u64 *)&set->ways[i].recipe;

		if ((set->ways[i].check ^ recipe) == key)
			return recipe;
	}
	return RECIPE_NONE;
}

/* A return address lies one past its call. */
static __always_inline u64 lookup_address(u64 frame)
{
	return frame & INTERRUPTED ? frame & ~INTERRUPTED : frame - 1;
}

static __always_inline u64 kind_of(u64 recipe)
{
	return recipe & ((1 << RECIPE_KIND_BITS) - 1);
}

/* A thread that is sampled or preempted stands at any instruction. The recipes for such stacks
 * cover ranges, and have a table of their own so that they displace none of the waits'. */
static __always_inline u64 find_range_recipe(u64 generation, u64 block, u64 byte)
{
	u64 key = mix(generation, block);
	u32 index = key % RANGE_SETS;
	struct range_set *set = bpf_map_lookup_elem(&range_recipes, &index);

	for (int i = 0; set && i < RANGE_WAYS; i++) {
		u64 recipe = *(volatile u64 *)&set->ways[i].recipe, found = set->ways[i].check ^ recipe;

		if (found >> 16 == key >> 16 && (found >> 8 & 0xff) <= byte && byte <= (found & 0xff))
			return recipe;
	}
	return RECIPE_NONE;
}

/* Leaves the recipe for the frame that the walk has reached in the scratch. */
__noinline int look_up_recipe(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	u64 address, generation;

	if (!s)
		return 0;
	address = lookup_address(s->ip);
	generation = s->stack.generation;
	s->recipe = find_recipe(generation, address);
	/* Any word can point into a range, so a return address needs an entry of its own. */
	if (!s->recipe && !(s->ip & INTERRUPTED))
		s->recipe = find_range_recipe(generation, ~address, 0);
	if (s->recipe)
		return 0;
	s->recipe = find_range_recipe(generation, address / RANGE_BLOCK_BYTES,
				      address % RANGE_BLOCK_BYTES);
	/* In generated code, user space cannot tell a return address either. */
	if (!(s->ip & INTERRUPTED) && kind_of(s->recipe) != RECIPE_FROM_PRESUMED_FP)
		s->recipe = RECIPE_NONE;
	return 0;
}

static __always_inline u64 recipe_field(u64 recipe, int shift)
{
	return (recipe >> shift & ((1 << RECIPE_FIELD_BITS) - 1)) * sizeof(u64);
}

static __always_inline bool read_word(struct scratch *s, u64 address, u64 *word)
{
	u64 offset = address - s->window_start;

	if (address & 7)
		return false;
	if (offset >= s->window_size) {
		/* One absent page would fail the whole read, so stay within this one. */
		u64 size = PAGE_BYTES - address % PAGE_BYTES;

		barrier_var(size);
		if (size > WINDOW_BYTES)
			size = WINDOW_BYTES;
		s->window_size = 0;
		if (bpf_probe_read_user(s->window, size, (void *)address))
			return false;
		s->window_start = address;
		s->window_size = size;
		offset = 0;
	}
	barrier_var(offset);
	*word = *(u64 *)&s->window[offset & (WINDOW_BYTES - 8)];
	return true;
}

static __always_inline int leave_signal_frame(struct scratch *s)
{
	u64 frame = s->sp;

	if (!read_word(s, frame + SIGNAL_FP, &s->fp) ||
	    (SIGNAL_LR != 0 && !read_word(s, frame + SIGNAL_LR, &s->lr)) ||
	    !read_word(s, frame + SIGNAL_SP, &s->sp) || !read_word(s, frame + SIGNAL_IP, &s->ip))
		return STEP_DEAD_END;
	s->ip |= INTERRUPTED;
	return STEP_ON;
}

/* Whether user space has found the walk's return address at the root of a coroutine: as a label
 * that is planted wherever it is, or as a stray word in the frame that the walk has just left. */
static __always_inline bool is_planted(struct scratch *s)
{
	u64 scattered = s->ip * 0x9e3779b97f4a7c15ULL, generation = s->stack.generation;
	u64 root = s->stack.frames[(s->stack.depth - 1) & MAX_FRAMES];

	return !(s->ip & INTERRUPTED) &&
	       (find_recipe(generation, scattered) == RECIPE_OUTERMOST ||
		find_recipe(generation, scattered ^ lookup_address(root)) == RECIPE_OUTERMOST);
}

/* Adds the frame that the walk has reached to the stack, and moves on to its caller. A frame
 * without a recipe is not added: nothing says that its address is code. */
__noinline int walk_one_frame(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	u64 recipe, kind, cfa, saved, ip;
	bool is_presumed;

	if (!s)
		return STEP_DEAD_END;
	ip = s->ip;
#ifdef RUNTIME_GENERATES_CODE
	if (is_generated(s, ip & ~INTERRUPTED))
		return cross_generated(slot);
#endif
	look_up_recipe(slot);
	recipe = s->recipe;
	kind = kind_of(recipe);
	if (kind == RECIPE_NONE)
		return is_planted(s) ? STEP_OUTERMOST : STEP_UNKNOWN;
	s->interpreted.stack_pointers[s->stack.depth & MAX_FRAMES] = s->sp;
	s->stack.frames[s->stack.depth++ & MAX_FRAMES] = ip;
	s->stack.id = mix(s->stack.id, ip);
	if (kind == RECIPE_OUTERMOST)
		return STEP_OUTERMOST;
	if (kind == RECIPE_DEAD_END)
		return STEP_DEAD_END;
	if (kind == RECIPE_SIGNAL)
		return leave_signal_frame(s);

	is_presumed = kind != RECIPE_FROM_SP && kind != RECIPE_FROM_FP;
	cfa = (kind == RECIPE_FROM_SP ? s->sp : s->fp) + recipe_field(recipe, RECIPE_OFFSET_SHIFT);
	if (cfa < s->sp && kind != RECIPE_FROM_FP_ELSEWHERE)
		return STEP_DEAD_END;
	saved = recipe_field(recipe, RECIPE_FP_SHIFT);
	if (saved && !read_word(s, cfa - saved, &s->fp))
		return STEP_DEAD_END;
	saved = recipe_field(recipe, RECIPE_RETURN_SHIFT);
	if (!saved) {
		s->ip = s->lr;
	} else if (!read_word(s, cfa - saved, &s->ip)) {
		if ((cfa - saved) % PAGE_BYTES || is_presumed)
			return STEP_DEAD_END;
		s->ip = NO_SLOT;
	}
	s->ip &= CODE_ADDRESS_MASK;
	s->sp = cfa;
	s->lr = 0;
	if (s->ip)
		return STEP_ON;
	/* A zero return address marks the end, but a stray frame pointer finds zeros too. */
	return is_presumed ? STEP_DEAD_END : STEP_OUTERMOST;
}

/* Walks at most so many frames of the current thread's stack, from the registers in the scratch. */
__noinline int walk_frames(u32 slot, u32 most)
{
	struct scratch *s = scratch_of(slot);

	if (!s)
		return STEP_DEAD_END;
	s->ip = s->regs[REG_IP] | INTERRUPTED;
	s->sp = s->regs[REG_SP];
	s->fp = s->regs[REG_FP];
	s->lr = link_register(s->regs);
	s->window_size = 0;
	s->stack.id = s->stack.generation;
	s->stack.depth = 0;
	for (int i = 0; i < MAX_FRAMES && i < most; i++) {
		int step = walk_one_frame(slot);

		if (step != STEP_ON)
			return step;
	}
	return STEP_ON;
}

/* User space tells a root from damage by the frame before the address without a recipe. The copy of
 * a deep stack starts where the walk stands, so it is to start in that frame, if it can cross it. */
static __always_inline bool needs_last_frame(struct scratch *s)
{
	const u64 near = BLIND_COPY_BYTES / 2;
	u32 last = (s->stack.depth - 1) & MAX_FRAMES;

	return !((s->ip | s->stack.frames[last]) & INTERRUPTED) &&
	       s->sp - s->regs[REG_SP] >= near && s->sp - s->interpreted.stack_pointers[last] < near;
}

__noinline int walk_user_stack(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	int step = walk_frames(slot, MAX_FRAMES);

	if (step == STEP_UNKNOWN && s && needs_last_frame(s))
		walk_frames(slot, s->stack.depth - 1);
	return step == STEP_ON ? STEP_DEAD_END : step;
}

#ifdef RUNTIME_GENERATES_CODE

/* Goes on from generated code, once the runtime's walker has been through it. */
__noinline int resume_walk(u32 slot)
{
	struct scratch *s = scratch_of(slot);
	int step = STEP_ON;

	for (int i = 0; s && i < MAX_FRAMES && step == STEP_ON; i++)
		step = s->stack.depth < MAX_FRAMES ? walk_one_frame(slot) : STEP_DEAD_END;
	return step == STEP_ON ? STEP_DEAD_END : step;
}

#endif

/* The bytes below the stack pointer that a leaf function may use on x86-64. */
#define RED_ZONE_BYTES 128

/* Chooses what to copy for user space to unwind from `sp`. glibc and musl put a thread's control
 * block right above its stack. */
static __always_inline void plan_copy(struct copy_plan *plan, struct task_struct *task, u64 sp)
{
	const u64 near = 8 << 20;
	u64 main = BPF_CORE_READ(task, mm, start_stack) + sizeof(u64), own = thread_pointer(task);
	u64 signal_start = BPF_CORE_READ(task, sas_ss_sp);
	u64 signal_size = BPF_CORE_READ(task, sas_ss_size);
	u64 top = sp + BLIND_COPY_BYTES;

	plan->interrupted_start = plan->interrupted_end = 0;
	if (sp - signal_start < signal_size) {
		/* Only the signal frame says how deep the thread's own stack was, so take its top. */
		top = BPF_CORE_READ(task, pid) == BPF_CORE_READ(task, tgid) ? main : own;
		plan->interrupted_start = top - min(top, BLIND_COPY_BYTES);
		plan->interrupted_end = top;
		top = signal_start + signal_size;
	} else if (main - sp < near) {
		top = main;
	} else if (own - sp < near) {
		top = own;
	}
	plan->start = sp - RED_ZONE_BYTES;
	plan->end = min(top, sp + COPY_BYTES);
}
