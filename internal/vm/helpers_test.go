package vm_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/prog"
)

// machine is a pool of one VM, and the client of it.
type machine struct {
	job.Queue
	// running ends with the pool.
	running context.Context

	mu      sync.Mutex
	boots   []job.Features
	outages []*job.Outage
}

func (m *machine) Up(f job.Features) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.boots = append(m.boots, f)
}

func (m *machine) Down(o *job.Outage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outages = append(m.outages, o)
}

func (*machine) Deliver(r *job.Result) { r.Job.Done(r) }

func (m *machine) takeOutages() []*job.Outage {
	m.mu.Lock()
	defer m.mu.Unlock()
	outages := m.outages
	m.outages = nil
	return outages
}

// start runs a VM until the test ends, which fails if it has not taken every outage.
func start(t testing.TB, cfg vm.Config) *machine {
	t.Helper()
	pool, err := vm.NewPool(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	limited, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	running, ended := context.WithCancelCause(context.Background())
	m := &machine{running: running}
	go func() { ended(pool.Run(limited, func(int) job.Client { return m })) }()
	t.Cleanup(func() {
		cancel()
		<-running.Done()
		for _, o := range m.takeOutages() {
			t.Errorf("an outage of cause %d: %s\n%s", o.Cause, o.Detail, o.Log)
		}
	})
	return m
}

// newJob parses a program, whose lines may end in comments for expect.
func newJob(t testing.TB, text string) *job.Job {
	t.Helper()
	target, err := vm.LoadTarget()
	if err != nil {
		t.Fatal(err)
	}
	p, err := prog.Parse(target, "p", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return &job.Job{Prog: p, KeepOutput: true, Origin: "test"}
}

// runAll queues the jobs together.
func (m *machine) runAll(t testing.TB, jobs ...*job.Job) []*job.Result {
	t.Helper()
	done := make(chan *job.Result, len(jobs))
	for _, j := range jobs {
		j.Done = func(r *job.Result) { done <- r.Clone() }
		m.Push(j)
	}
	var results []*job.Result
	for range jobs {
		select {
		case r := <-done:
			results = append(results, r)
		case <-m.running.Done():
			t.Fatal(context.Cause(m.running))
		}
	}
	return results
}

// expect runs a program and checks how it ends. A call succeeds at once, unless its comment has
// words that say otherwise: an errno, "blocked", "refused", "faulted" or "unreturned"; or "any".
// "=N" is its value, and "'text" or "x00ff" the start of its first output.
func (m *machine) expect(t testing.TB, ending job.Ending, text string, options ...func(*job.Job)) *job.Result {
	t.Helper()
	j := newJob(t, text)
	for _, option := range options {
		option(j)
	}
	r := m.runAll(t, j)[0]
	if r.Ending != ending {
		t.Errorf("the job ended %s (%v), want %s:\n%s\n%s", r.Ending, r.Err, ending, text, r.Log)
		return r
	}
	for i, line := range strings.Split(strings.TrimSpace(text), "\n") {
		_, comment, _ := strings.Cut(line, " #")
		if c, want := r.Calls[i], strings.Fields(comment); !matches(c, want) {
			t.Errorf("%s\n\tgot %v =%d %q", strings.TrimSpace(line), factsOf(c), int64(c.Value), c.Output)
		}
	}
	return r
}

func factsOf(c job.Call) []string {
	var facts []string
	for word, holds := range map[string]bool{
		"blocked": c.Status.Has(job.Blocked), "refused": c.Status.Has(job.Refused), "faulted": c.Status.Has(job.Faulted),
		"unreturned": !c.Status.Has(job.Returned), unix.ErrnoName(c.Errno): c.Errno != 0 && !c.Status.Has(job.Refused),
	} {
		if holds {
			facts = append(facts, word)
		}
	}
	return slices.Sorted(slices.Values(facts))
}

func matches(c job.Call, want []string) bool {
	var output []byte
	if len(c.Output) > 0 {
		output = c.Output[0]
	}
	var facts []string
	good := true
	for _, word := range want {
		switch word[0] {
		case '=':
			value, err := strconv.ParseUint(word[1:], 0, 64)
			good = good && err == nil && c.Value == value
		case '\'':
			good = good && strings.HasPrefix(string(output), word[1:])
		case 'x':
			good = good && strings.HasPrefix(fmt.Sprintf("%x", output), word[1:])
		default:
			facts = append(facts, word)
		}
	}
	slices.Sort(facts)
	return good && (slices.Contains(facts, "any") || slices.Equal(facts, factsOf(c)))
}

// worker returns the process id of the worker.
func (m *machine) worker(t testing.TB) uint64 {
	t.Helper()
	return m.expect(t, job.Clean, "getpid()").Calls[0].Value
}

func fresh(j *job.Job) { j.Isolation = job.FreshWorker }
