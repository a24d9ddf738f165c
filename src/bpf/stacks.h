/* Takes stacks, and gives them the ids that waits are summed by. */
#pragma once

#include "interpreted.h"
#include "scope.h"
#include "walk.h"

/* The id of a stack that could not be defined. User space knows no such stack. */
#define STACK_LOST (~0ULL)
/* Keeps hashes clear of the stack-trace map's ids. */
#define HASHED (1ULL << 63)
#define LONG_WAIT_NS 50000000

/* What is known of the moment at which a user stack is taken. */
struct moment {
	/* Of the wait that the stack is for. */
	u64 length;
	/* The thread has yet to run its first instruction. */
	bool newborn;
	/* It was stopped at any instruction, not at one of the few where it waits. */
	bool anywhere;
};

static __always_inline u64 stack_record_size(struct stack_record *stack)
{
	u64 depth = stack->depth;

	barrier_var(depth);
	return __builtin_offsetof(struct stack_record, frames) + (depth & MAX_FRAMES) * sizeof(u64);
}

/* Makes sure that user space knows the stack in the scratch, and returns its id. */
static __always_inline u64 define_stack(void *ctx, struct scratch *s, u32 slot, bool user)
{
	struct stack_record *stack = &s->stack;

	/* A copy has an id of its own already. */
	if (stack->kind != STACK_COPIED)
		stack->id = mix(stack->id, stack->kind) | HASHED;
	if (is_defined(stack->id) ||
	    ((!user || send_interpreted(ctx, s, slot)) &&
	     define_for_now(ctx, stack->id, &stack->head, RECORD_STACK, stack_record_size(stack),
			    user && stack->unread)))
		return stack->id;
	return STACK_LOST;
}

/* Hashes the kernel frames in the scratch, of which there are `bytes`. With `to_interrupt`, it
 * drops those of the bystander that an interrupt landed on, and says whether there was one. */
__noinline int hash_kernel_stack(u32 slot, int bytes, int to_interrupt)
{
	u64 irq_text = control.irq_text_start, irq_size = control.irq_text_end - irq_text;
	struct scratch *s = scratch_of(slot);

	if (!s)
		return false;
	s->stack.kind = STACK_KERNEL;
	s->stack.id = 0;
	s->stack.depth = 0;
	if (!to_interrupt)
		irq_size = 0;
	for (int i = 0; i < MAX_FRAMES && i * (int)sizeof(u64) < bytes; i++) {
		u64 frame = s->stack.frames[i];

		s->stack.id = mix(s->stack.id, frame);
		s->stack.depth = i + 1;
		if (frame - irq_text < irq_size)
			return true;
	}
	return false;
}

static __always_inline bool read_kernel_stack(void *ctx, struct scratch *s, u32 slot,
					      bool to_interrupt)
{
	int bytes = bpf_get_stack(ctx, s->stack.frames, MAX_FRAMES * sizeof(u64), 0);

	return hash_kernel_stack(slot, bytes, to_interrupt);
}

static __always_inline u64 take_kernel_stack(void *ctx, struct scratch *s, u32 slot)
{
	long id = bpf_get_stackid(ctx, &kernel_stacks, 0);

	if (id >= 0)
		return id + 1;
	/* Another stack holds its slot, so it spills. */
	read_kernel_stack(ctx, s, slot, false);
	return define_stack(ctx, s, slot, false);
}

/* The user registers lie at its top. It is never less than a page, which on aarch64 can have 64 KiB. */
static __always_inline u64 kernel_stack_bytes(void)
{
	if (bpf_core_type_exists(union thread_union))
		return bpf_core_type_size(union thread_union);
	return max(16384, SETTING(page_bytes));
}

/* Loads a thread's user registers. False if it has none that fit its memory: a kernel thread,
 * an io_uring worker, or one in the midst of exec or exit. */
static __always_inline bool load_registers(struct scratch *s, struct task_struct *task,
					   struct thread *thread)
{
	u64 mm = (u64)BPF_CORE_READ(task, mm);
	void *regs;

	if (!mm || mm != thread->mm || BPF_CORE_READ(task, flags) & (PF_KTHREAD | PF_IO_WORKER))
		return false;
	if (SETTING(task_pt_regs))
		regs = (void *)bpf_task_pt_regs(task);
	else
		regs = BPF_CORE_READ(task, stack) + kernel_stack_bytes() -
		       bpf_core_type_size(struct pt_regs);
	return !bpf_probe_read_kernel(s->regs, sizeof(s->regs), regs) && s->regs[REG_IP];
}

static __always_inline void copy_registers(u64 *to, struct scratch *s)
{
	for (int i = 0; i < REGISTER_WORDS; i++)
		to[i] = i < REG_COUNT ? s->regs[i] : 0;
}

/* Reads the part of [start, end) that lies in the index-th page. Returns its size, zero if the
 * page is absent, or -1 past the end. */
__noinline int read_chunk(u32 slot, u64 start, u64 end, u32 index)
{
	u64 page = (start & -PAGE_BYTES) + (u64)index * PAGE_BYTES, from = max(start, page);
	u64 size = min(end, page + PAGE_BYTES) - from;
	struct scratch *s = scratch_of(slot);

	barrier_var(size);
	if (!s || from >= end || size > CHUNK_BYTES)
		return -1;
	s->chunk.address = from;
	return bpf_probe_read_user(s->chunk.bytes, size, (void *)from) ? 0 : size;
}

static __always_inline bool send_chunks(void *ctx, struct scratch *s, u32 slot,
					struct cpu_state *cpu, u64 start, u64 end)
{
	for (u32 i = 0; i < COPY_BYTES / PAGE_BYTES + 2; i++) {
		int bytes = read_chunk(slot, start, end, i);
		u64 size = __builtin_offsetof(struct chunk_record, bytes) + bytes;

		if (!bytes)
			continue;
		/* 5.10's verifier must see the bound on the very value that is passed. */
		barrier_var(size);
		if (bytes < 0 || size > sizeof(s->chunk))
			break;
		cpu->copied += size;
		if (!emit(ctx, &s->chunk.head, RECORD_CHUNK, size))
			return false;
	}
	return true;
}

/* Sends the rest of a stack to user space, which has the tables to finish it. Copies are held to
 * a part of the buffer, so that they never crowd out waits and mappings, and those of short
 * waits to half of that, so that a flood of preemptions leaves room for the waits that matter. */
static __noinline bool copy_stack(void *ctx, struct scratch *s, u32 slot, struct cpu_state *cpu,
				  struct moment *moment)
{
	/* Only the innermost frame has all its registers, so start there if that is near. */
	u64 innermost = s->sp - s->regs[REG_SP] < BLIND_COPY_BYTES / 2;
	u64 sp = innermost ? s->regs[REG_SP] : s->sp;
	u64 id = mix(mix(control.start, bpf_get_smp_processor_id() * SLOT_COUNT + slot),
		     ++cpu->copies) | HASHED;
	struct copy_plan plan;

	if (cpu->polls != control.polls) {
		cpu->polls = control.polls;
		cpu->copied = 0;
	}
	if (cpu->copied >= control.copy_allowance >> (moment->length < LONG_WAIT_NS))
		return false;

	s->chunk.id = id;
	plan_copy(&plan, (void *)bpf_get_current_task(), sp);
	if (!send_chunks(ctx, s, slot, cpu, plan.start, plan.end) ||
	    !send_chunks(ctx, s, slot, cpu, plan.interrupted_start, plan.interrupted_end))
		return false;

	s->registers.id = id;
	s->registers.innermost = innermost;
	/* A page fault is outside any system call. */
	s->registers.anywhere = moment->anywhere || (int)s->regs[REG_SYSCALL] < 0;
	copy_registers(s->registers.words, s);
	if (!innermost) {
		s->registers.words[0] = s->ip;
		s->registers.words[1] = s->sp;
		s->registers.words[2] = s->fp;
	}
	if (!emit(ctx, &s->registers.head, RECORD_REGISTERS, sizeof(s->registers)))
		return false;
	if (innermost)
		s->stack.depth = 0;
	s->stack.id = id;
	s->stack.kind = STACK_COPIED;
	cpu->counters.stack_copies++;
	return true;
}

/* The current thread's user stack, from the registers that were loaded. */
static __always_inline u64 take_user_stack(void *ctx, struct scratch *s, u32 slot,
					   struct thread *thread, struct moment *moment)
{
	struct stack_record *stack = &s->stack;
	struct cpu_state *cpu = this_cpu();
	int step = STEP_DEAD_END;

	stack->id = stack->generation = generation_of(thread);
	stack->pid = thread->pid;
	stack->unread = stack->depth = stack->wants_hints = 0;
	begin_interpreted(s);
	if (moment->newborn)
		step = STEP_OUTERMOST;
	else if (!is_32_bit(s->regs))
		step = walk_user_stack(slot);
	walk_interpreted(s, slot, thread);
#ifdef RUNTIME_GENERATES_CODE
	if (step == STEP_GENERATED)
		step = resume_walk(slot);
#endif

	if (step != STEP_UNKNOWN || !copy_stack(ctx, s, slot, cpu, moment)) {
		if (!stack->depth && !(step == STEP_GENERATED && s->interpreted.depth)) {
			stack->frames[0] = s->regs[REG_IP] | INTERRUPTED;
			stack->id = mix(stack->id, stack->frames[0]);
			stack->depth = 1;
		}
		stack->kind = step == STEP_OUTERMOST ? STACK_COMPLETE : STACK_TRUNCATED;
	}
	return define_stack(ctx, s, slot, true);
}
