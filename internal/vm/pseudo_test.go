package vm_test

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/prog"
)

const (
	getIndex = "0x8933"
	// RTM_NEWLINK of a dummy device called "x", and RTM_GETLINK of lo.
	newLink = `"38000000100001040000000000000000000000000000000000000000000000000600030078000000100012000900010064756d6d79000000"`
	getLink = `"2000000012000100000000000000000000000000010000000000000000000000"`
)

func imageText(image []byte) string {
	return `&AUTO="$` + base64.StdEncoding.EncodeToString(prog.Deflate(image)) + `"`
}

// ext4Image has a file "greeting".
func ext4Image(t testing.TB) []byte {
	t.Helper()
	dir := t.TempDir()
	file := filepath.Join(t.TempDir(), "image")
	if err := os.WriteFile(filepath.Join(dir, "greeting"), []byte("hello"), 0o644); err != nil {
		t.Fatal(err)
	}
	// A damaged image can ask for a panic too.
	if out, err := exec.Command("/sbin/mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-e", "panic", "-d", dir, file, "256k").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	image, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func checksum(b []byte) uint16 {
	var sum uint32
	for ; len(b) > 0; b = b[2:] {
		sum += uint32(binary.BigEndian.Uint16(b))
	}
	return ^uint16(sum % 0xffff)
}

// synFrame opens a connection from 172.20.20.187:1 to 172.20.20.170:20000, with the sequence number 0x1000.
func synFrame() string {
	ip := []byte{0x45, 0, 0, 40, 0, 0, 0, 0, 64, 6, 0, 0, 172, 20, 20, 187, 172, 20, 20, 170}
	tcp := []byte{0, 1, 0x4e, 0x20, 0, 0, 0x10, 0, 0, 0, 0, 0, 0x50, 2, 0x10, 0, 0, 0, 0, 0}
	binary.BigEndian.PutUint16(ip[10:], checksum(ip))
	binary.BigEndian.PutUint16(tcp[16:], checksum(append(append([]byte{0, 6, 0, 20}, ip[12:]...), tcp...)))
	return fmt.Sprintf(`"aaaaaaaaaaaaaaaaaaaaaabb0800%x%x"`, ip, tcp)
}

// The first network devices of a boot take seconds on a busy host.
const deviceTimeout = 10 * time.Second

func TestPseudoCalls(t *testing.T) {
	t.Parallel()
	cfg := vmtest.Config(t)
	cfg.ProgramTimeout = deviceTimeout
	m := start(t, cfg)
	t.Run("files", func(t *testing.T) {
		m.expect(t, job.Clean, `r0 = syz_open_dev(&AUTO='/dev/loop#\x00', 0x15, 0x0) # =3
			syz_open_dev(&AUTO='/dev/loop##\x00', 0x15, 0x0) # ENOENT
			r1 = syz_open_dev$number(0xc, 0x1, 0x5) # =4
			read(r1, &AUTO=""/2, AUTO) # =2
			r2 = syz_open_procfs(0x0, &AUTO='status\x00')
			read(r2, &AUTO=""/5, AUTO) # 'Name:
			r3 = open(&AUTO='/dev/ptmx\x00', 0x2, 0x0)
			ioctl$int(r3, 0x40045431, &AUTO=0x0)
			r4 = syz_open_pts(r3, 0x102)
			write(r4, &AUTO='hi', AUTO) # =2
			read(r3, &AUTO=""/2, AUTO) # any 'hi
			syz_open_pts(r0, 0x0) # EINVAL
			syz_memcpy_off(0x1000, 0x0, 0x2000, 0x0, 0x8) # EFAULT`)
	})
	t.Run("processes", func(t *testing.T) {
		// CLONE_VM is left out, and the stack is none.
		m.expect(t, job.Retired, `r0 = syz_clone(0x111, 0x1000, 0x10, 0x0, 0x0, 0x0)
			wait4(r0, 0x0, 0x1, 0x0) # =0
			r1 = syz_clone3(&AUTO=[0x100, 0x0, 0x0, 0x0, 0x11, 0x0, 0x0, 0x0], AUTO)
			nanosleep$patient(&AUTO=[0x0, 0x11e1a300], 0x0)
			wait4(r1, 0x0, 0x1, 0x0)
			wait4(r1, 0x0, 0x1, 0x0) # ECHILD`)
	})
	t.Run("netlink", func(t *testing.T) {
		m.expect(t, job.Clean, `syz_genetlink_get_family_id(&AUTO='nlctrl\x00', 0xffffffffffffffff) # =0x10
			r0 = syz_init_net_socket(0x10, 0x3, 0x10) # =3
			syz_genetlink_get_family_id(&AUTO='nlctrl\x00', r0) # =0x10
			syz_genetlink_get_family_id(&AUTO='nothing\x00', r0) # ENOENT
			syz_init_net_socket(0x10, 0x3, 0x0) # EAFNOSUPPORT
			r1 = socket(0x2, 0x2, 0x0)
			ioctl$interface(r1, `+getIndex+`, &AUTO='syz_tun'/40)`)
	})
	t.Run("packets", func(t *testing.T) {
		text := `r0 = socket(0x2, 0x1, 0x0)
			bind(r0, &AUTO="02004e20000000000000000000000000", AUTO)
			listen(r0, 0x1)
			syz_extract_tcp_res(&AUTO, 0x0, 0x0) # EAGAIN
			syz_emit_ethernet(AUTO, &AUTO=` + synFrame() + `) # =54
			syz_extract_tcp_res(&AUTO, 0x0, 0x2)
			syz_emit_ethernet(AUTO, &AUTO=` + synFrame() + `)`
		// The second time, the answer that the first left unread is gone.
		for range 2 {
			if r := m.expect(t, job.Clean, text); !t.Failed() && binary.BigEndian.Uint32(r.Calls[5].Output[0][4:]) != 0x1003 {
				t.Errorf("the numbers are %x", r.Calls[5].Output)
			}
		}
	})
	t.Run("io_uring", func(t *testing.T) {
		// The entries are IORING_OP_NOP, and IORING_OP_FSYNC of descriptor -1.
		text := `r0 = syz_io_uring_setup(0x4, &AUTO, &AUTO=<r1=>0x0, &AUTO=<r2=>0x0, &AUTO=<r3=>0x0)
			syz_io_uring_complete(r1, r2) # EAGAIN
			syz_io_uring_submit(r1, r2, r3, &AUTO=""/64)
			io_uring_enter(r0, 0x1, 0x1, 0x1, 0x0, 0x0) # =1
			syz_io_uring_complete(r1, r2) # =0
			syz_io_uring_run(r0, &AUTO="16000000ffffffff"/64, 0x1, 0x1, 0x1) # =1
			syz_io_uring_complete(r1, r2) # EBADF
			syz_io_uring_modify_offsets(r1, r2, 0x50, 0x0)
			syz_io_uring_complete(r1, r2) # =0
			syz_io_uring_submit(r1, 0x1000, r3, &AUTO=""/64) # EFAULT`
		first, again := m.expect(t, job.Clean, text), m.expect(t, job.Clean, text)
		if !t.Failed() && string(first.Calls[0].Output[2]) != string(again.Calls[0].Output[2]) {
			t.Error("the first ring is still mapped")
		}
	})
	t.Run("images", func(t *testing.T) {
		image := ext4Image(t)
		mount := `syz_mount_image(&AUTO='ext4\x00', &AUTO='./m\x00', 0x0, &AUTO='\x00', 0x1, AUTO, `
		// More often than there are loop devices.
		for range 9 {
			m.expect(t, job.Retired, mount+imageText(image)+`) # =3
				r0 = open(&AUTO='greeting\x00', 0x2, 0x0)
				read(r0, &AUTO=""/5, AUTO) # 'hello
				write(r0, &AUTO='more', AUTO)`)
		}
		m.expect(t, job.Clean, `open(&AUTO='/dev/loop8\x00', 0x0, 0x0) # ENOENT`)
		image[strings.Index(string(image), "greeting")]++
		m.expect(t, job.Retired, mount+imageText(image)+`)
			open(&AUTO='greeting\x00', 0x2, 0x0) # EBADMSG`)
		m.expect(t, job.Retired, mount+imageText(make([]byte, 8192))+`) # EINVAL`)
		m.expect(t, job.Retired, mount+imageText(append(image, make([]byte, 20<<20)...))+`) # =3`)

		disk := make([]byte, 4096)
		copy(disk[446:], "\x00\x00\x00\x00\x83\x00\x00\x00\x01\x00\x00\x00\x02")
		copy(disk[510:], "\x55\xaafirst")
		m.expect(t, job.Clean, `syz_read_part_table(AUTO, `+imageText(disk)+`)
			r0 = open(&AUTO='./file0\x00', 0x0, 0x0)
			read(r0, &AUTO=""/5, AUTO) # 'first`)
		m.expect(t, job.Clean, `open(&AUTO='/dev/loop0p1\x00', 0x0, 0x0) # ENOENT`)
	})
	t.Run("devtmpfs", func(t *testing.T) {
		m.expect(t, job.Retired, `mount(&AUTO='none\x00', &AUTO='.\x00', &AUTO='devtmpfs\x00', 0x0, 0x0) # refused`)
	})
	t.Run("no controller", func(t *testing.T) {
		m.expect(t, job.Clean, `syz_emit_vhci(&AUTO="04", AUTO) # ENODEV`)
	})
	t.Run("the network is replaced only if it has changed", func(t *testing.T) {
		send := func(request string) string {
			return "r0 = socket(0x10, 0x3, 0x0)\nwrite(r0, &AUTO=" + request + ", AUTO)\n"
		}
		ask := func(name, want string) string {
			return fmt.Sprintf("r1 = socket(0x2, 0x2, 0x0)\nioctl$interface(r1, %s, &AUTO='%s'/40) # %s\n", getIndex, name, want)
		}
		m.expect(t, job.Retired, send(newLink)+ask("x", ""))
		m.expect(t, job.Clean, send(getLink)+ask("x", "ENODEV"))
		// A device is made, with those that it needs, once a string names it.
		m.expect(t, job.Clean, ask("vlan0", "ENODEV"))
		r := m.expect(t, job.Clean, "open(&AUTO='vlan0\\x00', 0x0, 0x0) # ENOENT\nopen(&AUTO='bridge_slave_1\\x00', 0x0, 0x0) # ENOENT\n"+
			ask("vlan0", "")+ask("veth1_vlan", "")+ask("dummy0", "ENODEV")+
			`r2 = syz_open_procfs(0x0, &AUTO='net/if_inet6\x00')
			read(r2, &AUTO=""/1024, AUTO)`)
		// Each namespace lists its addresses in a random order.
		if !t.Failed() && !regexp.MustCompile(`(?m)^fe80.* vlan0$`).Match(r.Calls[len(r.Calls)-1].Output[0]) {
			t.Errorf("vlan0 has no link-local address in %q", r.Calls[len(r.Calls)-1].Output)
		}
		m.expect(t, job.Clean, ask("bridge0", "")+ask("veth1_to_bridge", ""))
	})
}

func TestSandboxes(t *testing.T) {
	t.Parallel()
	const common = `
		open(&AUTO='./file\x00', 0x42, 0x0)
		mq_open(&AUTO='queue\x00', 0xc2, 0x0, 0x0)
		pause() # blocked EINTR
		getpid() (async)
		syz_emit_ethernet(AUTO, &AUTO="aaaaaaaaaaaaaaaaaaaaaabb0800") # =14
		mknod(&AUTO='./null\x00', 0x2000, 0x103) # EPERM`
	const mount = `mount(&AUTO='none\x00', &AUTO='.\x00', &AUTO='tmpfs\x00', 0x0, 0x0)`
	for sandbox, programs := range map[job.Sandbox][2]string{
		job.Setuid:    {"getuid() # =65534\nsetuid(0x0) # EPERM\nsocket(0x11, 0x3, 0x0) # EPERM", mount + " # EPERM"},
		job.Namespace: {"getuid() # =0\nsocket(0x11, 0x3, 0x0)\nsyz_init_net_socket(0x10, 0x3, 0x10) # EPERM", mount},
	} {
		t.Run(sandbox.String(), func(t *testing.T) {
			cfg := vmtest.Config(t)
			cfg.Sandbox, cfg.ProgramTimeout = sandbox, deviceTimeout
			m := start(t, cfg)
			for range 2 {
				m.expect(t, job.Clean, programs[0]+common)
				m.expect(t, job.Clean, programs[0]+common)
				m.expect(t, job.Retired, programs[1])
			}
			changed := map[job.Sandbox]job.Ending{job.Setuid: job.Clean, job.Namespace: job.Retired}[sandbox]
			for range 2 {
				m.expect(t, changed, "r0 = socket(0x10, 0x3, 0x0)\nwrite(r0, &AUTO="+newLink+", AUTO)")
			}
		})
	}
}

func TestBluetoothHasRemoteCoverage(t *testing.T) {
	t.Parallel()
	cfg := vmtest.Config(t)
	var err error
	if cfg.Modules, err = cfg.Kernel.Modules(t.Context(), []string{"hci_vhci"}, nil); err != nil {
		t.Fatal(err)
	}
	m := start(t, cfg)
	// The two events differ only in what the kernel's thread does: one ends a connection, and one names none.
	for range 2 {
		r := m.expect(t, job.Clean, `r0 = syz_init_net_socket(0x1f, 0x3, 0x1)
			ioctl$interface(r0, 0x800448d4, &AUTO="00000200"/40) # x00000200
			syz_emit_vhci(&AUTO="04050400070013", AUTO) # =7
			syz_emit_vhci(&AUTO="04050400070013", AUTO)
			syz_emit_vhci(&AUTO="04050400c80013", AUTO)
			ioctl$interface(r0, 0x800448d4, &AUTO="00000200"/40) # x00000100c900`, fresh)
		if none, ended := cover.Blocks(r.Calls[3].Trace), cover.Blocks(r.Calls[4].Trace); len(ended) < len(none)+100 {
			t.Errorf("the events reached %d and %d blocks", len(none), len(ended))
		}
	}
}
