package syzcompat

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Script is the programs of an execution log or a reproducer, and how to run them.
type Script struct {
	Programs []Program
	// Repeat asks for the programs to be run over and over.
	Repeat  bool
	Sandbox job.Sandbox
	// Notes tell the user what was repaired, left out or ignored.
	Notes []string
}

// Program is a valid program, and the line of its file where it starts.
type Program struct {
	*prog.Prog
	Line int
}

// maxTimes is the largest repeat_times that is kept to. More is the same as repeat.
const maxTimes = 100

var (
	// The dashboard writes JSON. A manager prints a Go struct, in which LegacyOptions is another.
	optionsLine  = regexp.MustCompile(`(?i)^#[ \t]*(\{[ \t]*"?(?:threaded|collide|repeat\w*|procs|slowdown|sandbox|fault\w*)"?[ \t]*:.*)`)
	structOption = regexp.MustCompile(`(\w+):([^\s{}]*)`)
)

// findOptions returns the options among the comments that head a text, and their line.
func findOptions(text []byte) (options string, number int) {
	for line := range lines(text) {
		if number++; line != "" && line[0] != '#' {
			break
		}
		if m := optionsLine.FindStringSubmatch(line); m != nil {
			return m[1], number
		}
	}
	return "", 0
}

// IsReproducer reports whether a text is a program that is headed by syzkaller's options.
func IsReproducer(text []byte) bool {
	_, line := findOptions(text)
	return line > 0
}

// option is one that is switched on, or has a value.
type option struct{ spelled, value string }

// options are by their names in lower case, without underscores, which the two forms mostly share.
type options map[string]option

func parseOptions(text string) (options, error) {
	all := options{}
	add := func(name, value string) {
		if !slices.Contains([]string{"", "0", "false", "null"}, value) {
			all[strings.ToLower(strings.ReplaceAll(name, "_", ""))] = option{name, value}
		}
	}
	if !strings.Contains(text, `"`) {
		for _, m := range structOption.FindAllStringSubmatch(text, -1) {
			add(m[1], m[2])
		}
		return all, nil
	}
	var written map[string]json.RawMessage
	if err := json.Unmarshal([]byte(text), &written); err != nil {
		return nil, err
	}
	for name, value := range written {
		add(name, strings.Trim(string(value), `"`))
	}
	return all, nil
}

// take removes an option, and returns its value.
func (o options) take(name string) string {
	defer delete(o, name)
	return o[name].value
}

// ParseReproducer reads a program with options, and repairs it if it is outdated. No call is left
// out, since a kernel would then seem fixed.
func ParseReproducer(t *syzlang.Target, name string, text []byte) (*Script, error) {
	p, mends, err := prog.Repair(t, name, text)
	if err != nil {
		return nil, err
	}
	if len(p.Calls) == 0 {
		return nil, fmt.Errorf("%s: the program has no calls", name)
	}
	written, line := findOptions(text)
	s := &Script{Programs: []Program{{p, line + 1}}}
	if len(mends) > 0 {
		s.note("%s does not fit the descriptions, and was repaired (places: %d); the first: %v", name, len(mends), mends[0])
	}
	o, err := parseOptions(written)
	if err == nil {
		err = s.apply(o)
	}
	if err != nil {
		return nil, fmt.Errorf("%s:%d: the options: %w", name, line, err)
	}
	return s, nil
}

func (s *Script) note(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

// The executor always does what these ask for, or they only shape the C that syzkaller writes.
var needless = []string{
	"threaded", "slowdown", "tmpdir", "usetmpdir", "segv", "handlesegv", "closefds", "tun", "enabletun", "netinjection", "netdev",
	"netdevices", "enablenetdev", "resetnet", "netreset", "enablenetreset", "enableclosefds", "vhci", "vhciinjection",
	"waitrepeat", "debug", "repro", "trace", "callcomments",
}

func (s *Script) apply(o options) error {
	numbers := map[string]int{}
	for _, name := range []string{"procs", "repeattimes", "faultcall", "faultnth"} {
		if written, given := o[name]; given {
			n, err := strconv.ParseInt(o.take(name), 10, 31)
			if err != nil {
				return fmt.Errorf("%s is %.80q, not a number of a usable size", written.spelled, written.value)
			}
			numbers[name] = int(n)
		}
	}
	var err error
	if sandbox := o.take("sandbox"); sandbox == "android" {
		s.Sandbox = job.Setuid
		s.note("Quern has no sandbox android; setuid is the nearest")
	} else if s.Sandbox, err = job.ParseSandbox(sandbox); err != nil {
		return err
	}
	first := s.Programs[0]
	if call := numbers["faultcall"]; o.take("fault") != "" && call >= 0 {
		if call >= len(first.Calls) || numbers["faultnth"] < 0 {
			return fmt.Errorf("fault %d of call %d is not in the program, whose calls count from 0 to %d", numbers["faultnth"], call, len(first.Calls)-1)
		}
		first.Calls[call].Props = prog.Props{FailNth: numbers["faultnth"] + 1}
	}
	if o.take("collide") != "" {
		s.Programs = append(s.Programs, Program{collided(first.Prog), first.Line})
	}
	s.Repeat = o.take("repeat") != ""
	if times := numbers["repeattimes"]; s.Repeat && times > 0 && times <= maxTimes {
		s.Programs, s.Repeat = slices.Repeat(s.Programs, times), false
	}
	if numbers["procs"] > 1 {
		s.note("The reproducer asks for %d processes, and Quern runs one; a race between copies of the program will not show", numbers["procs"])
	}
	var notNeeded, notHonoured []string
	for _, name := range slices.Sorted(maps.Keys(o)) {
		if slices.Contains(needless, name) {
			notNeeded = append(notNeeded, o[name].spelled)
		} else {
			notHonoured = append(notHonoured, o[name].spelled)
		}
	}
	if len(notNeeded) > 0 {
		s.note("Options that Quern does not need: %s", listed(notNeeded))
	}
	if len(notHonoured) > 0 {
		s.note("Options that have no meaning in Quern: %s", listed(notHonoured))
	}
	return nil
}

// collided returns the second pass of the option collide, which does not wait for every other call.
func collided(p *prog.Prog) *prog.Prog {
	p = p.Clone()
	used := map[prog.Var]bool{}
	for _, c := range p.Calls {
		c.Uses(func(a *prog.Res) { used[a.Use] = true })
	}
	wait := false
	for _, c := range p.Calls[:len(p.Calls)-1] {
		// A call whose result is used has to finish first.
		c.Defs(func(v prog.Var, _ *syzlang.Resource) { wait = wait || used[v] })
		async := !wait && c.Props.FailNth == 0
		c.Props.Async, wait = c.Props.Async || async, async
	}
	return p
}

// listed joins names from a user's file for a message.
func listed(names []string) string {
	const most = 40
	quoted := strconv.Quote(strings.Join(names[:min(len(names), most)], ", "))
	if quoted = quoted[1 : len(quoted)-1]; len(names) > most {
		quoted += fmt.Sprintf(" and %d more", len(names)-most)
	}
	return quoted
}
