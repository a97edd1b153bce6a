package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// So many inputs are on their way at a time.
const window = 32

// publish succeeds if the log has the subject afterwards, whoever wrote it.
func publish[T any](ctx context.Context, n *Node, subject string, message *T) error {
	packed, err := encode(message, n.nats.MaxPayload())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		_, err = n.js.Publish(ctx, subject, packed, jetstream.WithExpectLastSequencePerSubject(0))
		switch codeOf(err) {
		case writeUnderWay: // which may yet fail
			sleep(ctx, 100*time.Millisecond)
			continue
		case jetstream.JSErrCodeStreamWrongLastSequence:
			return nil
		case overStreamLimit:
			return oversized
		}
		if err == nil {
			n.locked(func() { n.link.Sent++ })
		}
		return err
	}
}

func (n *Node) sendInputs(ctx context.Context, s *streams) error {
	db := n.cfg.Store
	sent, _, err := db.Position(n.position(s, "sent"))
	joined, _, failed := db.Position(n.position(s, "joined"))
	for err = cmp.Or(err, failed); err == nil; {
		var batch []store.Travelling
		if batch, err = db.InputsAfter(sent, n.cfg.Kernel.BuildID, window); err != nil || len(batch) == 0 {
			return err
		}
		var sending errgroup.Group
		for _, in := range batch {
			// What came before this log was made may be nowhere else now.
			if isFromLog := in.Origin == store.FromFleet && in.Number > joined; isFromLog || n.cfg.Kind != "" && in.Kind != n.cfg.Kind {
				continue
			}
			sending.Go(func() error {
				subject := n.subject("log", inputTopic, string(in.Kind), prog.Hash(in.Text))
				m := inputMessage{n.cfg.Name, in.Kind, in.Text, in.BuildID, in.Feedback, in.Signal}
				err := publish(ctx, n, subject, &m)
				if m.Signal = nil; errors.Is(err, oversized) {
					err = publish(ctx, n, subject, &m)
				}
				return n.skip(subject, err)
			})
		}
		if sent, err = batch[len(batch)-1].Number, sending.Wait(); err == nil {
			err = db.SetPosition(n.position(s, "sent"), sent)
		}
	}
	return err
}

// grade is empty for a reproduction that is not over. A better one has another, and so is sent too.
func grade(p store.Progress) string {
	switch {
	case p.State == store.Failed:
		return fmt.Sprint("failed", p.Tries)
	case p.State != store.Done:
		return ""
	}
	return fmt.Sprint("done", worth(p))
}

// worth orders reproductions.
func worth(p store.Progress) int {
	n := 0
	for _, has := range []bool{p.State == store.Done, p.HasC, p.IsCurrent(), p.Boots > 0} {
		if has {
			n++
		}
	}
	return n
}

func (n *Node) sendFindings(ctx context.Context, s *streams) error {
	all, err := n.cfg.Store.Standings("")
	if err != nil {
		return err
	}
	n.locked(func() { n.standings = all })
	for _, f := range all {
		kernel, harm := Key(f.BuildID), fmt.Sprint(f.Harm.Rank()+1)
		for _, m := range []struct {
			is      bool
			subject string
			send    func(context.Context, string, *store.Evidence) error
		}{
			{true, n.subject("log", findingTopic, f.ID, kernel, harm), n.sendEvidence},
			{f.Explained, n.subject("log", explanationTopic, f.ID, kernel), n.sendExplanation},
			{grade(f.Reproduction) != "", n.subject("log", reproducerTopic, f.ID, kernel, harm, grade(f.Reproduction)), n.sendReproducer},
		} {
			if !m.is || n.isShared(m.subject) {
				continue
			}
			e, err := n.cfg.Store.Evidence(f.ID)
			if err != nil {
				return err
			}
			// It has changed meanwhile, and the next round sends it.
			if e.Seen.Kernel.BuildID != f.BuildID || e.Harm != f.Harm || grade(e.Repro.Progress) != grade(f.Reproduction) {
				break
			}
			if err := n.skip(m.subject, m.send(ctx, m.subject, e)); err != nil {
				return err
			}
			if err := n.addShared(s, m.subject); err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *Node) isShared(subject string) (is bool) {
	n.locked(func() { is = n.shared[subject] })
	return is
}

func (n *Node) addShared(s *streams, subject string) error {
	err := n.cfg.Store.AddShared(s.logID, subject)
	n.locked(func() { n.shared[subject] = err == nil })
	return err
}

// sendEvidence leaves out what it must to pass the server's limit, the least useful first.
func (n *Node) sendEvidence(ctx context.Context, subject string, e *store.Evidence) error {
	const shortText = 16 << 10
	seen := e.Seen
	m := findingMessage{n.cfg.ID, e.Kind, seen.Seen, seen.Kernel, seen.Kernel.Config, seen.Machine, seen.Report, e.Race, seen.Program, seen.Log, seen.History}
	// A report under another title is of this finding by an alias, which the others do not know.
	m.Report.Title = e.Title
	err := publish(ctx, n, subject, &m)
	for _, shorten := range []func(){
		func() { m.History = nil },
		func() { m.Log = m.Log[max(len(m.Log)-shortText, 0):] },
		func() { m.Program, m.Config, m.Log = nil, "", nil },
		func() { m.Report.Text = m.Report.Text[:min(len(m.Report.Text), shortText)] },
	} {
		if errors.Is(err, oversized) {
			shorten()
			err = publish(ctx, n, subject, &m)
		}
	}
	return err
}

func (n *Node) sendExplanation(ctx context.Context, subject string, e *store.Evidence) (err error) {
	m := explanationMessage{about: about{e.ID, e.Seen.Kernel.BuildID}}
	if m.Explanation, _, err = n.cfg.Store.Explanation(e.ID, m.BuildID); err != nil {
		return err
	}
	return publish(ctx, n, subject, &m)
}

func (n *Node) sendReproducer(ctx context.Context, subject string, e *store.Evidence) error {
	m := reproducerMessage{about{e.ID, e.Seen.Kernel.BuildID}, e.Repro.Progress, e.Repro.Program, e.Repro.C, prog.Hash(e.Seen.Program), e.Race, e.Listing}
	return publish(ctx, n, subject, &m)
}
