/* What a socket is: its ends, which of them is ours, and whose turn it is to send. */
#pragma once

#include "kernel_files.h"
#include "maps.h"

#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define SOCK_BINDPORT_LOCK 8
#define IPPROTO_TCP 6
#define IPPROTO_MPTCP 262
#define TCP_ESTABLISHED 1
#define TCP_SYN_SENT 2
#define TCP_CLOSE_WAIT 8
#define TCP_LISTEN 10

/* A thread may do this much between sending and waiting for the answer. */
#define SEND_TO_WAIT_NS 100000000

static __always_inline struct socket *socket_of(struct file *file)
{
	if ((BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) != S_IFSOCK)
		return 0;
	return BPF_CORE_READ(file, private_data);
}

/* Multipath TCP keeps its queue and its times in its first path. */
static __always_inline struct sock *sock_of(struct socket *socket)
{
	struct sock *sock = BPF_CORE_READ(socket, sk);

	if (bpf_core_type_exists(struct mptcp_sock) && BPF_CORE_READ(sock, sk_protocol) == IPPROTO_MPTCP)
		return BPF_CORE_READ((struct mptcp_sock *)sock, first) ?: sock;
	return sock;
}

static __always_inline bool is_tcp(struct sock *sock)
{
	u16 family = BPF_CORE_READ(sock, __sk_common.skc_family);

	return (family == AF_INET || family == AF_INET6) &&
	       BPF_CORE_READ(sock, sk_type) == SOCK_STREAM &&
	       BPF_CORE_READ(sock, sk_protocol) == IPPROTO_TCP;
}

static __always_inline u64 nanoseconds_since(u32 jiffies)
{
	int passed = (u32)bpf_jiffies64() - jiffies;

	return passed > 0 ? (u64)passed * SETTING(jiffy) : 0;
}

static __always_inline u32 received_at(struct sock *sock)
{
	return BPF_CORE_READ((struct inet_connection_sock *)sock, icsk_ack.lrcvtime);
}

static __always_inline bool has_unread(struct tcp_sock *tcp)
{
	return BPF_CORE_READ(tcp, rcv_nxt) != BPF_CORE_READ(tcp, copied_seq);
}

/* Whether the last data went out. Within one jiffy the acknowledgements tell: data that came after
 * ours has acknowledged all of it, and no empty segment has followed. */
static __always_inline bool has_sent_last(struct tcp_sock *tcp)
{
	int later = BPF_CORE_READ(tcp, lsndtime) - received_at((void *)tcp);

	if (later)
		return later > 0;
	return BPF_CORE_READ(tcp, snd_una) != BPF_CORE_READ(tcp, write_seq) ||
	       BPF_CORE_READ(tcp, snd_wl1) == BPF_CORE_READ(tcp, rcv_nxt);
}

/* Whether it has sent about as often as it has received. */
static __always_inline bool converses(struct tcp_sock *tcp)
{
	return BPF_CORE_READ(tcp, data_segs_in) <= 2 * BPF_CORE_READ(tcp, data_segs_out);
}

/* `waited` is the length of a wait that has just ended, or zero. The data that ended it has already
 * turned the tables, so then it counts whether we sent as it began. Of one that began before the
 * recording that is not known, and the connection's habit stands in. */
static __always_inline int tcp_turn(struct sock *sock, u64 waited)
{
	struct tcp_sock *tcp = (void *)sock;
	bool accepted = BPF_CORE_READ(sock, sk_max_ack_backlog), sent;

	if (BPF_CORE_READ(tcp, write_seq) != BPF_CORE_READ(tcp, snd_nxt))
		return TURN_SENDING;
	if (!BPF_CORE_READ(tcp, data_segs_out))
		sent = !accepted && BPF_CORE_READ(tcp, data_segs_in) <= 1;
	else if (waited && has_unread(tcp))
		sent = nanoseconds_since(BPF_CORE_READ(tcp, lsndtime)) < waited + SEND_TO_WAIT_NS ||
		       (bpf_ktime_get_ns() - waited < control.start + SEND_TO_WAIT_NS && converses(tcp));
	else
		sent = has_sent_last(tcp);
	if (accepted)
		return sent ? TURN_NEXT_REQUEST : TURN_REST_OF_REQUEST;
	return sent ? TURN_REPLY : TURN_STREAM;
}

/* An accepted Unix socket has its listener's address. Neither end of a pair has one. */
static __always_inline int unix_turn(struct unix_sock *sock)
{
	struct unix_sock *peer;

	/* Unix sockets can be a module, whose types are not at hand. */
	if (!bpf_core_type_exists(struct unix_sock))
		return TURN_UNKNOWN;
	peer = (void *)BPF_CORE_READ(sock, peer);
	if (BPF_CORE_READ(sock, addr))
		return peer ? TURN_ACCEPTED : TURN_LISTENING;
	return BPF_CORE_READ(peer, addr) ? TURN_CONNECTED : TURN_UNKNOWN;
}

__noinline int turn_of(u64 address, u64 waited)
{
	struct sock *sock = (void *)address;
	u16 family = BPF_CORE_READ(sock, __sk_common.skc_family);
	u8 state = BPF_CORE_READ(sock, __sk_common.skc_state);

	if (family != AF_UNIX && family != AF_INET && family != AF_INET6)
		return TURN_UNKNOWN;
	if (state == TCP_LISTEN)
		return TURN_LISTENING;
	if (family == AF_UNIX)
		return unix_turn((void *)sock);
	if (is_tcp(sock))
		return state == TCP_SYN_SENT ? TURN_REPLY : tcp_turn(sock, waited);
	if (BPF_CORE_READ(sock, sk_type) != SOCK_DGRAM)
		return TURN_UNKNOWN;
	if (state == TCP_ESTABLISHED)
		return TURN_CONNECTED;
	/* A server has asked for its port. */
	return BPF_CORE_READ_BITFIELD_PROBED(sock, sk_userlocks) & SOCK_BINDPORT_LOCK ? TURN_LISTENING :
											TURN_UNKNOWN;
}

static __always_inline void describe_unix_socket(struct socket_record *out, struct unix_sock *sock)
{
	struct unix_address *address;
	u64 length;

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
	bpf_probe_read_kernel(out->path, length, INNER(address, name) + sizeof(u16));
}

/* Leaves a socket record in the scratch. */
__noinline int describe_socket(u32 slot, u64 address, u32 turn)
{
	struct sock_common *sock = (void *)address;
	struct scratch *s = scratch_of(slot);
	struct socket_record *out;

	if (!s)
		return 0;
	out = &s->socket;
	__builtin_memset(out, 0, sizeof(*out));
	out->head = (struct head){ RECORD_SOCKET, sizeof(*out) };
	out->turn = turn;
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
	return 0;
}
