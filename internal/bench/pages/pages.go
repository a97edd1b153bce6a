// Package pages measures the dashboard on a large work directory.
package pages

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"syscall"
	"time"

	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/heat"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/web"
)

const (
	requests = 20
	// Refresh is how often an open page asks again.
	Refresh = 5 * time.Second
)

// Page is how one answers over loopback.
type Page struct {
	Path string `json:"path"`
	// FirstMillis is for a server that is still preparing the heat map. Pending is set if the answer then lacked its counts.
	FirstMillis  float64 `json:"first_ms"`
	Pending      bool    `json:"pending_at_first"`
	MedianMillis float64 `json:"median_ms"`
	MaxMillis    float64 `json:"max_ms"`
	// CPUMillis are of the server and the client together.
	CPUMillis float64 `json:"cpu_ms"`
	Bytes     int64   `json:"bytes"`
	Live      bool    `json:"live"`
}

// Result has shares of one core.
type Result struct {
	// Ratio is the share that the dearest page takes while it is open.
	Ratio float64 `json:"ratio"`
	// StatusShare is for storing the status and the details, which every campaign does.
	StatusShare float64 `json:"status_share"`
	// PrepareSeconds is until the heat map was first there.
	PrepareSeconds float64 `json:"prepare_seconds"`
	Size           Size    `json:"size"`
	Pages          []Page  `json:"pages"`
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // the arguments are right
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Measure takes the work directory of a campaign that had a focus, and spoils it.
func Measure(ctx context.Context, db *store.Store, dashboard *web.Dashboard, size Size, note func(string)) (*Result, error) {
	note("Making the work directory larger")
	if err := swell(ctx, db, size); err != nil {
		return nil, err
	}
	server, err := web.Listen(web.Access{Address: "0"}, dashboard, note)
	if err != nil {
		return nil, err
	}
	defer server.Close()
	r := &Result{Size: size}
	if r.Pages, err = pagesOf(db); err != nil {
		return nil, err
	}
	note("Asking for each page")
	start := time.Now()
	// As 'quern serve' does. What it returns comes again below.
	go func() { _, _ = dashboard.Map(ctx, store.Fuzz) }()
	for i := range r.Pages {
		p := &r.Pages[i]
		if p.FirstMillis, p.Pending, err = p.get(ctx, server.URL); err != nil {
			return nil, err
		}
	}
	m, err := dashboard.Map(ctx, store.Fuzz)
	if err != nil {
		return nil, err
	}
	r.PrepareSeconds, r.Pages = time.Since(start).Seconds(), append(r.Pages, Page{Path: busiestLine(m)})
	for i := range r.Pages {
		p := &r.Pages[i]
		if err := p.measure(ctx, server.URL); err != nil {
			return nil, err
		} else if p.Live {
			r.Ratio = max(r.Ratio, p.CPUMillis/millis(Refresh))
		}
	}
	r.StatusShare, err = statusShare(db)
	return r, err
}

// The largest source file of the default kernel.
const largeFile = "kernel/bpf/verifier.c"

func pagesOf(db *store.Store) ([]Page, error) {
	findings, err := db.Findings()
	inputs, failed := db.Browse(store.Fuzz, store.Query{Limit: 1})
	if err = cmp.Or(err, failed); err != nil {
		return nil, err
	}
	var all []Page
	for _, path := range []string{"overview", "overview?range=day", "findings", "findings?q=function_9&sort=count", "findings/" + findings[0].ID, "focus"} {
		all = append(all, Page{Path: path, Live: true})
	}
	for _, path := range []string{
		"metrics", "calls", "corpus", "corpus?before=50000", "corpus?q=in+no+program", "corpus/" + inputs[0].Hash[:12],
		"coverage", "coverage/include/linux", "coverage/include/linux/instrumented.h", "coverage/" + largeFile,
	} {
		all = append(all, Page{Path: path})
	}
	return all, nil
}

func busiestLine(m *heat.Map) string {
	const file = "include/linux/instrumented.h"
	var busiest focus.Line
	for _, l := range m.Lines(file) {
		if len(l.Sure) > len(busiest.Sure) {
			busiest = l.Line
		}
	}
	return fmt.Sprintf("reach/%s?line=%d", file, busiest.Line)
}

func (p *Page) get(ctx context.Context, server string) (took float64, isPending bool, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server+p.Path, nil)
	if err != nil {
		return 0, false, err
	}
	start := time.Now()
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, false, err
	}
	defer answer.Body.Close()
	if p.Bytes, err = io.Copy(io.Discard, answer.Body); answer.StatusCode != http.StatusOK {
		err = fmt.Errorf("/%s: %s", p.Path, answer.Status)
	}
	return millis(time.Since(start)), answer.Header.Get("Quern-Pending") != "", err
}

func (p *Page) measure(ctx context.Context, server string) error {
	var times []float64
	before := cpuTime()
	for range requests {
		took, isPending, err := p.get(ctx, server)
		if err != nil {
			return err
		} else if isPending {
			return fmt.Errorf("/%s is still being prepared", p.Path)
		}
		times = append(times, took)
	}
	slices.Sort(times)
	p.CPUMillis, p.MedianMillis, p.MaxMillis = millis(cpuTime()-before)/requests, times[requests/2], times[requests-1]
	return nil
}

func statusShare(db *store.Store) (float64, error) {
	last, err := db.Status(store.Fuzz)
	details := &status.Details{}
	var failed, unread error
	details.Calls, failed = db.Calls(store.Fuzz)
	details.Focus, unread = db.Focus(store.Fuzz)
	failed = cmp.Or(failed, unread)
	const statuses = 10 * status.DetailsEvery
	before := cpuTime()
	for n := 0; n < statuses && cmp.Or(err, failed) == nil; n++ {
		if err = db.SetStatus(last); n%status.DetailsEvery == 0 {
			failed = db.SetDetails(store.Fuzz, details)
		}
	}
	return float64(cpuTime()-before) / float64(statuses*status.Every), cmp.Or(err, failed)
}
