// Which connection a socket is an end of, so that a request can be matched with its receiver.
#pragma once
#include "state.h"

#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10

struct sock_common {
	u32 skc_daddr;
	u32 skc_rcv_saddr;
	u16 skc_dport;
	u16 skc_num;
	u16 skc_family;
} KERNEL;

struct sock {
	struct sock_common __sk_common;
} KERNEL;

struct socket {
	struct sock *sk;
} KERNEL;

struct unix_sock {
	struct sock *peer;
} KERNEL;

// A number that differs between the two ends of a connection only in its lowest bit; 0 for a socket
// that has no peer. It is a hash of 24 bits, too short to give away an address.
INLINE u64 connection_of(struct file *file)
{
	struct socket *socket = READ(file, private_data);
	struct sock *sock = BPF_CORE_READ(socket, sk);
	u16 family = BPF_CORE_READ(sock, __sk_common.skc_family);
	u64 own = 0, peer = 0;
	if (family == AF_UNIX && bpf_core_field_exists(((struct unix_sock *)0)->peer)) {
		own = (u64)sock;
		peer = (u64)BPF_CORE_READ((struct unix_sock *)sock, peer);
	} else if (family == AF_INET || family == AF_INET6) {
		u64 peer_port = __builtin_bswap16(BPF_CORE_READ(sock, __sk_common.skc_dport));
		own = (u64)BPF_CORE_READ(sock, __sk_common.skc_num) << 32 | BPF_CORE_READ(sock, __sk_common.skc_rcv_saddr);
		peer = peer_port ? peer_port << 32 | BPF_CORE_READ(sock, __sk_common.skc_daddr) : 0;
	}
	if (!peer)
		return 0;
	const u64 golden = 0x9e3779b97f4a7c15;
	u64 low = own < peer ? own : peer, high = own ^ peer ^ low;
	u64 mixed = low * golden;
	return ((((mixed ^ mixed >> 32) + high) * golden >> 40) + 1) << 1 | (own < peer);
}
