package peer

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/symbols"
)

// Place is the overlap in one directory or function of the kernel.
type Place struct {
	Path     string `json:"path"`
	Function string `json:"function,omitempty"`
	Overlap
}

func (r *Result) addPlaces(vmlinux string) {
	if r.FinalOverlap == nil {
		return
	}
	table, err := symbols.Open(vmlinux)
	if err != nil {
		r.Warnings = append(r.Warnings, fmt.Sprintf("The blocks cannot be placed in the source: %v.", err))
		return
	}
	r.place(func(b cover.Block) symbols.Frame {
		// The outermost frame, so that code from a header counts where it is used.
		if frames := table.Frames(b.PC() - 1); len(frames) > 0 {
			return frames[len(frames)-1]
		}
		return symbols.Frame{}
	})
}

func (r *Result) place(frameOf func(cover.Block) symbols.Frame) {
	directories, functions := places{}, places{}
	q, p := medianRun(r.quern), medianRun(r.peer)
	eachBlock(q.blocksAt(q.Seconds), p.blocksAt(p.Seconds), func(b cover.Block, quern, peer bool) {
		frame := frameOf(b)
		file := cmp.Or(frame.File, "unknown/unknown")
		parts := strings.Split(path.Dir(file), "/")
		directories.at(path.Join(parts[:min(2, len(parts))]...), "").add(quern, peer)
		functions.at(file, frame.Function).add(quern, peer)
	})
	r.Directories, r.functions = directories.sorted(), functions.sorted()
}

type places map[[2]string]*Place

func (p places) at(path, function string) *Place {
	key := [2]string{path, function}
	if p[key] == nil {
		p[key] = &Place{Path: path, Function: function}
	}
	return p[key]
}

// sorted starts with the places where the peer has most to itself.
func (p places) sorted() []Place {
	var all []Place
	for place := range maps.Values(p) {
		all = append(all, *place)
	}
	slices.SortFunc(all, func(a, b Place) int {
		return cmp.Or(b.OnlyPeer-a.OnlyPeer, b.OnlyQuern-a.OnlyQuern, cmp.Compare(a.Path, b.Path), cmp.Compare(a.Function, b.Function))
	})
	return all
}

func (r *Result) writeFunctions(w io.Writer) {
	fmt.Fprintln(w, "file\tfunction\tonly_quern\tboth\tonly_peer")
	for _, p := range r.functions {
		fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%d\n", p.Path, p.Function, p.OnlyQuern, p.Both, p.OnlyPeer)
	}
}
