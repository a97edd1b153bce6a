package draft

import (
	"bytes"
	"context"
	"debug/dwarf"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/quern-fuzz/quern/internal/extract"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// unit is a header with all that it takes to compile it, spelled as a description spells it.
type unit struct {
	tree extract.Tree
	// path is the header's absolute path, and include its name in an include line.
	path, include string
	// prelude is included before it.
	prelude, incdirs []string
	scratch          string
}

var includable = regexp.MustCompile(`^[ !#-=?-\[\]-~]+$`)

// locate finds a header. One of the kernel's gets a name that holds in any tree.
func locate(tree extract.Tree, header string, incdirs []string) (*unit, error) {
	places := []string{header}
	if filepath.IsLocal(header) {
		for _, dir := range slices.Concat(incdirs, []string{tree.Source + "/include/uapi", tree.Source + "/arch/x86/include/uapi", tree.Source + "/include", tree.Source}) {
			places = append(places, filepath.Join(dir, header))
		}
	}
	found := slices.IndexFunc(places, func(path string) bool { _, err := os.Stat(path); return err == nil })
	if found < 0 {
		return nil, userinput.Errorf("%s: no such file, here or among the kernel's headers", header)
	}
	if text, err := readText(places[found]); err != nil {
		return nil, err
	} else if strings.Contains(text, "\x00") {
		return nil, userinput.Errorf("%s is not a text file", header)
	}
	path, err := filepath.Abs(places[found])
	if err != nil {
		return nil, err
	}
	u := &unit{tree: tree, path: path, include: path}
	if rel, ok := u.inTree(path); ok {
		u.include = strings.TrimPrefix(rel, "include/")
	}
	for _, dir := range incdirs {
		if dir, err = filepath.Abs(dir); err != nil {
			return nil, err
		}
		rel, ok := u.inTree(dir)
		if !ok {
			rel = dir
		}
		u.incdirs = append(u.incdirs, rel)
	}
	for _, name := range append([]string{u.include}, u.incdirs...) {
		if !includable.MatchString(name) {
			return nil, userinput.Errorf(`%q cannot be named in a description: a path there is printable ASCII without ", > or \`, name)
		}
	}
	return u, nil
}

// inTree returns a path from the top of the kernel's tree, if it lies there.
func (u *unit) inTree(path string) (string, bool) {
	rel, err := filepath.Rel(resolved(u.tree.Source), resolved(path))
	return rel, err == nil && filepath.IsLocal(rel)
}

func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// owns reports whether a file is part of the header: the header itself, its namesakes (linux/kvm.h
// has asm/kvm.h), and whatever it includes from outside the kernel.
func (u *unit) owns(file string) bool {
	if !filepath.IsAbs(file) {
		return false
	}
	_, inTree := u.inTree(file)
	return filepath.Base(file) == filepath.Base(u.path) || !inTree && !strings.HasPrefix(file, u.tree.Objects+"/")
}

func (u *unit) includes() []string { return append(slices.Clone(u.prelude), u.include) }

// source writes the includes as C. The hook goes after the prelude, and before the header.
func (u *unit) source(hook string) string {
	var c strings.Builder
	c.WriteString("#include <asm/unistd.h>\n")
	for _, name := range u.prelude {
		fmt.Fprintf(&c, "#include <%s>\n", name)
		if name == ioctlHeader {
			c.WriteString(hook)
		}
	}
	fmt.Fprintf(&c, "#include <%s>\n", u.include)
	return c.String()
}

const (
	compileLimit = time.Minute
	maxErrors    = 5
)

var compilerError = regexp.MustCompile(`(?m)^.*\berror: .*$`)

// compile runs the compiler, and returns the path of what it wrote.
func (u *unit) compile(ctx context.Context, source string, mode ...string) (string, error) {
	compilers := []string{"gcc", "clang", "cc"}
	i := slices.IndexFunc(compilers, func(name string) bool { _, err := exec.LookPath(name); return err == nil })
	if i < 0 {
		return "", errors.New("no C compiler; install the package gcc")
	}
	limited, cancel := context.WithTimeout(ctx, compileLimit)
	defer cancel()
	output := filepath.Join(u.scratch, "output")
	cmd := exec.CommandContext(limited, compilers[i], slices.Concat(u.tree.CompilerFlags(u.incdirs), mode, []string{"-o", output})...)
	cmd.Dir, cmd.Stdin = u.scratch, strings.NewReader(source)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return !slices.Contains([]string{"PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH"}, name) && !strings.HasPrefix(name, "NIX_")
	}), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	messages, err := cmd.CombinedOutput()
	faults := compilerError.FindAllString(string(messages), maxErrors)
	switch {
	case err == nil:
		return output, nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	case limited.Err() != nil:
		return "", userinput.Errorf("it takes longer to compile than the limit of %v", compileLimit)
	case len(faults) == 0 || bytes.Contains(messages, []byte("No space left on device")):
		return "", fmt.Errorf("%s: %w\n%s", compilers[i], err, messages)
	}
	hint := ""
	if bytes.Contains(messages, []byte("No such file")) || bytes.Contains(messages, []byte("file not found")) {
		hint = "\nName the directory of a missing header with -I. The C library's headers belong under #ifndef __KERNEL__."
	}
	return "", userinput.Errorf("it does not compile with the kernel's headers:\n  %s%s", strings.Join(faults, "\n  "), hint)
}

const maxPreprocessed = 64 << 20

func (u *unit) preprocess(ctx context.Context, source string, mode ...string) (string, error) {
	path, err := u.compile(ctx, source, append(mode, "-E")...)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(path); err == nil && info.Size() > maxPreprocessed {
		return "", userinput.Errorf("its macros expand beyond the limit of %d MiB", maxPreprocessed>>20)
	}
	text, err := os.ReadFile(path)
	return string(text), err
}

// evaluate returns the values of those constants that have one, and the compiler's reasons for others.
func (u *unit) evaluate(ctx context.Context, names []string, defines []syzlang.Define) (values map[string]uint64, reasons map[string]string, err error) {
	wants := syzlang.Wants{File: "values.txt", Includes: u.includes(), Incdirs: u.incdirs, Defines: defines, Names: names}
	results, err := extract.Run(ctx, u.tree, u.scratch, []syzlang.Wants{wants})
	if err != nil {
		return nil, nil, err
	}
	text, err := os.ReadFile(results[0].File)
	if err != nil {
		return nil, nil, err
	}
	values, reasons = map[string]uint64{}, map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, number, _ := strings.Cut(strings.TrimSpace(line), " = ")
		if value, err := strconv.ParseUint(number, 10, 64); err == nil {
			values[name] = value
		}
	}
	for _, undefined := range results[0].Undefined {
		reasons[undefined.Name] = undefined.Reason
	}
	return values, reasons, nil
}

const typeProbe = "quern_type_"

// types returns the type that each operand of sizeof stands for, or nil for an empty operand.
func (u *unit) types(ctx context.Context, operands []string) ([]dwarf.Type, error) {
	// The first variable sees to it that there is DWARF.
	source := []byte(u.source("") + "int quern_unit;\n")
	for i, operand := range operands {
		if operand != "" {
			source = fmt.Appendf(source, "__typeof__(%s) *%s%d;\n", operand, typeProbe, i)
		}
	}
	object, err := u.compile(ctx, string(source), "-c", "-gdwarf-4")
	if err != nil {
		return nil, err
	}
	f, err := elf.Open(object)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := f.DWARF()
	if err != nil {
		return nil, err
	}
	types := make([]dwarf.Type, len(operands))
	for entries := data.Reader(); ; {
		entry, err := entries.Next()
		if entry == nil {
			return types, err
		}
		name, _ := entry.Val(dwarf.AttrName).(string)
		index, isProbe := strings.CutPrefix(name, typeProbe)
		i, err := strconv.Atoi(index)
		offset, typed := entry.Val(dwarf.AttrType).(dwarf.Offset)
		if !isProbe || !typed || err != nil || i < 0 || i >= len(types) {
			continue
		}
		t, err := data.Type(offset)
		if err != nil {
			return nil, fmt.Errorf("read the type %s: %w", operands[i], err)
		}
		if ptr, ok := t.(*dwarf.PtrType); ok {
			types[i] = ptr.Type
		}
	}
}
