package extract

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// compilerFlags are those of the kernel's that its headers depend on. Some of its macros are
// constant only when optimizing.
var compilerFlags = []string{
	"-m64", "-O2", "-std=gnu11", "-w", "-fshort-wchar", "-fms-extensions", "-fno-pie",
	"-D__KERNEL__", `-DKBUILD_MODNAME="quern"`, `-DKBUILD_MODFILE="quern"`, `-DKBUILD_BASENAME="quern"`,
}

const (
	// probeFile is the name that the compiler gives the probes' lines; line N is that of constant N.
	probeFile   = "quern-probes"
	probeSymbol = "quern_probe_"
)

// evaluate returns the value of each wanted constant, and the compiler's reason, if any, for each
// that has none. It compiles again without those that the compiler refuses until there are none.
func (u *unit) evaluate(ctx context.Context, tree Tree) (values map[string]uint64, refused map[string]string, err error) {
	compiler, err := findCompiler()
	if err != nil {
		return nil, nil, err
	}
	scratch, err := os.MkdirTemp("", "quern-extract-")
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	object := filepath.Join(scratch, "probes.o")
	args := tree.CompilerFlags(u.incdirs)
	compile := func(source []byte, mode ...string) ([]byte, error) {
		cmd := command(ctx, compiler, slices.Concat(args, mode)...)
		cmd.Dir, cmd.Stdin = scratch, bytes.NewReader(source)
		return cmd.CombinedOutput()
	}

	// gcc is slow over each unknown name, searching every macro for a similar one, so those that
	// the headers never mention are weeded out first. If this fails, so will the next step.
	refused = map[string]string{}
	if headers, err := compile(u.preamble, "-E", "-dD", "-P"); err == nil {
		for _, name := range u.names {
			if !u.defined[name] {
				refused[name] = ""
			}
		}
		for word := range bytes.FieldsFuncSeq(headers, endsIdentifier) {
			delete(refused, string(word))
		}
	}
	for {
		output, err := compile(slices.Concat(u.preamble, u.probes(refused)), "-c", "-o", object)
		if err == nil {
			values, err := readProbes(object, u.names)
			return values, refused, err
		}
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || !exit.Exited() {
			return nil, nil, fmt.Errorf("run %s: %w", compiler, err)
		}
		before := len(refused)
		blamed, others := blame(strings.ReplaceAll(string(output), definePrefix, ""), u.names)
		if u.supply(blamed) {
			continue
		}
		maps.Copy(refused, blamed)
		switch {
		case strings.Contains(string(output), "No space left on device"), len(blamed)+len(others) == 0:
			return nil, nil, fmt.Errorf("%s failed:\n%s", compiler, lastLines(string(output)))
		case len(others) > 0 || len(refused) == before:
			return nil, nil, userinput.Errorf("its includes and defines do not compile:\n  %s",
				strings.Join(others[:min(len(others), 5)], "\n  "))
		}
	}
}

func findCompiler() (string, error) {
	for _, name := range []string{"gcc", "clang", "cc"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("no C compiler; install the package gcc")
}

func endsIdentifier(r rune) bool {
	return r != '_' && r != '$' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
}

// probes writes a variable for each constant. The second element keeps an address, which only the
// linker could fill in, from passing as a constant.
func (u *unit) probes(skip map[string]string) []byte {
	c := fmt.Appendf(nil, "#line 1 %q\n", probeFile)
	for i, name := range u.names {
		if _, skipped := skip[name]; !skipped {
			c = fmt.Appendf(c, "const unsigned long long %s%d[] = {(unsigned long long)(%s), (unsigned long long)(%[3]s) %% 3};",
				probeSymbol, i, u.inC(name))
		}
		c = append(c, '\n')
	}
	return c
}

var (
	diagnostic = regexp.MustCompile(`(?m)^(.+?):(\d+):(?:\d+:)? (fatal error|error|note): (.*)$`)
	// selfContained matches the errors that cannot confuse the compiler about the lines after them.
	selfContained = regexp.MustCompile(`undeclared|incomplete type|not constant|not a compile-time constant|no member named`)
)

// blame sorts the compiler's errors into those of a constant, by name, and the others. An error
// inside a macro is tied to its probe by the notes after it.
func blame(output string, names []string) (blamed map[string]string, others []string) {
	type fault struct {
		line, message string
		probe         int
	}
	var faults []fault
	for _, m := range diagnostic.FindAllStringSubmatch(output, -1) {
		if m[3] != "note" {
			faults = append(faults, fault{line: m[0], message: m[4]})
		}
		if n, _ := strconv.Atoi(m[2]); m[1] == probeFile && len(faults) > 0 && faults[len(faults)-1].probe == 0 && n <= len(names) {
			faults[len(faults)-1].probe = n
		}
	}
	blamed = map[string]string{}
	for _, f := range faults {
		if f.probe == 0 {
			others = append(others, strings.TrimSpace(stdinPosition.ReplaceAllString(f.line, "")))
			continue
		}
		if name := names[f.probe-1]; blamed[name] == "" {
			blamed[name] = f.message
		}
		// After a syntax error the rest is not to be trusted; the next round will tell.
		if !selfContained.MatchString(f.message) {
			break
		}
	}
	return blamed, others
}

// stdinPosition matches a place in the generated file, which the user never sees.
var stdinPosition = regexp.MustCompile(`^<stdin>[:\d]*`)

func readProbes(object string, names []string) (map[string]uint64, error) {
	f, err := elf.Open(object)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	symbols, err := f.Symbols()
	if err != nil && !errors.Is(err, elf.ErrNoSymbols) {
		return nil, err
	}
	values := map[string]uint64{}
	for _, sym := range symbols {
		index, isProbe := strings.CutPrefix(sym.Name, probeSymbol)
		i, err := strconv.Atoi(index)
		if !isProbe || err != nil || i < 0 || i >= len(names) || int(sym.Section) >= len(f.Sections) {
			continue
		}
		var word [8]byte
		if _, err := f.Sections[sym.Section].ReadAt(word[:], int64(sym.Value)); err != nil {
			return nil, fmt.Errorf("read the value of %s: %w", names[i], err)
		}
		values[names[i]] = f.ByteOrder.Uint64(word[:])
	}
	return values, nil
}
