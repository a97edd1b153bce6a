package explain

import (
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/quern-fuzz/quern/internal/finding"
)

// Dossier is all that is known of a finding. Any part but the Finding may be empty.
type Dossier struct {
	Finding finding.Finding
	Explanation
	Garbled           string // what is wrong with the report
	Release, BuildID  string
	Cmdline           string // what was added to the kernel's command line
	Modules, Devices  []string
	Disk, Sandbox     string
	Config            []byte
	Log               []byte            // the console, raw
	Program           []byte            // the reproducer
	C                 []byte            // the reproducer in C
	Listing, Selftest []byte            // of an eBPF program
	Rate              string            // such as "9 of 10 fresh boots"
	Running           []byte            // the program that was running; exported if there is no reproducer
	History           []byte            // the programs since the boot
	QEMU              []string          // boots the kernel and runs C; relative paths are in the folder
	Extra             map[string][]byte // more files, by name
}

type file struct {
	name, about string
	data        []byte
	mode        fs.FileMode
}

const (
	plainMode      = 0o644
	executableMode = 0o755
	mailName       = "report.eml"
)

// Export writes the dossier to dir, which must be new or empty, and returns the paths of its files.
// A part that is empty gets no file. After a failure dir is as it was. Show the user BeforeSending.
func (d Dossier) Export(dir string) (files []string, err error) {
	others := []file{
		{"report.txt", "the report above", []byte(plainText(d.Report)), plainMode},
		d.log(),
		{"kernel.config", "the kernel's configuration", d.Config, plainMode},
		{"repro.c", "the reproducer in C", d.C, plainMode},
		{"repro.prog", "the reproducer as a program for 'quern " + d.runner() + "'", d.Program, plainMode},
		{"repro.s", "the eBPF program, for 'quern bpf check'", d.Listing, plainMode},
		{"selftest.c", "the same for tools/testing/selftests/bpf/progs", d.Selftest, plainMode},
		{"running.prog", "the program that was running, which may not be the cause", d.running(), plainMode},
		{"history.txt", "the programs that ran before the report", d.History, plainMode},
		{"run-qemu.sh", "boots the kernel in QEMU" + d.andRuns(), d.script(), executableMode},
	}
	others = slices.DeleteFunc(others, func(f file) bool { return len(f.data) == 0 })
	for _, name := range slices.Sorted(maps.Keys(d.Extra)) {
		taken := name == mailName || slices.ContainsFunc(others, func(f file) bool { return f.name == name })
		if taken || !filepath.IsLocal(name) || name == "." || strings.Contains(name, "/") {
			return nil, fmt.Errorf("%q cannot name another file of the folder", name)
		}
		f := file{name: name, data: d.Extra[name], mode: plainMode}
		if slices.ContainsFunc(d.QEMU, func(arg string) bool { return strings.Contains(arg, name) }) {
			f.about = "used by run-qemu.sh"
		}
		others = append(others, f)
	}
	return writeFolder(dir, append([]file{{name: mailName, data: d.mail(others), mode: plainMode}}, others...))
}

// runner returns the command that makes most of the program.
func (d Dossier) runner() string {
	if d.Finding.Kind == finding.Race {
		return "verify"
	}
	return "run"
}

func (d Dossier) log() file {
	if d.ofVerifier() {
		return file{"verifier.log", "the verifier's whole log", d.Log, plainMode}
	}
	return file{"console.log", "the console, as the kernel wrote it", d.Log, plainMode}
}

func (d Dossier) ofVerifier() bool {
	return d.Finding.Kind == finding.Unsound || d.Finding.Kind == finding.Imprecise
}

func (d Dossier) running() []byte {
	if len(d.Program)+len(d.C) > 0 {
		return nil
	}
	return d.Running
}

func (d Dossier) andRuns() string {
	if len(d.C) == 0 {
		return ""
	}
	return " and runs the C reproducer"
}

func (d Dossier) script() []byte {
	if len(d.QEMU) == 0 {
		return nil
	}
	var b strings.Builder
	fmt.Fprintf(&b, "#!/bin/sh\n# Boots the kernel%s. Arguments are passed on to QEMU.\n", d.andRuns())
	b.WriteString("set -eu\n" + `cd "$(dirname "$(readlink -f -- "$0")")"` + "\nexec")
	for _, arg := range d.QEMU {
		if strings.HasPrefix(arg, "-") {
			b.WriteString(" \\\n\t")
		} else {
			b.WriteString(" ")
		}
		b.WriteString(shellescape.Quote(arg))
	}
	b.WriteString(" \\\n\t\"$@\"\n")
	return []byte(b.String())
}
