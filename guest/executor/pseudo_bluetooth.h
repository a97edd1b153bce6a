// A virtual Bluetooth controller. The form is that of setup.h.
#pragma once

#include <errno.h> // errno ENODEV
#include <poll.h> // pollfd
#include <string.h> // memcpy

#include "pseudo_net.h"

/* Hands the kernel a packet as if the controller had sent it. */
static inline long syz_emit_vhci(long packet, long size)
{
	long sent = write(VHCI_FD, (void *)packet, (uint32_t)size);

	return sent < 0 && errno == EBADF ? fail_with(ENODEV) : sent;
}

/* The size of the answer to a command of the kernel's power-on, which complains of any other. */
static inline int answer_size(int opcode)
{
	static const uint16_t sizes[][2] = {
		{ 0x1001, 9 }, { 0x1003, 9 }, { 0x1005, 8 }, { 0x1009, 7 }, { 0x0c14, 249 },
		{ 0x0c23, 4 }, { 0x0c25, 3 }, { 0x0c38, 2 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		if (sizes[i][0] == opcode)
			return sizes[i][1];
	return 1;
}

/* Says yes to every command, until none comes for 10 ms. Returns the controller's index if that is told, or -1. */
static inline int answer_commands(void)
{
	struct pollfd vhci = { .fd = VHCI_FD, .events = POLLIN };
	unsigned char packet[260];
	int index = -1;

	while (poll(&vhci, 1, 10) > 0 && read(VHCI_FD, packet, sizeof(packet)) >= 4) {
		int opcode = packet[1] | packet[2] << 8;
		/* Command Complete, with a status of zero. */
		unsigned char event[3 + 252] = { 4, 0x0e, 3 + answer_size(opcode), 1, packet[1], packet[2] };

		if (packet[0] == 0xff)
			index = packet[2];
		if (opcode == /* Read BD_ADDR */ 0x1009)
			memset(event + 7, 0xaa, 6);
		if (opcode == /* Read Buffer Size */ 0x1005)
			memcpy(event + 7, "\xfd\x03\x60\x04\x00\x06\x00", 7);
		if (packet[0] == 1)
			syz_emit_vhci((long)event, 3 + event[2]);
	}
	return index;
}

/* Brings a controller up, connected to 10:aa:aa:aa:aa:aa as handle 200, and by LE to 11:aa:aa:aa:aa:aa as 201. */
static inline void add_bluetooth(void)
{
	static const unsigned char events[][24] = {
		/* Connection Request, Connection Complete, Remote Features, LE Connection Complete */
		{ 4, 0x04, 10, 0xaa, 0xaa, 0xaa, 0xaa, 0xaa, 0x10, 0, 0, 0, 1 },
		{ 4, 0x03, 11, 0, 200, 0, 0xaa, 0xaa, 0xaa, 0xaa, 0xaa, 0x10, 1 },
		{ 4, 0x0b, 11, 0, 200, 0 },
		{ 4, 0x3e, 19, 1, 0, 201, 0, 1, 0, 0xaa, 0xaa, 0xaa, 0xaa, 0xaa, 0x11 },
	};
	/* The kernel's struct sockaddr_hci, and struct hci_dev_info with its flags in word 4. */
	uint16_t address[3] = { /* AF_BLUETOOTH */ 31 };
	uint32_t info[32] = { 0 };
	int sock, index = -1;

	if (!move_fd(open("/dev/vhci", O_RDWR | O_NONBLOCK), VHCI_FD) || syz_emit_vhci((long)"\xff", 2) < 0)
		return;
	sock = syz_init_net_socket(address[0], SOCK_RAW, /* BTPROTO_HCI */ 1);
	/* The kernel powers it on by itself. Wait until it is HCI_RUNNING and no longer HCI_INIT. */
	for (int tries = 0; tries < 50 && (info[4] & 6) != 4; tries++) {
		int told = answer_commands();

		info[0] = index = told >= 0 ? told : index;
		if (ioctl(sock, /* HCIGETDEVINFO */ _IOR('H', 211, int), info) < 0 && sock < 0)
			break;
	}
	address[1] = index;
	/* HCIDEVUP keeps it on, and Write Scan Enable lets others connect. */
	if ((info[4] & 6) == 4 && bind(sock, (struct sockaddr *)address, sizeof(address)) == 0) {
		ioctl(sock, _IOW('H', 201, int), index);
		send(sock, "\x01\x1a\x0c\x01\x02", 5, 0);
		for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
			answer_commands();
			syz_emit_vhci((long)events[i], 3 + events[i][2]);
		}
		answer_commands();
	}
	close(sock);
}
