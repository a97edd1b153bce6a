package finding

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// The kernel's own lines are shorter, so the rest of a longer one is dropped.
	maxLine = 2 << 10
	// How many reports can be printed into each other.
	maxDrafts = 64
	// How many lines of others a report waits for its next.
	maxWait = 500
	// How many lines may stand between a report and the panic that follows from it.
	maxAftermath = 5000
	// How many lines a warning's message may have.
	maxPreamble = 8
	cutHere     = "------------[ cut here ]------------"
)

// IsReport reports whether a console line is the first of a kernel report.
func IsReport(line []byte) bool {
	f := formOf(parseLine(line).text)
	return f != nil && f.class != harmless
}

// Read calls each for the reports of a log, in the order of their first lines. Its memory is bounded.
func Read(r io.Reader, each func(Report)) error {
	return gather(r, func(d *draft) bool {
		each(d.report())
		return true
	})
}

// First returns the first report of a log.
func First(log []byte) (first Report, found bool) {
	_ = gather(bytes.NewReader(log), func(d *draft) bool { // reading memory cannot fail
		first, found = d.report(), true
		return false
	})
	return first, found
}

// eachLine calls yield until it returns false.
func eachLine(r io.Reader, yield func(line) bool) error {
	buffered := bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), 64<<10)
	var long []byte
	for number := 1; ; number++ {
		raw, err := buffered.ReadSlice('\n')
		raw = raw[:min(len(raw), maxLine)]
		if errors.Is(err, bufio.ErrBufferFull) {
			long = append(long[:0], raw...)
			raw = long
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = buffered.ReadSlice('\n')
			}
		}
		if len(raw) > 0 {
			l := parseLine(raw)
			l.number, l.cut = number, err != nil
			if !yield(l) {
				return nil
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// gatherer sorts the lines of a log into drafts.
type gatherer struct {
	// drafts are in the order of their first lines. A closed one waits for those before it.
	drafts []*draft
	// preambles are the lines since each "cut here" that no report has claimed yet.
	preambles []*draft
	// lastReport is the line at which each VM last started one.
	lastReport map[int]int
}

// gather calls yield with each finished report until it returns false.
func gather(r io.Reader, yield func(*draft) bool) error {
	g := gatherer{lastReport: map[int]int{}}
	wanted := true
	flush := func(keep int) {
		for wanted && len(g.drafts) > 0 && (g.drafts[0].closed || len(g.drafts) > keep) {
			if d := g.drafts[0]; !d.ignored {
				wanted = yield(d)
			}
			g.drafts = slices.Delete(g.drafts, 0, 1)
		}
	}
	err := eachLine(r, func(l line) bool {
		g.add(l)
		flush(maxDrafts)
		return wanted
	})
	flush(0)
	return err
}

func (g *gatherer) add(l line) {
	f := formOf(l.text)
	owner := g.ownerOf(l, f != nil)
	switch {
	case f == nil:
		if !g.addToPreamble(l) && owner != nil {
			owner.add(l)
		}
	case owner != nil && owner.continuesWith(f):
		g.takePreamble(l)
		owner.addHeader(l, f)
	default:
		g.start(l, f, owner)
	}
}

// ownerOf returns the open draft whose printer printed a line, and closes those that wait in vain.
func (g *gatherer) ownerOf(l line, isHeader bool) *draft {
	var owner *draft
	for _, d := range g.drafts {
		if d.closed || d.vm != l.vm {
			continue
		}
		if d.origin == l.origin || owner == nil && !isHeader && d.borrows(l.origin) {
			owner, d.waited = d, 0
		} else if d.waited++; d.waited > maxWait {
			d.closed = true
		}
	}
	return owner
}

// start opens a draft, and closes the one that the same printer had open.
func (g *gatherer) start(l line, f *form, previous *draft) {
	d := &draft{origin: l.origin, form: f, first: l.number, ignored: f.class == harmless}
	if preamble := g.takePreamble(l); preamble != nil && f.class&(announcement|warning|assertion) != 0 {
		d.first, d.lines = preamble.first, preamble.lines
	}
	if previous != nil {
		previous.closed = true
		d.intruder = previous.form.end != atOnce && !previous.traced && !previous.whole && !previous.ignored
	}
	last, reported := g.lastReport[l.vm]
	switch {
	case f.class&aftermath != 0 && reported && l.number-last < maxAftermath:
		d.ignored = true
		delete(g.lastReport, l.vm)
	case !d.ignored:
		g.lastReport[l.vm] = l.number
	}
	d.addHeader(l, f)
	g.drafts = append(g.drafts, d)
}

// addToPreamble keeps a warning's message, which the kernel prints before it says that it warns.
func (g *gatherer) addToPreamble(l line) bool {
	if hasPrefix(unindent(l.text), cutHere) {
		g.takePreamble(l)
		g.preambles = append(g.preambles[max(0, len(g.preambles)-maxDrafts):], &draft{origin: l.origin, first: l.number})
	}
	for _, p := range g.preambles {
		if p.origin == l.origin {
			if p.keep(string(l.text)); len(p.lines) > maxPreamble {
				g.takePreamble(l)
			}
			// Without callers' ids, this may as well be the next line of an open report.
			return len(p.lines) == 1
		}
	}
	return false
}

func (g *gatherer) takePreamble(l line) *draft {
	i := slices.IndexFunc(g.preambles, func(p *draft) bool { return p.origin == l.origin })
	if i < 0 {
		return nil
	}
	p := g.preambles[i]
	g.preambles = slices.Delete(g.preambles, i, i+1)
	return p
}
