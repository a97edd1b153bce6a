package repro

import (
	"bytes"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/syzlang"
)

var scriptLines = []string{
	"# Title: a b", "> # Title: c\r", "# Cmdline: a=1  b", "# CPUs: 2", "# CPUs: 999", "# Sandbox: setuid", "# Modules: a b=1; /c; d", "# Devices: edu; */",
	"# Repeat until it crashes.", "# job 1 a fresh seed=1", "# job 2 b", "r0 = open(0x4)", "close(r0)", "getpid() (async)", "",
}

// checkScript fails if what Quern writes of a script that it has read does not read back the same, or could end a comment in C.
func checkScript(t rapid.TB, target *syzlang.Target, text string) {
	script, err := ParseScript(target, "s", []byte(text))
	if err != nil {
		return
	}
	c := script.Case(target)
	again, err := ParseScript(target, "s", c.Text())
	if err != nil || len(again.Entries) != len(script.Entries) || again.Repeat != script.Repeat || bytes.Contains(script.hardware(""), []byte("*/")) {
		t.Fatalf("%q became %q, and then %+v, %v", text, c.Text(), again, err)
	}
}

func TestScriptsReadBack(t *testing.T) {
	target := boxes()
	rapid.Check(t, func(t *rapid.T) {
		checkScript(t, target, strings.Join(rapid.SliceOf(rapid.SampledFrom(scriptLines)).Draw(t, "lines"), "\n"))
	})
}

func FuzzScript(f *testing.F) {
	target := boxes()
	f.Add(strings.Join(scriptLines, "\n"))
	f.Fuzz(func(t *testing.T, text string) { checkScript(t, target, text) })
}
