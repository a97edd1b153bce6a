package cluster

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/explain"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

func noise(size int) []byte {
	b := make([]byte, size)
	must(rand.NewChaCha8([32]byte{}).Read(b))
	return b
}

func (m *member) logLength(t *testing.T) uint64 {
	return must(m.js.Stream(t.Context(), "quern_default_log")).CachedInfo().State.Msgs
}

func TestInputsReachEveryNodeOfTheirCampaignOnce(t *testing.T) {
	s := newSite(t, ServerOptions{})
	a, b, apart := s.join("a"), s.join("b"), s.newMember("c", "other", kernel).run(t)
	for i := range 100 {
		a.keep(fmt.Sprintf("a(%d)\n", i))
		a.keep(fmt.Sprintf("both(%d)\n", i))
		b.keep(fmt.Sprintf("both(%d)\n", i))
	}
	must(a.db.Import(store.Race, [][]byte{[]byte("of another search")}, noon))
	late := s.newMember("late", "", store.Kernel{BuildID: "bb22"}).run(t)
	await(t, "all inputs", func() bool { return b.size() == 200 && late.size() == 200 })
	late.stop()
	want := store.Travelling{Kind: store.Fuzz, Text: late.inputs[0].Text, BuildID: kernel.BuildID, Feedback: "edges", Signal: cover.Set[cover.Signal]{7}}
	if len(late.inputs) != 200 || !reflect.DeepEqual(late.inputs[0], want) || a.logLength(t) != 200 || apart.size() > 0 {
		t.Errorf("%d inputs, %d in the log and %d elsewhere; the first is %+v", len(late.inputs), a.logLength(t), apart.size(), late.inputs[0])
	}
	// It goes on where it was.
	a.keep("last()\n")
	late.run(t)
	await(t, "the last", func() bool { return late.size() == 201 })
	if late.stop(); len(late.inputs) != 201 || late.Link().Sent > 0 {
		t.Errorf("%d inputs, and %+v", len(late.inputs), late.Link())
	}
}

func TestNodesGoOnAloneAndCatchUp(t *testing.T) {
	s := newSite(t, ServerOptions{})
	a, b, gone := s.join("a"), s.join("b"), s.join("gone")
	gone.keep("gone()\n")
	gone.sight("of the one that has gone", nil)
	gone.stop()
	await(t, "what it sent as it left", func() bool { return a.size() == 1 && len(a.findings()) == 1 })
	for round, losesAll := range []bool{false, true} {
		s.Close()
		await(t, "the cut", func() bool { return !a.Connected() && !b.Connected() })
		a.keep(fmt.Sprintf("a(%d)\n", round))
		b.keep(fmt.Sprintf("b(%d)\n", round))
		f := a.sight(fmt.Sprint("crash ", round), nil)
		if b.sight(f.Title, nil); !a.Claim(f.ID) || b.Claim(a.findings()[0].ID) {
			t.Error("a node that is cut off claims just what it has seen itself")
		}
		if losesAll {
			s.Dir = memoryDir(t)
		}
		s.start()
		fresh := s.join(fmt.Sprint("fresh", round))
		for _, m := range []*member{a, b, fresh} {
			await(t, "everything", func() bool { return m.size() == 3+2*round && len(m.findings()) == 2+round })
		}
		fresh.stop()
	}
	if got := a.findings(); got[1].Count != 1 || a.logLength(t) != 5+3 {
		t.Errorf("got %+v, and a log of %d", got, a.logLength(t))
	}
}

func TestALogThatLosesItsEndIsFilledAgain(t *testing.T) {
	s := newSite(t, ServerOptions{})
	a, backup := s.join("a"), memoryDir(t)
	a.keep("one()\n")
	await(t, "the first", func() bool { return a.logLength(t) == 1 })
	must(0, os.CopyFS(backup, os.DirFS(s.Dir)))
	a.keep("two()\n")
	s.join("b").keep("three()\n")
	await(t, "the last", func() bool { return a.size() == 3 })
	a.stop()
	s.Close()
	s.Dir = backup
	s.start()
	c := s.join("c")
	for i := range 3 {
		c.keep(fmt.Sprintf("c(%d)\n", i))
	}
	await(t, "as many as there were", func() bool { return c.logLength(t) >= 4 })
	a.run(t)
	await(t, "all on both", func() bool { return a.size() == 6 && c.size() == 6 })
}

func TestAFindingIsReproducedOnceAndCountedByAll(t *testing.T) {
	s := newSite(t, ServerOptions{})
	a, b, hubs := s.join("a"), s.join("b"), s.newMember("hub", "", store.Kernel{})
	must(0, hubs.campaign.Close())
	hub := NewHub(hubs.Conn, hubs.cfg)
	background(t, func(ctx context.Context) { must(0, hub.Run(ctx)) })
	f := a.sight("WARNING in f", []byte("history"))
	a.sight(f.Title, nil)
	must(0, a.db.SetExplanation(f.ID, kernel.BuildID, explain.Explanation{File: "fs/f.c"}))
	await(t, "the finding", func() bool { return len(must(b.db.Standings(""))) == 1 && must(b.db.Standings(""))[0].Explained })
	if e := must(b.db.Evidence(f.ID)); e.Seen.Kernel.Config != kernel.Config || string(e.Seen.Log) != "log" || e.Count != 1 {
		t.Errorf("got %+v", e)
	}
	b.sight(f.Title, nil)
	await(t, "a lease", func() bool { return a.Claim(f.ID) })
	if !a.Claim(f.ID) || b.Claim(f.ID) {
		t.Fatal("the first to claim it does not have it alone")
	}
	// A node that stops hands it on.
	if a.stop(); !b.Claim(f.ID) || a.run(t).Claim(f.ID) {
		t.Fatal("it was not handed on")
	}
	made := store.Reproduction{Progress: store.Progress{State: store.Done, Calls: 1, HasC: true, Crashes: 9, Boots: 10}, Program: []byte("f()\n"), C: []byte("int main;")}
	// It comes while somebody here has the finding, and is kept for later.
	lock := must(a.db.LockReproduction(f.ID))
	must(b.db.SetReproduction(f.ID, made))
	b.keep("after()\n")
	await(t, "its sending", func() bool { return a.logLength(t) == 4 })
	b.keep("and after that()\n")
	await(t, "its reading", func() bool { return a.size() == 2 })
	must(0, lock.Close())
	await(t, "the reproducer and the counts", func() bool {
		for i, m := range []*member{a, b} {
			m.Report(&status.Status{Search: "fuzz", BuildID: kernel.BuildID, Link: m.Link(), VMs: make([]status.VM, 1), Sample: status.Sample{Figures: status.Figures{Blocks: 10 + i}}})
		}
		fleet := must(hubs.db.Status(store.Fuzz))
		return reflect.DeepEqual(must(a.db.Reproduction(f.ID)), made) && len(hubs.findings()) == 1 && hubs.findings()[0].Reproduced && hubs.findings()[0].Count == 3 &&
			fleet != nil && len(fleet.Nodes) == 2 && fleet.Blocks == 11
	})
	if hubs.with(func() {}); len(hubs.news) != 1 || len(b.news) != 1 || len(a.news) != 0 {
		t.Errorf("announced: %v, %v and %v", hubs.news, b.news, a.news)
	}
}

func TestTheWorstHarmOfARaceWins(t *testing.T) {
	s := newSite(t, ServerOptions{})
	a, b := s.newMember("a", "", kernel), s.newMember("b", "", kernel)
	var f finding.Finding
	for m, harm := range map[*member]finding.Harm{a: finding.NoDifference, b: finding.Corruption} {
		var err error
		f, _, err = m.db.AddRace(store.Sighting{Kernel: kernel, Report: finding.Report{Title: "data race in f / g"}, Program: []byte(harm)}, &finding.RaceReport{Harm: harm})
		must(m.db.SetReproduction(must(f, err).ID, store.Reproduction{Progress: store.Progress{State: store.Done, Calls: 2, Boots: 10}, Program: []byte(harm)}))
		m.run(t)
	}
	await(t, "all four messages", func() bool { return a.Link().Received == 2 && b.Link().Received == 2 })
	for _, m := range []*member{a, b} {
		if e := must(m.db.Evidence(f.ID)); e.Harm != finding.Corruption || string(e.Repro.Program) != string(e.Harm) || string(e.Seen.Program) != string(e.Harm) || !e.Repro.IsCurrent() {
			t.Errorf("got %+v", e)
		}
	}
}

func TestBadMessagesAreCountedAndSkipped(t *testing.T) {
	s := newSite(t, ServerOptions{})
	a, b := s.join("a"), s.join("b")
	input := func(text string) []byte {
		return must(encode(&inputMessage{Node: "x", Kind: store.Fuzz, Text: []byte(text)}, 1<<20))
	}
	bomb := packer.EncodeAll(make([]byte, maxUnpacked+1), []byte{version})
	for subject, message := range map[string][]byte{
		"input.fuzz.1": []byte("text"), "input.fuzz.2": input("another hash"), "input.3": nil, "finding.1": input("no finding"), "reproducer.1": input("none"),
		"input.fuzz." + prog.Hash([]byte("f()")): append([]byte{version + 1}, input("f()")[1:]...), "poem.1": input("a new topic"),
		"input.fuzz.4": bomb,
	} {
		must(a.js.Publish(t.Context(), a.subject("log", subject), message))
	}
	a.keep(string(noise(2 << 20)))
	a.keep("small()\n")
	f := a.sight("a long history", noise(2<<20))
	await(t, "the good ones", func() bool { return b.size() == 1 && len(b.findings()) == 1 })
	// An operator's limit is met too.
	limited := must(a.js.Stream(t.Context(), "quern_default_log")).CachedInfo().Config
	limited.MaxMsgSize = 10 << 10
	must(a.js.UpdateStream(t.Context(), limited))
	a.keep(string(noise(20 << 10)))
	a.keep("smaller()\n")
	await(t, "the last", func() bool { return b.size() == 2 })
	if got, want := b.Link().Skipped, (map[string]uint64{string(malformed): 5, string(newer): 2, string(oversized): 1}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
	await(t, "the sender's count of the bomb and its own two", func() bool { return a.Link().Skipped[string(oversized)] == 3 })
	if seen := must(b.db.Evidence(f.ID)).Seen; len(seen.History) > 0 || string(seen.Log) != "log" {
		t.Errorf("got %d bytes of history, and the log %q", len(seen.History), seen.Log)
	}
}

func TestMessagesRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := inputMessage{Node: rapid.String().Draw(t, "node"), Text: rapid.SliceOfN(rapid.Byte(), 1, 99).Draw(t, "text")}
		packed := must(encode(&m, 1<<20))
		if back, err := decode[inputMessage](packed); err != nil || back.Node != m.Node || !bytes.Equal(back.Text, m.Text) {
			t.Fatalf("got %+v, %v", back, err)
		}
		if _, err := decode[inputMessage](packed[:rapid.IntRange(0, len(packed)-1).Draw(t, "cut")]); !errors.Is(err, malformed) {
			t.Fatalf("a part of it gave %v", err)
		}
	})
}

// Whatever a message holds, it is stored or skipped, and the store still reads.
func FuzzMessages(f *testing.F) {
	db := must(store.Create(memoryDir(f)))
	defer db.Close()
	id := finding.New(finding.Race, "t").ID
	f.Add([]byte(`{"node":"x","kind":"race","kernel":{"build_id":"1"},"report":{"title":"t","key":"k"},"race":{"harm":"damaged state"}}`))
	f.Add([]byte(`{"finding":"` + id + `","build_id":"1","progress":{"state":"done","calls":1},"race":{"harm":"damaged state"},"explanation":{"file":"f"}}`))
	f.Add([]byte(`{"status":{"search":"fuzz","cluster":{"node":"x"},"vms":[{}],"restarts":[{"count":3,"recent_share":1}],"seconds":99},"seen":{"a":1}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		h := NewHub(&Conn{}, Config{Store: db, Note: func(string) {}, Finding: func(finding.Finding, bool) {}})
		packed := packer.EncodeAll(text, binary.AppendUvarint(nil, version))
		for _, take := range []func([]byte) error{h.takeFinding, h.takeExplanation, h.takeReproducer, h.hear} {
			if err := errors.Join(h.skip("", take(packed)), h.skip("", take(text))); err != nil {
				t.Error(err)
			}
		}
		for _, s := range h.searches {
			s.Describe(&status.Status{}, noon)
		}
		if _, err := db.Standings(id); err != nil {
			t.Error(err)
		}
	})
}
