package web

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// A search is the campaigns of one kind.
type search struct {
	Kind store.Kind
	past store.Past
	// Status is never nil.
	Status *status.Status
	// isMadeUp is set if no campaign has stored it, and it then lacks the blocks.
	isMadeUp bool
}

// searches returns those that have run.
func (d *Dashboard) searches() (all []search, err error) {
	for _, kind := range store.Kinds {
		s := search{Kind: kind}
		if s.past, err = d.Store.Past(kind); err != nil {
			return nil, err
		} else if s.past.Campaigns == 0 {
			continue
		}
		if s.Status, err = d.Store.Status(kind); err != nil {
			return nil, err
		}
		// Older versions and benchmarks store none.
		if s.isMadeUp = s.Status == nil || s.Status.Started.Before(s.past.Started); s.isMadeUp {
			if s.Status, err = d.statusOf(s); err != nil {
				return nil, err
			}
		}
		all = append(all, s)
	}
	return all, nil
}

func (d *Dashboard) statusOf(s search) (*status.Status, error) {
	made := &status.Status{Search: string(s.Kind), Release: s.past.Kernel.Release, BuildID: s.past.Kernel.BuildID, Over: true}
	made.Started, made.Time = s.past.Started, s.past.Started.Add(time.Duration(s.past.Last.Seconds*float64(time.Second)))
	made.Figures = status.Figures{Seconds: s.past.Last.Seconds, Programs: s.past.Last.Programs, Calls: s.past.Last.Calls}
	origins, err := d.Store.Origins(s.Kind)
	for _, n := range origins {
		made.Corpus += n
	}
	return made, err
}

// A frame is what surrounds every view, and makes its links.
type frame struct {
	Title string
	// Section is the one of the navigation that the page is in.
	Section string
	// Live pages refresh themselves. Pending says what is still being worked out, and the page loads again when that is done.
	Live    bool
	Pending string
	// Outdated is set if newer counts than its own are being read.
	Outdated bool
	Now      time.Time
	// Search is nil until a campaign has run.
	Search   *search
	Searches []search

	url     *url.URL
	workdir string
	// up leads from a page of an exported folder to its top. It is empty for one that is served.
	up string
}

type request struct {
	*http.Request
	frame
}

func (d *Dashboard) newRequest(r *http.Request) (*request, error) {
	req := &request{r, frame{Now: d.Now(), url: r.URL, workdir: d.Workdir}}
	var err error
	if req.Searches, err = d.searches(); err != nil {
		return nil, err
	}
	return req, req.choose(store.Kind(r.URL.Query().Get("search")))
}

// choose takes no kind for the search that has started last among those that run, or else among all.
func (f *frame) choose(kind store.Kind) error {
	runs := func(s *search) bool { return s.Status.State(f.Now) == status.Running }
	for i := range f.Searches {
		s, best := &f.Searches[i], f.Search
		if s.Kind == kind || kind == "" && (best == nil || runs(s) && !runs(best) || runs(s) == runs(best) && s.Status.Started.After(best.Status.Started)) {
			f.Search = s
		}
	}
	if f.Search == nil && kind != "" {
		return userinput.Errorf("no campaign of the search %.40q has run in this work directory", kind)
	}
	return nil
}

// needSearch fails if no campaign has run.
func (f frame) needSearch() error {
	if f.Search == nil {
		return userinput.Errorf("no campaign has run in this work directory yet")
	}
	return nil
}

// oneOf returns a parameter, or the first of the allowed values if there is none.
func (f frame) oneOf(name string, allowed ...string) (string, error) {
	switch value := f.Query(name); {
	case value == "":
		return allowed[0], nil
	case slices.Contains(allowed, value):
		return value, nil
	default:
		return "", badQuery("%s is one of %q, not %.40q", name, allowed, value)
	}
}

// number returns a parameter that counts from 1, or 0 if there is none.
func (f frame) number(name string) (int, error) {
	n, err := strconv.ParseUint(f.Query(name), 10, 30)
	if f.Query(name) != "" && (err != nil || n == 0) {
		return 0, badQuery("%s is a number from 1, not %.40q", name, f.Query(name))
	}
	return int(n), nil
}

// Paging says which part of a list a view has.
type Paging struct {
	Page int  `json:"page"`
	More bool `json:"more"`
}

const pageLength = 100

func paged[T any](f frame, all []T) ([]T, Paging, error) {
	n, err := f.number("page")
	n = max(n, 1)
	return all[min((n-1)*pageLength, len(all)):min(n*pageLength, len(all))], Paging{n, n*pageLength < len(all)}, err
}

// Query returns a parameter.
func (f frame) Query(name string) string { return f.url.Query().Get(name) }

// Static is true of a page in an exported folder.
func (f frame) Static() bool { return f.up != "" }

// Has reports whether a search has run.
func (f frame) Has(kind store.Kind) bool {
	return slices.ContainsFunc(f.Searches, func(s search) bool { return s.Kind == kind })
}

// Workdir returns the flag that names it.
func (f frame) Workdir() string { return "--workdir " + shellescape.Quote(f.workdir) }

func link(to string, query url.Values, pairs []string) string {
	for pair := range slices.Chunk(pairs, 2) {
		if query.Set(pair[0], pair[1]); pair[1] == "" {
			query.Del(pair[0])
		}
	}
	return (&url.URL{Path: to, RawQuery: query.Encode()}).String()
}

// Link leads to a page of the same search. The pairs are names and values of parameters.
func (f frame) Link(to string, pairs ...string) string {
	if f.Static() {
		return f.up + link(exportedName(to), url.Values{}, nil)
	}
	return link("/"+to, url.Values{}, append([]string{"search", f.Query("search")}, pairs...))
}

// With leads to the first part of this page, with other parameters.
func (f frame) With(pairs ...string) string {
	return link(f.url.Path, f.url.Query(), append([]string{"page", ""}, pairs...))
}

// Coverage leads to a file or a directory.
func (f frame) Coverage(name string) string {
	return f.Link(strings.TrimSuffix("coverage/"+name, "/"))
}

// Asset leads to a file of the directory static.
func (f frame) Asset(name string) string {
	if f.Static() {
		return f.up + "static/" + name
	}
	return "/static/" + name
}
