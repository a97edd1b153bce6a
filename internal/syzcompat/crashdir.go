package syzcompat

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/quern-fuzz/quern/internal/userinput"
)

const maxDescription = 64 << 10

// Crash is a directory crashes/HASH of a manager's work directory.
type Crash struct {
	// File is the best thing to run: the reproducer, else the one in C, else the newest log.
	File string
	// Report is the path of the kernel's report that belongs to File, which may not exist.
	Report string
	// Title is the manager's, or "".
	Title string
}

var logName = regexp.MustCompile(`^log(\d*)$`)

// OpenCrash looks at a manager's directory of one crash.
func OpenCrash(dir string) (Crash, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return Crash{}, userinput.Bad(err)
	}
	var c Crash
	var newest time.Time
	for _, e := range entries {
		m := logName.FindStringSubmatch(e.Name())
		if info, err := e.Info(); m != nil && err == nil && (c.File == "" || info.ModTime().After(newest)) {
			c.File, c.Report, newest = filepath.Join(dir, e.Name()), filepath.Join(dir, "report"+m[1]), info.ModTime()
		}
	}
	for _, name := range []string{"repro.cprog", "repro.prog"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			c.File, c.Report = filepath.Join(dir, name), filepath.Join(dir, "repro.report")
		}
	}
	if c.File == "" {
		return c, userinput.Errorf("%s is a directory, and has no repro.prog, repro.cprog or logN as one in syzkaller's crashes has", dir)
	}
	if text, err := userinput.ReadText(filepath.Join(dir, "description"), maxDescription); err == nil {
		title, _, _ := strings.Cut(strings.TrimSpace(string(text)), "\n")
		c.Title = strings.TrimSpace(title)
	}
	return c, nil
}
