package prog_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/prog"
)

func TestComments(t *testing.T) {
	p := parse(t, "# requires: x", "", "#second ", "socket() # EACCES", "# between", "close(1) (async)#blocked", "socket()")
	if want := []string{"requires: x", "second"}; !slices.Equal(p.Comments, want) {
		t.Errorf("leading comments: got %q, want %q", p.Comments, want)
	}
	for i, want := range []string{"EACCES", "blocked", ""} {
		if got := p.Calls[i].Comment; got != want {
			t.Errorf("call %d: got %q, want %q", i, got, want)
		}
	}
	wantText(t, p, "socket()", "close(0x1) (async)", "socket()")
}

// wantRefused checks that neither Parse nor Repair takes the text.
func wantRefused(t *testing.T, text, want string) {
	t.Helper()
	_, parseErr := prog.Parse(target(t), "p", []byte(text))
	_, _, repairErr := prog.Repair(target(t), "p", []byte(text))
	for _, err := range []error{parseErr, repairErr} {
		if !errors.As(err, new(prog.Problem)) || err.Error() != want {
			t.Errorf("%.60q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestSyntaxErrors(t *testing.T) {
	for _, tt := range []struct{ text, want string }{
		{"socket", `p:1:7: want "(", got the end of the line`},
		{"socket()\n\n> close(1", `p:3:10: want "," or ")", got the end of the line`},
		{"socket() x", `p:1:10: want the end of the line, got "x"`},
		{"socket()\x00", `p:1:9: want the end of the line, got "\x00"`},
		{"r0 = (", `p:1:6: want a call, got "("`},
		{"close(-1)", `p:1:7: want a value, got "-"`},
		{"close(é)", `p:1:7: want a value, got "é"`},
		{"close(,)", `p:1:7: want a value, got ","`},
		{"close(0x10000000000000000)", `p:1:7: 0x10000000000000000 is not a 64-bit number`},
		{"close(r0/)", `p:1:10: want a number, got ")"`},
		{"close(<r0>1)", `p:1:10: want "=>", got ">"`},
		{"close(1) (fail_nth: x)", `p:1:21: x is not a 64-bit number`},
		{"pipe(&0x1)", `p:1:7: want "(", got "0"`},
		{"pipe(&AUTO={1])", `p:1:14: want "," or "}", got "]"`},
		{"pipe(&AUTO=ANY[])", `p:1:15: want "=", got "["`},
		{"pipe(&AUTO=@)", `p:1:13: want an option, got ")"`},
		{`open(&AUTO='a, 0)`, `p:1:12: the string does not end`},
		{`open(&AUTO="00, 0)`, `p:1:12: the string does not end`},
		{`open(&AUTO='a\q', 0)`, `p:1:14: malformed escape`},
		{`open(&AUTO='a\x0', 0)`, `p:1:14: malformed escape`},
		{`open(&AUTO='\`, `p:1:13: malformed escape`},
		{`open(&AUTO="abc", 0)`, `p:1:12: the string is not valid hexadecimal`},
		{`ioctl$image(&AUTO="$a")`, `p:1:19: the string is not valid base64`},
		{"r0 = nosuch()", `p:1:6: unknown call nosuch`},
	} {
		wantRefused(t, tt.text, tt.want)
	}
}

func TestAbsentCallSaysWhy(t *testing.T) {
	_, _, err := prog.Repair(target(t), "p", []byte("fcntl$absent(0x0)"))
	if !errors.Is(err, prog.ErrUnknownCall) || !strings.Contains(err.Error(), "MISSING") {
		t.Errorf("got %v", err)
	}
}

// list is a call with a chain of n nodes, whose last field is at depth 2n+1.
func list(n int) string {
	return "ioctl$list(" + strings.Repeat("&AUTO={1, ", n) + "0" + strings.Repeat("}", n) + ")"
}

func TestLimits(t *testing.T) {
	const fullBuffer = "write(1, &AUTO=\"\"/16777216, 0)\n"
	parse(t, strings.Repeat("socket()\n", prog.MaxCalls))
	parse(t, list(prog.MaxDepth/2-1))
	parse(t, fullBuffer+fullBuffer)
	for _, tt := range []struct{ text, want string }{
		{strings.Repeat(" ", prog.MaxText+1), "p:1:1: the text is longer than 8388608 bytes"},
		{strings.Repeat("socket()\n", prog.MaxCalls+1), "p:257:1: more than 256 calls"},
		{"close(" + strings.Repeat("[", 1<<20), "p:1:135: values nest more than 128 deep"},
		{strings.Replace(list(prog.MaxDepth/2), "={1, 0}", "", 1), "p:1:1: values nest more than 128 deep"},
		{"close(" + strings.Repeat("0,", prog.MaxValues+1), "p:1:1048583: more than 524288 values"},
		{"ioctl$tables(&AUTO=[" + strings.Repeat("[],", 1000) + "])", "p:1:1554: more than 524288 values"},
		{`read(1, &AUTO=""/16777217, 0)`, "p:1:15: a buffer of more than 16777216 bytes"},
		{fullBuffer + fullBuffer + "write(1, &AUTO='a', 0)", "p:3:16: more than 33554432 bytes in buffers"},
		{`ioctl$blobs(&AUTO=[""/16777216, 'a'], 0)`, "p:1:1: a value of 16777217 bytes is larger than the data area"},
		{"socket() (" + strings.Repeat("async,", 17) + ")", "p:1:107: more than 16 properties"},
	} {
		wantRefused(t, tt.text, tt.want)
	}
}

func TestRepair(t *testing.T) {
	const area = " are outside the data area, 0x7f0000000000 to 0x7f0001000000"
	for _, tt := range []struct{ text, problem, want string }{
		{`write(0x1, 0x0)`, "1:15: argument n of write is missing", `write(0x1, 0x0, 0x0)`},
		{`close(0x1, {'),', [@a]}, 0x3)`, "1:12: too many arguments: close takes 1", `close(0x1)`},
		{`ioctl$list(&AUTO={0x1, 0x0, 0x2})`, "1:29: too many fields: node has 2",
			`ioctl$list(&(0x7f0000000000)={0x1, 0x0})`},
		{`ioctl$triple(&AUTO=[1, 2, 3, 4])`, "1:30: too many elements: the array has 3",
			`ioctl$triple(&(0x7f0000000000)=[0x1, 0x2, 0x3])`},
		{`open(0x0, {0x1})`, "1:11: want a number for flags, got a struct", `open(0x0, 0x0)`},
		{`write('a', 0x0, 0x1)`, "1:7: want a variable for handle, got a string", `write(0xffffffffffffffff, 0x0, 0x1)`},
		{`ioctl$list(&AUTO=[0x1])`, "1:18: want a struct for node, got an array", `ioctl$list(&(0x7f0000000000))`},
		{`ioctl$choice(&AUTO=@gone={0x1})`, "1:20: choice has no option gone", `ioctl$choice(&(0x7f0000000000))`},
		{`close(r7)`, "1:7: r7 is not a resource that an earlier call defines", `close(0xffffffffffffffff)`},
		{"r0 = close(0x1)\nclose(r0)", "2:7: r0 is not a resource that an earlier call defines",
			"close(0x1)\nclose(0xffffffffffffffff)"},
		{`close(<r0=>0x1)`, "1:7: r0 cannot be defined here: this is not an output resource", `close(0x1)`},
		{`pipe(&AUTO={0x5})`, "1:13: an output cannot have the value 0x5", `pipe(&(0x7f0000000000))`},
		{`ioctl$port(0x4)`, "1:12: per-process value 4 is not below 4", `ioctl$port(0xffffffffffffffff)`},
		{`ioctl$header(&AUTO={0xabc, 0x0, 0x1})`, "1:33: a checksum is computed, and cannot be given",
			`ioctl$header(&(0x7f0000000000))`},
		{`open(0x0, AUTO)`, "1:11: AUTO cannot stand for flags, only for constants, lengths and checksums", `open(0x0, 0x0)`},
		{`ioctl$strings(&AUTO={0x0, 'red', 'abcde'})`, "1:34: 5 bytes do not fit in a buffer of 4",
			`ioctl$strings(&(0x7f0000000000)={0x0, 'red\x00', 'abcd', ''})`},
		{`write(0x1, &(0x7f0000ffffff)='ab', 0x2)`, "1:12: 2 bytes at 0x7f0000ffffff" + area,
			`write(0x1, &(0x7f0000000000)='ab', 0x2)`},
		{`write(0x1, &(0x20000000)='ab', 0x2)`, "1:12: 2 bytes at 0x20000000" + area,
			`write(0x1, &(0x7f0000000000)='ab', 0x2)`},
		{`write(0x1, 0xfffffffffffffffa, 0x2)`,
			"1:12: 0xfffffffffffffffa is not a special pointer; write an address as &(0x7f0000000000)",
			`write(0x1, 0xffffffffffffffff, 0x2)`},
		{`mmap(&(0x7f0000fff000/0x2000), 0x0)`, "1:6: 8192 bytes at 0x7f0000fff000" + area,
			`mmap(&(0x7f0000ffe000/0x2000)=nil, 0x0)`},
		{`mmap(&(0x7f0000001001), 0x0)`, "1:6: the vma at 0x7f0000001001 does not start on a page",
			`mmap(&(0x7f0000001000)=nil, 0x0)`},
		{`mmap(&(0x7f0000000000/0x1000)='a', 0x0)`, "1:31: a vma has no pointee", `mmap(&(0x7f0000000000/0x1000)=nil, 0x0)`},
		{`mmap(&AUTO, 0x0)`, "1:6: a vma needs an address, not AUTO", `mmap(0x0, 0x0)`},
		{`ioctl$whole(&AUTO=ANY=[@ANYBLOB='a'])`, "1:13: ioctl$whole allows no squashed values",
			`ioctl$whole(&(0x7f0000000000))`},
		{`ioctl$packet(&AUTO={0x2, @value=0x1})`, "1:26: a conditional field is present, but its condition does not hold",
			`ioctl$packet(&(0x7f0000000000)={0x2, @void, @void, 0x0})`},
		{`ioctl$packet(&AUTO={0x1, @void})`, "1:26: a conditional field is absent, but its condition holds",
			`ioctl$packet(&(0x7f0000000000)={0x1, @value, @void, 0x0})`},
		{`ioctl$tagged(&AUTO={0x0, @number=0x1})`, "1:26: the condition of option number of body does not hold",
			`ioctl$tagged(&(0x7f0000000000)={0x0, @nothing})`},
		{`socket() (slow: 1, async)`, "1:11: property slow is not one of async, fail_nth: N and rerun: N", `socket() (async)`},
		{`socket() (fail_nth: 1, rerun: 2)`, "1:24: fail_nth and rerun exclude each other", `socket() (fail_nth: 1)`},
		{`socket() (rerun: 0x80000000)`, "1:11: fail_nth and rerun must be from 0 to 2147483647", `socket()`},
	} {
		t.Run(tt.problem, func(t *testing.T) {
			want := "p:" + tt.problem
			if _, err := prog.Parse(target(t), "p", []byte(tt.text)); err == nil || err.Error() != want {
				t.Errorf("Parse: got %v, want %s", err, want)
			}
			p, problems, err := prog.Repair(target(t), "p", []byte(tt.text))
			if err != nil {
				t.Fatal(err)
			}
			if len(problems) != 1 || problems[0].Error() != want {
				t.Errorf("Repair: got %v, want %s", problems, want)
			}
			wantText(t, p, tt.want)
		})
	}
}

func TestRepairListsProblemsInOrder(t *testing.T) {
	_, problems, err := prog.Repair(target(t), "p", []byte("write(r1, &(0x0)='a', [])\nclose()"))
	if err != nil {
		t.Fatal(err)
	}
	var got [][2]int
	for _, p := range problems {
		got = append(got, [2]int{p.Line, p.Column})
	}
	if want := [][2]int{{1, 7}, {1, 11}, {1, 23}, {2, 7}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
