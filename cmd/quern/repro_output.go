package main

import (
	"fmt"
	"sync"

	"github.com/quern-fuzz/quern/internal/store"
)

func garbledMark(garbled bool) string {
	if garbled {
		return " (garbled)"
	}
	return ""
}

// summarizeReproduction says in a word or two what there is.
func summarizeReproduction(p store.Progress) string {
	var what string
	switch {
	case p.HasC:
		what = "C"
	case p.Calls > 0:
		what = "program"
	default:
		return string(p.State)
	}
	if p.Boots > 0 {
		what += fmt.Sprintf(", %d of %d", p.Crashes, p.Boots)
	}
	return what
}

func describeReproduction(p store.Progress) string {
	text := "none"
	if p.Calls > 0 {
		text = "a program of " + counted(p.Calls, "call")
	}
	if p.HasC {
		text += ", and the same in C"
	}
	if p.Boots > 0 {
		text += "; crashed " + p.Rate()
	}
	switch {
	case p.State == store.Waiting && p.Calls == 0:
		return "none yet"
	case p.State == store.Waiting:
		return text + "; not finished"
	case p.State == store.Cancelled:
		return text + "; cancelled"
	case p.Detail != "":
		return text + "; " + p.Detail
	}
	return text
}

// reproProgress remembers what the reproductions are doing.
type reproProgress struct {
	mu     sync.Mutex
	latest string
	all    map[string]store.Progress
}

// update reports whether there is anything new to say.
func (r *reproProgress) update(id string, p store.Progress) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.all == nil {
		r.all = map[string]store.Progress{}
	}
	before := r.all[id]
	r.latest, r.all[id] = id, p
	return describeReproduction(before) != describeReproduction(p)
}

// status is the end of a campaign's status line.
func (r *reproProgress) status() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.all[r.latest]; p.State == store.Running {
		return fmt.Sprintf("  %s: %s", r.latest, p.Detail)
	}
	return ""
}
