package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/quern-fuzz/quern/internal/userinput"
)

func load(t *testing.T, dir, text string) (Config, error) {
	t.Helper()
	path := filepath.Join(dir, DefaultFile)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	read, err := Read(path)
	if err != nil {
		t.Fatal(err)
	}
	return Decode(path, read)
}

func TestLoad(t *testing.T) {
	const text = `# A comment.
kernel = "linux"
workdir = "/var/quern"
descriptions = ["builtin", "mine"]
duration = "1h30m"
vms = 3
modules = ["null_blk name=a/b", "mine.ko to=/a//b", "drivers/mine"]
bench_file = "bench.json"

[vm]
disk = "disk.img"
qemu = "qemu-kvm"
memory_mb = 2048
program_timeout = "500ms"
`
	dir := t.TempDir()
	want := Config{
		Kernel: filepath.Join(dir, "linux"), Workdir: "/var/quern", Descriptions: []string{"builtin", filepath.Join(dir, "mine")},
		Duration: Duration{90 * time.Minute}, VMs: 3, BenchFile: filepath.Join(dir, "bench.json"),
		Modules: []string{"null_blk name=a/b", filepath.Join(dir, "mine.ko") + " to=/a//b", filepath.Join(dir, "drivers/mine")},
		VM:      VM{Disk: filepath.Join(dir, "disk.img"), QEMU: "qemu-kvm", MemoryMB: 2048, ProgramTimeout: Duration{500 * time.Millisecond}},
	}
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"plain": text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "BOM": "\ufeff" + text, "UTF-16": wide,
		"no last newline": strings.TrimSpace(text),
	} {
		if got, err := load(t, dir, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestLoadNamesTheFault(t *testing.T) {
	dir := t.TempDir()
	for text, want := range map[string]string{
		"vms = 1\nkernal = 'a'":     `quern.toml:2:1: unknown key "kernal"`,
		"a = 1\r\n[vm]\r\ncpu = 1":  `quern.toml:3:1: unknown key "vm.cpu"`,
		"\ufeff[machine]\ncpus = 1": `unknown key "machine"`,
		"vms = 'two'":               "quern.toml:1:7: ",
		"vms = -1":                  "quern.toml:1:7: ",
		"vms = 1\nvms = 2":          "vms",
		"duration = 90":             `"90" is not a length of time`,
		"duration = '-1s'":          `"-1s" is not a length of time`,
		"kernel = linux":            "quern.toml:1:10: ",
	} {
		if _, err := load(t, dir, text); !userinput.IsBad(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want bad input with %q", text, err, want)
		}
	}
	for _, path := range []string{dir, filepath.Join(dir, "missing")} {
		if _, err := Read(path); !userinput.IsBad(err) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
