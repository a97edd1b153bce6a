package main

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/race/model"
	"github.com/quern-fuzz/quern/internal/race/model/modeltest"
	"github.com/quern-fuzz/quern/internal/race/target"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

// These tests run the command on real kernels in QEMU. A VM has two CPUs, so they do not run in parallel.

// raceKernel has every target, and the planted races, which are off unless they are switched on.
func raceKernel(t *testing.T, patches ...string) string {
	vmtest.Config(t)
	spec, err := yardstick.RaceSpec()
	if err != nil {
		t.Fatal(err)
	}
	args := []string{"kernel", "build", "--target", strings.Join(target.Names(), ",")}
	for _, patch := range append(spec.Patches, patches...) {
		args = append(args, "--patch", patch)
	}
	k, _ := quern[builtKernel](t, exitDone, args...)
	return k.Dir
}

// narrowed returns the file of a target that is a built-in one with only some calls.
func narrowed(t *testing.T, name string, calls ...string) string {
	set, err := target.Load(name)
	if err != nil {
		t.Fatal(err)
	}
	list := func(items []string) string { return "['" + strings.Join(items, "', '") + "']" }
	path := filepath.Join(t.TempDir(), "few-"+name+".toml")
	if err := os.WriteFile(path, fmt.Appendf(nil, "trace = %s\ncalls = %s\nsetups = ['''%s''']\n", list(set.Trace()), list(calls), set[0].Setups[0]), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func plantedRace(name string) yardstick.Race {
	return yardstick.Races()[slices.IndexFunc(yardstick.Races(), func(r yardstick.Race) bool { return r.Name == name })]
}

// searchUntil goes on with one work directory until it has a race.
func searchUntil(t *testing.T, work, title string, args ...string) store.Finding {
	t.Helper()
	for range 12 {
		result, _ := quern[raceResult](t, exitDone, slices.Concat([]string{"race", "--workdir", work, "--vms", "1", "--programs", "1500", "--repro-share", "0"}, args)...)
		if i := slices.IndexFunc(result.Findings, func(f store.Finding) bool { return f.Title == title }); i >= 0 {
			return result.Findings[i]
		}
	}
	t.Fatalf("%s is not found", title)
	return store.Finding{}
}

// eventually is for a search that has a small chance to end short of its best. It reports the last of three failures.
func eventually(t *testing.T, try func() (failure string)) {
	t.Helper()
	for left := 2; ; left-- {
		failure := try()
		if failure == "" {
			return
		} else if left == 0 {
			t.Error(failure)
			return
		}
		t.Log(failure)
	}
}

func failureIf[T any](failed bool, got T) string {
	if !failed {
		return ""
	}
	return fmt.Sprintf("got %+v", got)
}

func TestARaceFromCampaignToFix(t *testing.T) {
	kernel, work, tally := raceKernel(t), t.TempDir(), plantedRace("tally")
	few := narrowed(t, "pipe", "pipe2", "ioctl$FIONREAD_pipe", "poll", "close$pipe")
	args := []string{"--kernel", kernel, "--target", few, "--cmdline", yardstick.Cmdline(tally.Bug, yardstick.Guarded)}
	f := searchUntil(t, work, tally.Title, args...)
	all, _ := quern[findingList](t, exitDone, "findings", "--workdir", work)
	for _, found := range all.Findings {
		if strings.Contains(found.Title, "planted_") && found.Title != tally.Title || strings.HasSuffix(found.Title, "pipe_poll / pipe_poll") {
			t.Errorf("a false report: %s", found.Title)
		}
	}

	eventually(t, func() string {
		made, _ := quern[reproResult](t, exitDone, "repro", f.ID, "--workdir", work, "--boots", "3", "--again")
		return failureIf(made.Reproduction.Calls > 4 || made.Reproduction.Crashes != 3 || made.Harm != finding.DamagedState, made)
	})
	shown, _ := quern[shownFinding](t, exitDone, "findings", "show", f.ID, "--workdir", work)
	if a := shown.Race.Accesses[0]; a.Source != "planted_queries++;" || a.By != "ioctl$FIONREAD_pipe" || len(a.Stack) < 4 || shown.File != "fs/pipe.c" || len(shown.Lists) == 0 {
		t.Errorf("got %+v and %+v", shown.Explanation, a)
	}
	folder, _ := quern[exported](t, exitDone, "findings", "export", f.ID, filepath.Join(t.TempDir(), "out"), "--workdir", work)
	file := filepath.Join(folder.Dir, "repro.prog")

	fixedKernel := raceKernel(t, "testdata/tally-locked.patch")
	for _, c := range []struct {
		status int
		want   string
		args   []string
	}{
		{exitCheckFailed, stillRaces, []string{f.ID, "--kernel", kernel}},
		{exitDone, fixed, []string{file, "--kernel", fixedKernel}},
		{exitSkip, notReached, []string{file, "--kernel", kernel, "--cmdline", ""}},
	} {
		if v, _ := quern[verdict](t, c.status, append([]string{"verify", "--workdir", work, "--target", few, "--runs", "1"}, c.args...)...); v.Verdict != c.want {
			t.Errorf("%q: got %+v", c.args, v)
		}
	}

	// A race that the patch leaves alone is found again at its new addresses, with the lock that one side holds.
	other := t.TempDir()
	release := searchUntil(t, other, "data race in pipe_poll / pipe_release", args...)
	quern[reproResult](t, exitDone, "repro", release.ID, "--workdir", other, "--target", few, "--kernel", fixedKernel, "--boots", "1")
	if shown, _ = quern[shownFinding](t, exitDone, "findings", "show", release.ID, "--workdir", other); shown.Kernel.Dir != fixedKernel || !strings.Contains(shown.Report, "holds &pipe->mutex") {
		t.Errorf("got %s\n%s", shown.Kernel.Dir, shown.Report)
	}
}

func TestPlantedRacesShowTheirHarm(t *testing.T) {
	kernel, terminal := raceKernel(t), []string{"openat$ptmx", "ioctl$TIOCSPTLCK", "ioctl$TIOCGPTPEER"}
	for name, targets := range map[string]string{
		"stale": narrowed(t, "tty", append(terminal, "ioctl$TIOC?WINSZ")...),
		"null":  narrowed(t, "tmpfs", "openat$file", "lseek$file", "fallocate"),
		"same":  narrowed(t, "tmpfs", "openat$file", "lseek$file"),
		"busy":  narrowed(t, "tty", append(terminal, "ioctl$TIOCGDEV")...) + "," + narrowed(t, "pipe", "pipe2", "fcntl$setpipe"),
	} {
		t.Run(name, func(t *testing.T) {
			// The first accesses of two functions that meet may not be the harmful ones.
			eventually(t, func() string {
				r, work := plantedRace(name), t.TempDir()
				f := searchUntil(t, work, r.Title, "--kernel", kernel, "--target", targets, "--cmdline", yardstick.Cmdline(r.Bug), "--programs", "4000")
				made, _ := quern[reproResult](t, exitDone, "repro", f.ID, "--workdir", work, "--boots", "1")
				groups := strings.Count(made.Reproducer, "# job ")
				return failureIf(string(made.Harm) != r.Harm || (groups > 1) != (name == "busy") || made.Reproduction.Crashes != 1, made)
			})
		})
	}
}

func TestTheQueueSurvivesARestartAndBringsItsHistory(t *testing.T) {
	busy := plantedRace("busy")
	var args []string
	var recorded, resumed raceResult
	// A queued group may by chance bring about the state that the race needs.
	eventually(t, func() string {
		args = []string{
			"race", "--kernel", raceKernel(t), "--workdir", t.TempDir(), "--vms", "1", "--repro-share", "0", "--cmdline", yardstick.Cmdline(busy.Bug),
			"--target", narrowed(t, "tty", "openat$ptmx", "ioctl$TIOCGDEV") + "," + narrowed(t, "pipe", "pipe2", "fcntl$setpipe"),
		}
		recorded, _ = quern[raceResult](t, exitDone, append(args, "--disable", "scheduling", "--programs", "100")...)
		// It ends by itself, when the queue is empty.
		resumed, _ = quern[raceResult](t, exitDone, append(args, "--disable", "inputs")...)
		found := slices.ContainsFunc(resumed.Findings, func(f store.Finding) bool { return f.Title == busy.Title })
		return failureIf(resumed.AfterHistory == 0 || !found, resumed.Stats)
	})
	if recorded.Pending == 0 || recorded.Attempts > 0 || resumed.Groups > 0 || resumed.Pending > 0 {
		t.Errorf("got %+v\nand %+v", recorded.Stats, resumed.Stats)
	}
	if again, _ := quern[raceResult](t, exitDone, append(args, "--disable", "scheduling", "--programs", "200")...); again.Corpus < recorded.Corpus || again.Confirmed < resumed.Confirmed {
		t.Errorf("got %+v", again.Stats)
	}
}

func TestEveryTargetGivesPairs(t *testing.T) {
	left, programs := target.Names(), 60
	eventually(t, func() string {
		result, _ := quern[targetRuns](t, exitDone, "bench", "race", "--each-target", "--kernel", raceKernel(t), "--target", strings.Join(left, ","),
			"--vms", "1", "--programs", fmt.Sprint(programs), "--out", t.TempDir())
		for _, run := range result.Runs {
			if run.Stats.Pairs > 0 && run.Stats.Attempts > 0 {
				left = slices.DeleteFunc(left, func(name string) bool { return name == run.Target })
			}
		}
		programs *= 5
		return failureIf(len(left) > 0, result)
	})
}

func TestEveryKindOfArmConfirmsRaces(t *testing.T) {
	args := []string{
		"bench", "race", "full", "coupled", "random", "no-occurrence", "kcsan=5,200", "--kernel", raceKernel(t), "--vms", "1", "--programs", "1000",
		"--target", narrowed(t, "pipe", "pipe2", "ioctl$FIONREAD_pipe"), "--cmdline", yardstick.Cmdline(plantedRace("tally").Bug),
	}
	var result raceArms
	eventually(t, func() (failures string) {
		args = append(args, "--out", t.TempDir())
		result, _ = quern[raceArms](t, exitDone, args...)
		for _, arm := range result.Arms {
			_, found := arm.Runs[0].Races["planted_tally / planted_tally"]
			failures += failureIf(!found, arm)
		}
		return failures
	})
	if again, said := quern[raceArms](t, exitDone, args...); strings.Contains(said, "Running") || again.Ratio != result.Ratio {
		t.Errorf("it ran again: %s", said)
	}
}

func TestMoreSequencesAndVMs(t *testing.T) {
	tally := plantedRace("tally")
	searchUntil(t, t.TempDir(), tally.Title, "--kernel", raceKernel(t), "--target", narrowed(t, "pipe", "pipe2", "ioctl$FIONREAD_pipe"),
		"--cmdline", yardstick.Cmdline(tally.Bug), "--sequences", "3", "--vms", "2", "--programs", "0", "--duration", "1m", "--findings", "1")
}

func TestAModelHelpsAndNeverHolds(t *testing.T) {
	t.Setenv(model.KeyVariable, modeltest.Key)
	work := t.TempDir()
	args := []string{"race", "--kernel", raceKernel(t), "--workdir", work, "--target", "pipe", "--vms", "1", "--programs", "1000", "--repro-share", "0", "--debug", "--model", modeltest.Name,
		"--disable", "scheduling"}
	helped, said := quern[raceResult](t, exitDone, append(args, "--model-url", modeltest.Serve(t, func(int) string { return modeltest.Answer }).URL)...)
	silent := modeltest.Listen(t, func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
	alone, _ := quern[raceResult](t, exitDone, append(args, "--model-url", silent)...)
	if helped.Model.Groups == 0 || alone.Model.Requests == 0 || alone.Model.Groups > 0 || alone.Programs < 1000 || strings.Contains(said, modeltest.Key) {
		t.Errorf("got %+v and %+v", helped.Model, alone.Model)
	}
	if err := fs.WalkDir(os.DirFS(work), ".", func(name string, e fs.DirEntry, err error) error {
		if stored, _ := os.ReadFile(filepath.Join(work, name)); err == nil && !e.IsDir() && bytes.Contains(stored, []byte(modeltest.Key)) {
			t.Errorf("%s has the key", name)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
}

func TestAKernelThatCannotServeIsNamed(t *testing.T) {
	mine := filepath.Join(t.TempDir(), "mine.toml")
	if err := os.WriteFile(mine, []byte("extends = 'files'\ntrace = ['fs/namei.c']"), 0o644); err != nil {
		t.Fatal(err)
	}
	for want, args := range map[string][]string{
		"has no race runtime":       {"--kernel", vmtest.Config(t).Kernel.Dir},
		"does not trace fs/namei.c": {"--kernel", raceKernel(t), "--target", mine},
	} {
		if _, said := quern[failure](t, exitBadInput, append([]string{"race", "--workdir", t.TempDir()}, args...)...); !strings.Contains(said, want) || !strings.Contains(said, "quern kernel build") {
			t.Errorf("got %s", said)
		}
	}
}
