package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/bench/ablate"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
)

func TestAblationRunsEachArmOnce(t *testing.T) {
	t.Parallel()
	args := []string{"bench", "ablate", "no-guidance", "signal=counts", "--kernel", vmtest.Config(t).Kernel.Dir, "--out", t.TempDir(), "--seeds", "1", "--jobs", "1"}
	run := func(status int, more ...string) (ablate.Result, string) {
		return quern[ablate.Result](t, status, append(args, more...)...)
	}
	first, _ := run(exitDone, "--calls", "timerfd*,eventfd*,read,close", "--programs", "400")
	for _, arm := range first.Arms {
		if arm.Blocks.Median < 500 || arm.Corpus.Median < 5 || arm.Succeeded.Median < 0.2 || arm.Bugs.Max > 0 {
			t.Errorf("got %+v", arm)
		}
	}
	if again, said := run(exitDone, "--calls", "timerfd*,eventfd*,read,close", "--programs", "400"); said != "" || !reflect.DeepEqual(again, first) {
		t.Errorf("the second time: %+v\n%s", again, said)
	}
	if _, said := run(exitBadInput, "--calls", "close", "--programs", "400"); !strings.Contains(said, "name another directory") {
		t.Errorf("with other calls: %s", said)
	}
}
