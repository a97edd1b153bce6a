package web

import (
	"cmp"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/bpf/writeup"
	"github.com/quern-fuzz/quern/internal/explain"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

type findingList struct {
	// Total counts those of the work directory, and Matching those on all pages.
	Total    int             `json:"total"`
	Matching int             `json:"matching"`
	Findings []store.Finding `json:"findings"`
	Paging
}

// hasWords reports whether a text has all the words of a query, in any case.
func hasWords(text, query string) bool {
	text = strings.ToLower(text)
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(query)), func(word string) bool { return !strings.Contains(text, word) })
}

func (d *Dashboard) findings(r *request) (*findingList, error) {
	r.Title, r.Section, r.Live = "Findings", "findings", true
	kind, badKind := r.oneOf("kind", "all", string(finding.Crash), string(finding.Race), "bpf", string(finding.Unsound), string(finding.Imprecise))
	mark, badMark := r.oneOf("mark", string(store.Unmarked), string(store.Known), string(store.Fixed), "all")
	order, badOrder := r.oneOf("sort", "gravity", "newest", "count")
	all, err := d.Store.Findings()
	if err = cmp.Or(badKind, badMark, badOrder, err); err != nil {
		return nil, err
	}
	v, query := &findingList{Total: len(all)}, r.Query("q")
	all = slices.DeleteFunc(all, func(f store.Finding) bool {
		isMarked := mark == "all" || mark == string(f.Mark) || mark == string(store.Unmarked) && f.Mark.NeedsALook()
		return !isMarked || kind != "all" && !strings.HasPrefix(string(f.Kind), kind) || !hasWords(f.ID+" "+f.Title+" "+string(f.Harm), query)
	})
	switch order {
	case "newest":
		slices.SortStableFunc(all, func(a, b store.Finding) int { return b.FirstSeen.Compare(a.FirstSeen) })
	case "count":
		slices.SortStableFunc(all, func(a, b store.Finding) int { return b.Count - a.Count })
	}
	v.Matching = len(all)
	v.Findings, v.Paging, err = paged(r.frame, all)
	return v, err
}

type findingView struct {
	store.Finding
	explain.Explanation
	// Flaw says what is missing from a garbled report.
	Flaw    string        `json:"flaw,omitempty"`
	Kernel  store.Kernel  `json:"kernel"`
	Machine store.Machine `json:"machine"`
	// Program is the one that was running.
	Program    string `json:"program"`
	Reproducer string `json:"reproducer"`
	// Files are the names under /files.
	Files    []string            `json:"files"`
	Race     *finding.RaceReport `json:"race,omitempty"`
	Schedule *schedule           `json:"schedule,omitempty"`
	Listing  *finding.Listing    `json:"listing,omitempty"`

	sources
}

func (d *Dashboard) explanation(e *store.Evidence) (explain.Explanation, error) {
	x, found, err := d.Store.Explanation(e.ID, e.Seen.Kernel.BuildID)
	// The report of a race has its lines, and gets better evidence as it goes.
	if !found || e.Kind != finding.Crash {
		x.Report = e.Seen.Report.Text
	}
	if !found && e.Kind == finding.Crash && x.Report != "" {
		x.Notes = []string{"The report has not been symbolized yet; 'quern findings show' does that."}
	}
	if e.Race != nil {
		x.File, x.Line, x.Source = e.Race.Accesses[0].At.File, e.Race.Accesses[0].At.Line, ""
	}
	return x, err
}

// A file is a download. It is offered if there is any text for it.
type file struct {
	name string
	text []byte
}

const historyFile = "history.txt"

func filesOf(e *store.Evidence, report string) []file {
	program, log := "repro.prog", "console.log"
	if writeup.KindOf(e.Repro.C) != "" {
		program = "repro.s"
	}
	if e.Kind == finding.Unsound || e.Kind == finding.Imprecise {
		log = "verifier.log"
	}
	return slices.DeleteFunc([]file{
		{"repro.c", e.Repro.C}, {program, e.Repro.Program}, {"selftest.c", []byte(writeup.SelftestOf(report))}, {"report.txt", []byte(report)},
		{log, e.Seen.Log}, {historyFile, e.Seen.History}, {"kernel.config", []byte(e.Seen.Kernel.Config)},
	}, func(f file) bool { return len(f.text) == 0 })
}

func (d *Dashboard) finding(r *request) (*findingView, error) {
	e, err := d.Store.Evidence(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	r.Title, r.Section, r.Live = e.Title, "findings", true
	v := &findingView{
		Finding: e.Finding, Flaw: e.Seen.Report.Garbled, Kernel: e.Seen.Kernel, Machine: e.Seen.Machine, Program: string(e.Seen.Program),
		Reproducer: string(e.Repro.Program), Files: []string{}, Race: e.Race, Listing: e.Listing, sources: r.sourcesOf(e),
	}
	if v.Explanation, err = d.explanation(e); err != nil {
		return nil, err
	}
	for _, f := range filesOf(e, v.Report) {
		v.Files = append(v.Files, f.name)
	}
	if e.Race != nil {
		text := e.Repro.Program
		if !e.Repro.IsCurrent() {
			text = e.Seen.Program
		}
		v.Schedule = scheduleOf(text, e.Race)
	}
	return v, nil
}

func (d *Dashboard) download(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	text, err := d.fileText(r.PathValue("id"), name)
	if err != nil {
		d.fail(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	_, _ = w.Write(text) // the client has gone
}

func (d *Dashboard) fileText(id, name string) ([]byte, error) {
	e, err := d.Store.Evidence(id)
	if err != nil {
		return nil, err
	}
	x, err := d.explanation(e)
	for _, f := range filesOf(e, x.Report) {
		if f.name == name && name == historyFile {
			return e.History()
		} else if f.name == name {
			return f.text, err
		}
	}
	return nil, userinput.Errorf("finding %s has no file %.80q", e.ID, name)
}

func (d *Dashboard) mark(w http.ResponseWriter, r *http.Request) {
	f, err := d.Store.Finding(r.PathValue("id"))
	if err == nil {
		f.Mark = store.Mark(r.PostFormValue("mark"))
		if err = d.Store.SetMark(f.ID, f.Mark); userinput.IsBad(err) {
			err = refusal{err, http.StatusBadRequest}
		}
	}
	switch {
	case err != nil:
		d.fail(w, r, fmt.Errorf("the finding is not marked: %w", err))
	case isAPI(r):
		writeJSON(w, http.StatusOK, &f)
	default:
		http.Redirect(w, r, "/findings/"+f.ID, http.StatusSeeOther)
	}
}
