package finding

import (
	"slices"
	"strings"
)

// blame is a way to pick the function at fault from a report.
type blame uint8

const (
	nobody blame = iota
	// caller is the first frame of the call trace that is not plumbing.
	caller
	// trapped is the same, from the instruction at "RIP:" outward.
	trapped
	// named is the same, from the place that the report's first line names.
	named
	// locker took the first lock that lockdep lists.
	locker
	// irqLocker made a lock one that interrupts take.
	irqLocker
	// allocator allocated the page that the report is about.
	allocator
	// recurser is on a stack that overflowed.
	recurser
	// spinner was running when the CPU was interrupted.
	spinner
	// sleeper waits, and does not wake.
	sleeper
)

// samples reports whether the stacks are those of bystanders too, so that there may be any number.
func (b blame) samples() bool { return b == spinner || b == sleeper }

// verdict is the frames from the one at fault outward, and the function to put in the title.
type verdict struct {
	frames []frame
	titled string
}

func verdictOn(frames []frame) verdict {
	if len(frames) == 0 {
		return verdict{}
	}
	return verdict{frames, frames[0].name}
}

// judge picks the function at fault from the lines of a report, the first of which f matched.
func (f *form) judge(lines []string) verdict {
	stacks := parseStacks(lines[1:])
	trace := mainStack(stacks)
	switch f.blame {
	case caller:
		return verdictOn(skip(trace, plumbing, f.helpers))
	case trapped:
		// Without the instruction, the trace would blame its caller.
		if len(trace) > 0 && trace[0].interrupted {
			return verdictOn(skip(trace, plumbing, f.helpers))
		}
	case named:
		// Only KASAN heads its stack as a call trace.
		if f.end == atRule && len(trace) == 0 && len(stacks) > 0 && !isHistory(stacks[0].heading) {
			trace = stacks[0].frames
		}
		if place, ok := firstFrameIn(lines[0]); ok {
			trace = from(place, trace)
		}
		return verdictOn(skip(trace, plumbing, f.helpers))
	case locker:
		return blameLocker(lines, trace)
	case irqLocker:
		return verdictOn(skip(stackUnder("which became", stacks), plumbing))
	case allocator:
		return verdictOn(skip(stackAfter("page last allocated", lines), plumbing, f.helpers))
	case recurser:
		return blameWork(skip(trace, plumbing, f.helpers))
	case spinner:
		return blameSpinner(stacks)
	case sleeper:
		return blameSleeper(trace)
	case nobody:
	}
	return verdict{}
}

// isHistory reports whether a stack tells where an object came from, and not what went wrong.
func isHistory(heading string) bool {
	return startsWithAny(strings.ToLower(heading), []string{"allocated by", "freed by", "uninit was", "local variable"})
}

func stackUnder(heading string, stacks []stack) []frame {
	for _, s := range stacks {
		if strings.Contains(s.heading, heading) {
			return s.frames
		}
	}
	return nil
}

func stackAfter(start string, lines []string) []frame {
	i := slices.IndexFunc(lines, func(l string) bool { return strings.HasPrefix(l, start) })
	if i < 0 {
		return nil
	}
	var frames []frame
	for _, text := range lines[i+1:] {
		bare := strings.TrimLeft(text, " \t")
		if f, ok := parseFrame(bare); ok {
			frames = append(frames, f)
		} else if kindOf(bare) == proseLine {
			break
		}
	}
	return frames
}

func blameLocker(lines []string, trace []frame) verdict {
	places := 0
	for _, text := range lines {
		_, at, found := strings.Cut(text, ", at: ")
		place, ok := firstFrameIn(at)
		if !found || !ok {
			continue
		}
		if !plumbing.has(place.name) && !dispatchers.has(place.name) {
			return verdictOn(from(place, trace))
		}
		// The lock that is wanted and the one that is held come first. The rest are bystanders.
		if places++; places == 2 {
			break
		}
	}
	if places == 0 {
		return verdict{}
	}
	return verdictOn(skip(trace, plumbing))
}

// blameWork titles a stack by where its piece of work began. The innermost frames of a loop or a
// recursion differ from one report to the next, and that one does not.
func blameWork(frames []frame) verdict {
	end := dispatchers.index(frames)
	switch {
	case end < 0 && roots.index(frames) >= 0:
		return verdictOn(frames)
	case end < 0:
		// The stack is cut off before the frame that would title it.
		return verdict{}
	}
	if i := slices.IndexFunc(frames[:end], func(f frame) bool { return strings.HasPrefix(f.name, "smp_call_function") }); i >= 0 {
		// It waits for another CPU, whoever called it.
		return verdict{frames, "smp_call_function"}
	}
	for _, f := range slices.Backward(frames[:end]) {
		if !plumbing.has(f.name) {
			return verdict{frames, f.name}
		}
	}
	return verdictOn(frames)
}

// running returns what a CPU was doing before it was interrupted to be looked at, if that was work.
func running(frames []frame) []frame {
	next := func() int {
		if i := slices.IndexFunc(frames[1:], func(f frame) bool { return f.interrupted }); i >= 0 {
			return i + 1
		}
		return len(frames)
	}
	for len(frames) > 0 && observers.index(frames[:next()]) >= 0 {
		frames = frames[next():]
	}
	if len(frames) == 0 || resting.index(frames[:next()]) >= 0 && !inInterrupt(frames[:next()]) {
		return nil
	}
	// Whatever the plumbing called is plumbing too.
	work := frames
	if end := dispatchers.index(frames); end >= 0 {
		work = frames[:end]
	}
	for i, f := range slices.Backward(work) {
		if plumbing.has(f.name) || delaying.has(f.name) {
			return skip(frames[i:], plumbing, delaying)
		}
	}
	return skip(frames)
}

// inInterrupt reports whether frames that reach the idle loop began in a handler that it ran.
func inInterrupt(frames []frame) bool {
	i := dispatchers.index(frames)
	return i >= 0 && i < resting.index(frames)
}

func blameSpinner(stacks []stack) verdict {
	for _, s := range stacks {
		if frames := running(s.frames); len(frames) > 0 {
			return blameWork(frames)
		}
	}
	return verdict{}
}

// Whoever waits in one of these waits for a culprit that is elsewhere. The title names the wait.
var bottlenecks = []struct {
	in    *names
	title string
}{
	{newNames("rtnl_lock*"), "rtnl_lock"},
	{newNames("synchronize_rcu* synchronize_srcu* synchronize_net"), "synchronize_rcu"},
	{newNames("msleep"), "msleep"},
}

func blameSleeper(trace []frame) verdict {
	for _, b := range bottlenecks {
		if i := b.in.index(trace); i >= 0 {
			return verdict{skip(trace[i:], b.in), b.title}
		}
	}
	return verdictOn(skip(trace, plumbing, waiting))
}
