/* A look at every descriptor, for who is kept waiting: listeners and their queues, connections
 * without an answer, replies that are owed, file locks that are held, and full pipes. Any network
 * namespace is reached this way, without entering it. A descriptor with nothing to tell yields no
 * record. */
#pragma once

#include "object.h"
#include "scope.h"

#define S_IFREG 0100000
#define F_WRLCK 1
#define FMODE_READ 1
#define STDERR 2
#define EPOLLIN 1
#define MOST_WATCHERS 3
#define MOST_LOCKS 64

/* Finds a thread that sleeps until this socket has data. Its wait queue holds such a thread itself,
 * that thread's table for poll or select, or an item of an epoll, on which threads sleep in turn. */
static __always_inline void find_watcher(struct sighting_record *out, struct socket *socket, u64 file)
{
	struct list_head *head = INNER(socket, wq.wait.head), *link = head, *sleepers;
	struct wait_queue_entry *entry;
	struct epitem *item;
	void *private;

	for (int i = 0; i < MOST_WATCHERS && (link = BPF_CORE_READ(link, next)) != head; i++) {
		entry = OUTER(link, struct wait_queue_entry, entry);
		private = BPF_CORE_READ(entry, private);
		if (private) {
			out->watcher = WATCHER_THREAD;
			out->dedicated = true;
			if ((u64)BPF_CORE_READ(OUTER(entry, struct poll_table_entry, wait), filp) == file)
				out->poller = tid_of((u64)BPF_CORE_READ((struct poll_wqueues *)private,
									polling_task));
			return;
		}
		item = BPF_CORE_READ(OUTER(entry, struct eppoll_entry, wait), base);
		if (!(BPF_CORE_READ(item, event.events) & EPOLLIN))
			continue;
		sleepers = (void *)BPF_CORE_READ(item, ep) +
			   bpf_core_field_offset(((struct eventpoll *)0)->wq.head);
		out->watcher = BPF_CORE_READ(sleepers, next) == sleepers ? WATCHER_BUSY : WATCHER_THREAD;
		if (out->watcher == WATCHER_THREAD) {
			out->dedicated = !BPF_CORE_READ(item, ep, rbr.rb_root.rb_node, rb_left, rb_left, rb_left);
			return;
		}
	}
}

/* A connection in the queue has the address that its client used, and the time of its request. */
static __always_inline struct sock *look_at_listener(struct sighting_record *out, struct sock *sock)
{
	struct sock *first;

	out->kind = SIGHT_LISTENER;
	if (!is_tcp(sock)) {
		out->queued = BPF_CORE_READ(sock, sk_receive_queue.qlen);
		return sock;
	}
	first = BPF_CORE_READ((struct inet_connection_sock *)sock, icsk_accept_queue.rskq_accept_head, sk);
	if (!first)
		return sock;
	out->queued = BPF_CORE_READ(sock, sk_ack_backlog);
	out->age = nanoseconds_since(received_at(first));
	return first;
}

static __always_inline void look_at_tcp(struct sighting_record *out, struct sock *sock, int turn)
{
	struct tcp_sock *tcp = (void *)sock;
	u32 came = BPF_CORE_READ(tcp, data_segs_in), went = BPF_CORE_READ(tcp, data_segs_out);
	u8 state = BPF_CORE_READ(sock, __sk_common.skc_state);

	if (state == TCP_SYN_SENT && BPF_CORE_READ((struct inet_connection_sock *)sock, icsk_retransmits)) {
		out->kind = SIGHT_OWED;
		/* The first retransmission comes after a second. */
		out->age = 1000000000;
	} else if (state == TCP_CLOSE_WAIT && BPF_CORE_READ(sock, sk_max_ack_backlog) && came &&
		   (!went || (int)(received_at(sock) - BPF_CORE_READ(tcp, lsndtime)) > 0)) {
		out->age = nanoseconds_since(received_at(sock));
		out->kind = SIGHT_UNANSWERED;
		out->closing = true;
	} else if (state != TCP_ESTABLISHED) {
		return;
	} else if (turn == TURN_REPLY && went <= 4 * (came + 1)) {
		out->age = nanoseconds_since(BPF_CORE_READ(tcp, lsndtime));
		out->kind = SIGHT_OWED;
	} else if (turn == TURN_NEXT_REQUEST && out->dedicated) {
		out->age = nanoseconds_since(BPF_CORE_READ(tcp, lsndtime));
		out->kind = SIGHT_SILENT;
	} else if (turn == TURN_REST_OF_REQUEST) {
		/* One that only ever sends, as to a log server, expects no answer. */
		if (!has_unread(tcp) && out->watcher && (!came || came > 4 * (went + 1)))
			return;
		if (has_unread(tcp) && out->watcher == WATCHER_BUSY)
			out->watcher = WATCHER_NONE;
		out->age = nanoseconds_since(received_at(sock));
		out->kind = SIGHT_UNANSWERED;
	}
	if (out->age < UNANSWERED_AFTER_NS)
		out->kind = SIGHT_NOTHING;
}

/* Unix sockets keep no times. A connection may be waiting while its accepted end has unread data or
 * nobody waiting for more, and user space sees how long that lasts. */
static __always_inline void look_at_unix(struct sighting_record *out, struct sock *sock, int turn)
{
	struct sighting_record other = {};
	struct socket *socket;

	if (!bpf_core_type_exists(struct unix_sock))
		return;
	if (turn == TURN_ACCEPTED) {
		out->queued = BPF_CORE_READ(sock, sk_receive_queue.qlen);
		out->kind = out->queued || !out->watcher ? SIGHT_UNANSWERED : SIGHT_NOTHING;
	} else if (turn == TURN_CONNECTED && out->watcher) {
		sock = BPF_CORE_READ((struct unix_sock *)sock, peer);
		socket = BPF_CORE_READ(sock, sk_socket);
		if (socket)
			find_watcher(&other, socket, 0);
		out->queued = BPF_CORE_READ(sock, sk_receive_queue.qlen);
		out->kind = out->queued || !other.watcher ? SIGHT_OWED : SIGHT_NOTHING;
	}
}

/* Fills in the sighting, and describes the socket if there is anything to tell. */
__noinline int look_at_socket(u64 file)
{
	struct scratch *s = scratch_of(SLOT_ITERATOR);
	struct socket *socket = socket_of((void *)file);
	struct sock *sock = sock_of(socket);
	bool is_unix = BPF_CORE_READ(sock, __sk_common.skc_family) == AF_UNIX;
	int turn = turn_of((u64)sock, 0);
	struct sighting_record *out;

	if (!s || turn == TURN_UNKNOWN)
		return 0;
	out = &s->sighting;
	find_watcher(out, socket, file);
	if (turn == TURN_LISTENING) {
		if (BPF_CORE_READ(sock, __sk_common.skc_state) == TCP_LISTEN)
			sock = look_at_listener(out, sock);
		else if (!is_unix)
			out->kind = SIGHT_UDP_LISTENER;
	} else if (is_tcp(sock)) {
		look_at_tcp(out, sock, turn);
	} else if (!is_unix) {
		/* UDP keeps no times either. A socket that was opened for one query is closed by its answer. */
		out->kind = out->watcher ? SIGHT_OWED : SIGHT_NOTHING;
		out->timeless = true;
	} else if (BPF_CORE_READ(sock, sk_type) != SOCK_DGRAM) {
		look_at_unix(out, sock, turn);
	}
	if (!out->kind && !out->poller)
		return 0;
	if (bpf_core_field_exists(sock->__sk_common.skc_net.net))
		out->network = BPF_CORE_READ(sock, __sk_common.skc_net.net, ns.inum);
	describe_socket(SLOT_ITERATOR, (u64)sock, turn);
	return sizeof(s->socket);
}

/* Whose one lock is, from the view of a process that has its file open. A shared lock on a range is
 * passed over: programs hold those for as long as they run. */
__noinline int whose_lock(u64 link, u64 file, u32 tgid, u32 is_range)
{
	struct file_lock___before_6_9 *old;
	struct file_lock_core *lock;
	bool is_own, writes;

	if (bpf_core_type_exists(struct file_lock_core)) {
		lock = OUTER(link, struct file_lock_core, flc_list);
		writes = BPF_CORE_READ(lock, flc_type) == F_WRLCK;
		is_own = (u64)BPF_CORE_READ(lock, flc_file) == file ||
			 (is_range && BPF_CORE_READ(lock, flc_pid) == tgid);
	} else {
		old = OUTER(link, struct file_lock___before_6_9, fl_list);
		writes = BPF_CORE_READ(old, fl_type) == F_WRLCK;
		is_own = (u64)BPF_CORE_READ(old, fl_file) == file ||
			 (is_range && BPF_CORE_READ(old, fl_pid) == tgid);
	}
	if (is_range && !writes)
		return SIGHT_NOTHING;
	return is_own ? SIGHT_HOLDS_LOCK : SIGHT_FACES_LOCK;
}

__noinline int look_at_locks(u64 list, u64 file, u32 tgid, u32 is_range)
{
	struct list_head *link = (void *)list;
	int found = SIGHT_NOTHING, whose;

	for (int i = 0; i < MOST_LOCKS; i++) {
		link = BPF_CORE_READ(link, next);
		if (!link || (u64)link == list)
			break;
		whose = whose_lock((u64)link, file, tgid, is_range);
		if (whose == SIGHT_HOLDS_LOCK)
			return whose;
		if (whose == SIGHT_FACES_LOCK)
			found = SIGHT_FACES_LOCK;
	}
	return found;
}

/* To a writer that sleeps on a full pipe, its readers are as the holders of a lock. */
static __always_inline int look_at_pipe(struct file *file)
{
	struct pipe_inode_info *pipe = BPF_CORE_READ(file, f_inode, i_pipe);
	struct list_head *head = INNER(pipe, wr_wait.head), *first = BPF_CORE_READ(head, next);

	if (!first || first == head ||
	    !BPF_CORE_READ(OUTER(first, struct wait_queue_entry, entry), private))
		return SIGHT_NOTHING;
	return BPF_CORE_READ(file, f_mode) & FMODE_READ ? SIGHT_HOLDS_LOCK : SIGHT_FACES_LOCK;
}

/* Tells which thread has started a process in scope. */
static __always_inline void tell_parent(struct seq_file *seq, struct task_struct *task)
{
	struct scratch *s = scratch_of(SLOT_ITERATOR);
	struct hot *hot = hot_of(task);

	if (!s || !hot || !hot->in_scope)
		return;
	s->sighting = (struct sighting_record){ { RECORD_SIGHTING, sizeof(s->sighting) } };
	s->sighting.kind = SIGHT_CHILD;
	identify(&s->sighting.parent, (u64)BPF_CORE_READ(task, real_parent));
	identify(&s->sighting.who, untyped(task));
	bpf_seq_write(seq, &s->sighting, sizeof(s->sighting));
}

SEC("iter/task_file")
int survey_files(struct bpf_iter__task_file *ctx)
{
	struct task_struct *task = ctx->task;
	struct file_lock_context *locks;
	struct file *file = ctx->file;
	struct sighting_record *out;
	u64 address, size = 0;
	struct scratch *s;
	struct hot *hot;
	bool in_scope;
	u32 type;

	if (!task || !file || !file->f_inode)
		return 0;
	/* Nearly every process has this descriptor. */
	if (ctx->fd == STDERR)
		tell_parent(ctx->meta->seq, task);
	type = file->f_inode->i_mode & S_IFMT;
	if (type != S_IFSOCK && type != S_IFIFO && (type != S_IFREG || !file->f_inode->i_flctx))
		return 0;
	in_scope = (hot = hot_of(task)) && hot->in_scope;
	if ((type == S_IFSOCK && !in_scope) || !(s = scratch_of(SLOT_ITERATOR)))
		return 0;
	out = &s->sighting;
	__builtin_memset(out, 0, sizeof(*out));
	address = untyped(file);
	if (type == S_IFSOCK) {
		size = (u32)look_at_socket(address);
	} else {
		if (type == S_IFIFO) {
			out->kind = look_at_pipe((void *)address);
			out->pipe = file->f_inode->i_ino;
		} else {
			locks = BPF_CORE_READ((struct file *)address, f_inode, i_flctx);
			out->kind = look_at_locks((u64)INNER(locks, flc_flock), address, task->tgid, false) ?:
				    look_at_locks((u64)INNER(locks, flc_posix), address, task->tgid, true);
		}
		/* A holder is named wherever it is, as a waker is. */
		if (out->kind == SIGHT_HOLDS_LOCK || (out->kind && in_scope))
			size = (u32)describe_file(SLOT_ITERATOR, address, 0);
	}
	barrier_var(size);
	if (!size || size > sizeof(s->path))
		return 0;
	out->head = (struct head){ RECORD_SIGHTING, sizeof(*out) };
	out->file = mix(file->f_inode->i_ino, untyped(file->f_inode));
	identify(&out->who, untyped(task));
	bpf_seq_write(ctx->meta->seq, &s->path, size);
	bpf_seq_write(ctx->meta->seq, out, sizeof(*out));
	return 0;
}
