package finding

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
)

const (
	spinningTitle = "silent hang: spinning in "
	blockedTitle  = "silent hang: blocked in "
	idleNMITitle  = "kernel panic: NMI: Not continuing"
	sysRqMark     = "sysrq: Show "
)

// The titles of outages whose logs tell nothing.
var plainTitles = map[job.Cause]string{
	job.Reported:   unreadable,
	job.Silent:     "the kernel stopped running programs",
	job.Unkillable: "a killed process does not exit",
	job.Reset:      "the machine reset without a report",
}

var hangTitle = regexp.MustCompile(`^(INFO: task hung|INFO: rcu detected stall|silent hang|unregister_netdevice)|(?i: lockup\b)|stopped running|does not exit`)

// IsHang reports whether a title is that of something that took too long.
func IsHang(title string) bool { return hangTitle.MatchString(title) }

// OfOutage returns the report of the crash that brought a VM down, if the kernel is to blame. That of
// a silent VM is made from the stacks that it was asked for.
func OfOutage(o *job.Outage) (Report, bool) {
	if r, found := readOutage(o); found && !r.comesOfFlood(o.Log) {
		return r, true
	}
	return Report{}, false
}

func readOutage(o *job.Outage) (Report, bool) {
	cause := o.Cause
	r, reported := First(o.Log)
	switch {
	case reported && r.Title != idleNMITitle && r.Title != spinningTitle+unknown:
		return r, true
	case reported && cause != job.Unkillable:
		// The NMI showed no work, and its panic is no crash of the kernel's own.
		cause = job.Silent
	}
	title, blamed := plainTitles[cause]
	if !blamed {
		return Report{}, false
	}
	dump := readDump(o.Log)
	r = Report{Title: title, Line: dump.first, Text: dump.text(), Frames: []string{}}
	if cause == job.Reported {
		r.Garbled = "its first line is missing"
	}
	if cause == job.Silent || cause == job.Unkillable {
		r.explainSilence(dump.lines, cause)
	}
	return r, true
}

// readDump returns the answer to SysRq, or the end of a log that has none.
func readDump(log []byte) *draft {
	const lastLines = 40
	dump, asked := &draft{first: 1}, false
	_ = eachLine(bytes.NewReader(log), func(l line) bool { // reading memory cannot fail
		switch {
		case !asked && hasPrefix(l.text, sysRqMark):
			dump, asked = &draft{first: l.number}, true
		case !asked && len(dump.lines) == lastLines:
			dump.first, dump.size, dump.lines = dump.first+1, dump.size-len(dump.lines[0])-1, dump.lines[1:]
		}
		dump.keep(string(l.text))
		return !dump.closed
	})
	return dump
}

func (r *Report) explainSilence(lines []string, cause job.Cause) {
	if len(lines) == 0 || !strings.HasPrefix(lines[0], sysRqMark) {
		return
	}
	spins, sleeps := suspects(lines, cause)
	// A task that spins may hold what the others wait for. But where the executor still gets to run,
	// so do the kernel's threads, and one that is caught at work is a bystander.
	if cause == job.Unkillable && isKernelThread(spins) && len(sleeps) > 0 {
		spins = nil
	}
	switch {
	case len(spins) > 0:
		r.Title, r.Key = tidy(spinningTitle+spell(spins[0].name)), keyOf(spinning, verdictOn(spins))
		r.accuse(spins)
	case len(sleeps) > 0:
		r.Title, r.Key = tidy(blockedTitle+spell(sleeps[0].name)), keyOf(blocked, verdictOn(sleeps))
		r.accuse(sleeps)
	}
}

// suspects returns the stack of a CPU that is at work, and that of a task that is blocked.
func suspects(lines []string, cause job.Cause) (spins, sleeps []frame) {
	tasks := slices.IndexFunc(lines, func(l string) bool { return strings.HasPrefix(l, sysRqMark+"Blocked State") })
	for _, s := range parseStacks(lines) {
		if tasks < 0 || s.at < tasks {
			// The first process is the one that waits for the killed one.
			if len(spins) == 0 && (cause != job.Unkillable || !strings.Contains(cpuLineAbove(lines, s.at), " PID: 1 ")) {
				spins = running(s.frames)
			}
			continue
		}
		// A kernel thread that is blocked is more often a victim than a program's thread is.
		if v := blameSleeper(s.frames); len(v.frames) > 0 && (sleeps == nil || isKernelThread(sleeps) && !isKernelThread(v.frames)) {
			sleeps = v.frames
		}
	}
	return spins, sleeps
}

func cpuLineAbove(lines []string, at int) string {
	for _, text := range slices.Backward(lines[:at+1]) {
		if strings.HasPrefix(text, "CPU: ") {
			return text
		}
	}
	return ""
}

func isKernelThread(frames []frame) bool {
	return slices.ContainsFunc(frames, func(f frame) bool { return f.name == "kthread" })
}
