package kernel

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/symbols"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// The limits of what one VM loads.
const (
	maxLoadedModules = 256
	maxModuleCode    = 256 << 20
	maxParameters    = 1024
)

// OwnPrefix starts a request that is the name of one of the kernel's own modules, and never a path.
const OwnPrefix = "kernel:"

// Module is a built module.
type Module struct {
	Name       string `json:"name"`
	Parameters string `json:"parameters,omitempty"`
	// Request is what asks Kernel.Modules for it again, from any directory. A dependency has none.
	Request string `json:"request,omitempty"`
	File    string `json:"file"`
	BuildID string `json:"build_id"`
	// Source is the directory of its source, unless that is the kernel's.
	Source string `json:"source,omitempty"`
	// Its code has the addresses from Base on in coverage and symbols, wherever a boot puts it.
	Base uint64 `json:"base"`
	Size uint64 `json:"size"`
}

// Own places a file that the compiler saw in the source of a module that is not the kernel's.
func (m Module) Own(file string) (rel string, own bool) {
	for _, top := range []string{m.Source, ModuleRoot} {
		if rel, own = strings.CutPrefix(file, top+"/"); own && m.Source != "" {
			return rel, true
		}
	}
	return "", false
}

// Check fails if the module's file has been removed or built over.
func (m Module) Check() error {
	now, err := readModule(m.File)
	if err == nil && now.BuildID != m.BuildID {
		return fmt.Errorf("%s has been built again since", m.File)
	}
	return err
}

// Requests returns what asks for the same modules again.
func Requests(modules []Module) []string {
	var requests []string
	for _, m := range modules {
		if m.Request != "" && !slices.Contains(requests, m.Request) {
			requests = append(requests, m.Request)
		}
	}
	return requests
}

// moduleFile is a Module with the rest of what its file tells.
type moduleFile struct {
	Module
	depends      []string
	release      string
	instrumented bool
}

var (
	moduleName = regexp.MustCompile(`^[\w-]{1,55}$`)
	// Parameters end a request, each as NAME=VALUE.
	parameters = regexp.MustCompile(`(?:[ \t]+[\w-]+=(?:"[ !#-~]*"|[!#-~]*))+$`)
)

// nameOf spells a module's name, or that of its file, as the kernel does.
func nameOf(file string) string {
	return strings.ReplaceAll(strings.TrimSuffix(filepath.Base(file), ".ko"), "-", "_")
}

func readModule(path string) (*moduleFile, error) {
	// Opening a pipe would block.
	if info, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("no module at %s: %w", path, errors.Unwrap(err))
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", path)
	}
	f, err := elf.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%s is not a whole, uncompressed .ko file: %w", path, err)
	}
	defer f.Close()
	section := func(name string) []byte {
		s := f.Section(name)
		if s == nil || s.Size > maxNotesSize {
			return nil
		}
		data, _ := s.Data() // one that is cut is as good as missing
		return data
	}
	m := &moduleFile{Module: Module{File: path, Size: symbols.PlaceModule(f, 0)}}
	for field := range strings.SplitSeq(string(section(".modinfo")), "\x00") {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "name":
			m.Name = value
		case "vermagic":
			m.release, _, _ = strings.Cut(value, " ")
		case "depends":
			m.depends = strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
		}
	}
	var notes vmlinuxNotes
	notes.scan(section(".note.gnu.build-id"))
	switch m.BuildID = notes.buildID; {
	case f.Type != elf.ET_REL || f.Machine != elfMachine || !moduleName.MatchString(m.Name) || m.Size > maxModuleCode:
		return nil, fmt.Errorf("%s is not a kernel module for x86-64", path)
	case m.BuildID == "":
		return nil, fmt.Errorf("%s has no GNU build id, which Quern files coverage under; link it with --build-id", path)
	}
	all, err := f.Symbols()
	if err != nil {
		return nil, fmt.Errorf("%s: %w; a module cannot be loaded without them", path, err)
	}
	m.instrumented = slices.ContainsFunc(all, func(s elf.Symbol) bool { return s.Name == "__sanitizer_cov_trace_pc" })
	return m, nil
}

// Modules returns the modules that requests ask for and those that they need, in the order of loading.
// A request is the name of one of the kernel's own, a .ko file, or a directory of source, which is built
// in the cache. Parameters may follow it, as in "brd rd_nr=2". The progress may be nil.
func (k *Kernel) Modules(ctx context.Context, requests []string, progress Progress) ([]Module, error) {
	if progress == nil {
		progress = silent{}
	}
	r := &resolver{kernel: k, progress: progress, placed: map[string]bool{}}
	for _, request := range requests {
		if err := r.add(ctx, request); err != nil {
			return nil, err
		}
	}
	for _, m := range r.asked {
		if !m.instrumented && m.Size > 0 {
			progress.Note(fmt.Sprintf("Note: module %s has no KCOV instrumentation, so nothing guides the search in it; "+
				"build it against this kernel, with KCOV_INSTRUMENT := y in its makefile", m.Name))
		}
		if err := r.place(m); err != nil {
			return nil, userinput.Bad(err)
		}
	}
	return r.ordered, nil
}

type resolver struct {
	kernel   *Kernel
	progress Progress
	asked    []*moduleFile
	// exports are the Module.symvers of the directories so far, whose symbols a later one may use.
	exports []string
	placed  map[string]bool
	ordered []Module
}

func (r *resolver) add(ctx context.Context, request string) error {
	what, given := strings.TrimSpace(request), ""
	if at := parameters.FindStringIndex(what); at != nil && !exists(what) {
		what, given = what[:at[0]], strings.TrimSpace(what[at[0]:])
	}
	if len(given) > maxParameters {
		return userinput.Errorf("the parameters of module %s are longer than %d bytes", what, maxParameters)
	}
	files, what, source, err := r.find(ctx, what)
	if err != nil {
		return err
	}
	if given != "" && len(files) > 1 {
		return userinput.Errorf("%s has %d modules, so it is not clear whose parameters %q are", what, len(files), given)
	}
	for _, file := range files {
		m, err := readModule(file)
		if err != nil {
			return userinput.Bad(err)
		}
		m.Parameters, m.Request, m.Source = given, strings.TrimSpace(what+" "+given), source
		if other := r.named(m.Name); other == nil {
			r.asked = append(r.asked, m)
		} else if other.Module != m.Module {
			return userinput.Errorf("module %s is asked for twice, as %q and as %q", m.Name, other.Request, m.Request)
		}
	}
	return nil
}

// find returns the .ko files that a name or a path means, how to ask for them from any directory, and their source.
func (r *resolver) find(ctx context.Context, what string) (files []string, request, source string, err error) {
	k := r.kernel
	if what == "" {
		return nil, "", "", userinput.Errorf("a module needs a name, a .ko file or a directory of source")
	}
	if name, own := strings.CutPrefix(what, OwnPrefix); own || moduleName.MatchString(name) {
		what = name
		if k.listed(builtinList, what) != "" {
			r.progress.Note(fmt.Sprintf("Note: %s is built into this kernel, so it is not loaded; it takes parameters as --cmdline %[1]s.NAME=VALUE", what))
			return nil, what, "", nil
		}
		if file := k.listed(moduleList, what); file != "" {
			return []string{file}, what, "", nil
		}
		if own || !exists(what) {
			return nil, "", "", userinput.Bad(k.noModule(what))
		}
	}
	if !k.Config.Has("MODULES") {
		return nil, "", "", userinput.Errorf("the kernel in %s cannot load %s: CONFIG_MODULES is off", k.Dir, what)
	}
	if what, err = filepath.Abs(what); err != nil {
		return nil, "", "", err
	}
	if info, err := os.Stat(what); err != nil || !info.IsDir() {
		return []string{what}, what, filepath.Dir(what), nil
	}
	if source, files, err = k.buildExternal(ctx, what, r.exports, r.progress); err == nil {
		r.exports = append(r.exports, filepath.Join(source, exportList))
	}
	return files, what, source, err
}

// listed returns the file of a module in one of the kernel's lists, or "".
func (k *Kernel) listed(list, name string) string {
	files, _ := listModules(k.Dir, list) // a kernel without the list has none
	for _, file := range files {
		if nameOf(file) == nameOf(name) {
			return filepath.Join(k.Dir, file)
		}
	}
	return ""
}

func (k *Kernel) noModule(name string) error {
	if !exists(filepath.Join(k.Dir, moduleList)) {
		return fmt.Errorf("there is no module %s, since the kernel in %s was built without its modules; %s", name, k.Dir, k.howToBuildModules())
	}
	return fmt.Errorf("the kernel in %s has no module %s; turn its option on with 'quern kernel build --kconfig FILE', "+
		"or give --module a .ko file or a directory of source", k.Dir, name)
}

func (k *Kernel) howToBuildModules() string {
	if exists(filepath.Join(k.Dir, manifestFile)) {
		return fmt.Sprintf("run 'quern kernel build' again, with --all-modules if more than %d options are =m", MaxModules)
	}
	return "run 'make modules' there"
}

func (r *resolver) named(name string) *moduleFile {
	if i := slices.IndexFunc(r.asked, func(m *moduleFile) bool { return m.Name == nameOf(name) }); i >= 0 {
		return r.asked[i]
	}
	return nil
}

// place adds a module after those that it needs. The kernel is left to refuse a cycle.
func (r *resolver) place(m *moduleFile) error {
	k := r.kernel
	if r.placed[m.Name] {
		return nil
	}
	r.placed[m.Name] = true
	// With versioned symbols, the kernel itself overlooks the release.
	if k.Release != "" && m.release != k.Release && !k.Config.Has("MODVERSIONS") {
		return fmt.Errorf("%s was built for Linux %.64q, and the kernel is %s; name its source directory instead, which Quern builds against the kernel",
			m.File, m.release, k.Release)
	}
	for _, name := range m.depends {
		if k.listed(builtinList, name) != "" {
			continue
		}
		needed, err := r.dependency(name)
		if err != nil {
			return fmt.Errorf("module %s needs %.64s: %w", m.Name, name, err)
		}
		if err := r.place(needed); err != nil {
			return err
		}
	}
	m.Base = cover.FirstModule.PC()
	if n := len(r.ordered); n > 0 {
		m.Base = r.ordered[n-1].Base + r.ordered[n-1].Size
	}
	if r.ordered = append(r.ordered, m.Module); len(r.ordered) > maxLoadedModules || m.Base+m.Size-cover.FirstModule.PC() > maxModuleCode {
		return fmt.Errorf("a VM loads at most %d modules, with %d MB of code", maxLoadedModules, maxModuleCode>>20)
	}
	return nil
}

func (r *resolver) dependency(name string) (*moduleFile, error) {
	if m := r.named(name); m != nil {
		return m, nil
	}
	if file := r.kernel.listed(moduleList, name); file != "" {
		return readModule(file)
	}
	return nil, r.kernel.noModule(name)
}

// OwnModule returns one of the kernel's own modules, at the address of the first, if it has one of that name.
func (k *Kernel) OwnModule(name string) (Module, bool) {
	m, err := readModule(k.listed(moduleList, name))
	if err != nil {
		return Module{}, false
	}
	m.Base = cover.FirstModule.PC()
	return m.Module, true
}
