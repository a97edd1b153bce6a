package csource

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// echoAt is the file offset through which pointees are echoed.
const echoAt = 0x1234

// withEchoes follows each call with a write of each of its pointees to a file, and a read of that.
// Addresses can be compared only if they are fixed.
func withEchoes(t *testing.T, p *prog.Prog, fixed bool) *prog.Prog {
	echo := parse(t, fmt.Sprintf(`r0 = memfd_create(&(0x7f0000f00000)='echo\x00', 0x0)
		pwrite64(r0, 0x0, 0x0, %#x)
		pread64(r0, &(0x7f0000f00000)=""/1, 0x0, %#[1]x)`, echoAt))
	file := p.NextVar()
	echo.Calls[0].Ret = file
	out := &prog.Prog{Target: p.Target, Calls: echo.Calls[:1:1]}
	for _, c := range p.Calls {
		out.Calls = append(out.Calls, c)
		c.Clone().Walk(func(a prog.Arg, _ prog.Place) bool {
			ptr, ok := a.(*prog.Pointer)
			if !ok || ptr.Elem == nil || len(out.Calls) > 150 {
				return true
			}
			if data, ok := ptr.Elem.(*prog.Data); ok && len(data.Bytes) == 0 {
				return true
			}
			store, fetch := echo.Calls[1].Clone(), echo.Calls[2].Clone()
			desc := *store.Desc
			desc.Args = slices.Clone(desc.Args)
			desc.Args[1].Type = ptr.Of
			store.Desc, store.Args[1] = &desc, prog.CloneArg(ptr)
			if !makeComparable(store, isOdd(c.Desc)) && !fixed {
				return true
			}
			size := ptr.Elem.Size()
			fetch.Args[1].(*prog.Pointer).Elem.(*prog.Data).OutLen = size
			for _, half := range []*prog.Call{store, fetch} {
				half.Args[0].(*prog.Res).Use, half.Args[2].(*prog.Int).Val = file, size
			}
			out.Calls = append(out.Calls, store, fetch)
			return true
		})
	}
	return out
}

// makeComparable removes the resources that differ from boot to boot, and reports whether the
// echo is free of addresses too.
func makeComparable(echo *prog.Call, odd bool) bool {
	plain := true
	echo.Walk(func(a prog.Arg, at prog.Place) bool {
		switch a := a.(type) {
		case *prog.Res:
			if a.Def = prog.NoVar; !odd && !isDescriptor(a.Of.Resource) {
				a.Use, a.Div, a.Add = prog.NoVar, 0, 0
			}
		case *prog.Pointer:
			plain = plain && (at.Base == nil || a.Elem == nil)
		}
		return true
	})
	return plain
}

// trace spells a result as testdata/tracer.h does. What a blocked call comes to is left open.
func trace(r *job.Result) []string {
	var words []string
	for i, c := range r.Calls {
		var sum uint32
		if pc := r.Job.Prog.Calls[i]; pc.Desc.Name == "pread64" && pc.Args[3].(*prog.Int).Val == echoAt && c.Errno == 0 && len(c.Output) > 0 {
			for _, b := range c.Output[0][:c.Value] {
				sum = sum*16777619 + uint32(b) + 1
			}
		}
		word := fmt.Sprintf("%d/%x", c.Errno, sum)
		if c.Status.Has(job.Blocked) {
			word = "blocked"
		}
		words = append(words, word)
	}
	return words
}

// unsteady matches the calls that depend on time, on a hash table's seed, on the ids of mounts and netlink ports, or on what the executor keeps from programs.
var unsteady = regexp.MustCompile(`timerfd|proc|listmount|statmount|\$nl$|LOOKUP.*BATCH|NEXT_KEY`)

// observe runs each program twice under the executor. It returns nil for one whose runs differ, or
// that the executor did not run as written.
func observe(ctx context.Context, pool *vm.Pool, programs []job.Job) ([]*job.Result, error) {
	var jobs []*job.Job
	for _, j := range slices.Concat(programs, programs) {
		j.KeepOutput, j.Origin = true, "test"
		jobs = append(jobs, &j)
	}
	results := make([]*job.Result, len(jobs))
	err := job.Serve(ctx, pool, func(ctx context.Context, s *job.Session) error {
		return job.ExecuteAll(ctx, s, jobs, func(i int, r *job.Result) { results[i] = r })
	})
	if err != nil {
		return nil, err
	}
	unusual := func(c job.Call) bool {
		// Only the executor has read-only mounts.
		return c.Status.Has(job.Refused) || !c.Status.Has(job.Started) || c.Errno == syscall.EROFS
	}
	for i, again := range results[len(programs):] {
		if r := results[i]; r.Ending > job.Retired || slices.ContainsFunc(r.Calls, unusual) || !slices.Equal(trace(r), trace(again)) {
			results[i] = nil
		}
	}
	return results[:len(programs)], nil
}

// withProperties are programs whose errors show that a fault, a racing call and a blocked call work.
var withProperties = []string{
	// The first call makes the tracer touch its page, whose allocation would take the fault.
	`getpid()
	eventfd2(0x0, 0x0) (fail_nth: 1)
	eventfd2(0x0, 0x0)`,

	`r0 = eventfd2(0x0, 0x801)
	write$eventfd(r0, &AUTO=0x1, AUTO) (async)
	write$eventfd(r0, &AUTO=0x1, AUTO)
	read$eventfd(r0, &AUTO, AUTO)
	read$eventfd(r0, &AUTO, AUTO)
	read$eventfd(r0, &AUTO, AUTO)`,

	`r0 = socket$unix_stream(AUTO, 0x1, AUTO)
	bind$unix(r0, &AUTO={AUTO, @abstract={AUTO, 0x61}}, AUTO)
	listen$unix(r0, 0x1)
	r1 = accept(r0, 0x0, 0x0)
	r2 = socket$unix_stream(AUTO, 0x1, AUTO)
	connect$unix(r2, &AUTO={AUTO, @abstract={AUTO, 0x61}}, AUTO)
	close(r1)
	close(r1)`,
}

// seeds returns built-in ones, for their pseudo-calls.
func seeds(t *testing.T, names ...string) (texts []string) {
	for _, name := range names {
		text, err := fs.ReadFile(descriptions.Source().FS, "seeds/"+name+".syz")
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(text))
	}
	return texts
}

func TestCDoesWhatTheExecutorDoes(t *testing.T) {
	pool, err := vm.NewPool(t.Context(), vmtest.Config(t))
	if err != nil {
		t.Fatal(err)
	}
	r := rand.New(rand.NewPCG(*seed, 1))
	programs := slices.Concat(
		generate(t, r, 16**scale, isOdd),
		generate(t, r, 36**scale, func(c *syzlang.Call) bool { return !isOdd(c) && !unsteady.MatchString(c.Name) }))
	setups := make([]Setup, len(programs))
	for i, p := range programs {
		if setups[i] = FullSetup &^ FixedAddresses; i%2 == 0 {
			setups[i] = FullSetup
		}
		if i%8 == 0 && isOdd(p.Calls[0].Desc) {
			overlap(r, p)
		}
		setups[i] |= Likely([]Step{{Prog: p}})
		programs[i] = withEchoes(t, p, setups[i]&FixedAddresses != 0)
	}
	var jobs []job.Job
	for i, p := range programs {
		if jobs = append(jobs, job.Job{Prog: p}); i%5 == 0 {
			jobs[i].Credentials = &job.Credentials{UID: 1000, GID: 1001}
		}
	}
	for _, text := range append(seeds(t, "ext4_plain_names", "inbound_udp", "io_uring_poll", "loop_dos"), withProperties...) {
		jobs, setups = append(jobs, job.Job{Prog: parse(t, text)}), append(setups, FullSetup&^FixedAddresses)
	}
	results, err := observe(t.Context(), pool, jobs)
	if err != nil {
		t.Fatal(err)
	}

	w := newWriter()
	var names []string
	for i, result := range results {
		if result == nil && i >= len(programs) {
			t.Errorf("not steady:\n%s", jobs[i].Prog.Text())
		}
		if result == nil {
			continue
		}
		step := Step{Prog: jobs[i].Prog, Credentials: jobs[i].Credentials}
		for _, c := range result.Calls {
			step.Blocked = append(step.Blocked, c.Status.Has(job.Blocked))
		}
		// In a generated program, what follows a blocked call depends on when that ends, and on which thread goes on.
		if first := slices.Index(step.Blocked, true); first >= 0 && i < len(programs) {
			result.Calls = result.Calls[:first]
		}
		// Only the executor survives a pseudo-call's bad pointer.
		for n, c := range result.Calls {
			if c.Errno == syscall.EFAULT && jobs[i].Prog.Calls[n].Desc.Pseudo {
				result.Calls = result.Calls[:n]
				break
			}
		}
		// In the executor, too, no program sees what another has done to the network.
		w.world = networkOf([]Step{step})
		w.world.changes = true
		names = append(names, "program"+strconv.Itoa(i))
		if err := w.writeStep(names[len(names)-1], step, setups[i]); err != nil {
			t.Fatal(err)
		}
	}
	if len(names) < len(programs)*3/4 {
		t.Fatalf("only %d of %d programs are steady", len(names), len(programs))
	}
	w.writeMain(Reproducer{Setup: FullSetup}, names)
	tracer, err := os.ReadFile("testdata/tracer.h")
	if err != nil {
		t.Fatal(err)
	}
	source := strings.Replace(w.file(string(tracer)), "(syscall)(nr,", "traced(nr,", 1)
	var wrappers string
	for name := range guest.PseudoCalls() {
		wrappers += fmt.Sprintf("#define %s(...) TRACED_PSEUDO(%[1]s(__VA_ARGS__))\n", name)
	}
	source = strings.Replace(source, "#define syscall(...)", wrappers+"#define syscall(...)", 1)
	ran, err := pool.RunStandalone(t.Context(), vm.Standalone{Source: []byte(source), Timeout: 2 * time.Minute, Linger: time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	lines := regexp.MustCompile(`trace \d+:(.*) \.`).FindAllSubmatch(ran.Log, -1)
	if ran.Outage != nil || len(lines) != len(names) {
		t.Fatalf("got %d traces of %d:\n%s", len(lines), len(names), ran.Log)
	}
	compare(t, slices.DeleteFunc(results, func(r *job.Result) bool { return r == nil }), lines)
}

func compare(t *testing.T, results []*job.Result, lines [][][]byte) {
	calls, echoes := 0, 0
	for i, result := range results {
		got, want := strings.Fields(string(lines[i][1])), trace(result)
		for n, word := range want {
			if n >= len(got) || word != "blocked" && word != got[n] {
				p := *result.Job.Prog
				p.Calls = p.Calls[:n+1]
				t.Errorf("the last call differs:\n%s\nexecutor: %v\nC:        %v", p.Text(), word, got[min(n, len(got)):min(n+1, len(got))])
				break
			}
			if calls++; word != "blocked" && !strings.HasSuffix(word, "/0") {
				echoes++
			}
		}
	}
	t.Logf("%d programs, %d calls, %d pointees echoed", len(results), calls, echoes)
	if echoes < len(results) {
		t.Errorf("only %d pointees were echoed", echoes)
	}
}
