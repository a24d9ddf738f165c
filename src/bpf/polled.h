/* The socket that stands for a poll, select or epoll: a listener, or else its only connection.
 * Other descriptors mostly serve to wake the thread, and are passed over. */
#pragma once

#include "sockets.h"

/* With more descriptors than this, it is an event loop. */
#define MOST_POLLED 7

static __always_inline struct file *file_of(struct task_struct *task, u32 descriptor)
{
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	struct file *file = 0;

	if (descriptor < BPF_CORE_READ(table, max_fds))
		bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + descriptor);
	return file;
}

__noinline int note_polled(u32 slot, u64 file)
{
	struct socket *socket = socket_of((void *)file);
	struct scratch *s = scratch_of(slot);
	int turn;

	if (!s || !socket || s->polled.listens)
		return 0;
	turn = turn_of((u64)sock_of(socket), 0);
	if (turn == TURN_UNKNOWN)
		return 0;
	s->polled.listens = turn == TURN_LISTENING;
	s->polled.sockets = s->polled.listens ? 1 : s->polled.sockets + 1;
	s->polled.file = file;
	return 0;
}

__noinline int note_descriptor(u32 slot, u32 descriptor)
{
	return note_polled(slot, (u64)file_of((void *)bpf_get_current_task(), descriptor));
}

/* The current thread's list for poll. */
__noinline int note_poll(u32 slot, u64 list, u32 length)
{
	u32 descriptor;

	for (u32 i = 0; i < MOST_POLLED && i < length; i++)
		if (!bpf_probe_read_user(&descriptor, sizeof(descriptor), (void *)list + 8 * i))
			note_descriptor(slot, descriptor);
	return length > MOST_POLLED;
}

static __always_inline u32 lowest_bit(u64 word)
{
	u64 below = (word & -word) - 1;

	/* Counts those bits. */
	below -= below >> 1 & 0x5555555555555555ULL;
	below = (below & 0x3333333333333333ULL) + (below >> 2 & 0x3333333333333333ULL);
	return ((below + (below >> 4)) & 0x0f0f0f0f0f0f0f0fULL) * 0x0101010101010101ULL >> 56;
}

/* One word of the current thread's set for select. */
__noinline int note_set(u32 slot, u64 set, u32 index)
{
	u64 word;

	if (bpf_probe_read_user(&word, sizeof(word), (void *)set + 8 * index))
		return 0;
	for (int i = 0; i < MOST_POLLED && word; i++, word &= word - 1)
		note_descriptor(slot, 64 * index + lowest_bit(word));
	return word != 0;
}

/* A set is mostly as long as its highest descriptor asks for, so the last two words will do. */
static __always_inline int note_select(u32 slot, u64 set, u32 length)
{
	u32 last = (length - 1) / 64;

	if (!length || !set)
		return 0;
	return note_set(slot, set, last) | (last ? note_set(slot, set, last - 1) : 0);
}

/* The top three levels of an epoll's tree. Any other is that of an event loop. */
__noinline int note_epoll(u32 slot, u64 file)
{
	struct eventpoll *epoll = BPF_CORE_READ((struct file *)file, private_data);
	struct rb_node *nodes[MOST_POLLED] = { BPF_CORE_READ(epoll, rbr.rb_root.rb_node) };
	u64 deeper = 0;

#pragma unroll
	for (int i = 0; i < MOST_POLLED; i++) {
		struct rb_node *left, *right;

		if (!nodes[i])
			continue;
		left = BPF_CORE_READ(nodes[i], rb_left);
		right = BPF_CORE_READ(nodes[i], rb_right);
		if (2 * i + 2 < MOST_POLLED) {
			nodes[2 * i + 1] = left;
			nodes[2 * i + 2] = right;
		} else {
			deeper |= (u64)left | (u64)right;
		}
	}
	if (deeper)
		return true;
	/* An item begins with its node. */
#pragma unroll
	for (int i = 0; i < MOST_POLLED; i++)
		if (nodes[i])
			note_polled(slot, (u64)BPF_CORE_READ((struct epitem *)nodes[i], ffd.file));
	return false;
}
