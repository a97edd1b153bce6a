package web

import (
	"cmp"
	"slices"

	"github.com/quern-fuzz/quern/internal/status"
)

type callList struct {
	// These count all calls, whatever is shown.
	Enabled  int `json:"enabled"`
	Failing  int `json:"failing"`
	Untried  int `json:"untried"`
	Disabled int `json:"disabled"`

	Calls []call `json:"calls"`
	Paging
	// HasBlocks is not set while they are pending, or if the search's inputs claim none.
	HasBlocks bool `json:"-"`
}

type call struct {
	status.Call
	// Blocks are those that it reaches in the corpus.
	Blocks  int  `json:"blocks"`
	Failing bool `json:"failing"`
}

// Commonest returns its first errors.
func (c call) Commonest() []status.Error { return c.Errors[:min(len(c.Errors), 3)] }

func (c call) share(n uint64) float64 { return float64(n) / float64(max(c.Made, 1)) }

// suspicion is highest for a call that has had many tries and no success.
func (c call) suspicion() float64 {
	if c.Made == 0 {
		return -1
	}
	return 1 - float64(c.Succeeded+c.Blocked+1)/float64(c.Made+2)
}

func (d *Dashboard) calls(r *request) (*callList, error) {
	r.Title, r.Section = "Calls", "calls"
	show, badShow := r.oneOf("show", "enabled", "failing", "untried", "disabled", "all")
	order, badOrder := r.oneOf("sort", "failing", "name", "made", "blocked", "blocks")
	if err := cmp.Or(badShow, badOrder, r.needSearch()); err != nil {
		return nil, err
	}
	survey, err := d.survey(r)
	if err != nil {
		return nil, err
	}
	stored, err := d.Store.Calls(r.Search.Kind)
	if err != nil {
		return nil, err
	}
	v, all, query := &callList{HasBlocks: survey != nil && len(survey.ByCall) > 0}, []call{}, r.Query("q")
	counts := map[string]*int{"enabled": &v.Enabled, "failing": &v.Failing, "untried": &v.Untried, "disabled": &v.Disabled, "all": new(int)}
	for _, one := range stored {
		c := call{Call: one, Failing: one.AlwaysFails()}
		if v.HasBlocks {
			c.Blocks = survey.ByCall[c.Name]
		}
		is := map[string]bool{"enabled": c.Disabled == "", "failing": c.Failing, "untried": c.Disabled == "" && c.Made == 0, "disabled": c.Disabled != "", "all": true}
		for group, n := range counts {
			if is[group] {
				*n++
			}
		}
		words := c.Name + " " + c.Disabled
		for _, e := range c.Commonest() {
			words += " " + e.Name
		}
		if is[show] && hasWords(words, query) {
			all = append(all, c)
		}
	}
	key := map[string]func(call) float64{
		"failing": call.suspicion, "name": func(call) float64 { return 0 }, "made": func(c call) float64 { return float64(c.Made) },
		"blocked": func(c call) float64 { return c.share(c.Blocked) }, "blocks": func(c call) float64 { return float64(c.Blocks) },
	}[order]
	slices.SortStableFunc(all, func(a, b call) int { return cmp.Compare(key(b), key(a)) })
	v.Calls, v.Paging, err = paged(r.frame, all)
	return v, err
}
