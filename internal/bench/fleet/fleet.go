// Package fleet measures whole campaigns, each in a process of its own, as a team would run them.
package fleet

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/bench/child"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Options are what both measurements need.
type Options struct {
	// Flags go to each 'quern fuzz'.
	Flags    []string
	Duration time.Duration
	// Out gets the work directories and logs.
	Out  string
	Note func(string)
}

func (o Options) makeOut() error {
	if entries, _ := os.ReadDir(o.Out); len(entries) > 0 { // one that is missing has none
		return userinput.Errorf("%s is not empty, and each campaign must start from nothing; name another directory", o.Out)
	}
	return os.MkdirAll(o.Out, 0o755)
}

// A node is a running 'quern fuzz'.
type node struct {
	*child.Process
	workdir, log string
}

// start runs a campaign in the work directory of that name. Its own flags go over the user's.
func (o Options) start(workdir, log string, flags ...string) (n node, err error) {
	self, err := os.Executable()
	if err != nil {
		return n, err
	}
	n = node{workdir: filepath.Join(o.Out, workdir), log: filepath.Join(o.Out, log+".log")}
	n.Process, err = child.Start(n.log, self, slices.Concat([]string{"fuzz"}, o.Flags,
		[]string{"--workdir", n.workdir, "--http", "off", "--duration", o.Duration.String()}, flags)...)
	return n, err
}

// figures returns the last that the campaign has stored, or none if it has yet to.
func (n node) figures() (status.Figures, error) {
	if _, err := os.Stat(filepath.Join(n.workdir, store.File)); os.IsNotExist(err) {
		return status.Figures{}, nil
	}
	db, err := store.Open(n.workdir)
	if err != nil {
		return status.Figures{}, err
	}
	defer db.Close()
	last, err := db.Status(store.Fuzz)
	return cmp.Or(last, &status.Status{}).Figures, err
}

// await returns the figures that the campaign ends with.
func (n node) await(ctx context.Context) (status.Figures, error) {
	select {
	case <-ctx.Done():
		return status.Figures{}, ctx.Err()
	case <-n.Ended:
	}
	if state := n.Cmd.ProcessState; !state.Success() {
		return status.Figures{}, fmt.Errorf("a campaign failed (%v); %s ends:\n%s", state, n.log, child.LastLines(n.log))
	}
	return n.figures()
}
