/* What a blocked system call waits on: a futex, a file, a pipe or a socket. */
#pragma once

#include "records.h"

#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define S_IFIFO 0010000
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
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

static __always_inline struct file *file_of(struct task_struct *task, u32 descriptor)
{
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	struct file *file = 0;

	if (descriptor < BPF_CORE_READ(table, max_fds))
		bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + descriptor);
	return file;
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

/* The id of the object of the call in the loaded registers. One that needs a definition also
 * sets `file`. Only the current task's memory can be read, as a poll of one descriptor needs. */
static __always_inline u64 find_object(struct scratch *s, struct task_struct *task, bool current,
				       u64 *found)
{
	int call = call_of(s, task);
	u32 descriptor = s->regs[REG_ARG0];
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
	if (call == SYS_POLL || call == SYS_PPOLL) {
		if (!current || s->regs[REG_ARG1] != 1 ||
		    bpf_probe_read_user(&descriptor, sizeof(descriptor), (void *)s->regs[REG_ARG0]))
			return 0;
	} else if (!waits_on_descriptor(call)) {
		return 0;
	}
	file = file_of(task, descriptor);
	if (!file)
		return 0;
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

static __always_inline void describe_unix_socket(struct socket_record *out, struct unix_sock *sock)
{
	struct unix_address *address;
	u64 length;

	/* Unix sockets can be a module, whose types are not at hand. */
	if (!bpf_core_type_exists(struct unix_sock))
		return;
	address = BPF_CORE_READ(sock, addr);
	if (!address) {
		sock = (void *)BPF_CORE_READ(sock, peer);
		address = BPF_CORE_READ(sock, addr);
	}
	if (!address)
		return;
	length = BPF_CORE_READ(address, len) - sizeof(u16);
	barrier_var(length);
	if (length > sizeof(out->path))
		return;
	out->path_length = length;
	bpf_probe_read_kernel(out->path, length,
			      (void *)address + bpf_core_field_offset(address->name) + sizeof(u16));
}

static __always_inline void describe_socket(struct socket_record *out, struct socket *socket)
{
	struct sock_common *sock = (void *)BPF_CORE_READ(socket, sk);

	__builtin_memset(out, 0, sizeof(*out));
	out->head = (struct head){ RECORD_SOCKET, sizeof(*out) };
	out->family = BPF_CORE_READ(sock, skc_family);
	out->local_port = BPF_CORE_READ(sock, skc_num);
	out->remote_port = __builtin_bswap16(BPF_CORE_READ(sock, skc_dport));
	if (out->family == AF_INET) {
		bpf_core_read(out->local, 4, &sock->skc_rcv_saddr);
		bpf_core_read(out->remote, 4, &sock->skc_daddr);
	} else if (out->family == AF_INET6 && bpf_core_field_exists(sock->skc_v6_daddr)) {
		bpf_core_read(out->local, 16, &sock->skc_v6_rcv_saddr);
		bpf_core_read(out->remote, 16, &sock->skc_v6_daddr);
	} else if (out->family == AF_UNIX) {
		describe_unix_socket(out, (void *)sock);
	}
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

/* Leaves a path or socket record in the scratch, and returns its size. */
__noinline int describe_file(u32 slot, u64 address, u64 id)
{
	struct scratch *s = scratch_of(slot);
	struct file *file = (void *)address;

	if (!s)
		return 0;
	if ((BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) == S_IFSOCK)
		describe_socket(&s->socket, BPF_CORE_READ(file, private_data));
	else
		describe_path(&s->path, file);
	/* Both records begin alike. */
	s->path.id = id;
	return s->path.head.size;
}

/* The object of the current thread's call, from the registers that were loaded. */
static __always_inline u64 take_object(void *ctx, struct scratch *s, u32 slot)
{
	u64 file = 0, id = find_object(s, (void *)bpf_get_current_task(), true, &file), size;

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
