package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/store"
)

const (
	// The counts of a build are cut into so many values, each well under a server's limit.
	shards = 32
	// A node merges a shard a second, or less often, so that the whole fleet merges no more than this many.
	mergesASecond = 40
	// A node that has not merged for this long no longer counts as one of the fleet, and after the second it is forgotten.
	activeFor = time.Hour
	knownFor  = countsLifetime
)

// Neighbours stay together, since they compress well.
func shardOf(b cover.Block) int { return int(b>>10) % shards }

// A shardValue has the sum of all nodes' hits, and the union of their inputs.
type shardValue struct {
	store.PackedCounts
	Nodes map[string]contribution `json:"nodes"`
}

// A contribution is a node's last. Its token tells the node whether a write whose answer was lost has been made.
type contribution struct {
	Token uint32 `json:"token"`
	At    int64  `json:"at"`
}

// A share is what a node has added to a shard, by the token of the write: the last that is sure, and one that is not.
type share map[uint32]cover.Hits

func countsKey(kind store.Kind, buildID string, shard int) string {
	return fmt.Sprintf("%s.%s.%d", kind, Key(buildID), shard)
}

// readShard returns a revision of zero for one that is not there. With a flaw it returns the revision too.
func readShard(ctx context.Context, s *streams, key string) (v *shardValue, counts store.Counts, revision uint64, err error) {
	v = &shardValue{}
	entry, err := s.counts.Get(ctx, key)
	if err == nil {
		revision = entry.Revision()
		v, err = decode[shardValue](entry.Value())
	}
	if err != nil && !errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, counts, revision, err
	}
	if counts, err = v.Unpack(); err != nil {
		return nil, counts, revision, malformed
	}
	return v, counts, revision, nil
}

func (n *Node) shareCounts(ctx context.Context, s *streams) error {
	shard, fleet := rand.IntN(shards), 1
	pause := func() time.Duration {
		return time.Duration((0.5 + rand.Float64()) * float64(max(time.Second, time.Duration(fleet)*time.Second/mergesASecond)))
	}
	return every(ctx, pause, func() error {
		nodes, err := n.mergeShard(ctx, s, shard)
		if isTaken(err) {
			return nil
		}
		shard, fleet = (shard+1)%shards, max(nodes, fleet*9/10)
		return n.skip("the counts", err)
	})
}

// mergeShard adds this node's new hits to the fleet's, and tells the census of the others'. It returns how many nodes are active.
func (n *Node) mergeShard(ctx context.Context, s *streams, shard int) (nodes int, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	key := countsKey(n.cfg.Kind, n.cfg.Kernel.BuildID, shard)
	v, fleet, revision, err := readShard(ctx, s, key)
	if errors.Is(err, malformed) {
		// Nobody else would mend it.
		v, fleet, err = &shardValue{}, store.Counts{Hits: cover.Hits{}, Inputs: cover.Inputs{}}, n.skip(key, err)
	}
	if err != nil {
		return 0, err
	}
	hits, inputs := n.census.ExportSome(func(b cover.Block) bool { return shardOf(b) == shard })
	last, isKnown := v.Nodes[n.cfg.Name]
	added, remembered := n.shares[shard][last.Token]
	// After a restart it is unknown what the last run added. Losing its last hits is better than doubling all.
	if (isKnown || n.cfg.Renamed) && !remembered {
		added = hits
	}
	for b, own := range hits {
		fleet.Hits[b] += own - min(added[b], own)
	}
	for b, own := range inputs {
		all := fleet.Inputs[b]
		all.Merge(&own)
		fleet.Inputs[b] = all
	}
	n.census.Learn(fleet.Hits, hits, fleet.Inputs)

	now, token := time.Now(), 1+rand.Uint32N(1<<31)
	n.shares[shard] = share{last.Token: added, token: hits}
	next := shardValue{fleet.Pack(), map[string]contribution{n.cfg.Name: {token, now.Unix()}}}
	for name, c := range v.Nodes {
		if name != n.cfg.Name && now.Sub(time.Unix(c.At, 0)) < knownFor {
			next.Nodes[name] = c
		}
	}
	for c := range maps.Values(next.Nodes) {
		if now.Sub(time.Unix(c.At, 0)) < activeFor {
			nodes++
		}
	}
	packed, err := encode(&next, n.nats.MaxPayload())
	if err == nil {
		_, err = s.counts.Update(ctx, key, packed, revision)
	}
	return nodes, err
}

// FleetCounts returns those of all nodes on a kernel.
func (n *Node) FleetCounts(ctx context.Context, kind store.Kind, buildID string) (store.Counts, error) {
	all, s := store.Counts{Hits: cover.Hits{}, Inputs: cover.Inputs{}}, n.current()
	if s == nil {
		return all, errors.New("the cluster is out of reach")
	}
	for shard := range shards {
		key := countsKey(kind, buildID, shard)
		_, counts, _, err := readShard(ctx, s, key)
		if err := n.skip(key, err); err != nil {
			return all, err
		}
		maps.Copy(all.Hits, counts.Hits)
		maps.Copy(all.Inputs, counts.Inputs)
	}
	return all, nil
}
