package draft

import (
	"debug/dwarf"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// description is a draft in the making. Every name that it declares has its prefix, and it uses
// none of another set's but fd and pid, so it loads beside any.
type description struct {
	prefix string
	header *header
	taken  names

	commands []Command
	calls    []string
	records  []*record
	recordOf map[recordKey]*record
	// shared are the sets of flags and the helper types, and nameOf finds one by its definition.
	shared []declaration
	nameOf map[string]string
}

type declaration struct{ name, text string }

func newDescription(prefix string, h *header) *description {
	return &description{prefix: prefix, header: h, taken: names{}, recordOf: map[recordKey]*record{}, nameOf: map[string]string{}}
}

func (d *description) fresh(name string) string { return d.taken.fresh(d.prefix + "_" + name) }

// declare returns the name of a shared declaration, in whose text NAME stands for that.
func (d *description) declare(name, text string) string {
	if d.nameOf[text] == "" {
		d.nameOf[text] = d.fresh(name)
		d.shared = append(d.shared, declaration{d.nameOf[text], strings.Replace(text, "NAME", d.nameOf[text], 1)})
	}
	return d.nameOf[text]
}

func (d *description) set(name string, members []string) string {
	return d.declare(name, "NAME = "+strings.Join(members, ", "))
}

// textOf spells a fixed array of characters. It may also hold any bytes, with no terminator.
func (d *description) textOf(size int64) string {
	values := d.declare("strings", `NAME = "", "a", "b", "abc"`)
	name := d.declare("text", "type NAME[SIZE] [\n\ttext\tstring["+values+", SIZE]\n\tbytes\tarray[int8, SIZE]\n]")
	return fmt.Sprintf("%s[%d]", name, size)
}

// descriptor spells a file descriptor in a field of 4 or 8 bytes.
func (d *description) descriptor(size int64) string {
	if size == 4 {
		return "fd"
	}
	return d.declare("fd64", "NAME {\n\tfd\tfd\n\thigh\tconst[0, int32]\n} [align[8]]")
}

// directions are by the two top bits of a command, which speak from the caller's side.
var directions = [4]string{"inout", "in", "out", "inout"}

// argument spells a command's argument.
func (d *description) argument(c *command) (text string, guesses []string) {
	dir, size := directions[c.value>>30&3], c.value>>16&0x3fff
	if c.plain {
		dir, size, guesses = "inout", 0, []string{"a command, by its number or name"}
	}
	if c.instance != "" {
		guesses = append(guesses, "the parameters of "+c.instance)
	}
	name := words(c.name)
	takesFD := isDescriptor(name) && !vocabulary{"get", "clr", "clear", "create", "open", "new"}.within(name)
	switch {
	case isOpaque(c.arg) && size > 0:
		return fmt.Sprintf("ptr[%s, array[int8, %d]]", dir, size), guesses
	case isOpaque(c.arg) && takesFD:
		return "fd", append(guesses, "takes a file descriptor")
	case isOpaque(c.arg):
		return d.unknown(c), guesses
	case c.hinted:
		guesses = append(guesses, "takes the struct that its name or a comment points to")
	case isInteger(c.arg) && size == 4 && dir == "in" && takesFD:
		return "ptr[in, fd]", append(guesses, "takes a file descriptor")
	}
	arg := c.arg
	if p, ok := bare(arg).(*dwarf.PtrType); ok {
		// _IOR(..., struct toy *) is a common slip for _IOR(..., struct toy).
		if guesses = append(guesses, "takes the pointer that it names, and no pointer to that"); isOpaque(p.Type) || isChar(p.Type) {
			return "ptr[" + dir + ", array[int8]]", guesses
		}
		arg = p.Type
	}
	text = d.convert(arg, place{name: strings.ToLower(c.name) + "_arg", open: true}).text
	if dir == "out" && d.isRead(text) {
		dir, guesses = "inout", append(guesses, "also read by the kernel, since it holds a pointer or a length")
	}
	return "ptr[" + dir + ", " + text + "]", guesses
}

// maxSpare is how many structs may be offered to a command before each gets too few of its calls.
const maxSpare = 12

// unknown spells the argument of a command that declares none.
func (d *description) unknown(c *command) string {
	options := "\tnumber\tintptr\n\tmemory\tptr[inout, array[int8, 0:512]]\n"
	// An old-style command could not name its struct, so that may be any that no other command names.
	if c.plain && len(d.header.spare) <= maxSpare {
		taken := names{"number": true, "memory": true, "parent": true, "syscall": true}
		for _, t := range d.header.spare {
			text := d.convert(t, place{open: true}).text
			options += fmt.Sprintf("\t%s\tptr[inout, %s]\n", taken.fresh(strings.TrimPrefix(text, d.prefix+"_")), text)
		}
	}
	return d.declare("unknown", "# The argument of a command that declares none.\nNAME [\n"+options+"]")
}

var inputOnly = regexp.MustCompile(`^(?:array\[)*(?:ptr|ptr64|len|bytesize)\[`)

// isRead reports whether the named record has a field that means nothing unless the caller sets it.
func (d *description) isRead(name string) bool {
	i := slices.IndexFunc(d.records, func(r *record) bool { return r.name == name })
	return i >= 0 && slices.ContainsFunc(d.records[i].fields, func(f *field) bool { return inputOnly.MatchString(f.text) || d.isRead(f.text) })
}

// text writes the description of a device.
func (d *description) text(device string) string {
	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	call := func(name, format string, args ...any) {
		d.calls = append(d.calls, name)
		line(name+format, args...)
	}
	line("# A first description of %s. Check each guess against the driver.\n", device)
	for _, dir := range d.header.incdirs {
		line("incdir <%s>", dir)
	}
	for _, name := range d.header.includes {
		line("include <%s>", name)
	}

	fd, variant := "fd_"+d.prefix, "$"+d.prefix
	line("\nresource %s[fd]\n", fd)
	openFlags := d.set("open_flags", []string{"O_RDWR", "O_RDONLY", "O_WRONLY", "O_NONBLOCK"})
	if strings.Contains(device, "#") {
		call("syz_open_dev"+variant, `(path ptr[in, string["%s"]], id intptr[0:3], flags flags[%s]) %s`, device, openFlags, fd)
	} else {
		call("openat"+variant, `(dir const[AT_FDCWD], path ptr[in, string["%s"]], flags flags[%s], mode const[0]) %s`, device, openFlags, fd)
	}
	call("read"+variant, "(fd %s, buf buffer[out], count len[buf])", fd)
	call("write"+variant, "(fd %s, buf buffer[in], count len[buf])", fd)
	call("mmap"+variant, "(addr vma[1:4], len len[addr], prot flags[%s], flags flags[%s], fd %s, offset intptr[0:0x4000, 0x1000])",
		d.set("protections", []string{"PROT_READ", "PROT_WRITE"}), d.set("map_flags", []string{"MAP_SHARED", "MAP_PRIVATE", "MAP_FIXED"}), fd)
	events := d.set("poll_events", []string{"POLLIN", "POLLPRI", "POLLOUT"})
	call("poll"+variant, "(fds ptr[in, array[%s, 1:2]], count len[fds], timeout int32[0:1])",
		d.declare("pollfd", "NAME {\n\tfd\t"+fd+"\n\tevents\tflags["+events+", int16]\n\trevents\tconst[0, int16]\n}"))
	call("close"+variant, "(fd %s)\n", fd)

	for _, c := range d.header.commands {
		arg, guesses := d.argument(c)
		if len(guesses) > 0 {
			line("%s%s", guessMark, strings.Join(guesses, "; "))
		}
		name := "ioctl" + variant + "_" + c.name
		call(name, "(fd %s, cmd const[%s], arg %s)", fd, c.constant, arg)
		if c.instance != "" {
			line("define %s\t%s", c.constant, c.instance)
		}
		d.commands = append(d.commands, Command{Name: c.name, Call: name, Argument: arg, Typed: !isOpaque(c.arg)})
	}
	for _, s := range d.header.skipped {
		line("# %s is left out: %s", s.Name, s.Reason)
	}

	// Building a record may add those that it points to.
	for i := 0; i < len(d.records); i++ {
		d.build(d.records[i])
	}
	d.dropUnused(out.String())
	for _, r := range d.records {
		line("\n%s", r)
	}
	for _, s := range d.shared {
		line("\n%s", s.text)
	}
	return out.String()
}

// dropUnused forgets the declarations that a guess has taken the place of.
func (d *description) dropUnused(calls string) {
	texts := map[string]string{}
	for _, r := range d.records {
		texts[r.name] = r.String()
	}
	for _, s := range d.shared {
		texts[s.name] = s.text
	}
	used := names{}
	for unvisited := []string{calls}; len(unvisited) > 0; unvisited = unvisited[1:] {
		for _, name := range cName.FindAllString(unvisited[0], -1) {
			if !used[name] {
				used[name], unvisited = true, append(unvisited, texts[name])
			}
		}
	}
	d.records = slices.DeleteFunc(d.records, func(r *record) bool { return !used[r.name] })
	d.shared = slices.DeleteFunc(d.shared, func(s declaration) bool { return !used[s.name] })
}

func (r *record) String() string {
	opening, closing := "{", "}"
	if r.c.Kind == "union" {
		opening, closing = "[", "]"
	}
	text := []byte(r.name + " " + opening + "\n")
	for _, f := range r.fields {
		if f.guess != "" {
			text = fmt.Appendf(text, "\t%s%s\n", guessMark, f.guess)
		}
		text = fmt.Appendf(text, "\t%s\t%s\n", f.name, f.text)
	}
	if len(r.attrs) > 0 {
		closing += " [" + strings.Join(r.attrs, ", ") + "]"
	}
	return string(text) + closing
}
