package peer

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/bench/child"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/internal/yardstick"
	"github.com/quern-fuzz/quern/syzlang"
)

// The test binary is also a manager, and a Quern that is killed while its child runs.
func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case "syz-manager":
		fakeManager(os.Args[2], os.Args[4])
	case "parent":
		fmt.Println(got(child.Start(os.DevNull, "sleep", "60")).Cmd.Process.Pid)
		time.Sleep(time.Minute)
	default:
		os.Exit(m.Run())
	}
}

const (
	firstProgram  = "eventfd2(0x0, 0x0)\n"
	secondProgram = "r0 = eventfd2(0x1, 0x0)\nclose(r0)\n"
)

// fakeManager has a child in a group of its own, finds two programs and two crashes, and runs 100
// programs for each sample. Its tag is the number of samples after which it fails, or "busy" to work before the first.
func fakeManager(config, bench string) {
	var cfg struct{ Workdir, Tag string }
	must(json.Unmarshal(got(os.ReadFile(config)), &cfg))
	sleeper := exec.Command("sleep", "60")
	sleeper.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if cfg.Tag == "" {
		must(sleeper.Start())
		appendTo(filepath.Join(cfg.Workdir, "pids"), fmt.Appendln(nil, os.Getpid(), sleeper.Process.Pid))
	}
	time.Sleep(2 * pollEvery)
	fmt.Println("machine check:")
	must(syzcompat.WriteCorpus(filepath.Join(cfg.Workdir, "corpus.db"), [][]byte{[]byte(firstProgram), []byte(secondProgram)}))
	for title, log := range map[string]string{"its name": "divide error: 0000 [#1] SMP\nRIP: 0010:eventfd_read+0x1/0x9\n", "lost connection": ""} {
		dir := filepath.Join(cfg.Workdir, "crashes", title)
		must(os.MkdirAll(dir, 0o755))
		appendTo(filepath.Join(dir, "description"), []byte(title+"\n"))
		appendTo(filepath.Join(dir, "log0"), []byte(log))
	}
	for start := time.Now(); cfg.Tag == "busy" && time.Since(start) < 2*time.Second; {
		continue
	}
	for i := uint64(1); cfg.Tag != fmt.Sprint(i); i++ {
		must(syzcompat.WriteBench(got(os.OpenFile(bench, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)), map[string]uint64{"exec fuzz": 100 * i}))
		time.Sleep(pollEvery)
	}
	fmt.Println("the image is gone")
	os.Exit(1)
}

var builtin = sync.OnceValue(func() *syzlang.Target { return got(syzlang.Load(descriptions.Source())) })

// options has a fake manager, whose configuration ends with some more keys.
func options(t *testing.T, more string) Options {
	dir := t.TempDir()
	must(os.Mkdir(filepath.Join(dir, "bin"), 0o755))
	must(os.Symlink(got(os.Executable()), filepath.Join(dir, "bin", "syz-manager")))
	file := filepath.Join(dir, "manager.cfg")
	appendTo(file, fmt.Appendf(nil, `{"target": "linux/amd64", "type": "qemu", "syzkaller": %q, "workdir": %q,
		# A comment.
		"vm": {"count": 8, "snapshot": false, "cmdline": "rw"} %s}`, dir, dir, more))
	return Options{
		Manager: got(syzcompat.LoadManager(file)), Target: builtin(), Campaign: campaign.Config{Target: builtin(), Terms: ledger.Terms{Now: time.Now}},
		VM:    vm.Config{Kernel: &kernel.Kernel{BuildID: "1", Vmlinux: "/k/vmlinux", Image: "/k/bzImage"}},
		Label: "quern", Seeds: []uint{1}, PeerRuns: 1, Duration: time.Second, PeerDuration: time.Second, Out: t.TempDir(), Note: func(string) {},
	}
}

func prepare(o Options) *comparison {
	must(os.MkdirAll(filepath.Join(o.Out, "runs"), 0o755))
	return &comparison{o, got(agree(o))}
}

func awaitEnd(t *testing.T, pid string) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		p, err := procfs.NewProc(got(strconv.Atoi(pid)))
		if err != nil {
			return
		}
		if stat, err := p.Stat(); err != nil || stat.State == "Z" {
			return
		}
	}
	t.Errorf("process %s lives on", pid)
}

func TestPeerRunsFromACopyAndIsEnded(t *testing.T) {
	t.Parallel()
	o := options(t, `, "HTTP": "0.0.0.0:80", "hub_addr": "hub.invalid", "dashboard_key": "k", "procs": 3`)
	o.Planted = yardstick.Bugs()[:1]
	usersCorpus := filepath.Join(o.Manager.Workdir, "corpus.db")
	must(syzcompat.WriteCorpus(usersCorpus, [][]byte{[]byte(firstProgram), []byte("no_such_call()\n")}))
	before := got(os.ReadFile(usersCorpus))
	c := prepare(o)
	run := c.plan()[0]
	must(c.make(t.Context(), run))

	workdir := filepath.Join(c.dir(run), "workdir")
	for pid := range strings.FieldsSeq(string(got(os.ReadFile(filepath.Join(workdir, "pids"))))) {
		awaitEnd(t, pid)
	}
	var copied, want any
	must(json.Unmarshal(got(os.ReadFile(filepath.Join(c.dir(run), "manager.cfg"))), &copied))
	must(json.Unmarshal(fmt.Appendf(nil, `{"target": "linux/amd64", "type": "qemu", "syzkaller": %q, "workdir": %q, "procs": 3,
		"http": "127.0.0.1:0", "rpc": "127.0.0.1:0", "reproduce": false, "kernel_obj": "/k", "enable_syscalls": null, "disable_syscalls": null,
		"vm": {"count": 1, "snapshot": true, "kernel": "/k/bzImage", "cmdline": "rw %s"}}`, o.Manager.Syzkaller, workdir, o.cmdline()), &want))
	if !reflect.DeepEqual(copied, want) {
		t.Errorf("the copy is\n%v, not\n%v", copied, want)
	}
	if !slices.Equal(before, got(os.ReadFile(usersCorpus))) || !reflect.DeepEqual(c.corpus, [][]byte{[]byte(firstProgram)}) {
		t.Errorf("the user's corpus has changed, or gave %q", c.corpus)
	}
	saved := c.plan()[0]
	must(saved.load(c.dir(run), c.Conditions))
	if len(saved.Corpus) != 2 || saved.Corpus[0] != (Entry{0, firstProgram}) || saved.programsAt(9) < 100 || saved.SetupSeconds < 2*pollEvery.Seconds() {
		t.Errorf("the saved run: %+v", saved)
	}
	if len(saved.Bugs) != 2 || saved.Bugs[0].Title != "divide error in eventfd_read" || saved.Bugs[0].PeerTitle != "its name" || saved.Bugs[1].Title != "lost connection" {
		t.Errorf("its bugs: %+v", saved.Bugs)
	}
}

func TestAManagerThatFailsIsQuotedAndItsRunKept(t *testing.T) {
	t.Parallel()
	o := options(t, `, "tag": "9"`)
	o.PeerDuration = time.Hour
	c := prepare(o)
	run := c.plan()[0]
	if err := c.make(t.Context(), run); err == nil || !strings.Contains(err.Error(), "the image is gone") {
		t.Fatalf("the error: %v", err)
	}
	if c.plan()[0].load(c.dir(c.plan()[0]), c.Conditions) == nil {
		t.Error("it counts as an hour")
	}
	c.PeerDuration = clock(run.Seconds)
	if shorter := c.plan()[0]; shorter.load(c.dir(shorter), c.Conditions) != nil || len(shorter.Corpus) != 2 {
		t.Errorf("the run of %v is lost", c.PeerDuration)
	}
}

func TestTheCoreIsMeteredBeforeTheFirstSample(t *testing.T) {
	c := prepare(options(t, `, "tag": "busy"`))
	run := c.plan()[0]
	must(c.make(t.Context(), run))
	if run.CoreShare == 0 {
		t.Errorf("a manager that was busy until its %d samples used none of the core", len(run.Series))
	}
}

func TestAChildDiesWithQuern(t *testing.T) {
	t.Parallel()
	parent := exec.Command(got(os.Executable()))
	parent.Args[0] = "parent"
	output := got(parent.StdoutPipe())
	must(parent.Start())
	var pid string
	got(fmt.Fscanln(output, &pid))
	must(parent.Process.Kill())
	_ = parent.Wait() // it was killed
	awaitEnd(t, pid)
}

func TestUnsafePeersAreRefused(t *testing.T) {
	for more, want := range map[string]string{
		`, "vm": {"qemu_args": "-cpu qemu64 --nic user"}`: "--nic in qemu_args",
		`, "image": "9p"`:           "host's files",
		`, "type": "gce"`:           "only qemu",
		`, "syzkaller": "/no/such"`: "built already",
	} {
		o := options(t, more)
		if err := o.checkManager(); !userinput.IsBad(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", more, err)
		}
	}
}

func TestCallsThatQuernCouldNotMakeStayOutOnBothSides(t *testing.T) {
	o := options(t, `, "enable_syscalls": ["eventfd2", "timerfd_settime", "pipe2", "close"], "disable_syscalls": ["close"]`)
	must(writeJSON(filepath.Join(o.Out, "terms.json"), &terms{LeftOut: []string{"pipe2", "mmap"}}))
	if _, err := agree(o); !userinput.IsBad(err) {
		t.Fatalf("the terms of another kernel: %v", err)
	}
	settled := &terms{LeftOut: []string{"pipe2", "mmap"}}
	settled.choice = got(chooseCalls(o.Manager, o.Target, settled.LeftOut))
	var names []string
	for _, c := range settled.choice.Enabled {
		names = append(names, c.Name)
	}
	enable, disable := settled.callLists(o.Manager, o.Target)
	if !slices.Contains(names, "timerfd_create") || slices.Contains(names, "pipe2") || slices.Contains(names, "close") ||
		!slices.Contains(enable, "timerfd_create") || !slices.Equal(disable, []string{"close", "pipe2"}) {
		t.Errorf("Quern makes %v; the peer %v less %v", names, enable, disable)
	}
}

func TestSavedRunsAreUsedOnlyOnTheSameTerms(t *testing.T) {
	o := options(t, `, "tag": "1"`) // this manager would fail
	c := prepare(o)
	for i, planned := range c.plan() {
		run := steady(planned.Side, 1, 10, gain{0.5, 0, cover.Block(10 + 20*i)})
		run.Name, run.Conditions = planned.Name, c.Conditions
		must(os.Mkdir(c.dir(run), 0o755))
		must(run.save(c.dir(run)))
		must(writeJSON(filepath.Join(c.dir(run), replayFile), run.Replay))
	}
	if r := got(Compare(t.Context(), o)); r.Ratio != 3 || !strings.Contains(string(got(os.ReadFile(r.Files[0]))), "3.00") {
		t.Errorf("%+v", r)
	}
	alone := o
	alone.Only, alone.PeerDuration = Quern, time.Hour
	if r := got(Compare(t.Context(), alone)); r.Ratio != 0 || r.Blocks.Peer != nil || r.Blocks.Quern.Median != 30 {
		t.Errorf("Quern alone: %+v", r)
	}
	otherKernel, otherCalls := o, o
	otherKernel.VM.Kernel, otherCalls.Manager = &kernel.Kernel{BuildID: "2"}, options(t, `, "disable_syscalls": ["close"]`).Manager
	for want, other := range map[string]Options{"another kernel": otherKernel, "another set of calls": otherCalls} {
		// The first time the directory's terms refuse it, and the second time the run's own.
		for range 2 {
			if _, err := Compare(t.Context(), other); !userinput.IsBad(err) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %v", want, err)
			}
			must(os.Remove(filepath.Join(o.Out, "terms.json")))
		}
		prepare(o)
	}
}

// byLength reaches as many blocks as a program has calls, and answers the longest first.
type byLength struct{}

func (byLength) Execute(_ context.Context, j *job.Job) (*job.Result, error) {
	if j.Isolation != job.FreshWorker {
		return nil, os.ErrInvalid
	}
	time.Sleep(time.Duration(3-len(j.Prog.Calls)) * 20 * time.Millisecond)
	r := &job.Result{Job: j}
	for i := range j.Prog.Calls {
		r.Calls = append(r.Calls, job.Call{Trace: []cover.Block{cover.Block(i)}})
	}
	return r, nil
}

func TestABlockIsCreditedToTheOldestProgram(t *testing.T) {
	corpus := []Entry{{Text: "no_such_call()\n"}, {Text: firstProgram}, {Text: secondProgram}}
	replay := got(replayOn(t.Context(), byLength{}, builtin(), corpus, func(int) {}))
	if want := (&Replay{New: [][]cover.Block{nil, {0}, {1}}, Failed: 1}); !reflect.DeepEqual(replay, want) {
		t.Errorf("%+v", replay)
	}
}

func TestBothSidesAreReplayedOnARealKernel(t *testing.T) {
	t.Parallel()
	o := options(t, `, "enable_syscalls": ["eventfd2", "close", "pipe2"]`)
	o.VM, o.Duration, o.PeerDuration = vmtest.Config(t), 10*time.Second, 3*time.Second
	const seed = "timerfd_create(0x0, 0x0)\n"
	o.Manager.EnableSyscalls = append(o.Manager.EnableSyscalls, "timerfd_create")
	must(syzcompat.WriteCorpus(filepath.Join(o.Manager.Workdir, "corpus.db"), [][]byte{[]byte(seed)}))
	r := got(Compare(t.Context(), o))
	if r.Overlap.Both == 0 || r.Overlap.OnlyQuern == 0 || r.ProgramsPerSecond.Quern.Median == 0 || r.Runs[0].NotReplayed+r.Runs[1].NotReplayed > 0 {
		t.Errorf("%+v\n%+v", r.Overlap, r.Runs)
	}
	if !slices.ContainsFunc(r.functions, func(p Place) bool { return p.Path == "fs/eventfd.c" && p.Both+p.OnlyPeer > 0 }) {
		t.Errorf("the peer's programs did not reach eventfd: %v", r.Directories)
	}
	if r.quern[0].Corpus[0].Text != seed || r.peer[0].Corpus[0].Text != seed {
		t.Errorf("the sides start from %q and %q", r.quern[0].Corpus[0].Text, r.peer[0].Corpus[0].Text)
	}
}
