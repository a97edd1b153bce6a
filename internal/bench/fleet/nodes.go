package fleet

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/quern-fuzz/quern/internal/bench"
	"github.com/quern-fuzz/quern/internal/cluster"
	"github.com/quern-fuzz/quern/internal/status"
)

// NodesRun has one seed's campaigns. Each arm has two VMs.
type NodesRun struct {
	Seed   uint             `json:"seed"`
	Single []status.Figures `json:"single"`
	Joined []status.Figures `json:"joined"`
	Apart  []status.Figures `json:"apart"`
}

// NodesResult has the blocks of the worse of two joined nodes, the better of two that are apart, and a single one with two VMs.
type NodesResult struct {
	// Ratio is that of Joined to Single, and ApartRatio to Apart.
	Ratio      float64      `json:"ratio"`
	ApartRatio float64      `json:"apart_ratio"`
	Single     bench.Spread `json:"single"`
	Joined     bench.Spread `json:"joined"`
	Apart      bench.Spread `json:"apart"`
	Runs       []NodesRun   `json:"runs"`
}

// Nodes measures what is lost when two VMs belong to two nodes, and what is gained when those share.
func Nodes(ctx context.Context, o Options, seeds []uint) (*NodesResult, error) {
	if err := o.makeOut(); err != nil {
		return nil, err
	}
	// An arm that chanced on a crash would lose VM time to it.
	o.Flags = append([]string{"--repro-share", "0"}, o.Flags...)
	hub, err := cluster.Serve(cluster.ServerOptions{Listen: "0", Dir: filepath.Join(o.Out, "nats")}, o.Note)
	if err != nil {
		return nil, err
	}
	defer hub.Close()
	var runs []NodesRun
	for _, seed := range seeds {
		run := NodesRun{Seed: seed}
		if run.Joined, err = o.arm(ctx, "joined", seed, 2, "--vms", "1", "--cluster", hub.URL(), "--campaign", fmt.Sprint("seed-", seed)); err != nil {
			return nil, err
		}
		if run.Single, err = o.arm(ctx, "single", seed, 1, "--vms", "2", "--cluster", ""); err != nil {
			return nil, err
		}
		if run.Apart, err = o.arm(ctx, "apart", seed, 2, "--vms", "1", "--cluster", ""); err != nil {
			return nil, err
		}
		runs = append(runs, run)
	}
	return compare(runs), nil
}

// arm runs some nodes side by side.
func (o Options) arm(ctx context.Context, arm string, seed uint, count int, flags ...string) ([]status.Figures, error) {
	nodes := make([]node, count)
	for i := range nodes {
		name := fmt.Sprintf("%s-%d-%d", arm, seed, i+1)
		// With one seed, two nodes would make the same programs.
		own := strconv.FormatUint(2*uint64(seed)+uint64(i)+1, 10)
		n, err := o.start(name, name, append([]string{"--seed", own}, flags...)...)
		if err != nil {
			return nil, err
		}
		defer n.Stop()
		nodes[i] = n
	}
	var all []status.Figures
	for _, n := range nodes {
		figures, err := n.await(ctx)
		if err != nil {
			return nil, err
		}
		o.Note(fmt.Sprintf("%s: %d blocks in %d programs", filepath.Base(n.workdir), figures.Blocks, figures.Programs))
		all = append(all, figures)
	}
	return all, nil
}

func compare(runs []NodesRun) *NodesResult {
	r := &NodesResult{
		Single: bench.SpreadOf(runs, func(r NodesRun) float64 { return float64(r.Single[0].Blocks) }),
		Joined: bench.SpreadOf(runs, func(r NodesRun) float64 { return float64(min(r.Joined[0].Blocks, r.Joined[1].Blocks)) }),
		Apart:  bench.SpreadOf(runs, func(r NodesRun) float64 { return float64(max(r.Apart[0].Blocks, r.Apart[1].Blocks)) }),
		Runs:   runs,
	}
	r.Ratio, _ = r.Joined.Against(r.Single)
	r.ApartRatio, _ = r.Joined.Against(r.Apart)
	return r
}
