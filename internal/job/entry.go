package job

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Entry is one job of a history's text. Its program is parsed only when it is wanted, since a history
// has tens of thousands.
type Entry struct {
	// Options is the job without its program.
	Options Job
	Text    []byte
	// Name and Line say where Text starts, for errors.
	Name string
	Line int
}

var entryHeading = regexp.MustCompile(`^# job \d+ (.*)`)

// SplitHistory cuts the text of a history into its jobs. A text with no headings is one job. What
// stands before the first heading is left out, unless it has a call.
func SplitHistory(name string, text []byte) ([]Entry, error) {
	var entries []Entry
	current := Entry{Name: name, Line: 1}
	start, at, number, wanted := 0, 0, 0, false
	finish := func() {
		if current.Text = text[start:at]; wanted {
			entries = append(entries, current)
		}
	}
	for line := range bytes.Lines(text) {
		number++
		content := bytes.Trim(line, " \t>\r\n\ufeff")
		if len(content) > 0 && content[0] != '#' {
			wanted = true
		} else if m := entryHeading.FindSubmatch(content); m != nil {
			finish()
			current, start, wanted = Entry{Name: name, Line: number + 1}, at+len(line), true
			if err := current.Options.readOptions(string(m[1])); err != nil {
				return nil, fmt.Errorf("%s:%d: %w", name, number, err)
			}
		}
		at += len(line)
	}
	finish()
	return entries, nil
}

func (j *Job) readOptions(text string) error {
	j.Origin, text, _ = strings.Cut(strings.TrimSpace(text), " ")
	credentials := func() *Credentials {
		if j.Credentials == nil {
			j.Credentials = &Credentials{}
		}
		return j.Credentials
	}
	for word := range strings.FieldsSeq(text) {
		var err error
		switch key, value, _ := strings.Cut(word, "="); key {
		case "fresh":
			j.Isolation = FreshWorker
		case "comparisons":
			j.Collect = Comparisons
		case "seed":
			_, err = fmt.Sscan(value, &j.Seed)
		case "uid":
			_, err = fmt.Sscan(value, &credentials().UID)
		case "gid":
			_, err = fmt.Sscan(value, &credentials().GID)
		case "capabilities":
			_, err = fmt.Sscan(value, &credentials().Capabilities)
		case "sequence":
			var s Sequence
			_, err = fmt.Sscanf(value, "%d@%d", &s.Calls, &s.CPU)
			j.Sequences = append(j.Sequences, s)
		case "order":
			var o Order
			_, err = fmt.Sscanf(value, "%d<%d", &o.First, &o.Second)
			j.Schedule = append(j.Schedule, o)
		case "volume":
			j.Volume = value
		case "race", "hold", "peer", "gate", "limit", "grace":
			j.Race = cmp.Or(j.Race, &Plan{})
			err = j.Race.readOption(key, value)
		default:
			err = errors.New("there is no such option")
		}
		if err != nil {
			return fmt.Errorf("%.80q: %w", word, err)
		}
	}
	return nil
}

// Parse returns the job. Its error is a prog.Problem, which counts lines from the history's start.
func (e *Entry) Parse(t *syzlang.Target) (*Job, error) {
	j := e.Options
	var err error
	j.Prog, err = prog.Parse(t, e.Name, e.Text)
	if problem, ok := errors.AsType[prog.Problem](err); ok {
		problem.Line += e.Line - 1
		return nil, problem
	}
	return &j, err
}
