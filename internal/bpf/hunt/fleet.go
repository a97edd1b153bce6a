package hunt

import (
	"context"
	"errors"

	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/store"
)

// Job is a trial on its way to a Solver, with the kernel's reply. If that finds something, the job comes back without
// the reply, since it takes a VM to make a finding short.
type Job struct {
	Program string        `json:"program"`
	CPUs    int           `json:"cpus"`
	JIT     bool          `json:"jit"`
	Scene   *interp.Scene `json:"scene,omitempty"`
	Reply   *trial.Reply  `json:"reply,omitempty"`
	// Back names the queue of the nodes with the same kernel.
	Back string `json:"back"`
}

// Queue has jobs that any node may do.
type Queue interface {
	Name() string
	// GiveTo reports whether a queue has taken a job.
	GiveTo(ctx context.Context, name string, j *Job) bool
	// Take returns nil if there is none. A job comes again unless done is called.
	Take() (j *Job, done func())
	Reject(error)
}

// Delegated is the outcome of a test that another node judges.
const Delegated judge.Outcome = "delegated"

const suspect = "suspect"

func (j *Job) trial() (trial.Trial, error) {
	p, err := isa.Parse("its program", j.Program)
	switch {
	case err != nil:
		return trial.Trial{}, err
	case j.Scene != nil && !j.Scene.IsValid() || j.Scene == nil && j.Reply != nil && j.Reply.Ran || p.Type == isa.Plain:
		return trial.Trial{}, errors.New("it cannot have been run so")
	}
	p.CPUs = j.CPUs
	return trial.Trial{Program: p, LogLevel: 2, JIT: j.JIT, Scene: j.Scene}, nil
}

// takeSuspect returns a nil done if there is none.
func (w *worker) takeSuspect() (t Test, done func()) {
	if w.Suspects == nil {
		return t, nil
	}
	j, done := w.Suspects.Take()
	if j == nil {
		return t, nil
	}
	var err error
	if t.Trial, err = j.trial(); err != nil {
		w.Suspects.Reject(err)
		done()
		return t, nil
	}
	t.Origin = suspect
	return t, done
}

// delegate reports whether a solver will judge a test. While the solvers are behind or out of reach, none does.
func (w *worker) delegate(ctx context.Context, t *Test) bool {
	// A step of minimization has no origin. It takes a verdict to tell whether a new input is fit to be a parent.
	if w.Solvers == "" || t.Origin == suspect || t.Origin == "" || w.corpus.wants(t.Reply, &w.preview) {
		return false
	}
	reply := *t.Reply
	reply.Trace = nil
	return w.Suspects.GiveTo(ctx, w.Solvers, &Job{t.Program.Text(), t.Program.CPUs, t.JIT, t.Scene, &reply, w.Suspects.Name()})
}

// Offer takes a stored input of another node, at any time.
func (h *Hunt) Offer(in store.Travelling) {
	// One that cannot be read is of a newer version.
	if p, err := isa.Parse("", string(in.Text)); err == nil {
		h.corpus.addUntried(p, in, in.BuildID == h.Kernel.BuildID)
	}
}
