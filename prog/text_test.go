package prog_test

import (
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/prog"
)

func TestCanonicalTextIsKept(t *testing.T) {
	for _, text := range []string{
		strings.TrimSuffix(sample, "\n"),
		`close(0x64) (async, rerun: 32)`,
		`write(0x1, 0x0, 0x1000)`,
		`write(0x1, 0xfffffffffffffffc, 0x0)`,
		`write(0x1, &(0x7f0000000000), 0x0)`,
		`write(0x1, &(0x7f0000ffffff)="80", 0x1)`,
		`write(0x1, &(0x7f0000000000)='ab\x00'/100, 0x64)`,
		`write(0x1, &(0x7f0000000000)="ff0000", 0x3)`,
		`open(&(0x7f0000000000)=' \a\b\f\n\r\t\v\'\"\\\x7f\xff#)\x00', 0x0)`,
		`mmap(&(0x7f0000000000)=nil, 0x0)`,
		`ioctl$image(&(0x7f0000000000)="$eJwDAAAAAAE=")`,
		`ioctl$choice(&(0x7f0000000000)=@big)`,
		`ioctl$choice(&(0x7f0000000000)=@h=0x64)`,
		`ioctl$packet(&(0x7f0000000000)={0x0, @void, @value, 0x0})`,
		`ioctl$strings(&(0x7f0000000000)={&(0x7f0000000040)='only\x00', 'red\x00', "01020304", 'x'})`,
		`ioctl$strings(&(0x7f0000000000)={0x0, nil, "00", ''})`,
		`ioctl$layout(&(0x7f0000000000)=ANY=[])`,
		"ioctl$layout(&(0x7f0000000000)=ANY=[@ANYRES8, @ANYRES16=0x1, @ANYRES64=<r0=>0x0])\n" +
			"ioctl$layout(&(0x7f0000000000)=ANY=[@ANYRESDEC=r0, @ANYRESHEX=r0, @ANYRESOCT=r0])",
		"r0 = fcntl$ticket()\nclose(r0)",
		"r0 = fcntl$ticket()\nfcntl$renew(&(0x7f0000000000)=<r1=>r0)\nfcntl$renew(&(0x7f0000000000)=r1+5)",
	} {
		wantText(t, parse(t, text), text)
	}
}

func TestTextIsCanonical(t *testing.T) {
	for _, tt := range []struct{ name, text, want string }{
		{"renumbered", "r9 = socket()\nr3 = socket()\nr5 = socket()\nclose(r5)\nclose(r9)",
			"r0 = socket()\nsocket()\nr1 = socket()\nclose(r1)\nclose(r0)"},
		{"redefined", "r0 = socket()\nclose(r0)\nr0 = socket()\nclose(r0)",
			"r0 = socket()\nclose(r0)\nr1 = socket()\nclose(r1)"},
		{"unused output", `pipe(&(0x7f0000000000)={<r0=>0xffffffffffffffff})`, `pipe(&(0x7f0000000000))`},
		{"variable in an output", "r0 = socket()\npipe(&AUTO={r0})", "socket()\npipe(&(0x7f0000000000))"},
		{"array of void", `ioctl$voids(&AUTO=["", ""])`, `ioctl$voids(&(0x7f0000000000)=["", ""])`},
		{"unused name", `r0 = close(1)`, `close(0x1)`},
		{"bases", `write(10, 0, 010)`, `write(0xa, 0x0, 0x8)`},
		{"nil", `write(nil, nil, nil)`, `write(0xffffffffffffffff, &(0x7f0000000000), 0x0)`},
		{"blanks", "  write ( 1 ,\t& ( 0x7f0000000000 ) = \"\" / 2 , 2 , ) ( async )  ",
			`write(0x1, &(0x7f0000000000)="0000", 0x2) (async)`},
		{"mail", "\ufeff> r0 = socket()\r\n>\r\n\r\n> > \tclose(r0)\r\n", "r0 = socket()\nclose(r0)"},
		{"trailing fields", `ioctl$scalars(&(0x7f0000000000)={0x1})`,
			`ioctl$scalars(&(0x7f0000000000)={0x1, 0x0, 0x42, 0x0, 0x0, 0x0})`},
		{"trailing elements", `ioctl$triple(&(0x7f0000000000)=[0x1])`, `ioctl$triple(&(0x7f0000000000)=[0x1, 0x0, 0x0])`},
		{"trailing conditions", `ioctl$packet(&(0x7f0000000000)={0x1})`,
			`ioctl$packet(&(0x7f0000000000)={0x1, @value, @void, 0x0})`},
		{"output bytes", `read(0x1, &(0x7f0000000000)="0102", 0x2)`, `read(0x1, &(0x7f0000000000)=""/2, 0x2)`},
		{"cut string", `write(0x1, &(0x7f0000000000)='abc'/2, 0x0)`, `write(0x1, &(0x7f0000000000)='ab', 0x0)`},
		{"whole pages", `mmap(&(0x7f0000001010/0x1001), AUTO)`, `mmap(&(0x7f0000001000/0x2000)=nil, 0x2000)`},
		{"sized pointer", `write(0x1, &(0x7f0000001000/0x1000)='a', 0x1)`, `write(0x1, &(0x7f0000001000)='a', 0x1)`},
		{"AUTO struct", `ioctl$header(&AUTO=AUTO)`, `ioctl$header(&(0x7f0000000000)={0xabc, 0x6, 0x0})`},
		{"AUTO beside a stated length", `ioctl$words(&AUTO=[1, 2], 99, AUTO)`,
			`ioctl$words(&(0x7f0000000000)=[0x1, 0x2], 0x63, 0x8)`},
		{"AUTO after conditions", `ioctl$packet(&AUTO={0x1, nil, nil, AUTO})`,
			`ioctl$packet(&(0x7f0000000000)={0x1, @value, @void, 0x6})`},
		{"AUTO avoids stated addresses",
			"write(1, &AUTO='a', 1)\nwrite(1, &AUTO='b', 1)\nread(1, &(0x7f0000000040)=\"\"/65, 1)",
			"write(0x1, &(0x7f0000000000)='a', 0x1)\nwrite(0x1, &(0x7f00000000c0)='b', 0x1)\n" +
				`read(0x1, &(0x7f0000000040)=""/65, 0x1)`},
	} {
		t.Run(tt.name, func(t *testing.T) { wantText(t, parse(t, tt.text), tt.want) })
	}
}

func TestAppendText(t *testing.T) {
	if got := string(parse(t, "socket()").AppendText([]byte("# head\n"))); got != "# head\nsocket()\n" {
		t.Errorf("got %q", got)
	}
}

func TestHash(t *testing.T) {
	// The first test vector of FIPS 180.
	if got := prog.Hash([]byte("abc")); got != "a9993e364706816aba3e25717850c26c9cd0d89d" {
		t.Errorf("got %s", got)
	}
}
