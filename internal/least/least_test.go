package least

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestOfKeepsWhatIsNeeded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := rapid.SliceOfDistinct(rapid.Int(), rapid.ID).Draw(t, "items")
		needed := slices.DeleteFunc(slices.Clone(items), func(int) bool { return rapid.IntRange(0, 3).Draw(t, "spare") > 0 })
		got := Of(items, func(some []int) bool {
			return !slices.ContainsFunc(needed, func(n int) bool { return !slices.Contains(some, n) })
		})
		if !slices.Equal(got, needed) {
			t.Fatalf("got %v, want %v", got, needed)
		}
	})
}
