package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/procfs"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

var trafficDir = flag.String("traffic", "", "the work `directory` of a real campaign, for BenchmarkManyNodes")

// traffic is what a real node had to say.
type traffic struct {
	kernel store.Kernel
	status *status.Status
	census *cover.Census
	// inputs are those of the second half of the time in which it kept any, and pause is the mean time between two.
	inputs []store.Travelling
	pause  time.Duration
}

func readTraffic(dir string) (t traffic) {
	db := must(store.Open(dir))
	defer db.Close()
	t.kernel, t.status = must(db.Past(store.Fuzz)).Kernel, must(db.Status(store.Fuzz))
	counts, all := must(db.Counts(store.Fuzz, t.kernel.BuildID)), must(db.Browse(store.Fuzz, store.Query{Limit: 1 << 30}))
	first := all[len(all)-1].Added
	half := all[0].Added.Sub(first) / 2
	late := slices.DeleteFunc(all, func(e store.Entry) bool { return e.Added.Before(first.Add(half)) })
	t.census, t.inputs = cover.NewCensus(counts.Hits, counts.Inputs), must(db.InputsAfter(late[len(late)-1].Number-1, t.kernel.BuildID, len(late)))
	t.pause, t.status.Over = half/time.Duration(len(late)), false
	return t
}

// A simulated node sends as a real one does, and only times what it reads. All its inputs are new to the fleet.
type simulated struct {
	*Node
	// sent has the time of each subject, for all nodes.
	sent *sync.Map
	mu   sync.Mutex
	lags []time.Duration
}

func (n *simulated) run(ctx context.Context, t traffic) {
	s := must(n.open(ctx))
	n.locked(func() { n.streams, n.census, n.link.Connected = s, t.census, true })
	consuming := must(must(s.log.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})).Consume(func(m jetstream.Msg) {
		at, _ := n.sent.Load(m.Subject())
		n.mu.Lock()
		defer n.mu.Unlock()
		n.lags = append(n.lags, time.Since(at.(time.Time)))
	}, jetstream.PullMaxMessages(batchSize)))
	defer consuming.Stop()
	var tasks sync.WaitGroup
	defer tasks.Wait()
	again := func(run func() error) {
		tasks.Go(func() {
			for sleep(ctx, rand.N(status.Every)); ctx.Err() == nil; {
				_ = run() // what fails is missing from the figures
			}
		})
	}
	again(func() error { return n.shareCounts(ctx, s) })
	again(func() error {
		own := *t.status
		own.Link, own.Time = n.Link(), time.Now()
		n.Report(&own)
		sleep(ctx, status.Every)
		return nil
	})
	again(func() error {
		sleep(ctx, time.Duration(rand.ExpFloat64()*float64(t.pause)))
		in := t.inputs[rand.IntN(len(t.inputs))]
		text := fmt.Appendf(slices.Clone(in.Text), "# %d\n", rand.Uint64())
		subject := n.subject("log", inputTopic, string(in.Kind), prog.Hash(text))
		n.sent.Store(subject, time.Now())
		return publish(ctx, n.Node, subject, &inputMessage{n.cfg.Name, in.Kind, text, in.BuildID, in.Feedback, in.Signal})
	})
}

func startHub(b *testing.B) (url string, process procfs.Proc) {
	quern := filepath.Join(b.TempDir(), "quern")
	must(exec.Command("go", "build", "-o", quern, "../../cmd/quern").Output())
	hub := exec.Command(quern, "hub", "--listen", "0", "--http", "off", "--workdir", b.TempDir(), "--json")
	stdout := must(hub.StdoutPipe())
	must(0, hub.Start())
	b.Cleanup(func() { must(0, errors.Join(hub.Process.Signal(os.Interrupt), hub.Wait())) })
	var said struct{ Cluster string }
	must(0, json.NewDecoder(stdout).Decode(&said))
	return said.Cluster, must(procfs.NewProc(hub.Process.Pid))
}

// BenchmarkManyNodes measures a real hub, in a process of its own. Run it with -benchtime 1x and -traffic.
func BenchmarkManyNodes(b *testing.B) {
	const warmUp, timed = 40 * time.Second, time.Minute
	if *trafficDir == "" {
		b.Fatal("it needs -traffic")
	}
	t := readTraffic(*trafficDir)
	for _, count := range []int{50, 100, 200} {
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			url, hub := startHub(b)
			nodes, sent := make([]*simulated, count), &sync.Map{}
			for i := range nodes {
				c := must(Connect(b.Context(), Options{URL: url}))
				b.Cleanup(c.Close)
				n := &simulated{Node: NewNode(c, Config{Kind: store.Fuzz, Identity: Identity{Name: fmt.Sprint("node", i)}, Kernel: t.kernel, Note: func(note string) { b.Error(note) }}), sent: sent}
				nodes[i] = n
				background(b, func(ctx context.Context) { n.run(ctx, t) })
			}
			// take returns the totals so far, and the lags since it was last called.
			take := func() (inputs, messages, bytes float64, lags []time.Duration) {
				for _, n := range nodes {
					stats := n.nats.Stats()
					inputs, messages, bytes = inputs+float64(n.Link().Sent), messages+float64(stats.InMsgs+stats.OutMsgs), bytes+float64(stats.InBytes+stats.OutBytes)
					n.mu.Lock()
					lags, n.lags = append(lags, n.lags...), nil
					n.mu.Unlock()
				}
				return inputs, messages, bytes, lags
			}
			time.Sleep(warmUp)
			cpu := must(hub.Stat()).CPUTime()
			inputs0, messages0, bytes0, _ := take()
			time.Sleep(timed)
			inputs, messages, bytes, lags := take()
			slices.Sort(lags)
			for unit, value := range map[string]float64{
				"offered/s": float64(count) / t.pause.Seconds(), "inputs/s": (inputs - inputs0) / timed.Seconds(), "messages/s": (messages - messages0) / timed.Seconds(),
				"MB/s": (bytes - bytes0) / timed.Seconds() / 1e6, "median-lag-ms": lags[len(lags)/2].Seconds() * 1e3, "p99-lag-ms": lags[len(lags)*99/100].Seconds() * 1e3,
				"hub-cores": (must(hub.Stat()).CPUTime() - cpu) / timed.Seconds(), "hub-MB": float64(must(hub.NewStatus()).VmHWM) / 1e6, "ns/op": 0,
			} {
				b.ReportMetric(value, unit)
			}
		})
	}
}
