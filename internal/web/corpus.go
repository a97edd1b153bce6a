package web

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
)

const inputsAPage = 25

type corpusView struct {
	Total   int     `json:"total"`
	Origins []share `json:"origins"`
	// Mutators have those with the most new blocks first.
	Mutators []mutator `json:"mutators"`
	// Hits and Inputs are distributions over the covered blocks.
	Hits     histogram     `json:"hits"`
	Inputs   histogram     `json:"inputs"`
	Programs []store.Entry `json:"programs"`
	// Next is the parameter "before" of the next part, or zero if there is none.
	Next int64 `json:"next"`
}

type mutator struct {
	Name string `json:"name"`
	mutate.Yield
}

// A histogram has a bucket from each of 1, 3, 10, 30 and so on, up to the last that has a block.
type histogram []bucket

type bucket struct {
	From   float64 `json:"from"`
	Below  float64 `json:"below"`
	Blocks int     `json:"blocks"`
}

func edge(i int) float64 { return float64(1+2*(i%2)) * math.Pow10(i/2) }

func histogramOf(ranking cover.Ranking, count func(cover.Ranked) uint64) histogram {
	h := histogram{}
	for _, b := range ranking {
		i := 0
		for ; i == 0 || float64(count(b)) >= edge(i); i++ {
			if i == len(h) {
				h = append(h, bucket{From: edge(i), Below: edge(i + 1)})
			}
		}
		h[i-1].Blocks++
	}
	return h
}

// Top returns the size of the largest bucket.
func (h histogram) Top() int {
	return slices.MaxFunc(h, func(a, b bucket) int { return a.Blocks - b.Blocks }).Blocks
}

// Label names the counts of a bucket.
func (b bucket) Label() string { return short(b.From) + "–" + short(b.Below-1) }

func (d *Dashboard) corpus(r *request) (*corpusView, error) {
	r.Title, r.Section = "Corpus", "corpus"
	before, err := r.number("before")
	if err = cmp.Or(err, r.needSearch()); err != nil {
		return nil, err
	}
	v := &corpusView{Mutators: []mutator{}}
	origins, err := d.Store.Origins(r.Search.Kind)
	if err != nil {
		return nil, err
	}
	for _, count := range origins {
		v.Total += count
	}
	yields := r.Search.Status.Mutators
	for _, name := range slices.Sorted(maps.Keys(yields)) {
		v.Mutators = append(v.Mutators, mutator{name, yields[name]})
	}
	slices.SortStableFunc(v.Mutators, func(a, b mutator) int { return cmp.Compare(b.Blocks, a.Blocks) })
	if v.Programs, v.Next, err = d.searchInputs(r, int64(before)); err != nil {
		return nil, err
	}
	v.Origins = sharesOf(origins)
	survey, err := d.survey(r)
	if survey != nil {
		v.Hits = histogramOf(survey.Ranking, func(b cover.Ranked) uint64 { return b.Hits })
		v.Inputs = histogramOf(survey.Ranking, func(b cover.Ranked) uint64 { return b.Inputs })
	}
	return v, err
}

// searchInputs stops when a page has taken long enough, and then returns what it has.
func (d *Dashboard) searchInputs(r *request, before int64) (found []store.Entry, next int64, err error) {
	const step = 1000
	ctx, cancel := r.patience()
	defer cancel()
	q := store.Query{Origin: r.Query("origin"), Before: before, Limit: 1}
	newest, err := d.Store.Browse(r.Search.Kind, q)
	if found = []store.Entry{}; len(newest) == 0 {
		return found, 0, err
	}
	for q.Has, q.Before = strings.TrimSpace(r.Query("q")), newest[0].Number+1; q.Before > 1; q.Before = q.After + 1 {
		q.After, q.Limit = max(q.Before-1-step, 0), inputsAPage+1-len(found)
		some, err := d.Store.Browse(r.Search.Kind, q)
		if found = append(found, some...); len(found) > inputsAPage {
			return found[:inputsAPage], found[inputsAPage-1].Number, err
		} else if err != nil || ctx.Err() != nil && q.After > 0 {
			return found, q.After + 1, err
		}
	}
	return found, 0, nil
}

// Gist returns the calls of a program, or else its first instructions.
func (*corpusView) Gist(e store.Entry) string {
	const most = 8
	names := prog.CallNames([]byte(e.Text))
	if len(names) == 0 {
		names = slices.DeleteFunc(strings.Split(e.Text, "\n"), func(line string) bool { return line == "" || line[0] == '.' })
	}
	if len(names) > most {
		names = append(names[:most], "…")
	}
	return strings.Join(names, " · ")
}

func (d *Dashboard) program(r *request) (*store.Entry, error) {
	if err := r.needSearch(); err != nil {
		return nil, err
	}
	found, err := d.Store.Browse(r.Search.Kind, store.Query{Hash: r.PathValue("hash"), Limit: 2})
	if err != nil {
		return nil, err
	} else if len(found) != 1 {
		return nil, userinput.Errorf("no one input has a hash that starts with %.80q", r.PathValue("hash"))
	}
	r.titleProgram(found[0])
	return &found[0], nil
}

func (f *frame) titleProgram(e store.Entry) {
	f.Title, f.Section = "Input "+e.Hash[:min(len(e.Hash), 12)], "corpus"
}
