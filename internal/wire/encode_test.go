package wire

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

var limits = Limits{CPUs: 2, Timeout: time.Second}

func parse(t *testing.T, lines ...string) *prog.Prog {
	t.Helper()
	target, err := syzlang.Load(syzlang.Source{Name: "testdata", FS: os.DirFS("testdata")})
	if err != nil {
		t.Fatal(err)
	}
	p, err := prog.Parse(target, "p", []byte(strings.Join(lines, "\n")))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func encode(t *testing.T, j *job.Job) *Encoded {
	t.Helper()
	e := &Encoded{}
	if err := e.Encode(j, limits); err != nil {
		t.Fatal(err)
	}
	return e
}

func callAt(b []byte, i int) []byte { return b[int(le.Uint32(b[jobCallsAt:]))+i*callSize:] }

// listing spells a call as the executor would read it.
func listing(b []byte, i int) []string {
	call := callAt(b, i)
	ops := b[le.Uint32(call[callOpsAt:]):]
	var lines []string
	list := func(count uint32) {
		for range count {
			kind, format, slot, addr, size := opKind(ops[0]), ops[1], le.Uint16(ops[2:]), le.Uint32(ops[4:]), le.Uint32(ops[8:])
			ops = ops[opSize:]
			line := fmt.Sprintf("%s %#x/%d", [...]string{"write", "reserve", "to memory", "to argument", "from memory", "capture"}[kind], addr, size)
			switch kind {
			case opWrite:
				line, ops = fmt.Sprintf("%s %x", line, ops[:size]), ops[(size+7)&^7:]
			case opCapture:
				ops = ops[(size+7)&^7:]
			case opVarToMem, opVarToArg:
				line, ops = fmt.Sprintf("%s v%d/%d+%d format %d", line, slot, le.Uint64(ops), le.Uint64(ops[8:]), format), ops[16:]
			case opMemToVar:
				line = fmt.Sprintf("%s v%d", line, slot)
			}
			lines = append(lines, line)
		}
	}
	list(le.Uint32(call[callOpsBefore:]))
	line := fmt.Sprintf("call %d(%#x, %#x)", le.Uint32(call[callNumber:]), le.Uint64(call), le.Uint64(call[8:]))
	if slot := le.Uint16(call[callRetVar:]); slot != none {
		line += fmt.Sprintf(" v%d", slot)
	}
	lines = append(lines, line)
	list(le.Uint32(call[callOpsAfter:]))
	return lines
}

func TestEncodeCalls(t *testing.T) {
	for name, c := range map[string]struct{ program, want []string }{
		"scalars": {
			[]string{`ioctl$scalars(&(0x7f0000000040)={0x1, 0x2030405, 0x16, 0x789, 0xab}, 0x1234)`},
			[]string{
				fmt.Sprintf("write 0x40/28 01000000020304059678%x", "0x00000000000000ab"),
				"call 16(0x200000000040, 0x3412)",
			},
		},
		"pointers": {
			[]string{`ioctl$nested(&(0x7f0000000000)={0x2, &(0x7f0000001000)="beef"})`, `ioctl$nested(0xfffffffffffffffe)`},
			[]string{
				"write 0x0/16 02000000000000000010000000200000", "write 0x1000/2 beef", "call 16(0x200000000000, 0x0)",
				"call 16(0x9999999999999999, 0x0)",
			},
		},
		"variables": {
			[]string{
				`pipe(&(0x7f0000000010)=[0x0, <r0=>0x0])`,
				`r1 = ioctl$port()`,
				`ioctl$uses(&(0x7f0000000020)={r0/2+1, r1, r0})`,
				`read(r0, &(0x7f0000000100)=""/4096, 0x1000)`,
			},
			[]string{
				"write 0x10/8 0000000000000000", "call 22(0x200000000010, 0x0)", "from memory 0x14/4 v0",
				"call 16(0x0, 0x0) v1",
				fmt.Sprintf("write 0x20/26 ffffffff0007%x", "18446744073709551615"),
				"to memory 0x20/4 v0/2+1 format 0", "to memory 0x24/2 v1/0+0 format 1", "to memory 0x26/20 v0/0+0 format 2",
				"call 16(0x200000000020, 0x0)",
				"reserve 0x100/4096", "to argument 0x0/4 v0/0+0 format 0", "call 0(0xffffffffffffffff, 0x200000000100)",
			},
		},
		// The header's words add up to 0x1403. The datagram adds 0x11, its length 7, 0x35, 0x102 and 0x300.
		"checksums": {
			[]string{`ioctl$packet(&(0x7f0000000000)={{0x0, 0xa000001, 0xa000002}, {0x35, 0x0, "010203"}})`},
			[]string{"write 0x0/17 ebfc0a0000010a0000020035e7ad010203", "call 16(0x200000000000, 0x0)"},
		},
	} {
		e := encode(t, &job.Job{Prog: parse(t, c.program...)})
		var got []string
		for i := range c.program {
			got = append(got, listing(e.Bytes, i)...)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got\n%s\nwant\n%s", name, strings.Join(got, "\n"), strings.Join(c.want, "\n"))
		}
	}
}

func TestEncodeOptions(t *testing.T) {
	e := encode(t, &job.Job{
		Prog:        parse(t, `ioctl$slow()`, `ioctl$port() (fail_nth: 3)`, `ioctl$port() (async, rerun: 32)`, `ioctl$port()`),
		Sequences:   []job.Sequence{{Calls: 1, CPU: 1}, {Calls: 2}},
		Schedule:    []job.Order{{First: 3, Second: 1}},
		Credentials: &job.Credentials{UID: 5, GID: 6, Capabilities: 7},
		Collect:     job.Comparisons,
		Isolation:   job.FreshWorker,
	})
	b := e.Bytes
	for name, c := range map[string]struct {
		at   []byte
		want []uint16
	}{
		"flags":       {b[jobFlags:], []uint16{flagFresh | flagBarrier}},
		"collect":     {b[jobCollect:], []uint16{1}},
		"timeout":     {b[jobTimeout:], []uint16{3000}},
		"credentials": {b[jobUID:], []uint16{5, 0, 6, 0, 7, 0}},
		"counts":      {b[jobCalls:], []uint16{4, 1, 2}},
		"sequences":   {b[jobSequence:], []uint16{1, 2, 1, 0, 2, 4, 0, 0}},
		"patience":    {callAt(b, 0)[callAfter:], []uint16{none, 0, 0, 300, 0}},
		"fault":       {callAt(b, 1)[callAfter:], []uint16{3, 3, 0, 0, 0}},
		"collision":   {callAt(b, 2)[callAfter:], []uint16{none, 0, 32, 0, 1}},
	} {
		for i, want := range c.want {
			if got := le.Uint16(c.at[2*i:]); got != want {
				t.Errorf("%s: half-word %d is %d, want %d", name, i, got, want)
			}
		}
	}
}

func TestEncodeLeavesNothingOfTheLastJob(t *testing.T) {
	small := &job.Job{Prog: parse(t, `ioctl$scalars(&AUTO={0x1}, 0x0)`)}
	e := encode(t, &job.Job{Prog: parse(t, `r0 = open(&AUTO='a')`, `write(r0, &AUTO="`+strings.Repeat("ff", 999)+`", AUTO)`)})
	if err := e.Encode(small, limits); err != nil || !bytes.Equal(e.Bytes, encode(t, small).Bytes) {
		t.Errorf("got %v and %x", err, e.Bytes)
	}
}

func TestEncodeRefuses(t *testing.T) {
	two := parse(t, `ioctl$port()`, `ioctl$port()`)
	for want, j := range map[string]*job.Job{
		"call 1 (syz_pseudo): the executor does not have": {Prog: parse(t, `syz_pseudo()`)},
		"call 1 (write): the program's data is larger":    {Prog: parse(t, `write(0x1, &AUTO='a'/2000000, AUTO)`)},
		"call 1 (read): the program's data is larger":     {Prog: parse(t, `read(0x1, &AUTO=""/2000000, AUTO)`), KeepOutput: true},
		"more than the program's 2 calls":                 {Prog: two, Sequences: []job.Sequence{{Calls: 1}, {Calls: 2}}},
		"wants CPU 2":                                     {Prog: two, Sequences: []job.Sequence{{Calls: 1, CPU: 2}}},
		"at most 4 sequences":                             {Prog: two, Sequences: make([]job.Sequence, 5)},
		"orders calls 0 and 2":                            {Prog: two, Schedule: []job.Order{{First: 0, Second: 2}}},
	} {
		if err := new(Encoded).Encode(j, limits); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
