package hunt

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// The origins of a program. One that is unfit adds coverage, but its mutants would be slow or get no verdict.
const (
	generated = "generated"
	mutated   = "mutated"
	stored    = "stored"
	unfit     = "unfit"
)

// The store keeps what has added nothing by the set of enabled calls, of which a hunt has only one.
const anyCalls = ""

// slow is a time in the guest, or in the oracle, that a parent stays below.
const slow = 100 * time.Millisecond

// A corpus has the programs that took new edges of the verifier.
type corpus struct {
	campaign *store.Campaign
	// guides has a flag for each block from first on. It is nil if all guide.
	first  cover.Block
	guides []bool

	mu      sync.Mutex
	edges   map[cover.Signal]bool
	blocks  map[cover.Block]bool
	hashes  map[string]bool
	parents []*isa.Program
	// untried are from other nodes, or from campaigns on other kernels.
	untried []*isa.Program
}

func loadCorpus(campaign *store.Campaign, verifier cover.Set[cover.Block]) (*corpus, error) {
	c := &corpus{campaign: campaign, edges: map[cover.Signal]bool{}, blocks: map[cover.Block]bool{}, hashes: map[string]bool{}}
	if len(verifier) > 0 {
		c.first, c.guides = verifier[0], make([]bool, verifier[len(verifier)-1]-verifier[0]+1)
	}
	for _, b := range verifier {
		c.guides[b-c.first] = true
	}
	past, err := campaign.Corpus()
	if err != nil {
		return nil, err
	}
	spent, err := campaign.Spent(anyCalls)
	if err != nil {
		return nil, err
	}
	for _, b := range past.Blocks {
		c.blocks[b] = true
	}
	for _, in := range past.Inputs {
		if !in.Claimed && spent[in.Hash] {
			continue
		}
		p, err := isa.Parse("the stored input "+in.Hash, string(in.Text))
		if err != nil && in.Origin == store.FromFleet {
			continue
		} else if err != nil {
			return nil, err
		}
		if !in.Claimed {
			c.untried = append(c.untried, p)
			continue
		}
		if c.hashes[in.Hash] = true; in.Origin != unfit {
			c.parents = append(c.parents, p)
		}
		for _, edge := range in.Signal {
			c.edges[edge] = true
		}
	}
	return c, nil
}

func (c *corpus) size() (inputs, blocks int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.hashes), len(c.blocks)
}

// addUntried passes over one whose edges are all known.
func (c *corpus) addUntried(p *isa.Program, in store.Travelling, isSameKernel bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !isSameKernel || slices.ContainsFunc(in.Signal, func(edge cover.Signal) bool { return !c.edges[edge] }) {
		c.untried = append(c.untried, p)
	}
}

// nextUntried returns nil when there are no more.
func (c *corpus) nextUntried() (p *isa.Program) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.untried) > 0 {
		p, c.untried = c.untried[0], c.untried[1:]
	}
	return p
}

// parent prefers the newer ones, which reach what is rarer. It returns nil while there is none.
func (c *corpus) parent(r *rand.Rand) *isa.Program {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.parents) == 0 {
		return nil
	}
	return c.parents[max(r.IntN(len(c.parents)), r.IntN(len(c.parents)))]
}

func (c *corpus) guiding(trace []cover.Block) []cover.Block {
	return slices.DeleteFunc(trace, func(b cover.Block) bool {
		return c.guides != nil && (b-c.first >= cover.Block(len(c.guides)) || !c.guides[b-c.first])
	})
}

// wants reports whether offer would keep a reply's program.
func (c *corpus) wants(reply *trial.Reply, recorder *cover.Recorder) (isNews bool) {
	reply.Trace = c.guiding(reply.Trace)
	c.mu.Lock()
	defer c.mu.Unlock()
	recorder.Record(reply.Trace, func(edge cover.Signal, _ cover.Block) bool {
		isNews = isNews || !c.edges[edge]
		return !c.edges[edge]
	})
	return isNews
}

// offer keeps a test's program if it took a new edge. It uses the trace up.
func (c *corpus) offer(t Test, recorder *cover.Recorder) error {
	trace := c.guiding(t.Reply.Trace)
	t.Reply.Trace = nil
	c.mu.Lock()
	defer c.mu.Unlock()
	var fresh []cover.Signal
	recorder.Record(trace, func(edge cover.Signal, to cover.Block) bool {
		if !c.edges[edge] || !c.blocks[to] {
			fresh, c.edges[edge], c.blocks[to] = append(fresh, edge), true, true
		}
		return false
	})
	if len(fresh) == 0 && t.Origin == stored {
		return c.campaign.AddSpent(anyCalls, prog.Hash([]byte(t.Program.Text())))
	} else if len(fresh) == 0 {
		return nil
	}
	claim := store.Claim{Text: []byte(t.Program.Text()), Origin: t.Origin, Cost: store.Cost{Elapsed: t.Reply.Elapsed},
		Blocks: []cover.Set[cover.Block]{cover.Blocks(trace)}, Signal: cover.NewSet(fresh), Outcomes: make([]job.Outcome, 1)}
	// One that breaks a policy keeps most of its mutants from getting any further.
	switch hash := prog.Hash(claim.Text); {
	case t.Outcome == judge.Undecided || t.Outcome == judge.Policy || max(t.Reply.Elapsed, t.Spent.Symbolic+t.Spent.Solver) > slow || t.Reply.LogCut:
		claim.Origin = unfit
	case !c.hashes[hash]:
		c.parents = append(c.parents, t.Program)
	}
	hash, err := c.campaign.AddClaim(claim, time.Now())
	c.hashes[hash] = true
	return err
}
