/* The kernel's types behind sockets, pipes, their waiters and file locks. See kernel.h. */
#pragma once

#include "kernel.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
	struct list_head *next;
};

struct wait_queue_head {
	struct list_head head;
};

struct wait_queue_entry {
	void *private;
	struct list_head entry;
};

struct in6_addr {
	u8 bytes[16];
};

struct net {
	struct ns_common ns;
};

struct sock_common {
	u32 skc_daddr;
	u32 skc_rcv_saddr;
	u16 skc_dport;
	u16 skc_num;
	unsigned short skc_family;
	unsigned char skc_state;
	struct {
		struct net *net;
	} skc_net;
	struct in6_addr skc_v6_daddr;
	struct in6_addr skc_v6_rcv_saddr;
};

struct sock {
	struct sock_common __sk_common;
	struct {
		u32 qlen;
	} sk_receive_queue;
	u32 sk_ack_backlog;
	u32 sk_max_ack_backlog;
	u8 sk_userlocks : 4;
	u16 sk_type;
	u16 sk_protocol;
	struct socket *sk_socket;
};

struct mptcp_sock {
	struct sock *first;
};

struct socket {
	struct file *file;
	struct sock *sk;
	struct {
		struct wait_queue_head wait;
	} wq;
};

struct request_sock {
	struct sock *sk;
};

struct inet_connection_sock {
	struct {
		struct request_sock *rskq_accept_head;
	} icsk_accept_queue;
	u8 icsk_retransmits;
	struct {
		u32 lrcvtime;
	} icsk_ack;
};

struct tcp_sock {
	u32 rcv_nxt;
	u32 copied_seq;
	u32 snd_una;
	u32 snd_nxt;
	u32 snd_wl1;
	u32 write_seq;
	u32 lsndtime;
	u32 data_segs_in;
	u32 data_segs_out;
};

struct sockaddr_un {
	unsigned short sun_family;
};

struct unix_address {
	int len;
	struct sockaddr_un name[0];
};

struct unix_sock {
	struct unix_address *addr;
	struct sock *peer;
};

struct rb_node {
	struct rb_node *rb_right;
	struct rb_node *rb_left;
};

struct eventpoll {
	struct wait_queue_head wq;
	struct {
		struct {
			struct rb_node *rb_node;
		} rb_root;
	} rbr;
};

struct epitem {
	struct {
		struct file *file;
	} ffd;
	struct eventpoll *ep;
	struct {
		u32 events;
	} event;
};

struct eppoll_entry {
	struct epitem *base;
	struct wait_queue_entry wait;
};

struct poll_table_entry {
	struct file *filp;
	struct wait_queue_entry wait;
};

struct poll_wqueues {
	struct task_struct *polling_task;
};

struct pipe_inode_info {
	struct wait_queue_head wr_wait;
};

struct file_lock_context {
	struct list_head flc_flock;
	struct list_head flc_posix;
};

struct file_lock_core {
	struct list_head flc_list;
	unsigned char flc_type;
	int flc_pid;
	struct file *flc_file;
};

struct file_lock___before_6_9 {
	struct list_head fl_list;
	unsigned char fl_type;
	unsigned int fl_pid;
	struct file *fl_file;
};

struct bpf_iter__task_file {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
	u32 fd;
	struct file *file;
};

#pragma clang attribute pop

/* The struct that has `member` at `pointer`. */
#define OUTER(pointer, type, member) \
	((type *)((void *)(pointer) - bpf_core_field_offset(((type *)0)->member)))
#define INNER(pointer, member) ((void *)(pointer) + bpf_core_field_offset((pointer)->member))
