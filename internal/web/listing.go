package web

import (
	"fmt"
	"html"
	"html/template"
	"math"
	"strings"

	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/heat"
)

// A listing is source with the verdict of each line, in a mark as well as a colour.
type listing struct {
	// code is HTML.
	code  []string
	lines map[int]heat.Line
	// reach leads to the programs of a line, or returns "".
	reach func(heat.Line) string
	// anchors is set for the one listing of a page whose lines can be linked to.
	anchors bool
	// asked is a line to set off.
	asked int
}

func newListing(text []string, lines []heat.Line, reach func(heat.Line) string) listing {
	l := listing{code: highlight(text), lines: map[int]heat.Line{}, reach: reach}
	for _, line := range lines {
		l.lines[line.Line.Line] = line
	}
	return l
}

// heatClass has a step for each factor of 30.
func heatClass(runs uint64) int { return min(1+int(math.Log(float64(runs))/math.Log(30)), 5) }

// rows writes the lines from first to last, as far as there are any.
func (l listing) rows(first, last int) template.HTML {
	var b strings.Builder
	for n := max(first, 1); n <= min(last, len(l.code)); n++ {
		line, class, mark := l.lines[n], "", ""
		switch line.Verdict {
		case focus.Reached:
			if class, mark = fmt.Sprint("h", heatClass(line.Runs())), short(float64(line.Runs())); line.Rare {
				class, mark = class+" rare", "◆ "+mark
			}
			if href := l.reach(line); href != "" {
				mark = fmt.Sprintf(`<a href="%s" title="%s inputs">%s</a>`, html.EscapeString(href), short(float64(max(line.Inputs, 1))), mark)
			}
		case focus.NotReached:
			class, mark = "never", "never"
		case focus.NotCompiled:
			class, mark = "out", "not built"
		case focus.NotInstrumented:
			class, mark = "unseen", "?"
		case focus.NoCode:
			class, mark = "nocode", "·"
		}
		if line.BesideRemoval {
			class += " cut"
		}
		if n == l.asked {
			class += " asked"
		}
		id := ""
		if l.anchors {
			id = fmt.Sprintf(` id="L%d"`, n)
		}
		fmt.Fprintf(&b, "<div%s class=\"%s\"><span>%d</span><span>%s</span><code>%s</code></div>\n", id, class, n, mark, l.code[n-1])
	}
	return template.HTML(b.String())
}
