package finding

import (
	"slices"
	"strings"
)

const (
	callTrace  = "Call Trace:"
	ipMark     = "RIP: 0010:"
	userIP     = "RIP: 0033:"
	inlineMark = "[inline]"
	guessMark  = "? "
)

// frame is a place in a function.
type frame struct {
	// name lacks the compiler's suffixes, such as ".isra.0". It is empty for a jump to nowhere.
	name    string
	printed string
	// interrupted is true where a trap or an interrupt stopped the code, and false for a return address.
	interrupted bool
}

// hidesCaller reports whether plumbing was stopped before it had saved the frame pointer. The unwinder
// then only guesses at its caller, but the first guess is the top of the stack, and so is right.
func (f frame) hidesCaller() bool {
	return f.interrupted && strings.Contains(f.printed, "+0x0/") && plumbing.has(f.name)
}

// stack is its reliable frames, the innermost first, and the line above them.
type stack struct {
	heading string
	frames  []frame
	// at is the index of its first line.
	at int
}

type lineKind uint8

const (
	proseLine lineKind = iota
	// frameLine is a frame that the unwinder is sure of.
	frameLine
	// asideLine is the rest of a trace: guessed and inlined frames, and the marks between stacks.
	asideLine
	registerLine
)

var registers = []string{
	"Code: ", "RSP: ", "RAX: ", "RDX: ", "RBP: ", "R10: ", "R13: ", "FS: ", "CS: ", "CR2: ", "DR0: ", "DR3: ", "PKRU: ", userIP,
}

func kindOf(bare string) lineKind {
	switch _, isFrame := parseFrame(bare); {
	case isFrame:
		return frameLine
	case strings.HasPrefix(bare, guessMark), strings.HasSuffix(bare, inlineMark) && !strings.Contains(bare, " at: "),
		len(bare) <= len("</ENTRY_TRAMPOLINE>") && strings.HasPrefix(bare, "<") && strings.HasSuffix(bare, ">"):
		return asideLine
	case startsWithAny(bare, registers):
		return registerLine
	}
	return proseLine
}

// parseFrame reads "name+0x12/0x40" at the start of a line, or after "RIP:" or an address.
func parseFrame(bare string) (frame, bool) {
	bare, interrupted := strings.CutPrefix(bare, ipMark)
	if strings.HasPrefix(bare, "[<") {
		_, bare, _ = strings.Cut(bare, ">] ")
	}
	word, _, _ := strings.Cut(bare, " ")
	word = strings.TrimSuffix(word, ",")
	symbol, place, found := strings.Cut(word, "+0x")
	offset, size, _ := strings.Cut(place, "/0x")
	if !found || !isHex(offset) || !isHex(size) || !isSymbol(symbol) {
		return frame{interrupted: true}, interrupted && strings.HasPrefix(word, "0x")
	}
	name, _, _ := strings.Cut(symbol, ".")
	return frame{name: name, printed: word, interrupted: interrupted}, true
}

func frameName(bare string) string {
	f, _ := parseFrame(bare)
	return f.name
}

func isHex(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return (r < '0' || r > '9') && (r < 'a' || r > 'f') })
}

func isSymbol(text string) bool {
	return text != "" && text[0] != '.' && !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' && r != '.'
	})
}

// parseStacks splits a report at its headings. The "RIP:" above a call trace is that trace's first frame.
func parseStacks(lines []string) []stack {
	var stacks []stack
	current := stack{}
	finish := func(next stack) {
		if len(current.frames) > 0 {
			stacks = append(stacks, current)
		}
		current = next
	}
	atEntry := false
	for i, text := range lines {
		bare := strings.TrimLeft(text, " \t")
		if atEntry {
			bare = strings.TrimPrefix(bare, guessMark)
		}
		f, isFrame := parseFrame(bare)
		atEntry = f.hidesCaller() || atEntry && startsWithAny(bare, registers)
		switch {
		case isFrame:
			current.frames = append(current.frames, f)
		case bare == callTrace && len(current.frames) == 1 && current.frames[0].interrupted:
			current.heading = bare
		case bare == "</TASK>", strings.HasPrefix(bare, "CPU: "):
			finish(stack{at: i})
		case strings.HasSuffix(bare, ":") && bare != "Modules linked in:":
			finish(stack{heading: bare, at: i})
		}
	}
	finish(stack{})
	return stacks
}

// mainStack returns the stack of the task that reported: the call trace, or else its "RIP:" alone.
func mainStack(stacks []stack) []frame {
	for _, s := range stacks {
		if s.heading == callTrace || s.frames[0].interrupted {
			return s.frames
		}
	}
	return nil
}

// firstFrameIn returns the first word of a line that is a frame.
func firstFrameIn(text string) (frame, bool) {
	for word := range strings.FieldsSeq(text) {
		if f, ok := parseFrame(word); ok {
			return f, true
		}
	}
	return frame{}, false
}

// from returns the frames from a place outward. A place that the stack lacks is put before it.
func from(place frame, frames []frame) []frame {
	i := slices.IndexFunc(frames, func(f frame) bool { return f.name == place.name })
	if i < 0 {
		return append([]frame{place}, skip(frames, plumbing)...)
	}
	return append([]frame{place}, frames[i+1:]...)
}

// skip drops the leading frames that are in any of the sets.
func skip(frames []frame, sets ...*names) []frame {
	for len(frames) > 0 && (frames[0].name == "" || slices.ContainsFunc(sets, func(s *names) bool { return s.has(frames[0].name) })) {
		frames = frames[1:]
	}
	return frames
}
