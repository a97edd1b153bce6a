package web

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
)

const shortList = 5

// findingsOf has what each search looks for, by the start of the kind.
var findingsOf = map[store.Kind]struct{ kinds, name string }{store.Fuzz: {"crash", "distinct crash"}, store.Race: {"race", "race"}, store.BPF: {"bpf", "wrong verdict"}}

type overview struct {
	// Status is nil until a campaign has run.
	Status *status.Status  `json:"status"`
	State  status.State    `json:"state,omitempty"`
	Advice []status.Advice `json:"advice"`
	Series []status.Sample `json:"series"`
	// Findings counts those of the work directory, and Open those that need a look, of which Gravest are the first.
	Findings int             `json:"findings"`
	Open     int             `json:"open_findings"`
	Gravest  []store.Finding `json:"gravest"`

	Charts []chart `json:"-"`
	// Stored has the ids of the findings, since a restart may name one that is suppressed.
	Stored map[string]bool `json:"-"`
}

func (d *Dashboard) overview(r *request) (*overview, error) {
	r.Title, r.Section, r.Live = "Overview", "overview", true
	findings, err := d.Store.Findings()
	if err != nil {
		return nil, err
	}
	open := slices.DeleteFunc(slices.Clone(findings), func(f store.Finding) bool { return !f.Mark.NeedsALook() })
	v := &overview{
		Advice: []status.Advice{}, Series: []status.Sample{}, Findings: len(findings), Open: len(open), Gravest: open[:min(len(open), shortList)], Stored: map[string]bool{},
	}
	for _, f := range findings {
		v.Stored[f.ID] = true
	}
	if r.Search == nil {
		return v, nil
	}
	samples, err := d.Store.Samples(r.Search.Kind)
	if err != nil {
		return nil, err
	}
	if v.Status = r.Search.Status; r.Search.isMadeUp {
		survey, err := d.survey(r)
		if err != nil {
			return nil, err
		} else if survey != nil {
			v.Status.Blocks = survey.Claimed
		}
	}
	v.State, v.Advice = v.Status.State(r.Now), status.Advise(v.Status, samples, r.Now)
	if i := slices.IndexFunc(open, func(f store.Finding) bool { return f.Mark == store.Returned }); i >= 0 {
		v.Advice = append(v.Advice, status.Advice{Text: "A finding that was marked as fixed has come back: " + open[i].Title + ".", Finding: open[i].ID})
	}
	if v.Series, err = r.series(samples); err != nil {
		return nil, err
	}
	own := findingsOf[r.Search.Kind]
	findings = slices.DeleteFunc(findings, func(f store.Finding) bool { return !strings.HasPrefix(string(f.Kind), own.kinds) })
	slices.SortFunc(findings, func(a, b store.Finding) int { return a.FirstSeen.Compare(b.FirstSeen) })
	v.Charts = []chart{
		newChart("blocks", "Coverage", "blocks", pointsOf(v.Series, func(s status.Sample) float64 { return float64(s.Blocks) })),
		newChart("speed", "Speed", "programs a second", speedOf(v.Series)),
		newChart("found", "Findings", english.PluralWord(len(findings), own.name, ""), pointsOf(v.Series, func(s status.Sample) float64 {
			n, _ := slices.BinarySearchFunc(findings, s, func(f store.Finding, s status.Sample) int { return cmp.Or(f.FirstSeen.Compare(s.Time), -1) })
			return float64(n)
		})),
	}
	if v.Charts[0].Value, v.Charts[2].Value = float64(v.Status.Blocks), float64(len(findings)); len(v.Series) == 0 {
		v.Charts[1].Value = float64(v.Status.Programs) / max(v.Status.Seconds, 1)
	}
	return v, nil
}

// IsGrave reports whether any advice is.
func (v *overview) IsGrave() bool { return len(v.Advice) > 0 && v.Advice[0].Grave }

// Busy is the time of all uses.
func (v *overview) Busy() (seconds float64) {
	for _, u := range v.Status.Uses {
		seconds += u.Seconds
	}
	return seconds
}

// A share is one bar among some.
type share struct {
	Name  string `json:"name"`
	Count uint64 `json:"count"`
}

// sharesOf puts the largest first.
func sharesOf[N int | uint64](counts map[string]N) []share {
	all := []share{}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		all = append(all, share{name, uint64(counts[name])})
	}
	slices.SortStableFunc(all, func(a, b share) int { return cmp.Compare(b.Count, a.Count) })
	return all
}

var outcomeWords = map[string]string{
	"both-accept": "Both accept", "both-reject": "Both reject", "sample-rejects": "Both reject, by a sample", "policy": "Safe, and rejected by policy",
	"unknown": "The oracle cannot tell", "no-verdict": "The kernel gave no verdict", "accepted-unsafe": "Unsafe, and accepted", "wrong-bounds": "Wrong bounds",
	"wrong-result": "Wrong result", "rejected-safe": "Safe, and rejected", "other-reason": "Rejected at a safe instruction", "dead-path": "A dead path was followed",
	"delegated": "Left to a solver's node",
}

// Outcomes are those of the verifier's verdicts, in words.
func (v *overview) Outcomes() []share {
	all := sharesOf(v.Status.Verifier.Outcomes)
	for i := range all {
		all[i].Name = cmp.Or(outcomeWords[all[i].Name], all[i].Name)
	}
	return all
}

type raceQueue struct {
	*status.Race
	Queued          int             `json:"queued"`
	ThresholdMillis float64         `json:"threshold_ms"`
	Series          []status.Sample `json:"series"`
	Charts          []chart         `json:"-"`
}

func (d *Dashboard) races(r *request) (*raceQueue, error) {
	r.Title, r.Section, r.Live, r.Search = "Race queue", "races", true, nil
	if err := r.choose(store.Race); err != nil {
		return nil, err
	}
	last := r.Search.Status
	v := &raceQueue{Race: cmp.Or(last.Race, &status.Race{}), Queued: last.Queued, ThresholdMillis: last.ThresholdMillis}
	samples, err := d.Store.Samples(store.Race)
	if err == nil {
		v.Series, err = r.series(samples)
	}
	v.Charts = []chart{
		newChart("queued", "Queue", english.PluralWord(last.Queued, "candidate", ""), pointsOf(v.Series, func(s status.Sample) float64 { return float64(s.Queued) })),
		newChart("threshold", "Threshold", "ms between two accesses", pointsOf(v.Series, func(s status.Sample) float64 { return s.ThresholdMillis })),
	}
	return v, err
}
