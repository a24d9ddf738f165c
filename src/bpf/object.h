/* What a blocked system call waits on: a futex, a file, a pipe or a socket. */
#pragma once

#include "polled.h"
#include "records.h"

#define S_IFIFO 0010000
#define FUTEX_COMMAND_MASK 0x7f
#define FUTEX_WAIT 0
#define FUTEX_LOCK_PI 6
#define FUTEX_WAIT_BITSET 9
#define FUTEX_LOCK_PI2 13
#define FUTEX_WAITERS 0x80000000

static __always_inline u64 tagged(u64 tag, u64 value)
{
	return tag << OBJECT_SHIFT | (value & ((1ULL << OBJECT_SHIFT) - 1));
}

/* The call in the loaded registers. One with a timeout that a stop or a freeze has interrupted goes
 * on under another number, with its arguments still in their registers. */
static __always_inline int call_of(struct scratch *s, struct task_struct *task)
{
	u32 command = s->regs[REG_ARG1] & FUTEX_COMMAND_MASK;
	int call = s->regs[REG_SYSCALL];

	/* A futex and a poll both keep their first argument here. A sleep keeps its clock. */
	if (call != SYS_RESTART || s->regs[REG_ARG0] < 4096 ||
	    (u64)BPF_CORE_READ(task, restart_block.futex.uaddr) != s->regs[REG_ARG0])
		return call;
	if ((command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) &&
	    BPF_CORE_READ(task, restart_block.futex.val) == (u32)s->regs[REG_ARG2])
		return SYS_FUTEX;
	return SYS_POLL;
}

/* futex_waitv takes a list, of which the first stands for all. Each entry has a value, and then
 * the address. */
static __always_inline u64 futex_pointer(struct scratch *s)
{
	bool has_list = !is_32_bit(s->regs) && (int)s->regs[REG_SYSCALL] == SYS_FUTEX_WAITV;

	return has_list ? s->regs[REG_ARG0] + sizeof(u64) : 0;
}

/* The file that the call in the loaded registers waits on, or OBJECT_EVENTS. Only the current
 * task's memory can be read, as poll and select need. */
static __always_inline u64 find_file(struct scratch *s, u32 slot, struct task_struct *task,
				     bool current, int call)
{
	u64 first = s->regs[REG_ARG0], second = s->regs[REG_ARG1];
	bool polls = call == SYS_POLL || call == SYS_PPOLL, is_loop;
	u32 descriptor;

	if (waits_on_descriptor(call))
		return (u64)file_of(task, first);
	if (current && polls && second == 1) {
		if (bpf_probe_read_user(&descriptor, sizeof(descriptor), (void *)first))
			return 0;
		return (u64)file_of(task, descriptor);
	}
	__builtin_memset(&s->polled, 0, sizeof(s->polled));
	if (call == SYS_EPOLL_WAIT || call == SYS_EPOLL_PWAIT || call == SYS_EPOLL_PWAIT2)
		is_loop = note_epoll(slot, (u64)file_of(task, first));
	else if (current && polls)
		is_loop = note_poll(slot, first, second);
	else if (current && (call == SYS_SELECT || call == SYS_PSELECT))
		is_loop = note_select(slot, second ?: s->regs[REG_ARG2], first);
	else
		return 0;
	if (!s->polled.listens && (is_loop || s->polled.sockets > 1))
		return OBJECT_EVENTS;
	return s->polled.file;
}

/* Describes a socket in the scratch, and leaves its id there. Connections to one peer are one
 * object, so the port that the connecting end happened to get is left out. A long wait keeps a
 * client's, which tells who it is. */
__noinline int identify_socket(u32 slot, u64 sock, u64 waited)
{
	struct scratch *s = scratch_of(slot);
	int turn = turn_of(sock, waited);
	u64 id = 0, *words;

	if (!s)
		return 0;
	describe_socket(slot, sock, turn);
	if (turn == TURN_REPLY || turn == TURN_STREAM || turn == TURN_CONNECTED)
		s->socket.local_port = 0;
	else if (waited && waited < SETTING(threshold) && s->socket.remote_port &&
		 (turn == TURN_NEXT_REQUEST || turn == TURN_REST_OF_REQUEST))
		s->socket.remote_port = 0;
	words = (u64 *)&s->socket.family;
	for (int i = 0; i < (sizeof(s->socket) - 2 * sizeof(u64)) / sizeof(u64); i++)
		id = mix(id, words[i]);
	s->socket.id = tagged(OBJECT_DEFINED, id);
	return 0;
}

/* The id of the object of the call in the loaded registers. One that needs a definition also sets
 * `found`, for `describe_file`. `waited` is as for `tcp_turn`. */
static __always_inline u64 find_object(struct scratch *s, u32 slot, struct task_struct *task,
				       bool current, u64 waited, u64 *found)
{
	int call = call_of(s, task);
	struct socket *socket;
	struct dentry *dentry;
	struct inode *inode;
	struct file *file;
	u64 number;

	if (is_32_bit(s->regs))
		return 0;
	if (call == SYS_FUTEX || call == SYS_FUTEX_WAIT)
		return tagged(OBJECT_FUTEX, s->regs[REG_ARG0]);
	if (call == SYS_FUTEX_WAITV) {
		if (!current || bpf_probe_read_user(&number, sizeof(number), (void *)futex_pointer(s)))
			return 0;
		return tagged(OBJECT_FUTEX, number);
	}
	number = find_file(s, slot, task, current, call);
	if (number <= OBJECT_EVENTS)
		return number;
	file = (void *)number;
	if ((socket = socket_of(file))) {
		*found = (u64)file;
		identify_socket(slot, (u64)sock_of(socket), waited);
		return s->socket.id;
	}
	inode = BPF_CORE_READ(file, f_inode);
	dentry = BPF_CORE_READ(file, f_path.dentry);
	number = BPF_CORE_READ(inode, i_ino);
	/* A FIFO with a name has a parent directory. */
	if ((BPF_CORE_READ(inode, i_mode) & S_IFMT) == S_IFIFO &&
	    BPF_CORE_READ(dentry, d_parent) == dentry)
		return tagged(OBJECT_PIPE, number);
	*found = (u64)file;
	return tagged(OBJECT_DEFINED,
		      mix(mix(number, (u64)dentry), BPF_CORE_READ(dentry, d_name.hash_len)));
}

/* Whether a futex call is how glibc waits for a mutex: plain, robust or priority-inheriting. */
static __always_inline bool waits_like_a_mutex(struct scratch *s, struct task_struct *task)
{
	u32 command = s->regs[REG_ARG1] & FUTEX_COMMAND_MASK, expected = s->regs[REG_ARG2];

	return call_of(s, task) == SYS_FUTEX &&
	       (expected == 2 || expected & FUTEX_WAITERS || command == FUTEX_LOCK_PI ||
		command == FUTEX_LOCK_PI2);
}

static __always_inline void describe_path(struct path_record *out, struct file *file)
{
	struct dentry *dentry = BPF_CORE_READ(file, f_path.dentry), *parent;
	struct mount *mount = (void *)BPF_CORE_READ(file, f_path.mnt), *above;

	mount = (void *)mount - bpf_core_field_offset(mount->mnt);
	out->depth = 0;
	out->whole = false;
	/* Some rounds cross a mount instead of adding a name. The depth is read back from memory
	 * in each, so that the verifier need not follow every mix of the two. */
	for (int i = 0; i < PATH_DEPTH + 8; i++) {
		u64 depth = *(volatile u32 *)&out->depth;

		if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
			above = BPF_CORE_READ(mount, mnt_parent);
			if (above == mount) {
				out->whole = true;
				break;
			}
			dentry = BPF_CORE_READ(mount, mnt_mountpoint);
			mount = above;
			continue;
		}
		barrier_var(depth);
		if (depth >= PATH_DEPTH)
			break;
		bpf_probe_read_kernel_str(out->parts[depth].name, PATH_PART_BYTES,
					  BPF_CORE_READ(dentry, d_name.name));
		out->depth = depth + 1;
		parent = BPF_CORE_READ(dentry, d_parent);
		if (parent == dentry)
			break;
		dentry = parent;
	}
	out->head = (struct head){ RECORD_PATH, __builtin_offsetof(struct path_record, parts) +
							out->depth * PATH_PART_BYTES };
}

/* Leaves a file's record in the scratch, and returns its size. A socket's is there already. */
__noinline int describe_file(u32 slot, u64 address, u64 id)
{
	struct scratch *s = scratch_of(slot);
	struct file *file = (void *)address;

	if (!s)
		return 0;
	if (!socket_of(file))
		describe_path(&s->path, file);
	/* Both records begin alike. */
	s->path.id = id;
	return s->path.head.size;
}

/* The object of the current thread's call, from the registers that were loaded. */
static __always_inline u64 take_object(void *ctx, struct scratch *s, u32 slot, u64 waited)
{
	u64 file = 0, size;
	u64 id = find_object(s, slot, (void *)bpf_get_current_task(), true, waited, &file);

	if (!file || is_defined(id))
		return id;
	/* Clang may spill it before the check, and 6.1 gives such a copy only the mask's bound. */
	_Static_assert(sizeof(s->path) <= 0xfff, "the mask would cut a record");
	size = describe_file(slot, file, id) & 0xfff;
	barrier_var(size);
	if (size > sizeof(s->path) || !define(ctx, id, &s->path.head, s->path.head.kind, size))
		return 0;
	return id;
}
