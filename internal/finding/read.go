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
	// How many lines may stand between a report and what follows from it: a line that has no other
	// possible cause, and one that has.
	maxBeforeOrphan    = 5000
	maxBeforeAftermath = 20
	// How many lines a warning's message may have.
	maxPreamble = 8
	cutHere     = "------------[ cut here ]------------"
)

// IsReport reports whether a console line is the first of a kernel report.
func IsReport(line []byte) bool {
	f := formOf(parseLine(line).text)
	return f != nil && f.class != harmless
}

// Read calls each for the reports of a log, in turn. Its memory is bounded.
func Read(r io.Reader, each func(Report)) error {
	var before *draft
	var cause Report
	return gather(r, func(d *draft) bool {
		report := d.report()
		if before == nil || d.origin != before.origin || d.first-before.last > maxBeforeAftermath || !report.followsFrom(cause) {
			cause = report
			each(report)
		}
		before = d
		return true
	})
}

// followsFrom reports whether r, which came right after cause, is another check's complaint about the
// same call: a fortified memcpy warns and then asserts, say.
func (r Report) followsFrom(cause Report) bool {
	return r.Title != cause.Title && r.Function == cause.Function && len(r.Frames) > 1 && len(cause.Frames) > 1 && r.Frames[1] == cause.Frames[1]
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
	// drafts are in the order in which they were opened. A closed one waits for those before it.
	drafts []*draft
	// preambles are the lines since each "cut here" that no report has claimed yet.
	preambles []*draft
	// lastReport is the number of the last line of a report, for each VM.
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
	if hasPrefix(l.text, "** ") {
		for _, d := range g.drafts {
			if !d.closed && d.vm == l.vm {
				d.notice(string(l.text))
			}
		}
		return
	}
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
		owner = g.start(l, f, owner)
	}
	if owner != nil && owner.form.class != harmless {
		g.lastReport[l.vm] = l.number
	}
}

// ownerOf returns the open draft whose printer printed a line, and closes those that wait in vain.
func (g *gatherer) ownerOf(l line, isHeader bool) *draft {
	var owner *draft
	for _, d := range g.drafts {
		if d.closed || d.vm != l.vm {
			continue
		}
		if d.origin == l.origin || owner == nil && !isHeader && d.claims(l.origin) {
			owner, d.waited = d, 0
		} else if d.waited++; d.waited > maxWait {
			d.closed = true
		}
	}
	return owner
}

// start opens a draft, and closes the one that the same printer had open.
func (g *gatherer) start(l line, f *form, previous *draft) *draft {
	d := &draft{origin: l.origin, form: f, latest: f, first: l.number, ignored: f.class == harmless}
	if preamble := g.takePreamble(l); preamble != nil && f.class&(announcement|warning|assertion) != 0 {
		d.first, d.lines = preamble.first, preamble.lines
	}
	if previous != nil {
		previous.closed = true
		d.intruder = previous.awaitsStack()
	}
	if last, reported := g.lastReport[l.vm]; reported && f.class&aftermath != 0 {
		d.ignored = l.number-last < maxBeforeAftermath || f.orphan && l.number-last < maxBeforeOrphan
	}
	d.addHeader(l, f)
	g.drafts = append(g.drafts, d)
	return d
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
