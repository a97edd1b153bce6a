package finding

import (
	"regexp"
	"strings"
)

const (
	maxTitle   = 120
	unreadable = "unreadable report"
	unknown    = "an unknown function"
)

// The placeholders of a form's title:
//
//	FUNC     the function that the verdict names
//	SAMPLED  the function at fault itself, where the verdict names one further out
//	ACCESS   Read or Write
//	WORK     the function that a workqueue ran last
//	MESSAGE  the form's first group, without what differs from one time to the next
//	$1       that group as it is
var (
	access   = regexp.MustCompile(`^\s*(Read|Write) (?:of size|at addr) `)
	lastWork = regexp.MustCompile(`last function[:=] ?(\w+)`)
)

// The details that would make a new finding of each occurrence.
var details = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`\+0x[0-9a-f]+/0x[0-9a-f]+`), ""},
	{regexp.MustCompile(`\b(?:0x)?[0-9a-f]{6,}\b`), "ADDR"},
	{regexp.MustCompile(`(\.[a-zA-Z]+):\d+(?::\d+)?`), "$1:LINE"},
	{regexp.MustCompile(`CPU#\d+`), "CPU"},
	{regexp.MustCompile(`\b(?:0x[0-9a-f]+|\d+)\b`), "NUM"},
}

func withoutDetails(message string) string {
	for _, d := range details {
		message = d.pattern.ReplaceAllString(message, d.with)
	}
	return message
}

// Which wrapper of a system call has a frame is the compiler's choice.
var syscallWrapper = regexp.MustCompile(`^(?:__(?:x64|ia32)_|(?:__se_|__do_|_*|k)sys_)`)

func spell(function string) string {
	if function == "" {
		return unknown
	}
	return function[len(syscallWrapper.FindString(function)):]
}

// Spelled returns the functions that a title may mean by a name.
func Spelled(name string) []string {
	names := []string{name}
	for _, prefix := range []string{"__x64_", "__se_sys_", "__do_sys_", "ksys_", "sys_", "_sys_", "__sys_", "___sys_", "____sys_"} {
		names = append(names, prefix+name)
	}
	return names
}

func findGroup(re *regexp.Regexp, lines []string) string {
	for _, text := range lines {
		if m := re.FindStringSubmatch(text); m != nil {
			return m[1]
		}
	}
	return ""
}

func (d *draft) report() Report {
	r := Report{Line: d.first, Text: d.text(), Frames: []string{}}
	if d.headerCut {
		r.Title, r.Garbled = unreadable, "the log ends within its first line"
		return r
	}
	lines := d.lines[d.header:]
	v := d.form.judge(d.trusted(lines))
	if d.form == nmiPanic && d.whole && v.titled == "" {
		r.Title = idleNMITitle
		return r
	}
	title, lacking := d.form.fill(lines, v)
	r.Title, r.Garbled = title, strings.Join(append(d.damage(v), lacking...), "; ")
	r.accuse(v.frames)
	if r.Garbled == "" {
		r.Key = keyOf(d.form.key, v)
	}
	return r
}

// trusted leaves out the stacks if they may be another report's.
func (d *draft) trusted(lines []string) []string {
	if d.intruder || d.mixed {
		return lines[:1]
	}
	for i, text := range lines {
		if d.lossy && strings.Contains(text, droppedMark) {
			return lines[:max(1, i)]
		}
	}
	return lines
}

func (d *draft) damage(v verdict) []string {
	var found []string
	switch {
	case d.form.orphan && d.form.class&aftermath != 0:
		found = append(found, "the report that caused this panic is missing")
	case d.form.orphan:
		found = append(found, "its first line is damaged")
	case d.intruder || d.mixed:
		found = append(found, "its lines are mixed with those of another report")
	case d.lossy:
		found = append(found, "the kernel dropped some of its lines")
	case !d.whole && !d.traced && d.form.end != atHeldLock:
		found = append(found, "its stack trace is missing")
	case !d.whole:
		found = append(found, "its end is missing")
	case v.titled == "" && strings.Contains(d.form.title, "FUNC"):
		found = append(found, "no stack shows the function to blame")
	}
	return found
}

func (r *Report) accuse(frames []frame) {
	for _, f := range frames {
		if f.name != "" {
			r.Frames = append(r.Frames, f.printed)
		}
	}
	if len(frames) > 0 {
		r.Function = frames[0].name
	}
}

// fill returns the title of a report, and what the report lacks for it.
func (f *form) fill(lines []string, v verdict) (title string, lacking []string) {
	group := ""
	if f.rest != nil {
		if m := f.rest.FindStringSubmatch(strings.TrimPrefix(lines[0], f.lead)); len(m) > 1 {
			group = m[1]
		}
	}
	words := []string{"FUNC", spell(v.titled), "$1", group}
	switch {
	case strings.Contains(f.title, "MESSAGE"):
		words = append(words, "MESSAGE", withoutDetails(group))
	case strings.Contains(f.title, "SAMPLED"):
		words = append(words, "SAMPLED", spell(verdictOn(v.frames).titled))
	case strings.Contains(f.title, "WORK"):
		words = append(words, "WORK", spell(findGroup(lastWork, lines)))
	case strings.Contains(f.title, "ACCESS"):
		direction := findGroup(access, lines)
		if direction == "" {
			lacking = append(lacking, "it does not say whether the access was a read or a write")
		} else {
			direction += " "
		}
		words = append(words, "ACCESS ", direction)
	}
	return tidy(strings.NewReplacer(words...).Replace(f.title)), lacking
}

func tidy(title string) string {
	title = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, title)
	return strings.TrimSpace(title[:min(len(title), maxTitle)])
}

// keyOf names a place and the way there. One helper can be misused by two callers, which is two bugs.
func keyOf(family string, v verdict) string {
	switch {
	case family == "" || len(v.frames) < 2:
		return ""
	case family == spinning:
		// A loop is caught at any of its instructions.
		return family + " " + v.frames[0].name + " " + v.frames[1].printed
	}
	return family + " " + v.frames[0].printed + " " + v.frames[1].printed
}
