package watch

import (
	"context"
	"reflect"
	"syscall"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A script is a runner of one VM.
type script func(job.Client)

func (s script) Run(_ context.Context, connect func(int) job.Client) error {
	s(connect(0))
	return nil
}

type rig struct {
	*Watch
	t     *testing.T
	clock time.Time
	job   *job.Job
}

func (r *rig) Up(job.Features)     {}
func (r *rig) Next() *job.Job      { return r.job }
func (r *rig) Deliver(*job.Result) {}
func (r *rig) Down(*job.Outage)    {}

func newRig(t *testing.T, census *cover.Census) *rig {
	r := &rig{t: t, clock: time.Unix(0, 0), job: &job.Job{Prog: &prog.Prog{Calls: []*prog.Call{{Desc: &syzlang.Call{Name: "open"}}}}}}
	r.Watch = New(func() time.Time { return r.clock }, census)
	return r
}

func (r *rig) run(s script) {
	if err := r.Runner(s).Run(r.t.Context(), func(int) job.Client { return r }); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) pass(seconds int) { r.clock = r.clock.Add(time.Duration(seconds) * time.Second) }

func (r *rig) status() (s status.Status) {
	r.Describe(&s)
	return s
}

func (r *rig) expect(vm int, want status.VMState) {
	r.t.Helper()
	if got := r.status().VMs[vm].State; got != want {
		r.t.Errorf("VM %d is %s, want %s", vm, got, want)
	}
}

func finish(c job.Client, call job.Call) {
	c.Deliver(&job.Result{Job: c.Next(), Calls: []job.Call{call}})
}

func TestStatesOfAVM(t *testing.T) {
	r := newRig(t, nil)
	r.run(func(c job.Client) {
		r.expect(0, status.Booting)
		c.Up(job.Features{})
		finish(c, job.Call{})
		r.expect(0, status.Working)
		r.pass(9)
		r.expect(0, status.Idle)
		c.Next()
		r.expect(0, status.Working)
		r.pass(9)
		r.expect(0, status.Silent)
		// Another runner calls its VM 0 too.
		r.run(func(job.Client) { r.expect(1, status.Booting) })
		if vms := r.status().VMs; len(vms) != 1 {
			t.Errorf("got %+v", vms)
		}
	})
	r.expect(0, status.Stopped)
	r.run(func(job.Client) { r.expect(0, status.Booting) })
}

func TestTimeIsChargedToTheCrashAndFades(t *testing.T) {
	r := newRig(t, nil)
	log := []byte("WARNING: CPU: 0 PID: 1 at a.c:1 a_open+0x1/0x9\nRIP: 0010:a_open+0x1/0x9\nCall Trace:\n <TASK>\n vfs_open+0x1/0x9\n </TASK>\n")
	r.run(func(c job.Client) {
		for range 10 {
			c.Up(job.Features{})
			r.pass(1)
			finish(c, job.Call{})
			j := c.Next()
			r.pass(1)
			c.Down(&job.Outage{Cause: job.Reported, Log: log, Running: j, Progress: []job.Status{job.Started}})
			c.Deliver(&job.Result{Job: j, Ending: job.Lost})
			r.pass(3)
		}
		c.Up(job.Features{})
		s := r.status()
		if got := s.Restarts[0]; got.Text != "WARNING in a_open" || got.Count != 10 || got.Seconds != 40 || got.Share < 0.79 || got.Share > 0.81 || got.Call != "open" ||
			s.VMs[0].Last != got.Reason || s.VMs[0].Programs != 10 || s.Endings["lost"] != 10 {
			t.Errorf("got %+v", s)
		}
		if r.pass(3600); r.status().Restarts[0].Share > 0.01 {
			t.Errorf("an hour later, got %+v", r.status().Restarts)
		}
	})
}

func TestCallsAndBlocksAreCounted(t *testing.T) {
	census := cover.NewCensus(nil, nil)
	r := newRig(t, census)
	const returned = job.Started | job.Returned
	for range 2 {
		r.run(func(c job.Client) {
			for _, call := range []job.Call{
				{Status: returned, Trace: []cover.Block{7, 8, 7}}, {Status: job.Started | job.Blocked}, {Status: returned, Errno: syscall.EPERM},
				{Status: returned, Errno: 4000}, {Status: returned, Errno: 4000},
				{Status: returned | job.Faulted, Errno: syscall.ENOMEM}, {Status: returned | job.Refused, Errno: syscall.EPERM}, {},
			} {
				finish(c, call)
			}
		})
	}
	want := status.Call{Name: "open", Made: 10, Succeeded: 2, Blocked: 2, Errors: []status.Error{{Name: "errno 4000", Count: 4}, {Name: "EPERM", Count: 2}}}
	if got := r.Calls()["open"]; !reflect.DeepEqual(got, want) || census.Of(7) != (cover.Count{Inputs: 1, Hits: 4}) {
		t.Errorf("got %+v and %+v", got, census.Of(7))
	}
}
