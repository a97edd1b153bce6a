package peer

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sort"

	"github.com/google/renameio/v2"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// The files in a run's directory.
const (
	runFile    = "run.json"
	replayFile = "replay.json"
	checkFile  = "check.json"
)

// Run is one campaign of one side. Its times count from the end of its set-up.
type Run struct {
	Name string `json:"name"`
	Side Side   `json:"side"`
	// Number is Quern's seed. The peer takes none.
	Number     uint       `json:"number"`
	Conditions Conditions `json:"conditions"`
	// Seconds is how long it counts for. The rest of it may go on a little longer.
	Seconds      float64 `json:"seconds"`
	SetupSeconds float64 `json:"setup_seconds"`
	// CoreShare is the part of the time for which its processes ran.
	CoreShare float64  `json:"core_share"`
	Series    []Sample `json:"series"`
	// Corpus has every program that was ever in it, oldest first.
	Corpus []Entry `json:"corpus"`
	Bugs   []Bug   `json:"bugs"`
	// Counters are the side's own at the end, in its own form.
	Counters json.RawMessage `json:"counters,omitempty"`
	Replay   *Replay         `json:"-"`
}

// Sample is what a side says of itself at one moment.
type Sample struct {
	Seconds  float64 `json:"seconds"`
	Programs uint64  `json:"programs"`
	// Calls is zero if the side does not count them.
	Calls    uint64 `json:"calls"`
	Coverage uint64 `json:"coverage"`
}

// Entry is a program, and when it entered the corpus.
type Entry struct {
	Seconds float64 `json:"seconds"`
	Text    string  `json:"text"`
}

// Bug is the first crash of one title.
type Bug struct {
	Seconds float64 `json:"seconds"`
	// Title is Quern's for the report, whichever side found it.
	Title string `json:"title"`
	// PeerTitle is the peer's own.
	PeerTitle string `json:"peer_title,omitempty"`
}

// Replay is what a corpus reached.
type Replay struct {
	// Executor is a hash of the source of the executor that ran it.
	Executor string `json:"executor"`
	// New has, for each entry, the blocks that no earlier one reached.
	New [][]cover.Block `json:"new"`
	// Failed counts the programs that could not be read or run, or whose VM went down.
	Failed int `json:"failed"`
}

func (r *Run) save(dir string) error { return writeJSON(filepath.Join(dir, runFile), r) }

// load fails with os.ErrNotExist only if there is no run. It may have no replay yet.
func (r *Run) load(dir string, want Conditions) error {
	saved, err := readJSON[Run](filepath.Join(dir, runFile))
	if err != nil {
		return err
	}
	if err := saved.Conditions.match(want, dir); err != nil {
		return err
	}
	if saved.Side != r.Side || saved.Seconds != r.Seconds || len(saved.Series) == 0 {
		return userinput.Errorf("%s is not the run that its name says", filepath.Join(dir, runFile))
	}
	*r = *saved
	path := filepath.Join(dir, replayFile)
	if r.Replay, err = readJSON[Replay](path); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err == nil && len(r.Replay.New) != len(r.Corpus) {
		return userinput.Errorf("%s is of another corpus; remove it to replay this one", path)
	}
	return err
}

func readJSON[T any](path string) (*T, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	value := new(T)
	if err := json.Unmarshal(text, value); err != nil {
		return nil, userinput.Errorf("%s is damaged: %w", path, err)
	}
	return value, nil
}

func writeJSON[T any](path string, value *T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, append(text, '\n'), 0o644)
}

// at interpolates one field of the series, which starts from nothing.
func (r *Run) at(seconds float64, field func(Sample) uint64) float64 {
	i := sort.Search(len(r.Series), func(i int) bool { return r.Series[i].Seconds > seconds })
	var before Sample
	if i > 0 {
		before = r.Series[i-1]
	}
	from := float64(field(before))
	if i == len(r.Series) {
		return from
	}
	after := r.Series[i]
	return from + (float64(field(after))-from)*(seconds-before.Seconds)/(after.Seconds-before.Seconds)
}

func (r *Run) programsAt(seconds float64) float64 {
	return r.at(seconds, func(s Sample) uint64 { return s.Programs })
}

// blocksWhile returns the coverage of the entries that come before the first one that is too late.
func (r *Run) blocksWhile(inTime func(seconds float64) bool) (blocks []cover.Block) {
	for i, e := range r.Corpus {
		if e.Seconds > r.Seconds || !inTime(e.Seconds) {
			break
		}
		blocks = append(blocks, r.Replay.New[i]...)
	}
	return blocks
}

func (r *Run) blocksAt(limit float64) []cover.Block {
	return r.blocksWhile(func(seconds float64) bool { return seconds <= limit })
}

func (r *Run) blocksAfterPrograms(limit float64) []cover.Block {
	return r.blocksWhile(func(seconds float64) bool { return r.programsAt(seconds) <= limit })
}

// secondsFor returns when the coverage came to some number of blocks, or else the whole run.
func (r *Run) secondsFor(blocks float64) (seconds float64, reached bool) {
	for i, e := range r.Corpus {
		if blocks -= float64(len(r.Replay.New[i])); blocks <= 0 && e.Seconds <= r.Seconds {
			return e.Seconds, true
		}
	}
	return r.Seconds, false
}

// bugsAt returns those that were found in time.
func (r *Run) bugsAt(limit float64) []Bug {
	return r.Bugs[:sort.Search(len(r.Bugs), func(i int) bool { return r.Bugs[i].Seconds > limit })]
}
