package cover

import (
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func sketchOf(r *rand.Rand, n int) (s Sketch) {
	for range n {
		s.Add(Input(r.Uint32()))
	}
	return s
}

func TestSketchesCount(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, n := range []int{0, 1, 2, 10, 32, 40, 100, 200, 1000, 30_000} {
		const sketches = 200
		var sum, squares float64
		for range sketches {
			s := sketchOf(r, n)
			off := (float64(s.Count()) - float64(n)) / float64(max(n, 1))
			sum, squares = sum+off, squares+off*off
		}
		allowed := 0.16
		if n <= maxListed {
			allowed = 0.01
		}
		if bias, spread := sum/sketches, math.Sqrt(squares/sketches); math.Abs(bias) > allowed/4 || spread > allowed {
			t.Errorf("%d inputs: the bias is %.3f, and the error %.3f", n, bias, spread)
		}
	}
}

func TestSketchesMergeAndComeBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		a, b := sketchOf(r, rapid.IntRange(0, 300).Draw(t, "a")), sketchOf(r, rapid.IntRange(0, 300).Draw(t, "b"))
		both, other := a, b
		both.Merge(&b)
		other.Merge(&a)
		again := both
		again.Merge(&a)
		if again.Merge(&b); again != both || both.Count() != other.Count() || both.listed != dense && both.Count() < max(a.Count(), b.Count()) {
			t.Fatalf("%d and %d give %d, %d and %d", a.Count(), b.Count(), both.Count(), other.Count(), again.Count())
		}
		var back Sketch
		if rest, err := back.Cut(append(both.Append(nil), 7)); err != nil || back != both || !slices.Equal(rest, []byte{7}) {
			t.Fatalf("got %v, %v and %v", back, rest, err)
		}
	})
}

func FuzzSketch(f *testing.F) {
	f.Add([]byte{1, 2, 3})
	f.Add(slices.Repeat([]byte{dense}, 1+registers))
	f.Fuzz(func(t *testing.T, packed []byte) {
		var s Sketch
		if rest, err := s.Cut(packed); err == nil && (!slices.Equal(append(s.Append(nil), rest...), packed) || s.Count() > 1<<40) {
			t.Errorf("it reads as %v, with %d inputs", s, s.Count())
		}
	})
}

type call struct {
	input Input
	trace []Block
}

func run(r *Recorder, c *Census, calls ...call) {
	r.Begin()
	for _, one := range calls {
		r.Record(one.trace, func(Signal, Block) bool { return false })
		r.Credit(c, one.input)
	}
}

// The floors of the VMs must not change the result, and neither may a second edge into a block.
func TestOnlyTheFirstCallOfAProgramCounts(t *testing.T) {
	r, census, want := rand.New(rand.NewPCG(2, 2)), NewCensus(nil, nil), Inputs{}
	var vms [2]Recorder
	for range 5000 {
		var calls []call
		met := map[Block]bool{}
		for range 3 {
			c := call{input: Input(r.Uint32())}
			for range 4 {
				b := Block(r.IntN(1 << r.IntN(10)))
				if c.trace = append(c.trace, b); !met[b] {
					s := want[b]
					s.Add(c.input)
					want[b], met[b] = s, true
				}
			}
			calls = append(calls, c)
		}
		run(&vms[r.IntN(2)], census, calls...)
	}
	if _, got := census.Export(); !maps.Equal(got, want) || vms[0].blocks[0].floor == 0 {
		t.Errorf("the sketches differ, or the commonest block has no floor: %d", vms[0].blocks[0].floor)
	}
}

func TestRanking(t *testing.T) {
	var r Recorder
	census := NewCensus(nil, nil)
	run(&r, census, call{1 << 20, []Block{1, 2, 2, 3}})
	run(&r, census, call{2 << 20, []Block{3, 4}})
	census.AddHits(r.TakeHits())
	census = NewCensus(census.Export())
	ranking := census.Rank([]Block{3, 2, 1, 9})
	if want := (Ranking{{9, Count{}}, {1, Count{1, 1}}, {2, Count{1, 2}}, {3, Count{2, 2}}}); !slices.Equal(ranking, want) {
		t.Errorf("got %v", ranking)
	}
	if got := ranking.Bottom(26).Blocks(); !slices.Equal(got, []Block{9, 1}) || len(ranking.Bottom(100)) != 4 || ranking.Percentile(Count{1, 2}) != 50 {
		t.Errorf("the bottom is %v", got)
	}
	if got := census.Of(1, 2, 4, 9); got != (Count{2, 2}) || census.LeastHits([]Block{2, 1}) != 1 || census.LeastHits([]Block{2, 9}) != 0 {
		t.Errorf("together they have %v", got)
	}
}

func TestMemoryDoesNotGrowWithInputs(t *testing.T) {
	var r Recorder
	random, census, trace := rand.New(rand.NewPCG(3, 3)), NewCensus(nil, nil), make([]Block, 1000)
	for i := range trace {
		trace[i] = Block(i)
	}
	heapAfter := func(programs int) int64 {
		for range programs {
			run(&r, census, call{Input(random.Uint32()), trace})
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	// A byte for each input and block would be ten megabytes.
	if before, after := heapAfter(1), heapAfter(10_000); after-before > 100<<10 || census.Of(5).Inputs < 7000 || len(r.blocks) != len(trace) {
		t.Errorf("the heap grew from %d to %d, for %d inputs", before, after, census.Of(5).Inputs)
	}
}
