// Package focus goes between a kernel's source lines and its blocks. It turns what a user names into lines, says
// which blocks a campaign should press on to reach them, and tells how often each line has run.
package focus

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/symbols"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Source is a kernel and its modules. It is large, so keep only the Maps that it makes. It names a file
// from the top of the kernel's tree, or by its whole path if it belongs to a module from elsewhere.
type Source struct {
	kernel *kernel.Kernel
	// objects are the vmlinux and then the modules.
	objects []*object
}

type object struct {
	*symbols.Code
	module kernel.Module
}

// Open fails for a kernel without line information.
func Open(k *kernel.Kernel, modules []kernel.Module) (*Source, error) {
	s := &Source{kernel: k}
	for _, m := range slices.Concat([]kernel.Module{{File: k.Vmlinux}}, modules) {
		code, err := symbols.OpenCode(m.File, m.Base)
		if err == nil && m.Base == 0 {
			err = code.MissingLines()
		}
		if err != nil {
			return nil, userinput.Errorf("%s has no line information: %w; 'quern kernel build' makes a kernel that has", m.File, err)
		}
		s.objects = append(s.objects, &object{code, m})
	}
	return s, nil
}

func (s *Source) name(o *object, file string) string {
	if o.module.Base == 0 || file == "" {
		return file
	}
	if rel, own := o.module.Own(file); own {
		return filepath.Join(o.module.Source, rel)
	}
	return s.objects[0].Relative(file)
}

// path is "" if the source is unknown.
func (s *Source) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	} else if s.kernel.Source == "" {
		return ""
	}
	return filepath.Join(s.kernel.Source, name)
}

func (s *Source) objectOf(b cover.Block) *object {
	for _, o := range s.objects[1:] {
		if b.PC()-o.module.Base < o.module.Size {
			return o
		}
	}
	return s.objects[0]
}

func blocksOf(sites []uint64) []cover.Block {
	blocks := make([]cover.Block, len(sites))
	for i, pc := range sites {
		blocks[i] = cover.Block(pc - cover.KernelBase)
	}
	return blocks
}

// Place is a line of source.
type Place struct {
	File string `json:"file"`
	Line int    `json:"line"`
	// Function is empty for a line that has no code.
	Function string `json:"function,omitempty"`
}

func (p Place) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// Place returns where a block starts. In what is inlined from a header, that is the line of the call.
func (s *Source) Place(b cover.Block) Place {
	o := s.objectOf(b)
	frames := o.Frames(b.PC() - 1)
	for i, f := range frames {
		if !strings.HasSuffix(f.File, ".h") && f.Line > 0 || i == len(frames)-1 {
			return Place{s.name(o, f.File), f.Line, f.Function}
		}
	}
	return Place{}
}

// compiled is the code of one line.
type compiled struct {
	function string
	// These are as in a symbols.Use.
	sure, maybe []cover.Block
}

// compile returns the lines that have code, by file, of the wanted files.
func (s *Source) compile(wanted func(name string) bool) map[string]map[int]*compiled {
	files := map[string]map[int]*compiled{}
	for _, o := range s.objects {
		names := map[string]string{}
		isWanted := func(file string) bool {
			if _, known := names[file]; !known {
				if names[file] = s.name(o, file); !wanted(names[file]) {
					names[file] = ""
				}
			}
			return names[file] != ""
		}
		for f, use := range o.Lines(isWanted) {
			name := names[f.File]
			if files[name] == nil {
				files[name] = map[int]*compiled{}
			}
			if files[name][f.Line] == nil {
				files[name][f.Line] = &compiled{function: f.Function}
			}
			line := files[name][f.Line]
			line.sure, line.maybe = append(line.sure, blocksOf(use.Sure)...), append(line.maybe, blocksOf(use.Maybe)...)
		}
	}
	return files
}
