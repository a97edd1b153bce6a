package draft

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/quern-fuzz/quern/internal/extract"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

var base = syzlang.Source{Name: "base", FS: fstest.MapFS{"base.txt": {Data: []byte("resource fd[int32]: -1\nresource pid[int32]")}}}

// fataler is what testing and rapid have in common.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must[T any](value T, err error) func(fataler) T {
	return func(t fataler) T {
		t.Helper()
		if err != nil {
			t.Fatalf("%v", err)
		}
		return value
	}
}

func smallTree(t *testing.T) extract.Tree { return must(extract.OpenTree("testdata/linux"))(t) }

func request(t *testing.T, header string) Request {
	return Request{Header: header, Device: "/dev/toy", Dir: filepath.Join(t.TempDir(), "out"), Base: base}
}

func writeHeader(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "toy.h")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t fataler, dir string) *syzlang.Target {
	return must(syzlang.Load(base, syzlang.Source{Name: dir, FS: os.DirFS(dir)}))(t)
}

func arguments(r *Result) (all []string) {
	for _, c := range r.Commands {
		all = append(all, c.Name+" "+c.Argument)
	}
	return all
}

func argumentOf(target *syzlang.Target, command string) syzlang.Type {
	return target.Call("ioctl$dev_toy_" + command).Args[2].Type.(*syzlang.Ptr).Elem
}

func TestDraftOfEverything(t *testing.T) {
	r := request(t, "testdata/toy/toy.h")
	r.Includes = []string{"testdata/toy/include"}
	result := must(Run(t.Context(), smallTree(t), r))(t)
	if want := []string{
		"TOY_RESET dev_toy_unknown", "TOY_PUT ptr[in, dev_toy_toy_put]", "TOY_INFO ptr[out, dev_toy_toy_info_t]",
		"TOY_BITS ptr[inout, dev_toy_toy_bits]", "TOY_LINES ptr[in, array[dev_toy_toy_line, 2]]", "TOY_WALK ptr[inout, dev_toy_toy_node]",
		"TOY_NAME ptr[out, array[int8, 64]]", "TOY_FIND ptr[in, dev_toy_file_id]", "TOY_LIST ptr[in, dev_toy_toy_list]",
	}; !slices.Equal(arguments(result), want) {
		t.Errorf("commands %q, want %q", arguments(result), want)
	}
	if s := result.Skipped; len(s) != 1 || s[0].Name != "TOY_FOREIGN" || !strings.Contains(s[0].Reason, "incomplete type") {
		t.Errorf("skipped %v", s)
	}
	text := string(must(os.ReadFile(result.File))(t))
	for _, want := range []string{
		"# guess: takes TOY_MODE_*\n\tmode\tflags[dev_toy_toy_put_mode, int32]", "dev_toy_toy_put_mode = TOY_MODE_SLOW, TOY_MODE_FAST\n",
		"dev_toy_toy_put_flags = TOY_PUT_F_SYNC, TOY_PUT_F_KEEP\n", "_form = TOY_SHAPE_ROUND, TOY_SHAPE_SQUARE\n",
		"# guess: a pointer\n\tdata_ptr\tptr64[inout, array[int8]]", "\tdata_len\tlen[data_ptr, int32]", "\tevent_fd\tfd\n",
		"\tname\tdev_toy_text[16]", "\treserved\tarray[const[0, int32], 2]", "int32], 2]\n\tphys_addr\tint64\n\tuser_data\tint64\n",
		"\tport\tint16be\n\tcolor\tflags[dev_toy_toy_color, int32]", "dev_toy_toy_color = TOY_RED, TOY_BLUE\n", "\tlit\tint8[0:1]",
		"\tvalue\tint32\n} [packed]", "\targsz\tbytesize[parent, int32]", "\tcount\tlen[items, int32]\n\titems\tarray[dev_toy_toy_wire]",
		"\tnext\tptr[inout, dev_toy_toy_node, opt]", "\twires\tptr[in, array[dev_toy_toy_wire]]", "\tnum_wires\tlen[wires, int16]",
		"\ttext_len\tint16[0:32]", "define DEV_TOY_TOY_NAME\tTOY_NAME(64)",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the draft lacks %q", want)
		}
	}

	target := load(t, r.Dir)
	if len(target.Calls) != result.Calls || len(target.Absent) > 0 {
		t.Errorf("%d calls, of %d; absent: %v", len(target.Calls), result.Calls, target.Absent)
	}
	if got := target.Call("ioctl$dev_toy_TOY_PUT").Args[1].Type.(*syzlang.Const).Value.Val; got != 0x40407401 {
		t.Errorf("TOY_PUT is %#x", got)
	}
	bits := map[string]uint64{}
	for _, f := range fieldsOf(argumentOf(target, "TOY_BITS")) {
		bits[f.Name] = 8*f.Offset + uint64(f.BitOffset)
	}
	if bits["a"] != 0 || bits["b"] != 5 || bits["c"] != 32 {
		t.Errorf("bitfields at %v", bits)
	}
	if t.Failed() {
		t.Log(text)
	}
}

func TestOldStyleCommands(t *testing.T) {
	r := request(t, "linux/old.h")
	r.Device, r.Name = "/dev/old#", "old"
	result := must(Run(t.Context(), smallTree(t), r))(t)
	want := []string{"OLD_START old_unknown", "OLD_STOP old_unknown", "OLD_TUNE ptr[inout, old_old_setting]", "OLD_SET_FD fd"}
	if !slices.Equal(arguments(result), want) {
		t.Errorf("commands %q, want %q", arguments(result), want)
	}
	text := string(must(os.ReadFile(result.File))(t))
	for _, want := range []string{"include <uapi/linux/old.h>", `syz_open_dev$old(path ptr[in, string["/dev/old#"]]`, "\told_state\tptr[inout, old_old_state]"} {
		if !strings.Contains(text, want) {
			t.Errorf("the draft lacks %q:\n%s", want, text)
		}
	}
}

func TestHeadersAsPeopleSaveThem(t *testing.T) {
	const clean = "struct s {\n\t__u32 flags;\n#define A 1\n\t__u32 parent;\n};\n#define GO \\\n\t_IOW(1, 2, struct s)\n"
	var bodies []string
	for _, text := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")} {
		result := must(Run(t.Context(), smallTree(t), request(t, writeHeader(t, text))))(t)
		_, body, _ := strings.Cut(string(must(os.ReadFile(result.File))(t)), "resource")
		bodies = append(bodies, body)
	}
	if bodies[0] != bodies[1] || !strings.Contains(bodies[0], "dev_toy_s_flags = A\n") {
		t.Errorf("the drafts:\n%s\n%s", bodies[0], bodies[1])
	}
}

func TestBadInputWritesNothing(t *testing.T) {
	const good = "#define GO _IO(1, 2)\n"
	for _, c := range []struct{ header, device, want string }{
		{"\nstruct s { nonsense x; };\n" + good, "/dev/toy", "toy.h:2:"},
		{"#include <gone.h>\n", "/dev/toy", "with -I"},
		{"#define SLOTS 3\n", "/dev/toy", "no ioctl command"},
		{"#define GO _IOW(1, 2, struct gone)\n", "/dev/toy", "none of its commands compiles; GO: "},
		{"\x7fELF\x00", "/dev/toy", "not a text file"},
		{good, "toy", "not an absolute path"},
		{good, `/dev/a"]]) fd`, "not an absolute path"},
		{good, "/dev/a\nb", "not an absolute path"},
	} {
		r := request(t, writeHeader(t, c.header))
		r.Device = c.device
		if _, err := Run(t.Context(), smallTree(t), r); !userinput.IsBad(err) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q for %q: %v, want %q", c.header, c.device, err, c.want)
		}
		if _, err := os.Stat(r.Dir); err == nil {
			t.Errorf("%q for %q: the directory was made", c.header, c.device)
		}
	}
}
