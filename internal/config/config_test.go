package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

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

const whole = `# A comment.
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

func TestLoad(t *testing.T) {
	const text = whole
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

// decodeAny fails unless the text is refused by name, or has paths that mean the same from any directory.
func decodeAny(t rapid.TB, text string) {
	cfg, err := Decode("any.toml", []byte(text))
	if err != nil && (!userinput.IsBad(err) || !strings.HasPrefix(err.Error(), "any.toml:")) {
		t.Fatalf("%q: %v", text, err)
	}
	for _, path := range []string{cfg.Kernel, cfg.Workdir, cfg.BenchFile, cfg.VM.Disk} {
		if path != "" && !filepath.IsAbs(path) || cfg.Duration.Duration < 0 {
			t.Fatalf("%q gives %+v", text, cfg)
		}
	}
}

func TestAnyCutOfAFileIsReadOrRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from := rapid.IntRange(0, len(whole)).Draw(t, "from")
		decodeAny(t, whole[:from]+whole[rapid.IntRange(from, len(whole)).Draw(t, "to"):])
	})
}

func FuzzDecode(f *testing.F) {
	f.Add(whole)
	f.Fuzz(func(t *testing.T, text string) { decodeAny(t, text) })
}
