#include "network.h"

#include <stdlib.h>

#include "channel.h"
#include "devices.h"
#include "guard.h"
#include "pseudo.h"

#define STORM_PACKETS 50

_Static_assert(ARRAY_SIZE(devices) <= 64, "a job has a bit for each device");

// The devices that this namespace has been asked for. It outlives the workers.
static uint64_t *furnished;

// Most requests fail or only ask, and a new namespace costs as much as dozens of programs.
static void open_monitor(void)
{
	struct sockaddr_nl groups = {.nl_family = AF_NETLINK, .nl_groups = ~0u};
	if (!move_fd(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_ROUTE), FD_MONITOR))
		return;
	if (bind(FD_MONITOR, (struct sockaddr *)&groups, sizeof(groups)) < 0)
		close(FD_MONITOR);
	// Next hops, bridge VLANs and their like have numbers past the mask.
	for (int group = 33; setsockopt(FD_MONITOR, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, &group, sizeof(group)) == 0;)
		group++;
}

// The kernel may take a second to notice a carrier, unless it is asked about the device.
static void settle(int sock, const char *name)
{
	struct request request;
	begin_request(&request, RTM_GETLINK, 0, &(struct ifinfomsg){0}, sizeof(struct ifinfomsg));
	add_attribute(&request, IFLA_IFNAME, name, strlen(name) + 1);
	send_request(sock, &request);
}

void renew_network(void)
{
	if (!furnished)
		furnished = map_shared(sizeof(*furnished));
	*furnished = 0;
	close(FD_MONITOR);
	close(TAP_FD);
	new_network();
	add_tap();
	int sock = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	settle(sock, "syz_tun");
	close(sock);
	open_monitor();
}

bool network_changed(uint32_t dirt)
{
	if (!(dirt & (DIRT_ANNOUNCED | DIRT_TRAFFIC)))
		return false;
	// Any packet may teach the kernel a neighbour, which is not worth a namespace.
	for (struct nlmsghdr message; recv(FD_MONITOR, &message, sizeof(message), 0) >= 0;)
		if (dirt & DIRT_ANNOUNCED || (message.nlmsg_type != RTM_NEWNEIGH && message.nlmsg_type != RTM_DELNEIGH))
			return true;
	return errno != EAGAIN;
}

static void furnish(uint64_t missing)
{
	int sock = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	for (size_t n = 0; n < COUNT(devices); n++)
		if (missing >> n & 1)
			make_device(sock, index_of(devices[n].name));
	for (size_t n = 0; n < COUNT(devices); n++)
		if (has_device(sock, index_of(devices[n].name)))
			settle(sock, devices[n].name);
	close(sock);
}

static bool may_change_network(const struct call *call)
{
	return (call->number == SYS_socket && (int)call->args[0] == AF_NETLINK) || call->number == SYS_syz_emit_ethernet ||
	       (call->number == SYS_ioctl && (uint32_t)call->args[1] == TUNSETIFF);
}

void prepare_network(struct job *job)
{
	if (job->devices & ~*furnished)
		furnish(job->devices & ~*furnished);
	*furnished |= job->devices;
	bool watched = false;
	for (unsigned i = 0; i < job->calls; i++)
		watched |= may_change_network(&calls_of(job)[i]);
	if (!watched)
		return;
	// What has been announced so far came from the set-up, or from traffic.
	sched_yield();
	for (char byte; recv(FD_MONITOR, &byte, 1, 0) >= 0 || errno == ENOBUFS;)
		;
}

static unsigned long received_packets(void)
{
	char table[4096] = "";
	int fd = openat(FD_PROC, "self/net/softnet_stat", O_RDONLY);
	bool got = read(fd, table, sizeof(table) - 1) > 0;
	close(fd);
	unsigned long total = 0;
	// A line for each CPU.
	for (char *line = got ? table : NULL; line; line = strchr(line + 1, '\n'))
		total += strtoul(line, NULL, 16);
	return total;
}

void end_storm(bool first_look)
{
	static unsigned long seen;
	unsigned long before = seen;
	seen = received_packets();
	// Asking in any other case could leave init waiting for a lock that a real hang holds.
	if (first_look || seen - before < STORM_PACKETS)
		return;
	struct request request;
	uint32_t group = 0;
	begin_request(&request, RTM_NEWLINK, 0, &(struct ifinfomsg){.ifi_change = IFF_UP}, sizeof(struct ifinfomsg));
	add_attribute(&request, IFLA_GROUP, &group, sizeof(group));
	int sock = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	send_request(sock, &request);
	close(sock);
}
