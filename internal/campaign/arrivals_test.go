package campaign_test

import (
	"context"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/store"
)

// offer runs a campaign until it has looked at some inputs, each of which comes twice.
func (b *bench) offer(k *simulated, inputs []store.Travelling, isDone func(campaign.Stats) bool) campaign.Stats {
	cfg := b.config(k, 0, "pause")
	c := must(campaign.New(cfg))
	must(0, b.db.AdoptInputs(inputs, "read", 1, time.Now()))
	for _, in := range append(inputs, inputs...) {
		c.Offer(in)
	}
	ctx, stop := context.WithTimeout(b.Context(), time.Minute)
	defer stop()
	go func() {
		for ctx.Err() == nil && !isDone(c.Stats()) {
			time.Sleep(10 * time.Millisecond)
		}
		stop()
	}()
	must(0, c.Run(ctx))
	return c.Stats()
}

func TestInputsOfOtherNodesAreCheckedOnlyIfTheyMayAdd(t *testing.T) {
	finder, taker := newBench(t), newBench(t)
	finder.run(finder.config(&simulated{vms: 1}, 2000, "pause"))
	one := must(finder.db.InputsAfter(0, "0", 1))[0]
	variant := func(comment string) store.Travelling {
		in := one
		in.Text = append([]byte("# "+comment+"\n"), one.Text...)
		return in
	}
	// What it says of itself on another kernel counts for nothing.
	other := &simulated{vms: 1, shift: 1000}
	if got := taker.offer(other, []store.Travelling{variant("new")}, func(s campaign.Stats) bool { return s.Origins["recheck"].Programs > 0 }); got.Origins["recheck"].Programs == 0 {
		t.Errorf("it has not run: %+v", got)
	}
	elsewhere := variant("from another kernel")
	elsewhere.BuildID = "other"
	got := finder.offer(&simulated{vms: 1}, []store.Travelling{one, variant("known"), variant("known too"), variant("and again"), elsewhere}, func(s campaign.Stats) bool { return s.Origins["recheck"].Programs > 0 && s.Seconds > 1.5 })
	// It runs a second time if its first run had noise.
	if runs := got.Origins["recheck"].Programs; runs < 1 || runs > 2 || got.Corpus != len(must(finder.db.Corpus(store.Fuzz, "")).Inputs) {
		t.Errorf("got %+v", got)
	}
}
