package heat

import (
	"bufio"
	"fmt"
	"io"

	"github.com/quern-fuzz/quern/internal/focus"
)

// WriteLCOV writes a tracefile with the instrumented lines. It leaves out the files that the build has generated, since
// genhtml stops at one that it cannot read.
func (m *Map) WriteLCOV(to io.Writer) error {
	w := bufio.NewWriter(to)
	for _, e := range m.Entries() {
		if e.IsDir || e.Instrumented() == 0 {
			continue
		}
		if _, err := m.Read(e.Path); err != nil && m.Kernel.Source != "" {
			continue
		}
		lines := m.Lines(e.Path)
		functions, entered := Functions(lines), 0
		fmt.Fprintf(w, "TN:\nSF:%s\n", m.Path(e.Path))
		for _, f := range functions {
			fmt.Fprintf(w, "FN:%d,%s\n", f.Line, f.Name)
		}
		for _, f := range functions {
			if fmt.Fprintf(w, "FNDA:%d,%s\n", f.Hits, f.Name); f.Hits > 0 {
				entered++
			}
		}
		fmt.Fprintf(w, "FNF:%d\nFNH:%d\n", len(functions), entered)
		for _, l := range lines {
			if l.Verdict == focus.Reached || l.Verdict == focus.NotReached {
				fmt.Fprintf(w, "DA:%d,%d\n", l.Line.Line, l.Runs())
			}
		}
		fmt.Fprintf(w, "LF:%d\nLH:%d\nend_of_record\n", e.Instrumented(), e.Reached)
	}
	return w.Flush()
}
