package peer

import (
	"reflect"
	"testing"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/store"
)

func TestQuernsInputsAndBugsCountFromTheirFirstTime(t *testing.T) {
	var now campaign.Stats
	rec := &recorder{kept: map[string]float64{}, stats: func() campaign.Stats { return now }}
	for _, name := range []string{"b", "a", "b", "given"} {
		now.Seconds++
		rec.Kept(name, 1)
		rec.Found(ledger.Found{Report: finding.Report{Title: name}})
	}
	stored := &store.Corpus{}
	for _, name := range []string{"given", "a", "never kept", "b"} {
		stored.Inputs = append(stored.Inputs, store.Input{Hash: name, Text: []byte(name)})
	}
	if entries := entriesOf([][]byte{[]byte("given")}, stored, rec.kept); !reflect.DeepEqual(entries, []Entry{{0, "given"}, {1, "b"}, {2, "a"}}) {
		t.Errorf("entries: %v", entries)
	}
	if want := []Bug{{1, "b", ""}, {2, "a", ""}, {4, "given", ""}}; !reflect.DeepEqual(rec.bugs, want) {
		t.Errorf("bugs: %v", rec.bugs)
	}
}
