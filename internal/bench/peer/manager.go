package peer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/quern-fuzz/quern/internal/bench/child"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/vm"
)

const (
	// Each look costs the peer's core a few reads, and no parsing of programs.
	pollEvery = 250 * time.Millisecond
	// How long a manager may take to run its first program, and to write a sample, which it does once a minute.
	setupLimit  = 20 * time.Minute
	sampleLimit = 5 * time.Minute
	noteEvery   = time.Minute
)

// The manager's counters of programs. Its "exec total" also has those of its set-up.
var programKinds = []string{"gen", "fuzz", "candidate", "triage", "minimize", "smash", "inject", "hints", "seeds", "collide"}

var execTotal = regexp.MustCompile(`exec total=(\d+)`)

// watch follows the files of a running manager.
type watch struct {
	workdir    string
	log, bench tail
	corpus     journal
	// began is the last moment at which the manager is known to have run no program.
	began time.Time
	// idleTotal is the "exec total" of its first status line after the machine check.
	idleTotal string
	checked   bool
	// series starts with the first sample that has a program.
	series   []Sample
	counters map[string]uint64
	// crashes has when each directory of crashes appeared.
	crashes map[string]time.Time
}

// runPeer fills in what there is of the run even if it fails.
func (c *comparison) runPeer(ctx context.Context, run *Run) error {
	dir := c.dir(run)
	config, workdir := filepath.Join(dir, "manager.cfg"), filepath.Join(dir, "workdir")
	w := &watch{
		workdir: workdir, began: time.Now(), crashes: map[string]time.Time{},
		log: tail{path: filepath.Join(dir, "manager.log")}, bench: tail{path: filepath.Join(dir, "bench.json")},
		corpus: journal{path: filepath.Join(workdir, syzcompat.CorpusFile)},
	}
	defer w.corpus.close()
	text, err := c.managerConfig(workdir)
	if err == nil {
		err = cmp.Or(os.WriteFile(config, text, 0o600), os.Mkdir(workdir, 0o755))
	}
	if err == nil && len(c.corpus) > 0 {
		err = syzcompat.WriteCorpus(w.corpus.path, c.corpus)
	}
	if err != nil {
		return err
	}
	launched := w.began
	manager, err := child.Start(w.log.path, c.managerBinary(), "-config", config, "-bench", w.bench.path)
	if err != nil {
		return err
	}
	err = c.follow(ctx, manager, w, run)
	manager.Stop()
	run.SetupSeconds, run.Series, run.Bugs = w.began.Sub(launched).Seconds(), w.series, w.bugs()
	run.Counters, _ = json.Marshal(w.counters) // numbers cannot fail
	var unread error
	if run.Corpus, unread = w.corpus.entries(w.began, dir); unread != nil {
		run.Series = nil // there is nothing to keep
	}
	return cmp.Or(err, unread)
}

// follow returns once there is a sample from the end of the run, or after it.
func (c *comparison) follow(ctx context.Context, manager *child.Process, w *watch, run *Run) error {
	launched, noted := w.began, w.began
	cpu, fuzzing := newMeter(), false
	defer func() { run.CoreShare = cpu.share() }()
	for ticks := time.Tick(pollEvery); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-manager.Ended:
			return fmt.Errorf("syz-manager ended by itself (%v); %s ends:\n%s", manager.Cmd.ProcessState, w.log.path, child.LastLines(w.log.path))
		case <-ticks:
		}
		now := time.Now()
		if err := w.poll(now); err != nil {
			return err
		}
		if w.began.Equal(now) {
			cpu = newMeter() // the set-up has lasted until now
		}
		if len(w.series) == 0 {
			if now.Sub(launched) > setupLimit {
				return fmt.Errorf("syz-manager ran no program in %v; %s ends:\n%s", setupLimit, w.log.path, child.LastLines(w.log.path))
			}
			continue
		}
		if !fuzzing {
			fuzzing, noted = true, now
			c.Note(fmt.Sprintf("The peer is fuzzing, after %v of set-up", w.began.Sub(launched).Round(time.Second)))
		}
		switch last := w.series[len(w.series)-1]; {
		case last.Seconds >= run.Seconds:
			return nil
		case now.Sub(w.began)-clock(last.Seconds) > sampleLimit:
			return fmt.Errorf("syz-manager wrote nothing to %s for %v", w.bench.path, sampleLimit)
		case now.Sub(noted) >= noteEvery:
			noted = now
			c.noteSample(run, last)
		}
	}
}

func (c *comparison) noteSample(run *Run, s Sample) {
	c.Note(fmt.Sprintf("%s at %v: %d programs, and %d blocks by its own count", run.Name, clock(s.Seconds), s.Programs, s.Coverage))
}

func (w *watch) poll(now time.Time) error {
	lines, err := w.log.read("\n")
	if err != nil {
		return err
	}
	objects, err := w.bench.read("}\n")
	if err != nil {
		return err
	}
	samples, err := syzcompat.ReadBench(bytes.NewReader(objects))
	if err != nil {
		return fmt.Errorf("%s: %w", w.bench.path, err)
	}
	w.observe(now, lines, samples)
	crashes, _ := os.ReadDir(filepath.Join(w.workdir, "crashes")) // there may be none yet
	for _, crash := range crashes {
		if w.crashes[crash.Name()].IsZero() {
			w.crashes[crash.Name()] = now
		}
	}
	return w.corpus.poll(now)
}

// observe takes what the manager has just written. Its log tells the end of the set-up to within
// ten seconds, which a sample a minute cannot.
func (w *watch) observe(now time.Time, log []byte, samples []map[string]uint64) {
	for line := range strings.Lines(string(log)) {
		switch total := execTotal.FindString(line); {
		case len(w.series) > 0:
		case !w.checked && strings.Contains(line, "machine check:"):
			w.checked, w.began = true, now
		case w.checked && total != "" && w.idleTotal == "":
			w.idleTotal = total
		case total != "" && total == w.idleTotal:
			w.began = now
		}
	}
	if len(samples) == 0 {
		return
	}
	w.counters = samples[len(samples)-1]
	s := Sample{Seconds: now.Sub(w.began).Seconds(), Calls: w.counters["calls executed"], Coverage: w.counters["coverage"]}
	for _, kind := range programKinds {
		s.Programs += w.counters["exec "+kind]
	}
	if s.Programs == 0 && len(w.series) == 0 {
		w.began = now
	} else {
		w.series = append(w.series, s)
	}
}

// bugs titles the peer's crashes as Quern would, so that one bug has one name. A crash with no report keeps the peer's.
func (w *watch) bugs() []Bug {
	var bugs []Bug
	for name, seen := range w.crashes {
		dir := filepath.Join(w.workdir, "crashes", name)
		description, err := os.ReadFile(filepath.Join(dir, "description"))
		if err != nil {
			continue // the manager was stopped as it wrote
		}
		title := vm.Printable(strings.TrimSpace(string(description)))
		bug := Bug{Seconds: max(0, seen.Sub(w.began).Seconds()), Title: title, PeerTitle: title}
		log, _ := os.ReadFile(filepath.Join(dir, "log0")) // likewise
		if report, found := finding.First(log); found {
			bug.Title = report.Title
		}
		bugs = append(bugs, bug)
	}
	slices.SortFunc(bugs, func(a, b Bug) int { return cmp.Or(cmp.Compare(a.Seconds, b.Seconds), cmp.Compare(a.Title, b.Title)) })
	known := map[string]bool{}
	return slices.DeleteFunc(bugs, func(b Bug) bool {
		defer func() { known[b.Title] = true }()
		return known[b.Title]
	})
}
