package descriptions_test

import (
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/syzlang"
)

// cStructs lists, by header, the fixed-size described structs that bear the name of a C struct.
// Those that end in a flexible array are described with room for its elements, and are left out.
var cStructs = map[string][]string{
	"asm/stat.h":              {"stat"},
	"asm/statfs.h":            {"statfs"},
	"linux/aio_abi.h":         {"io_event", "iocb"},
	"linux/bpf.h":             {"bpf_cpumap_val", "bpf_devmap_val", "bpf_map_info"},
	"linux/btf.h":             {"btf_header"},
	"linux/capability.h":      {"vfs_cap_data", "vfs_ns_cap_data"},
	"linux/elf.h":             {"elf64_hdr", "elf64_phdr"},
	"linux/ethtool.h":         {"ethtool_value"},
	"linux/eventpoll.h":       {"epoll_event", "epoll_params"},
	"linux/f2fs.h":            {"f2fs_comp_option", "f2fs_defragment", "f2fs_gc_range", "f2fs_move_range", "f2fs_sectrim_range"},
	"linux/fcntl.h":           {"f_owner_ex", "flock"},
	"linux/fd.h":              {"floppy_drive_params", "floppy_max_errors", "floppy_struct", "format_descr"},
	"linux/fs.h":              {"file_clone_range", "file_dedupe_range_info", "fstrim_range", "fsxattr", "pm_scan_arg", "procmap_query"},
	"linux/futex.h":           {"futex_waitv"},
	"linux/if.h":              {"ifconf"},
	"linux/if_arp.h":          {"arpreq"},
	"linux/if_packet.h":       {"fanout_args", "sockaddr_pkt", "tpacket_req3"},
	"linux/in.h":              {"in_addr", "in_pktinfo", "ip_mreq", "ip_mreq_source", "ip_mreqn", "sockaddr_in"},
	"linux/in6.h":             {"in6_addr"},
	"linux/ipc.h":             {"ipc64_perm"},
	"linux/ipv6.h":            {"in6_ifreq", "in6_pktinfo"},
	"linux/ipv6_route.h":      {"in6_rtmsg"},
	"linux/mman.h":            {"cachestat", "cachestat_range"},
	"linux/mqueue.h":          {"mq_attr"},
	"linux/msg.h":             {"msginfo", "msqid64_ds"},
	"linux/net_tstamp.h":      {"so_timestamping", "sock_txtime"},
	"linux/openat2.h":         {"open_how"},
	"linux/poll.h":            {"pollfd"},
	"linux/posix_acl_xattr.h": {"posix_acl_xattr_entry"},
	"linux/resource.h":        {"rlimit64"},
	"linux/route.h":           {"rtentry"},
	"linux/sched.h":           {"clone_args"},
	"linux/sched/types.h":     {"sched_attr"},
	"linux/sem.h":             {"sembuf", "semid64_ds", "seminfo"},
	"linux/shm.h":             {"shm_info", "shmid64_ds", "shminfo64"},
	"linux/signal.h":          {"sigevent"},
	"linux/stat.h":            {"statx"},
	"linux/tcp.h":             {"tcp_repair_window", "tcp_zerocopy_receive"},
	"linux/termios.h":         {"termio", "termios", "termios2", "winsize"},
	"linux/time.h":            {"itimerspec", "timespec", "timeval"},
	"linux/utime.h":           {"utimbuf"},
	"linux/btrfs.h": {
		"btrfs_ioctl_defrag_range_args", "btrfs_ioctl_dev_info_args", "btrfs_ioctl_encoded_io_args",
		"btrfs_ioctl_fs_info_args", "btrfs_ioctl_get_dev_stats", "btrfs_ioctl_ino_lookup_args",
		"btrfs_ioctl_ino_path_args", "btrfs_ioctl_logical_ino_args", "btrfs_ioctl_qgroup_assign_args",
		"btrfs_ioctl_qgroup_create_args", "btrfs_ioctl_qgroup_limit_args", "btrfs_ioctl_scrub_args",
		"btrfs_ioctl_search_args", "btrfs_ioctl_search_key",
	},
}

// recentStructs came after Linux 6.1, and are checked only where the host's headers have them.
var recentStructs = map[string]bool{
	"cachestat":       true,
	"cachestat_range": true,
	"epoll_params":    true,
	"pm_scan_arg":     true,
	"procmap_query":   true,
}

func load(t *testing.T) *syzlang.Target {
	t.Helper()
	target, err := syzlang.Load(descriptions.Source())
	if err != nil {
		t.Fatal(err)
	}
	return target
}

func TestNoWarnings(t *testing.T) {
	for _, warning := range load(t).Warnings {
		t.Error(warning)
	}
}

func TestEveryCallIsPresent(t *testing.T) {
	target := load(t)
	if len(target.Calls) == 0 {
		t.Error("the embedded set has no calls")
	}
	for name, reason := range target.Absent {
		t.Errorf("%s is absent: %s", name, reason)
	}
}

func TestSizesMatchKernelHeaders(t *testing.T) {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		t.Skip("the descriptions are for x86-64 Linux")
	}
	if _, err := exec.LookPath("cc"); err != nil {
		t.Skip("no C compiler")
	}
	shapes := reachableShapes(load(t))
	for header, names := range cStructs {
		t.Run(header, func(t *testing.T) {
			source := fmt.Sprintf("#include <%s>\n", header)
			declared := cc(t, source, "-E")
			for _, name := range names {
				shape := shapes[name]
				switch {
				case shape == nil || shape.Varlen:
					t.Errorf("no call uses a fixed-size %s", name)
				case recentStructs[name] && !regexp.MustCompile(`struct\s+`+name+`\s*\{`).MatchString(declared):
					t.Logf("the host's headers predate struct %s", name)
				default:
					source += fmt.Sprintf("_Static_assert(sizeof(struct %s) == %d, \"described as %[2]d bytes\");\n",
						name, shape.Size)
				}
			}
			cc(t, source, "-fsyntax-only")
		})
	}
}

func cc(t *testing.T, source, mode string) string {
	t.Helper()
	cmd := exec.Command("cc", mode, "-x", "c", "-")
	cmd.Stdin = strings.NewReader(source)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("cc: %v\n%s\n%s", err, out, source)
	}
	return string(out)
}

// reachableShapes returns, by name, the structs and unions that the calls' arguments lead to.
func reachableShapes(target *syzlang.Target) map[string]*syzlang.Shape {
	shapes := map[string]*syzlang.Shape{}
	seen := map[syzlang.Type]bool{}
	var visit func(syzlang.Type)
	visitAll := func(fields []syzlang.Field) {
		for _, field := range fields {
			visit(field.Type)
		}
	}
	visit = func(typ syzlang.Type) {
		if seen[typ] {
			return
		}
		seen[typ] = true
		switch typ := typ.(type) {
		case *syzlang.Ptr:
			visit(typ.Elem)
		case *syzlang.Array:
			visit(typ.Elem)
		case *syzlang.Struct:
			shapes[typ.Name] = typ.Info()
			visitAll(typ.Fields)
		case *syzlang.Union:
			shapes[typ.Name] = typ.Info()
			visitAll(typ.Fields)
		}
	}
	for _, call := range target.Calls {
		visitAll(call.Args)
	}
	return shapes
}
