package store

import (
	"testing"

	"github.com/quern-fuzz/quern/internal/cover"
)

const counter Kind = "counter"

var (
	countedKernel = Kernel{BuildID: "cc33"}
	denials       = Denials{map[cover.Block]uint64{2: 4}, map[cover.Block]uint64{3: 0, 1 << 31: 7}}
	rarity        = Rarity{cover.Count{Inputs: 3, Hits: 12}, 1.5, true}
)

// someInputs has a sketch of each form.
func someInputs() cover.Inputs {
	var few, many cover.Sketch
	few.Add(0x12345678)
	for i := range cover.Input(1000) {
		many.Add(i * 0x9e3779b1)
	}
	return cover.Inputs{2: few, 1 << 31: many}
}

func withCounter(t *testing.T, dir string, use func(*Campaign)) {
	c := must(must(must(Create(dir)).Lease(counter)).Begin(countedKernel, 1, noon))
	use(c)
	end(t, c)
}

func populateCensus(t *testing.T, dir string) {
	withCounter(t, dir, func(c *Campaign) {
		check(t, c.Checkpoint(Counts{Inputs: someInputs()}, Effort{}))
		check(t, c.SetDenials(Denials{}))
		check(t, c.SetDenials(denials))
		check(t, c.store.SetRarity(crash.ID, rarity))
		check(t, c.store.SetRarity(crash.ID, Rarity{}))
	})
}

func verifyCensus(t *testing.T, dir string) {
	withCounter(t, dir, func(c *Campaign) {
		equal(t, must(c.Counts()).Inputs, someInputs())
		equal(t, must(c.Denials()), denials)
		equal(t, must(c.store.Finding(crash.ID)).Rarity, &rarity)
	})
}

func TestReachesAreTheFirstFewOfEachBlock(t *testing.T) {
	withCounter(t, t.TempDir(), func(c *Campaign) {
		claim := func(text string, blocks ...cover.Set[cover.Block]) string {
			return must(c.AddClaim(Claim{Text: []byte(text), Blocks: blocks}, noon))
		}
		a, b := claim("a", cover.Set[cover.Block]{1}, cover.Set[cover.Block]{1, 2}), claim("b", nil, cover.Set[cover.Block]{1, 3})
		claim("c", cover.Set[cover.Block]{1})
		d := claim("d", cover.Set[cover.Block]{1, 2})
		equal(t, must(c.Reaches(2)), []Reach{
			{a, 0, cover.Set[cover.Block]{1}}, {a, 1, cover.Set[cover.Block]{2}}, {b, 1, cover.Set[cover.Block]{1, 3}}, {d, 0, cover.Set[cover.Block]{2}},
		})
	})
}
