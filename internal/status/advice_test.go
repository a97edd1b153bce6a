package status

import (
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/focus"
)

var noon = time.Unix(1_800_000_000, 0)

// healthy has run for two hours at one speed.
func healthy() (*Status, []Sample) {
	s := &Status{Search: "fuzz", FreeBytes: 1 << 40, Grew: noon, VMs: []VM{{State: Working}}, Endings: map[string]uint64{"timed out": 10}}
	s.Restarts = []Restart{{Reason: Reason{Planned: true}, Count: 99, Share: 0.5}, {Reason: Reason{Text: "rare", Finding: "1"}, Count: 9, Share: 0.05}}
	var samples []Sample
	for n := uint64(1); n <= 120; n++ {
		s.Sample = Sample{Started: noon.Add(-2 * time.Hour), Time: noon, Figures: Figures{Seconds: float64(60 * n), Programs: 100 * n, Calls: 6000 * n}}
		samples = append(samples, s.Sample)
	}
	return s, samples
}

func TestAHealthyCampaignGetsNoAdvice(t *testing.T) {
	s, samples := healthy()
	if got := Advise(s, samples, noon); len(got) > 0 || s.State(noon) != Running {
		t.Errorf("got %+v", got)
	}
	if s.Over = true; len(Advise(s, samples, noon.Add(time.Hour))) > 0 {
		t.Error("an ended one has advice")
	}
}

func TestEachTroubleIsNamed(t *testing.T) {
	many := func(s *Status) {
		for _, title := range []string{"a", "b", "c"} {
			s.Restarts = append(s.Restarts, Restart{Reason: Reason{Text: title}, Count: 5, Share: 0.15})
		}
	}
	for want, spoil := range map[string]func(*Status){
		"ended with an error: no QEMU":       func(s *Status) { s.Failure = "no QEMU" },
		"said nothing for 1 h 0 min":         func(s *Status) { s.Time, s.Grew = noon.Add(-time.Hour), noon.Add(-time.Hour) },
		"disk has 10 MiB left":               func(s *Status) { s.FreeBytes = 10 << 20 },
		"VM 0 has been booting for 5 min":    func(s *Status) { s.VMs[0] = VM{State: Booting, Since: noon.Add(-5 * time.Minute)} },
		"30% of the time goes to reboots":    func(s *Status) { s.Restarts[1] = Restart{Reason: Reason{Text: "QEMU ended"}, Count: 9, Share: 0.3} },
		"50% of the time goes to reboots":    many,
		"fallen from 100 to 10 calls":        func(s *Status) { s.Calls -= 90 * 900 },
		"5% of the programs hang":            func(s *Status) { s.Endings["stuck"] = 590 },
		"50% of the runs fill the log":       func(s *Status) { s.Race = &Race{FullLogs: 6000} },
		"25% of the programs get no verdict": func(s *Status) { s.Verifier = &Verifier{Unknown: 3000} },
		"3 calls have never succeeded":       func(s *Status) { s.FailingCalls = 3 },
		"9 lines in the focus, 2 have not":   func(s *Status) { s.Focus = &focus.Tally{Reached: 7, NotReached: 1, NotCompiled: 1} },
		"reached for 1 h 30 min":             func(s *Status) { s.Grew = noon.Add(-90 * time.Minute) },
	} {
		s, samples := healthy()
		spoil(s)
		if got := Advise(s, samples, noon); len(got) != 1 || !strings.Contains(got[0].Text, want) {
			t.Errorf("want %q, got %+v", want, got)
		}
	}
}

func TestACostlyCrashComesFirstWithFlagsForAShell(t *testing.T) {
	s, samples := healthy()
	s.FailingCalls = 1
	s.Restarts[1] = Restart{Reason: Reason{Text: "BUG: it's $(bad)", Finding: "1"}, Count: 9, Share: 0.8, Call: "write$eventfd"}
	got := Advise(s, samples, noon)
	if len(got) != 2 || !got[0].Grave || got[1].Grave || !strings.HasPrefix(got[0].Text, "80% of the time goes to reboots after this one crash: “BUG") ||
		got[0].Remedies[0].Flag != `--skip-calls 'write$eventfd'` || got[0].Remedies[1].Flag != `--suppress '^BUG: it'"'"'s \$\(bad\)$'` {
		t.Errorf("got %+v", got)
	}
}
