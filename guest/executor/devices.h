// The network devices that programs expect. The form is that of setup.h.
#pragma once

#include <arpa/inet.h> // htonl htons ntohl IPPROTO_TCP
#include <errno.h> // errno ENODEV
#include <linux/if_tun.h> // TUNSETIFF
#include <linux/rtnetlink.h> // nlmsghdr rtattr ifinfomsg NETLINK_ROUTE
#include <string.h> // memcpy memmove memset strcmp strlen

#include "setup.h"

struct request {
	struct nlmsghdr header;
	char body[240];
};

static inline void *add_bytes(struct request *request, const void *bytes, size_t size)
{
	char *at = request->body + request->header.nlmsg_len - sizeof(request->header);

	request->header.nlmsg_len += NLMSG_ALIGN(size);
	return memcpy(at, bytes, size);
}

static inline void begin_request(struct request *request, int type, int flags, const void *fixed, size_t size)
{
	memset(request, 0, sizeof(*request));
	request->header.nlmsg_len = sizeof(request->header);
	request->header.nlmsg_type = type;
	request->header.nlmsg_flags = NLM_F_REQUEST | flags;
	add_bytes(request, fixed, size);
}

static inline struct rtattr *add_attribute(struct request *request, int type, const void *value, size_t size)
{
	struct rtattr *attribute = add_bytes(request, &(struct rtattr){ RTA_LENGTH(size), type }, sizeof(*attribute));

	add_bytes(request, value, size);
	return attribute;
}

/* Makes an attribute enclose all that were added after it. */
static inline void end_nest(struct request *request, struct rtattr *nest)
{
	nest->rta_len = (char *)request + request->header.nlmsg_len - (char *)nest;
}

/* The kernel does the work before send returns. It answers only errors, and nobody reads those. */
static inline void send_request(int sock, const struct request *request)
{
	send(sock, request, request->header.nlmsg_len, 0);
}

/* Gives a device 172.20.20.HOST/24 and fe80::HOST/120. */
static inline void add_addresses(int sock, int index, uint8_t host)
{
	const uint8_t v4[4] = { 172, 20, 20, host }, v6[16] = { 0xfe, 0x80, [15] = host };
	struct request request;

	for (int six = 0; six < 2; six++) {
		struct ifaddrmsg address = { six ? AF_INET6 : AF_INET, six ? 120 : 24, IFA_F_NODAD, 0, index };

		begin_request(&request, RTM_NEWADDR, NLM_F_CREATE, &address, sizeof(address));
		add_attribute(&request, IFA_LOCAL, six ? v6 : v4, six ? sizeof(v6) : sizeof(v4));
		send_request(sock, &request);
	}
}

static inline void bring_up(int sock, int index, uint8_t host, int master)
{
	const uint8_t mac[6] = { 0xaa, 0xaa, 0xaa, 0xaa, 0xaa, host };
	struct ifinfomsg link = { .ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP };
	struct request request;

	/* Apart, since a device that has no Ethernet address refuses one. */
	begin_request(&request, RTM_SETLINK, 0, &(struct ifinfomsg){ .ifi_index = index }, sizeof(link));
	add_attribute(&request, IFLA_ADDRESS, mac, sizeof(mac));
	if (master)
		add_attribute(&request, IFLA_MASTER, &master, sizeof(master));
	send_request(sock, &request);
	begin_request(&request, RTM_SETLINK, 0, &link, sizeof(link));
	send_request(sock, &request);
	add_addresses(sock, index, host);
}

/* Returns a socket to configure devices that make no traffic by themselves. */
static inline int prepare_for_devices(void)
{
	set_sysctl("net/ipv6/conf/default/accept_dad", "0");
	set_sysctl("net/ipv6/conf/default/router_solicitations", "0");
	set_sysctl("net/ipv6/conf/default/addr_gen_mode", "1");
	return socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
}

/* syz_tun is 172.20.20.170 and fe80::aa. Its other end, TAP_FD, plays 172.20.20.187 and fe80::bb. */
static inline void add_tap(void)
{
	const uint8_t v4[4] = { 172, 20, 20, 0xbb }, v6[16] = { 0xfe, 0x80, [15] = 0xbb };
	const uint8_t mac[6] = { 0xaa, 0xaa, 0xaa, 0xaa, 0xaa, 0xbb };
	struct ifreq tap = { .ifr_name = "syz_tun", .ifr_flags = IFF_TAP | IFF_NO_PI };
	struct request request;
	int sock = prepare_for_devices(), index;

	if (!move_fd(open("/dev/net/tun", O_RDWR | O_NONBLOCK), TAP_FD) || ioctl(TAP_FD, TUNSETIFF, &tap) < 0) {
		close(TAP_FD);
		close(sock);
		return;
	}
	ioctl(sock, SIOCGIFINDEX, &tap);
	index = tap.ifr_ifindex;
	bring_up(sock, index, 0xaa, 0);
	for (int six = 0; six < 2; six++) {
		struct ndmsg peer = { .ndm_family = six ? AF_INET6 : AF_INET, .ndm_ifindex = index, .ndm_state = NUD_PERMANENT };

		begin_request(&request, RTM_NEWNEIGH, NLM_F_CREATE, &peer, sizeof(peer));
		add_attribute(&request, NDA_DST, six ? v6 : v4, six ? sizeof(v6) : sizeof(v4));
		add_attribute(&request, NDA_LLADDR, mac, sizeof(mac));
		send_request(sock, &request);
	}
	close(sock);
}

struct device {
	const char *name, *kind;
	/* The other end of a veth, which comes next in the table, or the device that this one rides on. */
	const char *link;
	const char *master;
};

/* The nth has the index 100 + n, and the host number 10 + n. A device with no kind comes with the one before. */
static const struct device devices[] = {
	{ "bridge0", "bridge", NULL, NULL },
	{ "dummy0", "dummy", NULL, NULL },
	{ "veth0", "veth", "veth1", NULL },
	{ "veth1", NULL, NULL, NULL },
	{ "veth0_to_bridge", "veth", "bridge_slave_0", NULL },
	{ "bridge_slave_0", NULL, NULL, "bridge0" },
	{ "veth1_to_bridge", "veth", "bridge_slave_1", NULL },
	{ "bridge_slave_1", NULL, NULL, "bridge0" },
	{ "veth0_vlan", "veth", "veth1_vlan", NULL },
	{ "veth1_vlan", NULL, NULL, NULL },
	{ "vlan0", "vlan", "veth0_vlan", NULL },
	{ "vlan1", "vlan", "veth0_vlan", NULL },
	{ "macvlan0", "macvlan", "veth1_vlan", NULL },
	{ "macvlan1", "macvlan", "veth1_vlan", NULL },
	{ "ipvlan0", "ipvlan", "veth0_vlan", NULL },
	{ "ipvlan1", "ipvlan", "veth0_vlan", NULL },
	{ "veth0_macvtap", "veth", "veth1_macvtap", NULL },
	{ "veth1_macvtap", NULL, NULL, NULL },
	{ "macvtap0", "macvtap", "veth0_macvtap", NULL },
	{ "macsec0", "macsec", "veth1_macvtap", NULL },
	{ "bond0", "bond", NULL, NULL },
	{ "veth0_to_bond", "veth", "bond_slave_0", NULL },
	{ "bond_slave_0", NULL, NULL, "bond0" },
	{ "team0", "team", NULL, NULL },
	{ "veth0_to_team", "veth", "team_slave_0", NULL },
	{ "team_slave_0", NULL, NULL, "team0" },
	{ "batadv0", "batadv", NULL, NULL },
	{ "veth0_to_batadv", "veth", "batadv_slave_0", NULL },
	{ "batadv_slave_0", NULL, NULL, "batadv0" },
	{ "vcan0", "vcan", NULL, NULL },
	{ "ip6gretap0", "ip6gretap", NULL, NULL },
	{ "wg0", "wireguard", NULL, NULL },
	{ "wg1", "wireguard", NULL, NULL },
	{ "wg2", "wireguard", NULL, NULL },
};

/* Returns a device's index, or zero if there is no name. */
static inline int index_of(const char *name)
{
	for (size_t n = 0; name && n < ARRAY_SIZE(devices); n++)
		if (!strcmp(devices[n].name, name))
			return 100 + n;
	return 0;
}

static inline bool has_device(int sock, int index)
{
	return ioctl(sock, SIOCGIFNAME, &(struct ifreq){ .ifr_ifindex = index }) == 0;
}

/* Makes a device, after those that it needs, if the kernel has its kind. */
static inline void make_device(int sock, int index)
{
	const struct device *device = &devices[index - 100];
	int link = index_of(device->link), master = index_of(device->master);
	bool pair = link == index + 1;
	uint16_t vlan_id = index - 100;
	struct request request;
	struct rtattr *info, *data, *peer;

	if (has_device(sock, index))
		return;
	if (!device->kind) {
		make_device(sock, index - 1);
		return;
	}
	if (link && !pair)
		make_device(sock, link);
	begin_request(&request, RTM_NEWLINK, NLM_F_CREATE, &(struct ifinfomsg){ .ifi_index = index }, sizeof(struct ifinfomsg));
	add_attribute(&request, IFLA_IFNAME, device->name, strlen(device->name) + 1);
	if (link && !pair)
		add_attribute(&request, IFLA_LINK, &link, sizeof(link));
	info = add_attribute(&request, IFLA_LINKINFO, "", 0);
	add_attribute(&request, IFLA_INFO_KIND, device->kind, strlen(device->kind));
	if (pair || !strcmp(device->kind, "vlan")) {
		data = add_attribute(&request, IFLA_INFO_DATA, "", 0);
		if (pair) {
			/* VETH_INFO_PEER */
			peer = add_attribute(&request, 1, &(struct ifinfomsg){ .ifi_index = link }, sizeof(struct ifinfomsg));
			add_attribute(&request, IFLA_IFNAME, device->link, strlen(device->link) + 1);
			end_nest(&request, peer);
		} else {
			add_attribute(&request, IFLA_VLAN_ID, &vlan_id, sizeof(vlan_id));
		}
		end_nest(&request, data);
	}
	end_nest(&request, info);
	send_request(sock, &request);
	if (!has_device(sock, index))
		return;
	bring_up(sock, index, index - 90, master);
	if (!pair)
		return;
	master = index_of(device[1].master);
	if (master)
		make_device(sock, master);
	bring_up(sock, link, link - 90, master && has_device(sock, master) ? master : 0);
}

static inline void add_device(const char *name)
{
	int sock = prepare_for_devices();

	make_device(sock, index_of(name));
	close(sock);
}
