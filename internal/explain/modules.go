package explain

import (
	"fmt"
	"strings"

	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/symbols"
)

// moduleTable is the symbols of a module for one report. It names files relative to the module's own
// source, or else to the kernel's.
type moduleTable struct {
	symbolTable
	module kernel.Module
	s      *symbolizer
}

func (t moduleTable) Frames(pc uint64) []symbols.Frame {
	frames := t.symbolTable.Frames(pc)
	for i, f := range frames {
		if rel, own := t.module.Own(f.File); own {
			frames[i].File, t.s.owners[rel] = rel, t.module
		} else if f.File != "" {
			frames[i].File = t.s.explainer.relative(f.File)
		}
	}
	return frames
}

// module finds one among those that were loaded, or else among the kernel's own.
func (e *Explainer) module(name string) (kernel.Module, bool) {
	for _, m := range e.modules {
		if m.Name == name {
			return m, true
		}
	}
	return e.kernel.OwnModule(name)
}

// openModule reads the module that a frame names. The build id is empty unless the frame has one.
func (s *symbolizer) openModule(name, buildID string) {
	if _, tried := s.modules[name]; tried {
		return
	}
	s.modules[name] = nil
	m, found := s.explainer.module(name)
	if !found {
		s.note(fmt.Sprintf("The frames of module %s have no lines: it is not the kernel's own, and --module did not name it.", name))
		return
	}
	table, err := symbols.OpenModule(m.File, m.Base)
	if err == nil && table.MissingLines() != nil {
		err = fmt.Errorf("%s has no debug information that can be read", m.File)
	}
	if err == nil && !strings.HasPrefix(m.BuildID, buildID) {
		err = fmt.Errorf("the report names the build id %s, and that of %s is %s", buildID, m.File, m.BuildID)
	}
	if err != nil {
		s.note(fmt.Sprintf("The frames of module %s have no lines: %v.", name, err))
		return
	}
	s.modules[name] = moduleTable{table, m, s}
}

// compareModules gives up each module that has a function of the report in another size.
func (s *symbolizer) compareModules(addresses []address) {
	for _, a := range addresses {
		if name := s.outside[a]; s.modules[name] != nil && len(s.candidates(a)) == 0 {
			s.modules[name] = nil
			s.note(fmt.Sprintf("The frames of module %s have no lines: the report is from another build of it, in which %s differs.", name, a.symbol))
		}
	}
}

// tableOf returns the symbols that an address is among, or nil.
func (s *symbolizer) tableOf(a address) symbolTable {
	if name, outside := s.outside[a]; outside {
		return s.modules[name]
	}
	return s.table
}
