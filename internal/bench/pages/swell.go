package pages

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
)

// Size is that of a work directory.
type Size struct {
	Programs int     `json:"programs"`
	Findings int     `json:"findings"`
	Days     float64 `json:"days"`
}

// swell makes the work directory of a real campaign larger, by copies of its inputs and its status, and made-up findings.
func swell(ctx context.Context, db *store.Store, size Size) error {
	past, err := db.Past(store.Fuzz)
	if err != nil {
		return err
	}
	last, err := db.Status(store.Fuzz)
	if err != nil {
		return err
	}
	lease, err := db.Lease(store.Fuzz)
	if err != nil {
		return err
	}
	defer lease.Close()
	now := time.Now()
	last.Started = now.Add(-time.Duration(size.Days * 24 * float64(time.Hour)))
	c, err := lease.Begin(past.Kernel, 1, last.Started)
	if err != nil {
		return err
	}
	return cmp.Or(copyInputs(ctx, db, c, past.Kernel, size.Programs), addFindings(db, past.Kernel, size.Findings, now), repeatStatus(ctx, db, *last, now))
}

func copyInputs(ctx context.Context, db *store.Store, c *store.Campaign, k store.Kernel, wanted int) error {
	var claims []store.Claim
	var id int64
	_, err := db.Coverings(store.Fuzz, k.BuildID, 0, func(one store.Covering) error {
		if one.Claim != id {
			id, claims = one.Claim, append(claims, store.Claim{Text: bytes.Clone(one.Text), Origin: "copy"})
		}
		var blocks cover.Set[cover.Block]
		for b := range roaring.Values(one.Blocks) {
			blocks = append(blocks, cover.Block(b))
		}
		claims[len(claims)-1].Blocks = append(claims[len(claims)-1].Blocks, blocks)
		return nil
	})
	if err == nil && len(claims) == 0 {
		err = errors.New("the campaign has kept no input")
	}
	for n := len(claims); n < wanted && err == nil; n++ {
		claim := claims[n%len(claims)]
		claim.Text = fmt.Appendf(bytes.Clone(claim.Text), "# %d\n", n)
		_, err = c.AddClaim(claim, time.Now())
		err = cmp.Or(err, ctx.Err())
	}
	return err
}

// addFindings gives each three sightings, of the size that a crash has.
func addFindings(db *store.Store, k store.Kernel, findings int, now time.Time) (err error) {
	history := make([]byte, 100<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(history) // it cannot fail
	report := bytes.Repeat([]byte(" vfs_write+0x2a4/0x9d0 fs/read_write.c:683\n"), 120)
	for n := 0; n < 3*findings && err == nil; n++ {
		title := fmt.Sprintf("KASAN: slab-use-after-free Read in function_%d", n%findings)
		_, _, err = db.AddSighting(store.Sighting{
			Seen: now.Add(-time.Duration(n) * time.Minute), Kernel: k, Report: finding.Report{Title: title, Text: string(report)}, Log: bytes.Repeat(report, 4), History: history,
		})
	}
	return err
}

func repeatStatus(ctx context.Context, db *store.Store, s status.Status, until time.Time) (err error) {
	measured := s.Figures
	for s.Time = s.Started; s.Time.Before(until) && err == nil; s.Time = s.Time.Add(status.Every) {
		s.Seconds = s.Time.Sub(s.Started).Seconds()
		s.Programs, s.Calls = uint64(float64(measured.Programs)*s.Seconds/measured.Seconds), uint64(float64(measured.Calls)*s.Seconds/measured.Seconds)
		err = cmp.Or(db.SetStatus(&s), ctx.Err())
	}
	return err
}
