// The pseudo-calls of the network. The form is that of setup.h.
#pragma once

#include <linux/genetlink.h> // genlmsghdr NETLINK_GENERIC

#include "devices.h"

/* Opens a socket of a family that exists only in the first network namespace. */
static inline long syz_init_net_socket(long family, long type, long protocol)
{
	/* AX.25, NET/ROM, X.25, ROSE, LLC, Bluetooth, IEEE 802.15.4 and NFC. */
	const uint64_t only_there = 1 << 3 | 1 << 6 | 1 << 9 | 1 << 11 | 1 << 26 | 1ULL << 31 | 1ULL << 36 | 1ULL << 39;
	int home, sock, error;

	/* With any other, a program could change that namespace for good. */
	if (family == AF_NETLINK ? protocol != NETLINK_GENERIC : family < 0 || family > 63 || !(only_there >> family & 1))
		return fail_with(EAFNOSUPPORT);
	if (fcntl(FIRST_NETWORK_FD, F_GETFD) < 0)
		return socket(family, type, protocol);
	home = set_aside(open("/proc/thread-self/ns/net", O_RDONLY));
	if (home < 0)
		return -1;
	sock = setns(FIRST_NETWORK_FD, 0) < 0 ? -1 : socket(family, type, protocol);
	error = errno;
	/* An injected fault strikes only once. */
	if (setns(home, 0) < 0 && errno == ENOMEM)
		must(setns(home, 0), "go back to the network");
	close(home);
	errno = error;
	return sock;
}

/* Returns the id of a generic netlink family. It asks through sock, or a socket of its own if that is -1. */
static inline long syz_genetlink_get_family_id(long name, long sock)
{
	struct genlmsghdr command = { .cmd = CTRL_CMD_GETFAMILY };
	struct request request;
	struct rtattr *attribute = (struct rtattr *)(request.body + sizeof(command));
	int fd, left;

	begin_request(&request, GENL_ID_CTRL, 0, &command, sizeof(command));
	add_attribute(&request, CTRL_ATTR_FAMILY_NAME, (char *)name, strnlen((char *)name, 63) + 1);
	fd = (int)sock < 0 ? socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC) : sock;
	send_request(fd, &request);
	/* The id is among the first attributes, so the answer may be cut. */
	left = recv(fd, &request, sizeof(request), MSG_DONTWAIT) - NLMSG_LENGTH(sizeof(command));
	if ((int)sock < 0)
		close(fd);
	if (left < 0)
		return fail_with(EBADF);
	if (request.header.nlmsg_type == NLMSG_ERROR)
		return fail_with(((struct nlmsgerr *)request.body)->error == -ENOENT ? ENOENT : EINVAL);
	for (; request.header.nlmsg_type == GENL_ID_CTRL && RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left))
		if (attribute->rta_type == CTRL_ATTR_FAMILY_ID)
			return *(uint16_t *)RTA_DATA(attribute);
	return fail_with(EINVAL);
}

/* The host's checksum leaves out the numbers of syz_extract_tcp_res, which only the guest knows. */
static inline void mend_tcp_checksum(unsigned char *frame, uint32_t size)
{
	bool four = size >= 54 && frame[12] == 0x08 && !frame[13] && frame[23] == IPPROTO_TCP;
	bool six = size >= 74 && frame[12] == 0x86 && frame[13] == 0xdd && frame[20] == IPPROTO_TCP;
	uint32_t tcp = four ? 14 + (frame[14] & 15) * 4 : 54, sum = IPPROTO_TCP + size - tcp;

	if (!(four || six) || size < tcp + 20 || size > 0xffff)
		return;
	frame[tcp + 16] = frame[tcp + 17] = 0;
	for (uint32_t i = four ? 26 : 22; i < size; i++)
		if (i >= tcp || i < (four ? 34 : 54))
			sum += frame[i] << (i % 2 ? 0 : 8);
	while (sum >> 16)
		sum = (sum >> 16) + (sum & 0xffff);
	frame[tcp + 16] = ~sum >> 8;
	frame[tcp + 17] = ~sum;
}

/* Sends an Ethernet frame in through syz_tun, in one piece. */
static inline long syz_emit_ethernet(long size, long frame)
{
	long sent;

	if (frame > 0)
		mend_tcp_checksum((unsigned char *)frame, size);
	sent = write(TAP_FD, (void *)frame, (uint32_t)size);
	return sent < 0 && errno == EBADF ? fail_with(ENODEV) : sent;
}

/* Reads frames from syz_tun up to a TCP segment. Stores its sequence and acknowledgement numbers, each plus a step. */
static inline long syz_extract_tcp_res(long numbers, long sequence_step, long ack_step)
{
	unsigned char frame[128];
	uint32_t both[2];

	for (long size; (size = read(TAP_FD, frame, sizeof(frame))) >= 0;) {
		int type = frame[12] << 8 | frame[13];
		long tcp = type == 0x0800 ? 14 + (frame[14] & 15) * 4 : 14 + 40;

		if (size < tcp + 20 || (type == 0x0800 ? frame[23] : type == 0x86dd ? frame[20] : 0) != IPPROTO_TCP)
			continue;
		memcpy(both, frame + tcp + 4, sizeof(both));
		both[0] = htonl(ntohl(both[0]) + sequence_step);
		both[1] = htonl(ntohl(both[1]) + ack_step);
		memcpy((void *)numbers, both, sizeof(both));
		return 0;
	}
	return errno == EBADF ? fail_with(ENODEV) : -1;
}
