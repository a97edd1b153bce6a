package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

const (
	// Up to so many messages are stored at once, and they are waited for this long.
	batchSize = 256
	batchWait = 200 * time.Millisecond
	// The log is looked at this often, in case it has gone or a consumer has stalled.
	checkEvery = 15 * time.Second
)

// resume returns the last message that has been stored.
func (n *Node) resume(s *streams) (uint64, error) {
	db := n.cfg.Store
	read, _, err := db.Position(n.position(s, "read"))
	_, hasJoined, failed := db.Position(n.position(s, "joined"))
	if err = cmp.Or(err, failed); err != nil || hasJoined {
		return uint64(read), err
	}
	last, err := db.LastInput()
	if err != nil {
		return 0, err
	}
	return 0, db.SetPosition(n.position(s, "joined"), last)
}

func (n *Node) receive(ctx context.Context, s *streams, read uint64) error {
	consumer, err := s.log.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: read + 1, InactiveThreshold: time.Minute, MaxResetAttempts: 1,
	})
	if err != nil {
		return err
	}
	arrived, over := make(chan jetstream.Msg, batchSize), make(chan struct{})
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		select {
		case arrived <- m:
		case <-over:
		}
	}, jetstream.PullMaxMessages(batchSize))
	if err != nil {
		return err
	}
	defer consuming.Stop()
	defer close(over)
	var stalledAt uint64
	for checks := time.Tick(checkEvery); err == nil; {
		select {
		case first := <-arrived:
			read, err = n.storeBatch(s, read, gather(first, arrived))
		case <-checks:
			err = n.checkLog(ctx, s, read, &stalledAt)
		case <-consuming.Closed():
			err = errors.New("the log's consumer has gone")
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func gather(first jetstream.Msg, more <-chan jetstream.Msg) []jetstream.Msg {
	batch := []jetstream.Msg{first}
	for enough := time.After(batchWait); len(batch) < batchSize; {
		select {
		case m := <-more:
			batch = append(batch, m)
		case <-enough:
			return batch
		}
	}
	return batch
}

// checkLog fails if a message that was there at the last check has still not come.
func (n *Node) checkLog(ctx context.Context, s *streams, read uint64, waitedFor *uint64) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// Info would write to the stream's handle, which others are using.
	log, err := n.js.Stream(ctx, s.log.CachedInfo().Config.Name)
	if err != nil {
		return err
	}
	info, stalled := log.CachedInfo(), *waitedFor == read+1
	if *waitedFor = 0; info.State.LastSeq > read && info.State.Msgs > 0 {
		*waitedFor = read + 1
	}
	switch {
	case logID(info) != s.logID:
		return errors.New("its log has been replaced")
	case stalled:
		return errors.New("its log does not come through")
	}
	return nil
}

// storeBatch returns the last message that is stored.
func (n *Node) storeBatch(s *streams, read uint64, batch []jetstream.Msg) (uint64, error) {
	var inputs []store.Travelling
	var behind uint64
	for _, m := range batch {
		meta, err := m.Metadata()
		if err != nil {
			return read, err
		}
		read, behind = meta.Sequence.Stream, meta.NumPending
		if err := n.skip(m.Subject(), n.take(s, m.Subject(), m.Data(), &inputs)); err != nil {
			return read, err
		}
	}
	if err := n.cfg.Store.AdoptInputs(inputs, n.position(s, "read"), int64(read), time.Now()); err != nil {
		return read, err
	}
	n.locked(func() { n.link.Behind, n.link.Received = behind, n.link.Received+uint64(len(inputs)) })
	for _, in := range inputs {
		n.cfg.Input(in)
	}
	return read, nil
}

// take stores a message about a finding at once, and adds an input to the others.
func (n *Node) take(s *streams, subject string, packed []byte, inputs *[]store.Travelling) error {
	tokens := strings.Split(strings.TrimPrefix(subject, n.subject("log", "")), ".")
	if tokens[0] == inputTopic {
		return n.takeInput(tokens[1:], packed, inputs)
	} else if n.isShared(subject) {
		return nil
	}
	adopt := map[string]func([]byte) error{findingTopic: n.takeFinding, explanationTopic: n.takeExplanation, reproducerTopic: n.takeReproducer}[tokens[0]]
	if adopt == nil {
		return newer
	}
	if err := adopt(packed); err != nil {
		return err
	}
	n.locked(func() { n.link.Received++ })
	return n.addShared(s, subject)
}

func (n *Node) takeInput(tokens []string, packed []byte, inputs *[]store.Travelling) error {
	if len(tokens) != 2 {
		return malformed
	} else if n.cfg.Kind != "" && tokens[0] != string(n.cfg.Kind) {
		return nil
	}
	m, err := decode[inputMessage](packed)
	switch {
	case err != nil:
		return err
	case string(m.Kind) != tokens[0] || prog.Hash(m.Text) != tokens[1] || len(m.Text) == 0:
		return malformed
	case !slices.Contains(store.Kinds, m.Kind):
		return newer
	case m.Node != n.cfg.Name:
		*inputs = append(*inputs, store.Travelling{Kind: m.Kind, Text: m.Text, BuildID: m.BuildID, Feedback: m.Feedback, Signal: cover.NewSet(m.Signal)})
	}
	return nil
}

func (n *Node) takeFinding(packed []byte) error {
	m, err := decode[findingMessage](packed)
	switch {
	case err != nil:
		return err
	case m.Report.Title == "" || m.Kernel.BuildID == "" || m.Node == "" || (m.Kind == finding.Race) != (m.Race != nil):
		return malformed
	case !slices.Contains(finding.Kinds, m.Kind):
		return newer
	}
	m.Kernel.Config = m.Config
	seen := store.Sighting{Seen: m.Seen, Kernel: m.Kernel, Machine: m.Machine, Report: m.Report, Program: m.Program, Log: m.Log, History: m.History}
	f, isNew, err := n.cfg.Store.Adopt(store.Foreign{Node: m.Node, Kind: m.Kind, Seen: seen, Race: m.Race}, n.cfg.Kernel.BuildID)
	if err == nil {
		n.cfg.Finding(f, isNew)
	}
	return err
}

// standing returns nil if the finding is not stored.
func (n *Node) standing(id string) (*store.Standing, error) {
	found, err := n.cfg.Store.Standings(cmp.Or(id, "none"))
	if len(found) != 1 || found[0].ID != id {
		return nil, err
	}
	return &found[0], err
}

func (n *Node) takeExplanation(packed []byte) error {
	m, err := decode[explanationMessage](packed)
	if err != nil {
		return err
	}
	f, err := n.standing(m.Finding)
	if f == nil || err != nil || f.Explained || f.BuildID != m.BuildID {
		return err
	}
	return n.cfg.Store.SetExplanation(f.ID, f.BuildID, m.Explanation)
}

func (n *Node) takeReproducer(packed []byte) error {
	m, err := decode[reproducerMessage](packed)
	if err != nil {
		return err
	}
	if m.Progress.HasC = len(m.C) > 0; grade(m.Progress) == "" {
		return malformed
	}
	db := n.cfg.Store
	f, err := n.standing(m.Finding)
	if f == nil || err != nil {
		return err
	}
	// Whoever is at work on it here will have one of their own.
	lock, err := db.LockReproduction(f.ID)
	if lock == nil {
		return err
	}
	defer lock.Close()
	e, err := db.Evidence(f.ID)
	if err != nil || !m.betters(e) {
		return err
	}
	if m.Race != nil && e.Race != nil {
		err = db.SetRace(f.ID, m.Race)
	} else if m.Listing != nil {
		err = db.SetListing(f.ID, m.Listing)
	}
	if err == nil {
		_, err = db.SetReproduction(f.ID, store.Reproduction{Progress: m.Progress, Program: m.Program, C: m.C})
	}
	if err == nil {
		n.cfg.Finding(f.Finding.Finding, false)
	}
	return err
}

// betters takes a crash's reproducer from any kernel. That of a race has addresses, and has to be of the worst harm.
func (m *reproducerMessage) betters(e *store.Evidence) bool {
	mine, isSameKernel := e.Repro.Progress, m.BuildID == e.Seen.Kernel.BuildID
	switch {
	case m.Progress.State == store.Failed:
		return isSameKernel && mine.Calls == 0 && m.Progress.Tries >= mine.Tries && m.Of == prog.Hash(e.Seen.Program)
	case e.Race != nil:
		return isSameKernel && mine.State != store.Done && m.Race != nil && (m.Race.Harm.Rank() >= e.Harm.Rank() || m.Of == prog.Hash(e.Seen.Program))
	}
	return worth(m.Progress) > worth(mine) && (isSameKernel || e.Kind == finding.Crash)
}
