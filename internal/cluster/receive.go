package cluster

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/quern-fuzz/quern/internal/cover"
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

// A bookmark is a message's number, with some bits of its subject that tell it from another with that number.
const bookmarkBits = 16

func bookmark(sequence uint64, subject string) int64 {
	return int64(sequence<<bookmarkBits | uint64(uint16(crc32.ChecksumIEEE([]byte(subject)))))
}

// resume returns the last message that has been stored. It starts afresh with a log that has lost that one.
func (n *Node) resume(ctx context.Context, s *streams) (uint64, error) {
	db := n.cfg.Store
	mark, _, err := db.Position(n.position(s, "read"))
	_, isKnown, failed := db.Position(n.position(s, "joined"))
	if err = cmp.Or(err, failed); err != nil {
		return 0, err
	}
	read := uint64(mark) >> bookmarkBits
	if read > 0 {
		m, err := s.log.GetMsg(ctx, read)
		if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return 0, err
		}
		isKnown = m == nil && read <= s.log.CachedInfo().State.LastSeq || m != nil && bookmark(read, m.Subject) == mark
	}
	if isKnown {
		return read, nil
	}
	last, err := db.LastInput()
	if err != nil {
		return 0, err
	}
	return 0, db.Rejoin(s.logID, map[string]int64{n.position(s, "joined"): last, n.position(s, "read"): 0, n.position(s, "sent"): 0})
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
	for checks, closed := time.Tick(checkEvery), consuming.Closed(); err == nil; {
		select {
		case first := <-arrived:
			read, err = n.storeBatch(s, read, gather(first, arrived))
		case <-checks:
			err = cmp.Or(n.checkLog(ctx, s, read, &stalledAt), n.retry(s))
		case <-closed:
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
	case logID(info) != s.logID || info.State.LastSeq < read:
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
	if err := n.cfg.Store.AdoptInputs(inputs, n.position(s, "read"), bookmark(read, batch[len(batch)-1].Subject()), time.Now()); err != nil {
		return read, err
	}
	n.locked(func() {
		if n.link.Behind, n.link.Received = behind, n.link.Received+uint64(len(inputs)); read >= n.unread || behind == 0 {
			n.unread = 0
		}
	})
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
	// Those about one finding stay in order.
	id, err := strings.Join(tokens[1:min(len(tokens), 2)], ""), errAtWork
	if !slices.ContainsFunc(n.postponed, func(p postponement) bool { return p.finding == id }) {
		err = adopt(packed)
	}
	if errors.Is(err, errAtWork) {
		n.postponed = append(n.postponed, postponement{id, subject, packed})
		return nil
	} else if err != nil {
		return err
	}
	n.locked(func() { n.link.Received++ })
	return n.addShared(s, subject)
}

var errAtWork = errors.New("the finding is being reproduced here")

type postponement struct {
	finding, subject string
	packed           []byte
}

func (n *Node) retry(s *streams) (err error) {
	all := n.postponed
	n.postponed = nil
	for _, p := range all {
		err = cmp.Or(err, n.skip(p.subject, n.take(s, p.subject, p.packed, nil)))
	}
	return err
}

// unhindered keeps a reproduction here from overwriting what is done.
func (n *Node) unhindered(id string, do func() error) error {
	lock, err := n.cfg.Store.LockReproduction(id)
	if lock == nil {
		return cmp.Or(err, errAtWork)
	}
	defer lock.Close()
	return do()
}

func (n *Node) takeInput(tokens []string, packed []byte, inputs *[]store.Travelling) error {
	if len(tokens) != 2 {
		return malformed
	} else if n.cfg.Kind != "" && (tokens[0] != string(n.cfg.Kind) || n.cfg.Input == nil) {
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
