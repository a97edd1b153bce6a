// Package draft writes a first description of a device from its ioctl header.
//
// The C compiler does the parsing, and nothing that it compiles is run: the preprocessor names the
// commands and their argument types, package extract gives the values, and DWARF gives the layouts.
// What C cannot say, such as which field is a length, is guessed from names and marked. A draft is
// compiled, and its layouts are compared with DWARF's, before it is saved.
package draft

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/quern-fuzz/quern/internal/extract"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// Request says what to draft.
type Request struct {
	// Header is a file, or a name such as linux/rtc.h among the kernel's headers.
	Header string
	// Includes are more directories to search for what it includes.
	Includes []string
	// Device is the device's path in the guest. A # in it stands for a digit.
	Device string
	// Name names the file and begins every name in it. The default is made from Device.
	Name string
	// Dir is where the draft goes, and Force lets it replace a file that was edited.
	Dir   string
	Force bool
	// Base is a set of descriptions that declares fd and pid.
	Base syzlang.Source
}

// Result is a draft that was saved.
type Result struct {
	File      string    `json:"file"`
	ConstFile string    `json:"const_file"`
	Name      string    `json:"name"`
	Calls     int       `json:"calls"`
	Commands  []Command `json:"commands"`
	// Structs counts the structs and unions, whose layouts were all compared with the compiler's.
	Structs int       `json:"structs"`
	Guesses int       `json:"guesses"`
	Skipped []Skipped `json:"skipped"`
}

// Command is an ioctl that was described.
type Command struct {
	Name string `json:"name"`
	Call string `json:"call"`
	// Argument is its type in the description. Typed is false if the header does not give it.
	Argument string `json:"argument"`
	Typed    bool   `json:"typed"`
}

// Skipped is a command that was left out.
type Skipped struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

var (
	devicePath = regexp.MustCompile(`^/[ !#-~]*[!#-.0-~]$`)
	identifier = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	notInNames = regexp.MustCompile(`\W+`)
)

// Check finds the faults of a request that need no kernel to tell.
func (r Request) Check() error {
	if !devicePath.MatchString(r.Device) {
		return userinput.Errorf("the device %q is not an absolute path in printable ASCII, such as /dev/toy", r.Device)
	}
	if !identifier.MatchString(r.name()) {
		return userinput.Errorf("the name %q is not letters, digits and underscores that begin with no digit", r.name())
	}
	for _, dir := range r.Includes {
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return userinput.Errorf("-I %s: no such directory", dir)
		}
	}
	if info, err := os.Stat(r.Dir); r.Dir == "" || err == nil && !info.IsDir() {
		return userinput.Errorf("%q is not a directory to write the draft in", r.Dir)
	}
	return r.checkReplaceable()
}

// name begins with dev_, which keeps it apart from the names that other sets give the same device.
func (r Request) name() string {
	if r.Name != "" {
		return r.Name
	}
	return "dev_" + strings.Trim(notInNames.ReplaceAllString(strings.TrimPrefix(r.Device, "/dev/"), "_"), "_")
}

func (r Request) file() string { return filepath.Join(r.Dir, r.name()+".txt") }

// Run drafts a description against the headers of tree, and saves it with its constants. If it
// fails, the request's directory is as it was.
func Run(ctx context.Context, tree extract.Tree, r Request) (*Result, error) {
	if err := r.Check(); err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp("", "quern-draft-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	u, err := locate(tree, r.Header, r.Includes)
	if err != nil {
		return nil, err
	}
	u.scratch = scratch
	h, err := readHeader(ctx, u, r.name())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.Header, err)
	}

	d := newDescription(r.name(), h)
	text := seal(d.text(r.Device))
	constants, target, err := compileDraft(ctx, u, r, text)
	if err != nil {
		return nil, fmt.Errorf("the draft of %s does not compile: %w", r.Header, err)
	}
	if err := verify(target, d.records); err != nil {
		return nil, fmt.Errorf("the draft of %s is not laid out as the compiler lays it out: %w", r.Header, err)
	}
	result := &Result{
		File: r.file(), ConstFile: r.file() + ".const", Name: r.name(), Commands: d.commands, Structs: len(d.records),
		Calls: len(d.calls), Guesses: strings.Count(text, guessMark), Skipped: append([]Skipped{}, h.skipped...),
	}
	for _, call := range d.calls {
		if target.Call(call) == nil {
			return nil, fmt.Errorf("the draft of %s lacks %s: %s", r.Header, call, target.Absent[call])
		}
	}
	return result, r.save([]byte(text), constants)
}

// compileDraft gets a draft's constants as `describe extract` would, and compiles it.
func compileDraft(ctx context.Context, u *unit, r Request, text string) (constants []byte, target *syzlang.Target, err error) {
	dir := filepath.Join(u.scratch, "draft")
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, nil, err
	}
	file := filepath.Join(dir, filepath.Base(r.file()))
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		return nil, nil, err
	}
	wants, err := extract.Select(dir, nil, r.Base)
	if err != nil {
		return nil, nil, err
	}
	if _, err := extract.Run(ctx, u.tree, dir, wants); err != nil {
		return nil, nil, err
	}
	if target, err = syzlang.Load(r.Base, syzlang.Source{Name: r.Dir, FS: os.DirFS(dir)}); err != nil {
		return nil, nil, userinput.Bad(err)
	}
	constants, err = os.ReadFile(file + ".const")
	return constants, target, err
}
