package calls_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/syzlang"
)

const pattern = "/sys/**/loop?/*able:/proc/sys/kernel/os*:-/sys/**/loop[1-9]/*:/sys/**/kcov"

const probed = `
resource try_radio[fd]

syz_open_dev$try_loop(path ptr[in, string["/dev/loop#"]], id intptr, flags const[0]) fd
syz_open_dev$try_serial(path ptr[in, string["/dev/ttyS#"]], id intptr, flags const[0x800]) fd
syz_open_dev$try_radio(path ptr[in, string["/dev/radio#"]], id intptr, flags const[0]) try_radio
syz_open_dev$try_null(kind const[0xc], major const[1], minor intptr[3:5]) fd
syz_open_dev$try_tape(kind const[0xc], major const[9], minor intptr[0:1]) fd
syz_genetlink_get_family_id$try_ctrl(name ptr[in, string["nlctrl"]], f fd)
syz_genetlink_get_family_id$try_none(name ptr[in, string["none"]], f fd)
syz_init_net_socket$try_nfc(family const[39], type const[3], protocol const[0]) fd
syz_mount_image$try_ext4(type ptr[in, string["ext4"]], dir ptr[in, filename], flags const[0], options ptr[in, string], enter bool8, size len[image], image ptr[in, compressed_image]) (no_generate, no_minimize)
syz_mount_image$try_xfs(type ptr[in, string["xfs"]], dir ptr[in, filename], flags const[0], options ptr[in, string], enter bool8, size len[image], image ptr[in, compressed_image]) (no_generate, no_minimize)
syz_emit_vhci$try_it(packet buffer[in], size len[packet])
syz_usb_connect$try_it(speed int32)
openat$try_glob(dir const[0], path ptr[in, glob["` + pattern + `"]], flags const[0]) fd
bind$try_it(f fd, address ptr[in, try_address], size len[address])

try_address [
	port	int16
	radio	try_radio
]
`

func TestProbeOfARealKernel(t *testing.T) {
	target, err := syzlang.Load(descriptions.Source(), syzlang.Source{Name: "test", FS: fstest.MapFS{"a.txt": {Data: []byte(probed)}}})
	if err != nil {
		t.Fatal(err)
	}
	choice, err := calls.Choose(target, []string{"*$try_*"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	pool, err := vm.NewPool(t.Context(), vmtest.Config(t))
	if err != nil {
		t.Fatal(err)
	}
	if err := job.Serve(t.Context(), pool, func(ctx context.Context, s *job.Session) (err error) {
		choice, err = choice.Probe(ctx, s)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	// One missing device does not disable bind.
	want := map[string]string{
		"syz_open_dev$try_radio": "/dev/radio#: no such file", "syz_open_dev$try_tape": "its device: no such file",
		"syz_genetlink_get_family_id$try_none": "netlink family", "syz_init_net_socket$try_nfc": "kind of socket",
		"syz_mount_image$try_xfs": "file system", "syz_emit_vhci$try_it": "device", "syz_usb_connect$try_it": "USB",
	}
	if !maps.EqualFunc(choice.Dropped, want, strings.Contains) {
		t.Errorf("dropped %q", choice.Dropped)
	}
	files := []string{"/proc/sys/kernel/osrelease", "/proc/sys/kernel/ostype", "/sys/devices/virtual/block/loop0/removable"}
	if got := choice.Files[pattern]; !slices.Equal(got, files) {
		t.Errorf("the glob has %q", got)
	}
}

func TestCloseAloneGetsSomethingToClose(t *testing.T) {
	target, err := syzlang.Load(descriptions.Source())
	if err != nil {
		t.Fatal(err)
	}
	choice, err := calls.Choose(target, []string{"close"}, nil)
	if err != nil || choice.Added["openat"] != "fd" || !slices.Contains(choice.Enabled, target.Call("openat")) {
		t.Errorf("added %v: %v", choice.Added, err)
	}
}
