package repro

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/csource"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/store"
)

// Heading is what a reproducer's first comment says of its crash. Any of it may be missing.
type Heading struct {
	Title string
	// Machine has no memory size, and no path: a file from elsewhere must not choose what is built or attached here.
	Machine store.Machine
}

// plainItem is what a list of a heading holds, which is safe in any comment.
var plainItem = regexp.MustCompile(`^\w[\w=,.:+ -]*$`)

func readHeading(field func(name string) string) Heading {
	cpus, _ := strconv.ParseUint(field("CPUs"), 10, 8) // as good as missing, or refused with the VM
	m := store.Machine{Cmdline: field("Cmdline"), CPUs: int(cpus), Sandbox: job.Sandbox(field("Sandbox")), Devices: readList(field("Devices"))}
	// An unknown one is kept, and refused with the VM.
	if sandbox, err := job.ParseSandbox(string(m.Sandbox)); err == nil {
		m.Sandbox = sandbox
	}
	for _, item := range readList(field("Modules")) {
		name, parameters, _ := strings.Cut(item, " ")
		m.Modules = append(m.Modules, kernel.Module{Name: name, Parameters: parameters, Request: kernel.OwnPrefix + item})
	}
	return Heading{field("Title"), m}
}

func readList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ";") {
		if item = strings.TrimSpace(item); plainItem.MatchString(item) {
			items = append(items, item)
		}
	}
	return items
}

// hardware returns the lines of the modules and devices, each after a prefix.
func (h Heading) hardware(prefix string) (lines []byte) {
	var modules []string
	for _, m := range h.Machine.Modules {
		item := strings.TrimSpace(m.Name + " " + m.Parameters)
		if !plainItem.MatchString(item) {
			item = m.Name
		}
		if m.Request != "" {
			modules = append(modules, item)
		}
	}
	add := func(name string, items []string) {
		if items = slices.DeleteFunc(items, func(item string) bool { return !plainItem.MatchString(item) }); len(items) > 0 {
			lines = fmt.Appendf(lines, "%s%s: %s\n", prefix, name, strings.Join(items, "; "))
		}
	}
	add("Modules", modules)
	add("Devices", slices.Clone(h.Machine.Devices))
	return lines
}

// WriteC is csource.Write, with the modules and devices at the end of the heading's fields.
func (h Heading) WriteC(r csource.Reproducer) ([]byte, error) {
	source, err := csource.Write(r)
	return bytes.Replace(source, []byte("\n *\n"), slices.Concat([]byte("\n"), h.hardware(" * "), []byte(" *\n")), 1), err
}
