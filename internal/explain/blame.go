package explain

import (
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/symbols"
)

// helpers start the paths of code that fails for what its caller did. The rest of mm/ has bugs of its own.
var helpers = []string{
	"lib/", "arch/x86/lib/",
	"mm/kasan/", "mm/kfence/", "mm/kmsan/", "mm/kmemleak.c", "mm/slab", "mm/slub.c", "mm/page_alloc.c", "mm/vmalloc.c",
	"mm/util.c", "mm/mempool.c", "mm/percpu.c", "mm/usercopy.c", "mm/maccess.c", "mm/fail",
	"kernel/kcsan/", "kernel/kcov.c", "kernel/locking/", "kernel/panic.c", "kernel/printk/", "kernel/stacktrace.c",
	"arch/x86/kernel/dumpstack", "arch/x86/kernel/traps.c",
}

// entries start the paths of code that is at the bottom of every stack.
var entries = []string{
	"arch/x86/entry/", "arch/x86/kernel/process", "kernel/entry/", "kernel/kthread.c", "kernel/workqueue.c", "kernel/softirq.c",
}

func isHeader(file string) bool { return strings.HasSuffix(file, ".h") }

func isPlumbing(file string) bool {
	starts := func(prefix string) bool { return strings.HasPrefix(file, prefix) }
	return isHeader(file) || slices.ContainsFunc(helpers, starts) || slices.ContainsFunc(entries, starts)
}

// blame returns the innermost place on the blamed stack that is not plumbing, or else the innermost.
func (s *symbolizer) blame(r finding.Report, text string) (file string, line int) {
	var passed []symbols.Frame
	for _, printed := range r.Frames {
		f, ok := parseFrameLine(printed)
		if !ok {
			continue // an inlined frame, which its function's address gives again
		}
		frames := s.resolve(f.address)
		if len(frames) == 0 {
			// Its caller must not be blamed only because this frame is unknown.
			if frames = s.home(f.address); len(frames) == 0 {
				break
			}
		}
		for _, frame := range frames {
			if _, owned := s.owners[frame.File]; owned && !isHeader(frame.File) || !isPlumbing(frame.File) {
				return frame.File, frame.Line
			}
		}
		passed = append(passed, frames...)
	}
	if len(passed) > 0 {
		frame := passed[max(slices.IndexFunc(passed, func(f symbols.Frame) bool { return !isHeader(f.File) }), 0)]
		return frame.File, frame.Line
	}
	if file, line = statedPlace(text); file != "" {
		if s.foreign {
			line = 0
		}
		return file, line
	}
	if frames := s.home(address{symbol: r.Function}); len(r.Frames) == 0 && len(frames) > 0 {
		return frames[0].File, 0
	}
	return "", 0
}

// home returns the file of a function, with no line, if only one file has a function of that name.
func (s *symbolizer) home(a address) []symbols.Frame {
	table := s.tableOf(a)
	if table == nil {
		return nil
	}
	var homes []symbols.Frame
	for _, symbol := range table.Lookup(a.symbol) {
		if frames := table.Frames(symbol.Address); len(frames) > 0 {
			homes = append(homes, symbols.Frame{File: frames[len(frames)-1].File})
		}
	}
	if homes = slices.Compact(homes); len(homes) != 1 || homes[0].File == "" {
		return nil
	}
	return homes
}

var statedPattern = regexp.MustCompile(`(?:BUG|WARNING|UBSAN)\b.*? ([\w./+-]+\.(?:[chS]|rs)):(\d{1,7})\b`)

// statedPlace returns the place that the kernel itself names, which needs no debug information.
func statedPlace(text string) (file string, line int) {
	m := statedPattern.FindStringSubmatch(text)
	if m == nil || !fs.ValidPath(m[1]) || isPlumbing(m[1]) {
		return "", 0
	}
	line, _ = strconv.Atoi(m[2]) // the pattern admits only numbers that fit
	return m[1], line
}
