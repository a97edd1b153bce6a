package yardstick

import (
	"bytes"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

var loadTarget = sync.OnceValues(func() (*syzlang.Target, error) {
	return syzlang.Load(descriptions.Source())
})

func parseTriggers(t *testing.T, b Bug) []*prog.Prog {
	t.Helper()
	target, err := loadTarget()
	if err != nil {
		t.Fatal(err)
	}
	var programs []*prog.Prog
	for _, text := range b.Triggers() {
		p, err := prog.Parse(target, b.Name, text)
		if err != nil {
			t.Fatal(err)
		}
		programs = append(programs, p)
	}
	return programs
}

func TestTriggersHaveTheStatedCalls(t *testing.T) {
	for _, b := range Bugs() {
		t.Run(b.Name, func(t *testing.T) {
			calls := 0
			for _, p := range parseTriggers(t, b) {
				calls += len(p.Calls)
			}
			if calls != b.Calls {
				t.Errorf("the triggers have %d calls, want %d", calls, b.Calls)
			}
		})
	}
}

func TestEachSwitchOfThePatchIsABugWithItsOwnTitle(t *testing.T) {
	var inPatch []string
	for _, m := range regexp.MustCompile(`__module_param_call\("planted\.", (\w+),`).FindAllSubmatch(patch, -1) {
		inPatch = append(inPatch, "planted."+string(m[1])+"=1")
	}
	listed := strings.Fields(Cmdline(Bugs()...))
	slices.Sort(inPatch)
	slices.Sort(listed)
	if !slices.Equal(inPatch, listed) {
		t.Errorf("the patch has %v, want %v", inPatch, listed)
	}
	titles := map[string]bool{}
	for _, b := range Bugs() {
		titles[b.Title] = true
	}
	if len(titles) != 12 {
		t.Errorf("%d distinct titles, want 12", len(titles))
	}
}

func TestSpecWritesThePatchAndMendsIt(t *testing.T) {
	t.Setenv("QUERN_CACHE", t.TempDir())
	for range 2 {
		spec, err := Spec()
		if err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(spec.Patches[0]); err != nil || !bytes.Equal(got, patch) {
			t.Fatalf("%s is not the patch: %v", spec.Patches[0], err)
		}
		if err := os.Truncate(spec.Patches[0], 10); err != nil {
			t.Fatal(err)
		}
	}
}

func TestABugIsKnownByItsTitleInLinux61(t *testing.T) {
	mqueue := Bugs()[0]
	if !mqueue.Is(mqueue.Title) || !mqueue.Is("KASAN: use-after-free Read in do_mq_timedreceive") || mqueue.Is("KASAN: use-after-free Read in pipe_write") {
		t.Errorf("%+v", mqueue)
	}
}
