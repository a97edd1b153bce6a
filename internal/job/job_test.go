package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// echo is a Runner that answers each job with its seed, in memory that it reuses.
type echo struct{ err error }

func (e echo) Run(ctx context.Context, connect func(int) Client) error {
	client := connect(0)
	result := &Result{Calls: []Call{{Trace: make([]cover.Block, 1)}}}
	client.Down(&Outage{Cause: Planned})
	client.Down(&Outage{Cause: Silent})
	for ; ctx.Err() == nil && e.err == nil; runtime.Gosched() {
		if result.Job = client.Next(); result.Job != nil {
			result.Calls[0].Trace[0] = cover.Block(result.Job.Seed)
			client.Deliver(result)
		}
	}
	return e.err
}

func TestQueueKeepsOrder(t *testing.T) {
	var q Queue
	first, second := &Job{}, &Job{}
	q.Push(first)
	q.Push(second)
	if q.Next() != first || q.Next() != second || q.Next() != nil {
		t.Error("the jobs did not come back in order")
	}
}

func TestServeGivesEachJobItsOwnResult(t *testing.T) {
	jobs, results := make([]*Job, 200), make([]*Result, 200)
	for i := range jobs {
		jobs[i] = &Job{Seed: uint32(i)}
	}
	err := Serve(t.Context(), echo{}, func(ctx context.Context, s *Session) error {
		err := ExecuteAll(ctx, s, jobs, func(i int, r *Result) { results[i] = r })
		if outages := s.Outages(); len(outages) != 1 || outages[0].Cause != Silent {
			t.Errorf("got outages %v, want only the unplanned one", outages)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for i, r := range results {
		if r.Job != jobs[i] || r.Calls[0].Trace[0] != cover.Block(i) {
			t.Fatalf("job %d got %+v", i, r)
		}
	}
}

func TestServeReturnsTheRunnersError(t *testing.T) {
	err := Serve(t.Context(), echo{io.ErrClosedPipe}, func(ctx context.Context, s *Session) error {
		_, err := s.Execute(ctx, &Job{})
		return err
	})
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestHistoryRoundTrip(t *testing.T) {
	target, err := syzlang.Load(descriptions.Source())
	if err != nil {
		t.Fatal(err)
	}
	const text = "r0 = eventfd2(0x0, 0x0)\nclose(r0) (fail_nth: 2)\n"
	p, err := prog.Parse(target, "p", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	h, err := NewHistory()
	if err != nil {
		t.Fatal(err)
	}
	h.Add(&Job{
		Prog: p, Origin: "triage", Isolation: FreshWorker, Collect: Comparisons, Seed: 9,
		Credentials: &Credentials{1, 2, 16}, Sequences: []Sequence{{1, 0}, {1, 1}}, Schedule: []Order{{1, 0}},
	})
	var want, got strings.Builder
	want.WriteString("# job 0 triage fresh comparisons seed=9 uid=1 gid=2 capabilities=0x10 sequence=1@0 sequence=1@1 order=1<0\n" + text + "\n")
	// More than the compressor's window.
	for i := 1; i < 20_000; i++ {
		h.Add(&Job{Prog: p, Origin: "mutate"})
		fmt.Fprintf(&want, "# job %d mutate\n%s\n", i, text)
	}
	packed := h.Finish()
	if err := UnpackHistory(&got, packed); err != nil || got.String() != want.String() {
		t.Errorf("got %v and %d bytes, want %d:\n%.300s", err, got.Len(), want.Len(), &got)
	}
	if err := UnpackHistory(io.Discard, packed[:len(packed)-9]); err == nil {
		t.Error("a history that is cut short was read without an error")
	}
}
