package web

import (
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
)

func (d *Dashboard) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{d}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// A collector reads the store at each scrape. No label has text from the guest.
type collector struct{ *Dashboard }

func (collector) Describe(chan<- *prometheus.Desc) {}

// An emitter sends metrics with some labels.
type emitter struct {
	to     chan<- prometheus.Metric
	labels prometheus.Labels
}

func (e emitter) with(name, value string) emitter {
	labels := prometheus.Labels{name: value}
	maps.Copy(labels, e.labels)
	return emitter{e.to, labels}
}

func (e emitter) emit(kind prometheus.ValueType, name, help string, value float64) {
	desc := prometheus.NewDesc("quern_"+name, help, nil, e.labels)
	m, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		m = prometheus.NewInvalidMetric(desc, err)
	}
	e.to <- m
}

func (e emitter) gauge(name, help string, value float64) {
	e.emit(prometheus.GaugeValue, name, help, value)
}

func (e emitter) counter(name, help string, value float64) {
	e.emit(prometheus.CounterValue, name+"_total", help, value)
}

func (c collector) Collect(to chan<- prometheus.Metric) {
	searches, err := c.searches()
	for _, s := range searches {
		var samples []status.Sample
		if samples, err = c.Store.Samples(s.Kind); err != nil {
			break
		}
		c.collectSearch(emitter{to, prometheus.Labels{"search": string(s.Kind)}}, s, samples)
	}
	var findings []store.Finding
	if err == nil {
		findings, err = c.Store.Findings()
	}
	if err != nil {
		to <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	for _, kind := range finding.Kinds {
		e, byMark, reproduced := emitter{to: to}.with("kind", string(kind)), map[store.Mark]float64{store.Unmarked: 0}, 0.0
		for _, f := range findings {
			if f.Kind != kind {
				continue
			}
			if byMark[f.Mark]++; f.Reproduced {
				reproduced++
			}
		}
		for mark, n := range byMark {
			e.with("mark", string(mark)).gauge("findings", "Findings in the work directory.", n)
		}
		e.gauge("findings_reproduced", "Findings that have a reproducer.", reproduced)
	}
}

func collectFleet(e emitter, s *status.Status) {
	if s.Link == nil {
		return
	}
	e.gauge("cluster_connected", "Whether the cluster can be reached.", map[bool]float64{true: 1}[s.Link.Connected])
	e.gauge("cluster_behind_messages", "Messages of the log that are not yet read.", float64(s.Link.Behind))
	e.counter("cluster_sent_messages", "Inputs and findings sent.", float64(s.Link.Sent))
	e.counter("cluster_received_messages", "Inputs and findings received.", float64(s.Link.Received))
	for why, n := range s.Link.Skipped {
		e.with("why", why).counter("cluster_skipped_messages", "Messages that could not be sent or read.", float64(n))
	}
	states := map[status.State]float64{}
	for _, n := range s.Nodes {
		states[n.State]++
	}
	for state, n := range states {
		e.with("state", string(state)).gauge("nodes", "Nodes of the fleet by their state.", n)
	}
}

func (c collector) collectSearch(e emitter, of search, samples []status.Sample) {
	s, now := of.Status, c.Now()
	grave := slices.DeleteFunc(status.Advise(s, samples, now), func(a status.Advice) bool { return !a.Grave || s.State(now) == status.Ended })
	e.with("release", s.Release).with("build_id", s.BuildID).gauge("kernel_info", "The kernel of the last campaign.", 1)
	e.gauge("running", "Whether the campaign is running.", map[bool]float64{true: 1}[s.State(now) == status.Running])
	e.gauge("problems", "What the overview says is wrong with a campaign that has not ended in order.", float64(len(grave)))
	e.gauge("status_timestamp_seconds", "When the campaign last stored its status.", float64(s.Time.Unix()))
	if !of.isMadeUp {
		e.gauge("covered_blocks", "Blocks that the corpus reaches.", float64(s.Blocks))
	}
	e.gauge("corpus_inputs", "Inputs in the corpus.", float64(s.Corpus))
	e.gauge("queued_candidates", "Candidates that wait for triage or for a schedule.", float64(s.Queued))
	e.gauge("failing_calls", "Calls that never succeed.", float64(s.FailingCalls))
	e.counter("programs", "Programs run by this campaign.", float64(s.Programs))
	e.counter("calls", "Calls made by this campaign.", float64(s.Calls))
	for _, u := range s.Uses {
		e.with("use", u.Name).counter("use_seconds", "Time by the source of programs, or by stage.", u.Seconds)
	}
	states := map[status.VMState]float64{status.Working: 0}
	for _, vm := range s.VMs {
		states[vm.State]++
	}
	for state, n := range states {
		e.with("state", string(state)).gauge("vms", "VMs by their state.", n)
	}
	for _, planned := range []bool{false, true} {
		var count, seconds float64
		for _, r := range s.Restarts {
			if r.Planned == planned {
				count, seconds = count+float64(r.Count), seconds+r.Seconds
			}
		}
		e := e.with("planned", strconv.FormatBool(planned))
		e.counter("restarts", "Restarts of VMs.", count)
		e.counter("restart_seconds", "Time lost to restarts.", seconds)
	}
	collectFleet(e, s)
	if s.Race != nil {
		e.gauge("race_threshold_seconds", "The widest gap that makes a May Race Pair.", s.ThresholdMillis/1000)
		e.gauge("race_pairs", "Pairs of sites that have come close.", float64(s.Race.Pairs))
		e.counter("race_attempts", "Scheduled runs.", float64(s.Race.Attempts))
	}
	if s.Verifier != nil {
		for outcome, n := range s.Verifier.Outcomes {
			e.with("outcome", outcome).counter("bpf_verdicts", "eBPF programs by how the verifier and the oracle compare.", float64(n))
		}
	}
	if s.Focus != nil {
		e.gauge("focus_reached_ratio", "The part of the focus's lines that has run.", float64(s.Focus.Reached)/float64(max(s.Focus.Judged(), 1)))
	}
}
