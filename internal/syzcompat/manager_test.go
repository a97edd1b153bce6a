package syzcompat

import (
	"bytes"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/userinput"
)

const managerFile = `# Comments are whole lines.
{
	"target": "linux/amd64", "http": "127.0.0.1:56741", "workdir": "work", "kernel_obj": "/src/linux",
	"image": "disk.img", "sshkey": "id_rsa", "syzkaller": "syz", "procs": 8, "type": "qemu", "hub_key": "secret",
	# "sandbox": "none",
	"sandbox": "namespace", "reproduce": false, "snapshot": false,
	"enable_syscalls": ["open", "ioctl$TUN*"], "disable_syscalls": ["mount"], "suppressions": ["a # b"], "ignores": ["c"],
	"Experimental": {"focus_areas": [{"weight": 1}], "descriptions_mode": "manual"},
	"vm": {
		"count": 4, "cpu": 2, "mem": 2048, "kernel": "/src/linux/arch/x86/boot/bzImage", "cmdline": "root=/dev/sda rw net.ifnames=0 rodata=n",
		"qemu_args": "-enable-kvm -machine q35,accel=tcg --device edu -netdev user,id=n -device e1000,netdev=n"
	}
}
`

func settingsOf(text string) (config.Config, []string, error) {
	m, err := DecodeManager("m.cfg", []byte(text))
	if err != nil {
		return config.Config{}, nil, err
	}
	return m.Config(func(device string) bool { return device == "edu" })
}

func TestManagerConfig(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	write(t, dir, "syz/sys/linux/sys.txt", "")
	want := config.Config{
		Kernel: "/src/linux", Workdir: filepath.Join(dir, "work/quern"), ManagerCorpus: filepath.Join(dir, "work/corpus.db"),
		Descriptions: []string{filepath.Join(dir, "syz/sys/linux")}, VMs: 4, HTTP: "56741", Sandbox: "namespace", ReproShare: new(0.0),
		Calls: []string{"open", "ioctl$TUN*"}, SkipCalls: []string{"mount"}, Suppress: []string{"a # b", "c"},
		VM: config.VM{Accel: "tcg", CPUs: 2, MemoryMB: 2048, Cmdline: "net.ifnames=0 rodata=n", Devices: []string{"edu"}},
	}
	for name, text := range asSaved(managerFile) {
		if name == "quoted" {
			continue
		}
		// Paths count from the current directory, not from the file's.
		m, err := LoadManager(write(t, dir, "configs/m.cfg", text))
		if err != nil || !IsManager(m.JSON) {
			t.Fatalf("%s: %v", name, err)
		}
		got, notes, err := m.Config(func(device string) bool { return device == "edu" })
		if err != nil || !reflect.DeepEqual(got, want) || strings.Contains(strings.Join(notes, ""), "secret") {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
		wantNotes(t, notes, "does not need experimental.descriptions_mode, image, procs, snapshot, sshkey",
			"cannot honour experimental.focus_areas, hub_key", "ignores are taken as suppressions", "vm.cmdline: root=/dev/sda, rw",
			": -machine q35,accel=tcg, -netdev user,id=n, -device e1000,netdev=n")
	}
	if IsManager([]byte("# {\nkernel = 'a'")) {
		t.Error("TOML is taken for a manager's file")
	}
}

func TestManagerKernelsAndTypes(t *testing.T) {
	for text, want := range map[string]struct{ kernel, note string }{
		`{"vm": {"kernel": "/k/arch/x86_64/boot/bzImage"}}`:     {"/k", ""},
		`{"kernel_obj": "/k", "vm": {"kernel": "/boot/image"}}`: {"/k", "not vm.kernel"},
		`{"vm": {"kernel": "/boot/image"}}`:                     {"", "no kernel_obj"},
		`{"kernel_obj": "/k", "type": "gce"}`:                   {"/k", `the type is "gce"`},
		`{"kernel_obj": "/k", "syzkaller": "/missing"}`:         {"/k", "no descriptions in /missing/sys/linux"},
		`{"kernel_obj": "/k", "sandbox": "android"}`:            {"/k", "--sandbox setuid"},
	} {
		got, notes, err := settingsOf(text)
		if all := strings.Join(notes, "\n"); err != nil || got.Kernel != want.kernel || !strings.Contains(all, want.note) || (all == "") != (want.note == "") {
			t.Errorf("%s: got %q, %q, %v", text, got.Kernel, notes, err)
		}
	}
}

func TestManagerNamesTheFault(t *testing.T) {
	for text, want := range map[string]string{
		"# A comment.\n{\n  \"procs\": 1,\n}": "m.cfg:4:1: invalid character '}'",
		"{\n\"vm\": {\"count\": -1}}":         `m.cfg:2:18: "vm.count" takes`,
		`{"enable_syscalls": "open"}`:         `"enable_syscalls" takes`,
		`{"target": "linux/amd64/386"}`:       "only linux/amd64",
		`{"ignores": ["("]}`:                  "m.cfg: ignores: ",
		`{"procs": 1`:                         "m.cfg:1:11: unexpected end",
	} {
		if _, _, err := settingsOf(text); !userinput.IsBad(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzManager(f *testing.F) {
	f.Add(managerFile)
	f.Fuzz(func(t *testing.T, text string) {
		if _, _, err := settingsOf(text); err != nil && !userinput.IsBad(err) {
			t.Errorf("not bad input: %v", err)
		}
	})
}

func TestBenchCutAnywhere(t *testing.T) {
	want := []map[string]uint64{{"coverage": 1, "exec total": 2}, {"coverage": 30, "fuzzing": 6e10}}
	var file bytes.Buffer
	for _, sample := range want {
		if err := WriteBench(&file, sample); err != nil {
			t.Fatal(err)
		}
	}
	for size := range file.Len() + 1 {
		text := file.String()[:size]
		got, err := ReadBench(strings.NewReader(text))
		if whole := strings.Count(text, "}"); err != nil || len(got) != whole || whole > 0 && !reflect.DeepEqual(got, want[:whole]) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	if got, err := ReadBench(strings.NewReader(`{"a": -1} {"a": "b"}`)); len(got) != 1 || got[0]["a"] != 0 || err == nil {
		t.Errorf("got %v, %v", got, err)
	}
}
