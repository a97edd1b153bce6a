package mutate

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Each test here compares an engine that has one part with one that has none.

const world = `
resource fd[int32]: -1
resource sock[fd]
resource safe[fd]

address {
	host	int64
	port	int16[0:100]
}

settings {
	on	bool8
	wide	int64
}

message [
	empty	void
	rich	array[settings]
] [varlen]

socket(type int32) sock
bind(s sock, a ptr[in, address])
listen(s sock, backlog int32)
connect(s sock, a ptr[in, address])
accept(s sock) sock
close(f fd)
creat(path ptr[in, filename]) fd
mkdir(path ptr[in, filename])
unlink(path ptr[in, filename])
chmod(path ptr[in, filename])
chdir(path ptr[in, filename])
mmap(addr vma, f fd)
munmap(addr vma)
msync(addr vma)
syz_safe(kind int64) safe
syz_dial(s safe, code int64)
syz_pull(s safe)
syz_set(s ptr[in, settings])
syz_send(m ptr[in, message])
syz_idle()
`

func worldWith(t *testing.T, parts Parts, names ...string) *Engine {
	t.Helper()
	var constants strings.Builder
	for i, name := range regexp.MustCompile(`(?m)^[a-z]+\(`).FindAllString(world, -1) {
		fmt.Fprintf(&constants, "__NR_%s = %d\n", strings.TrimSuffix(name, "("), i)
	}
	e := engineFor(t, syzlang.Source{Name: "world", FS: fstest.MapFS{"w.txt": {Data: []byte(world)}, "w.txt.const": {Data: []byte(constants.String())}}})
	return New(e.target, slices.DeleteFunc(slices.Clone(e.target.Calls), func(c *syzlang.Call) bool {
		return len(names) > 0 && !slices.Contains(names, c.Name)
	}), parts)
}

// worked takes a program whose calls work, but for those with the comment "fails".
func worked(t *testing.T, e *Engine, lines ...string) Input {
	in := Input{Prog: parse(t, e, lines...)}
	for _, line := range lines {
		outcome := job.Worked
		if strings.HasSuffix(line, "# fails") {
			outcome = job.Failed
		}
		in.Outcomes = append(in.Outcomes, outcome)
	}
	return in
}

// idle is a mutation of no program.
func idle(e *Engine, r *rand.Rand) *mutation { return e.begin(r, seedOf(&prog.Prog{Target: e.target})) }

const draws = 500

// share returns how often a text of some making matches.
func share(pattern string, text func(*rand.Rand) []byte) float64 {
	matches, r, re := 0, seeded(1), regexp.MustCompile(pattern)
	for range draws {
		if re.Match(text(r)) {
			matches++
		}
	}
	return float64(matches) / draws
}

// added makes programs that end in a new call.
func added(e *Engine, in Input, call string) func(*rand.Rand) []byte {
	return func(r *rand.Rand) []byte {
		m := e.begin(r, Seed{Input: in})
		b := m.builderAt(len(m.p.Calls))
		b.filled(e.target.Call(call))
		m.p.Calls = append(m.p.Calls, b.made...)
		return m.p.Text()
	}
}

// raises checks that a part makes something much likelier.
func raises(t *testing.T, part Parts, atLeast float64, measure func(Parts) float64) {
	t.Helper()
	if with, without := measure(part), measure(Parts{}); with < atLeast || without > with*0.75 {
		t.Errorf("%.2f with the part, and %.2f without", with, without)
	}
}

func TestStateGuidesTheNextCall(t *testing.T) {
	const mapped = `&\(0x7f000020[0-3]000/`
	for name, c := range map[string]struct {
		before        []string
		call, pattern string
		atLeast       float64
	}{
		"a file that was made": {
			[]string{`creat(&AUTO='./no\x00') # fails`, `creat(&AUTO='./gone\x00')`, `creat(&AUTO='./yes\x00')`, `unlink(&AUTO='./gone\x00')`},
			"chmod", `chmod.*'./yes\\x00'\)\n$`, 0.7,
		},
		"a directory for chdir":    {[]string{`creat(&AUTO='./f\x00')`, `mkdir(&AUTO='./d\x00')`}, "chdir", `chdir.*'./d\\x00'\)\n$`, 0.7},
		"a new name for mkdir":     {[]string{`creat(&AUTO='./file0\x00')`}, "mkdir", `mkdir.*'./file[1-9]\\x00'\)\n$`, 0.7},
		"a file is made if needed": {[]string{`syz_idle()`}, "unlink", `creat.*'./file0\\x00'\)\nunlink.*'./file0\\x00'\)\n$`, 0.4},
		"an open descriptor": {
			[]string{"r0 = syz_safe(0x1)", "r1 = syz_safe(0x2) # fails", "r2 = syz_safe(0x3)", "syz_pull(r0)", "close(r2)"},
			"syz_pull", `syz_pull\(r0\)\n$`, 0.8,
		},
		"a bound address": {
			[]string{"r0 = socket(0x1)", "bind(r0, &AUTO={0x5eed, 0x2})", "listen(r0, 0x1)", "r1 = socket(0x1)", "bind(r1, &AUTO={0xbad, 0x3}) # fails"},
			"connect", `connect.*\{0x5eed, 0x2\}\)\n$`, 0.7,
		},
		"a peer is made if needed": {[]string{"socket(0x77)"}, "connect", `= socket\(0x77\)\nbind.*\nlisten.*\nconnect`, 0.15},
		"a listener for accept":    {[]string{"r0 = socket(0x1)", "listen(r0, 0x1)", "socket(0x2)", "socket(0x3)"}, "accept", `accept\(r0\)\n$`, 0.8},
		"mapped memory": {
			[]string{
				"mmap(&(0x7f0000200000/0x4000)=nil, 0xffffffffffffffff)", "mmap(&(0x7f0000300000/0x1000)=nil, 0xffffffffffffffff) # fails",
				"mmap(&(0x7f0000400000/0x1000)=nil, 0xffffffffffffffff)", "munmap(&(0x7f0000400000/0x1000)=nil)",
			},
			"msync", `msync\(` + mapped + `.*\n$`, 0.7,
		},
	} {
		t.Run(name, func(t *testing.T) {
			raises(t, Parts{State: true}, c.atLeast, func(parts Parts) float64 {
				e := worldWith(t, parts)
				return share(c.pattern, added(e, worked(t, e, c.before...), c.call))
			})
		})
	}
}

func TestArgumentsChangeByHowMuchTheyCanVary(t *testing.T) {
	changes := func(pattern string) func(Parts) float64 {
		return func(parts Parts) float64 {
			e := worldWith(t, parts)
			in := worked(t, e, "syz_set(&AUTO={0x1, 0x5eed})")
			return share(pattern, func(r *rand.Rand) []byte {
				m := e.begin(r, Seed{Input: in})
				m.changeArgument(0)
				return []byte(m.steps[0].Reason())
			})
		}
	}
	if wide, narrow := changes("^wide")(Parts{Arguments: true}), changes("^on")(Parts{Arguments: true}); wide < 1.8*narrow || narrow < 0.1 {
		t.Errorf("an int64 has %.2f of the changes, and a bool %.2f", wide, narrow)
	}
	raises(t, Parts{Arguments: true}, 0.7, func(parts Parts) float64 {
		e := worldWith(t, parts)
		return share("@rich", added(e, worked(t, e, "syz_idle()"), "syz_send"))
	})
}

func TestComplexCallsAreAddedAndChangedMore(t *testing.T) {
	raises(t, Parts{Complexity: true}, 0.7, func(parts Parts) float64 {
		e := worldWith(t, parts, "syz_send", "syz_idle")
		return share("send", func(r *rand.Rand) []byte { return []byte(idle(e, r).choose(e.calls).Name) })
	})
	raises(t, Parts{Complexity: true}, 0.55, func(parts Parts) float64 {
		e := worldWith(t, parts)
		in := worked(t, e, "syz_send(&AUTO=@empty)", "syz_idle()")
		return share("true", func(r *rand.Rand) []byte { return fmt.Append(nil, e.begin(r, Seed{Input: in}).argument()) })
	})
}

func TestAGraftBringsWhatPreparedAResource(t *testing.T) {
	e := worldWith(t, Parts{Graft: true})
	e.Add(worked(t, e, "r0 = syz_safe(0x5afe)", "syz_idle()", "syz_dial(r0, 0x1111)", "syz_dial(r0, 0xbad) # fails", "syz_dial(r0, 0x2222)"), []int{4})
	const prepared = `r0 = syz_safe\(0x5afe\)\nsyz_dial\(r0, 0x1111\)\nsyz_dial\(r0, 0x2222\)\n`
	in := worked(t, e, "r0 = syz_safe(0x0)", "syz_pull(r0)", "close(r0)")
	if got := share(`^syz_safe\(0x0\)\n`+prepared+`syz_pull\(r0\)\nclose\(r0\)\n$`, func(r *rand.Rand) []byte {
		m := e.begin(r, Seed{Input: in})
		m.graftAt(1)
		return m.p.Text()
	}); got != 1 {
		t.Errorf("%.2f of the grafts are whole and connected", got)
	}
	if got := share(prepared+`syz_pull\(r0\)\n$`, added(e, worked(t, e, "syz_idle()"), "syz_pull")); got < 0.4 {
		t.Errorf("%.2f of the new resources are from the corpus", got)
	}
	// And the other way round: its call comes to this program's resource.
	if got := share(`^r0 = syz_safe\(0x0\)\nsyz_dial\(r0, 0x222.\)\n$`, added(e, worked(t, e, "syz_safe(0x0)"), "syz_dial")); got < 0.05 {
		t.Errorf("%.2f of the new calls are borrowed", got)
	}
}

func TestUseAsksWhatCanBeDoneToALiveResource(t *testing.T) {
	e := worldWith(t, Parts{Resources: true, State: true})
	in := worked(t, e, "r0 = syz_safe(0x1)", "socket(0x1) # fails")
	use := func(r *rand.Rand) []byte {
		m := e.begin(r, Seed{Input: in})
		b := m.builderAt(2)
		b.use(nil)
		m.p.Calls = append(m.p.Calls, b.made...)
		return m.p.Text()
	}
	if own, general := share(`syz_(dial|pull)\(r0.*\n$`, use), share(`(close|mmap)\(.*r0\)\n$`, use); own < 0.6 || general < 0.1 || own+general < 0.95 {
		t.Errorf("%.2f of the calls are for its own kind, and %.2f for any descriptor", own, general)
	}
}

func TestUntriedChoicesGoFirst(t *testing.T) {
	const choices = 40
	distinct := func(parts Parts) float64 {
		b, seen := idle(worldWith(t, parts), seeded(1)).builderAt(0), 0
		for range draws {
			var f facts
			f.choose(choices)
			taken := map[int]bool{}
			for range choices {
				taken[b.among(&f, f.usable)] = true
			}
			seen += len(taken)
		}
		return float64(seen) / draws / choices
	}
	// Chance alone comes to 1-1/e of them.
	if with, without := distinct(Parts{Arguments: true}), distinct(Parts{}); with < 0.74 || without > 0.66 {
		t.Errorf("%.2f of the choices came up with the part, and %.2f without", with, without)
	}
}

func TestTheChainFollowsTheCorpusAndMinimization(t *testing.T) {
	e := worldWith(t, Parts{Markov: true})
	e.Add(worked(t, e, "r0 = socket(0x1)", "bind(r0, 0x0)", "syz_idle()", "syz_set(0x0) # fails", "listen(r0, 0x1)", "accept(r0)"), nil)
	const sequence = `bind\((r\d+).*\n(syz_idle.*\n)?listen.*\n.*accept`
	fresh := share(sequence, func(r *rand.Rand) []byte {
		clear(e.chain.taken[:])
		return e.Generate(r).Prog.Text()
	})
	if worn := share(sequence, func(r *rand.Rand) []byte { return e.Generate(r).Prog.Text() }); fresh < 0.1 || worn > fresh/2 {
		t.Errorf("%.2f of the programs have the corpus's sequence at first, and %.2f later", fresh, worn)
	}
	call := e.target.Call
	after := func(name string) float64 {
		return share(name, func(r *rand.Rand) []byte { return []byte(idle(e, r).linked(e.chain.next, call("bind")).Name) })
	}
	before := after("listen")
	for range 3 {
		e.Minimized(call("listen"), []*syzlang.Call{call("bind")}, nil)
		e.Minimized(call("syz_idle"), nil, []*syzlang.Call{call("bind")})
	}
	if now := after("listen"); before > 0.7 || now < 0.85 || after("syz_set") > 0 {
		t.Errorf("listen followed bind %.2f of the time, and now %.2f", before, now)
	}

	in := worked(t, e, "r0 = socket(0x1)", "r1 = socket(0x2)", "bind(r0, 0x0)", "bind(r1, 0x0)", "syz_idle()", "listen(r0, 0x5)")
	mask := make(prog.Mask, 6)
	if e.MarkInfluences(in, 5, mask); !slices.Equal(mask, prog.Mask{false, false, true, false, false, false}) {
		t.Errorf("the influences on listen are %v", mask)
	}
	if got := share(`bind\(r0.*\nlisten\(r0, 0x5\)\n$`, func(r *rand.Rand) []byte {
		m := e.begin(r, Seed{Input: in})
		b := m.builderAt(6)
		b.prepare(m.p.Calls[5:])
		m.p.Calls = append(m.p.Calls, b.made...)
		return m.p.Text()
	}); got < 0.9 {
		t.Errorf("%.2f of the preparations bind the same socket first", got)
	}
}

// train runs mutants on a kernel in which only some calls find anything.
func train(e *Engine, programs int, next func(*rand.Rand) Mutant, finds func(Mutant, *prog.Call) bool) {
	r := seeded(2)
	for range programs {
		m := next(r)
		seen := make([]job.Call, len(m.Prog.Calls))
		for i, c := range m.Prog.Calls {
			if seen[i] = (job.Call{Status: job.Returned, Errno: syscall.EINVAL, Rarest: 1000}); finds(m, c) {
				seen[i] = job.Call{Status: job.Returned, NewBlocks: 1, Rarest: 1}
			}
		}
		e.Learn(m, seen, time.Duration(len(seen))*time.Millisecond)
	}
}

func TestCallsAndChoicesThatPayAreFavouredUntilTheyDryUp(t *testing.T) {
	is := func(text string) func(Mutant, *prog.Call) bool {
		return func(m Mutant, c *prog.Call) bool {
			return strings.Contains(string((&prog.Prog{Target: m.Prog.Target, Calls: []*prog.Call{c}}).Text()), text)
		}
	}
	e := worldWith(t, Parts{Adapt: true}, "syz_send", "syz_set", "syz_idle")
	for _, paying := range []string{"syz_idle", "syz_set", "@rich"} {
		train(e, 300, e.Generate, is(paying))
		if got := share(paying, func(r *rand.Rand) []byte {
			return added(e, Input{Prog: &prog.Prog{Target: e.target}}, idle(e, r).choose(e.calls).Name)(r)
		}); got < 0.8 || got == 1 {
			t.Errorf("%s pays, and is %.2f of the calls", paying, got)
		}
	}
}

func TestWeightsFollowYieldsAndAreRecalled(t *testing.T) {
	e := worldWith(t, everything)
	in := worked(t, e, "r0 = syz_safe(0x1)", "syz_dial(r0, 0x1)")
	e.Weights.Mutators = map[Mutator]float64{Vary: 50}
	train(e, 300, func(r *rand.Rand) Mutant { return e.Extend(r, in, 1) }, func(m Mutant, c *prog.Call) bool {
		return slices.ContainsFunc(m.Steps, func(s Step) bool { return s.Mutator == Relate && slices.Contains(s.Calls, c) })
	})
	e.Minimized(e.target.Call("syz_pull"), []*syzlang.Call{e.target.Call("syz_dial")}, nil)
	yields := e.Yields()
	if y := yields["relate"]; y.Tries == 0 || y.Hits != y.Tries || y.Blocks < y.Hits || y.Seconds <= 0 || y.Weight < 2*Relate.DefaultWeight() {
		t.Errorf("relate has %+v", y)
	}
	if y := yields["vary"]; y.Tries == 0 || y.Hits != 0 || y.Weight != 50*leastFactor {
		t.Errorf("vary has %+v", y)
	}

	var lessons Lessons
	if text, err := json.Marshal(e.Lessons()); err != nil || json.Unmarshal(text, &lessons) != nil {
		t.Fatal(err)
	}
	lessons.Calls["syz_gone"] = CallLesson{Influences: map[string]float64{"syz_too": 1}}
	want := e.Lessons()
	want.Calls["syz_gone"] = lessons.Calls["syz_gone"]
	next := worldWith(t, everything, "syz_safe", "syz_pull")
	if next.Recall(lessons); next.weight(Relate) != yields["relate"].Weight || !reflect.DeepEqual(next.Lessons(), want) {
		t.Errorf("recalled %+v\nof %+v", next.Lessons(), want)
	}
}

func TestFittedFieldsAreChangedMore(t *testing.T) {
	e := worldWith(t, Parts{})
	in := worked(t, e, "syz_set(&AUTO={0x1, 0x5eed})")
	settings := e.target.Call("syz_set").Args[0].Type.(*syzlang.Ptr).Elem.(*syzlang.Struct)
	e.Weights.Fields = map[*syzlang.Field]float64{&settings.Fields[0]: 10}
	if got := share("^on", func(r *rand.Rand) []byte {
		m := e.begin(r, Seed{Input: in})
		m.changeArgument(0)
		return []byte(m.steps[0].Reason())
	}); got < 0.8 {
		t.Errorf("it has %.2f of the changes", got)
	}
}
