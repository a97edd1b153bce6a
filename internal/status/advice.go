package status

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/quern-fuzz/quern/internal/job"
)

// Advice is something that is wrong, or could be better, in words.
type Advice struct {
	// Grave is set if the campaign loses much by it.
	Grave bool   `json:"grave"`
	Text  string `json:"text"`
	// Remedies are flags for the next campaign.
	Remedies []Remedy `json:"remedies,omitempty"`
	// Finding or Page has more, if either is set.
	Finding string `json:"finding,omitempty"`
	Page    string `json:"page,omitempty"`
}

// Remedy is a flag, quoted for a shell, and what it does.
type Remedy struct {
	Does string `json:"does"`
	Flag string `json:"flag"`
}

const (
	// A part of the time or of the programs that is worth a word.
	largeShare = 0.2
	// Shares of fewer programs, or of a shorter time, say nothing.
	enoughPrograms = 1000
	enoughSeconds  = 20
	stuckAfter     = 2 * time.Minute
	plateauAfter   = time.Hour
	// Speed is compared between two stretches of this length.
	speedWindow = 15 * time.Minute
	lowDisk     = 1 << 30
)

// Advise takes the samples of any campaigns, oldest first. The grave advice comes first.
func Advise(s *Status, samples []Sample, now time.Time) []Advice {
	a := adviser{Status: s, all: []Advice{}}
	a.onState(now)
	a.onFleet(now)
	a.onRestarts()
	a.onSpeed(samples)
	a.onSearch()
	a.onCoverage()
	return a.all
}

type adviser struct {
	*Status
	all []Advice
}

// add returns the advice, for more to be filled in before the next is added.
func (a *adviser) add(grave bool, text string) *Advice {
	at := len(a.all)
	if mild := slices.IndexFunc(a.all, func(x Advice) bool { return !x.Grave }); grave && mild >= 0 {
		at = mild
	}
	a.all = slices.Insert(a.all, at, Advice{Grave: grave, Text: text})
	return &a.all[at]
}

// Lasting writes a length of time in its two largest units.
func Lasting(d time.Duration) string {
	switch s := int64(d.Round(time.Second) / time.Second); {
	case s < 60:
		return fmt.Sprintf("%d s", max(s, 0))
	case s < 3600:
		return fmt.Sprintf("%d min", s/60)
	case s < 86400:
		return fmt.Sprintf("%d h %d min", s/3600, s/60%60)
	default:
		return fmt.Sprintf("%d d %d h", s/86400, s/3600%24)
	}
}

func (a *adviser) onState(now time.Time) {
	switch a.State(now) {
	case Failed:
		a.add(true, "The campaign ended with an error: "+a.Failure)
	case Lost:
		a.add(true, fmt.Sprintf("The campaign has said nothing for %s, and did not end in order: it was killed or is suspended. The same command goes on from what is stored.", Lasting(now.Sub(a.Time))))
	case Running:
		if a.FreeBytes < lowDisk {
			a.add(true, fmt.Sprintf("The work directory's disk has %s left. The campaign ends when it is full.", humanize.IBytes(a.FreeBytes)))
		}
		for _, vm := range a.VMs {
			if since := a.Time.Sub(vm.Since); since > stuckAfter && (vm.State == Booting || vm.State == Silent) {
				a.add(true, fmt.Sprintf("VM %d has been %s for %s.", vm.Number, vm.State, Lasting(since))).Remedies = []Remedy{{"See its console with", "--debug"}}
			}
		}
	}
}

func (a *adviser) onRestarts() {
	if a.Seconds < enoughSeconds {
		return
	}
	others, worst := 0.0, Restart{}
	for _, r := range a.Restarts {
		switch {
		case r.Planned:
		case r.Share < largeShare || r.Count < 2:
			if others += r.Share; r.Share > worst.Share {
				worst = r
			}
		case r.Finding == "":
			a.add(true, fmt.Sprintf("%.0f%% of the time goes to reboots for this reason: %s.", 100*r.Share, r.Text))
		default:
			advice := a.add(true, fmt.Sprintf("%.0f%% of the time goes to reboots after this one crash: “%s”.", 100*r.Share, r.Text))
			if advice.Finding = r.Finding; r.Call != "" && a.Search == "fuzz" {
				advice.Remedies = []Remedy{{"Keep away from the call that it comes in with", "--skip-calls " + shellescape.Quote(r.Call)}}
			}
			advice.Remedies = append(advice.Remedies, Remedy{"Suppress it, which saves its reproduction but not the reboots, with", "--suppress " + shellescape.Quote("^"+regexp.QuoteMeta(r.Text)+"$")})
		}
	}
	if others >= 2*largeShare {
		a.add(true, fmt.Sprintf("%.0f%% of the time goes to reboots for several reasons, the largest part for “%s”.", 100*min(others, 1), worst.Text)).Finding = worst.Finding
	}
}

func (a *adviser) onSpeed(samples []Sample) {
	samples = slices.DeleteFunc(slices.Clone(samples), func(s Sample) bool { return !s.Started.Equal(a.Started) })
	at := func(seconds float64) Figures {
		return samples[max(slices.IndexFunc(samples, func(s Sample) bool { return s.Seconds >= seconds }), 0)].Figures
	}
	speed := func(from, to Figures) float64 {
		return (float64(to.Calls) - float64(from.Calls)) / max(to.Seconds-from.Seconds, 1)
	}
	// The first stretch is left out, since short programs and the seeds make it quick.
	if window := speedWindow.Seconds(); len(samples) > 0 && a.Seconds >= 4*window {
		if before, now := speed(at(window), at(a.Seconds/2)), speed(at(a.Seconds-window), a.Figures); now < before/3 {
			a.add(true, fmt.Sprintf("The speed has fallen from %.0f to %.0f calls a second. If no reboots explain it, the host may be busy or short of memory.", before, now))
		}
	}
	hung := a.Endings[job.TimedOut.String()] + a.Endings[job.Stuck.String()]
	// Each of these takes as long as hundreds of others.
	if share := float64(hung) / float64(max(a.Programs, 1)); a.Programs >= enoughPrograms && share >= largeShare/10 {
		a.add(true, fmt.Sprintf("%.0f%% of the programs hang until they are killed. The calls that block most are the likely cause.", 100*share)).Page = "calls"
	}
}

func (a *adviser) onSearch() {
	if a.Programs < enoughPrograms {
		return
	}
	if r := a.Race; r != nil && float64(r.FullLogs) >= largeShare*float64(a.Programs) {
		a.add(true, fmt.Sprintf("%.0f%% of the runs fill the log of accesses, and lose the rest. A target that traces fewer files would see more.", 100*float64(r.FullLogs)/float64(a.Programs)))
	}
	if v := a.Verifier; v != nil && float64(v.Unknown) >= largeShare*float64(a.Programs) {
		a.add(true, fmt.Sprintf("%.0f%% of the programs get no verdict. The solver may be short of time, or this kernel's log may not be readable.", 100*float64(v.Unknown)/float64(a.Programs)))
	}
	if a.FailingCalls > 0 {
		a.add(false, fmt.Sprintf("%s never succeeded in %d tries or more. A description may be wrong, or the guest may lack what it needs.",
			english.Plural(a.FailingCalls, "call has", "calls have"), EnoughTries)).Page = "calls"
	}
}

func (a *adviser) onCoverage() {
	if f := a.Focus; f != nil && f.NotReached+f.NotCompiled > 0 && (a.Over || a.Seconds >= stuckAfter.Seconds()) {
		a.add(f.Reached == 0, fmt.Sprintf("Of the %s in the focus, %s not been tested.", english.Plural(f.Judged(), "line", ""),
			english.Plural(f.NotReached+f.NotCompiled, "has", "have"))).Page = "focus"
	}
	if still := a.Time.Sub(a.Grew); a.Search == "fuzz" && !a.Grew.IsZero() && still >= plateauAfter {
		a.add(false, fmt.Sprintf("No new code has been reached for %s. What is left may need other descriptions, devices or kernel options.", Lasting(still))).Page = "coverage"
	}
}
