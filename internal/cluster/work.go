package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// A job that is not done within this time goes to another node, so many times at most.
	jobTime     = 2 * time.Minute
	maxDelivery = 3
	// A node has so many jobs ready.
	prefetched = 16
)

type work interface {
	serve(context.Context, *streams) error
}

// Queue has jobs that any node of the campaign may do. Each is done at least once.
type Queue[T any] struct {
	node *Node
	name string
	// wanted has a token while this node wants jobs.
	wanted chan struct{}
	ready  chan jetstream.Msg
}

// NewQueue is to be called before the node runs. Those with the same tokens are one queue.
func NewQueue[T any](n *Node, topic, key string) *Queue[T] {
	q := &Queue[T]{n, topic + "-" + key, make(chan struct{}, 1), make(chan jetstream.Msg, prefetched)}
	n.locked(func() { n.queues = append(n.queues, q) })
	return q
}

// Connected reports whether the cluster can be reached.
func (q *Queue[T]) Connected() bool { return q.node.Connected() }

// Give reports whether the queue has taken a job. It has not if it is full or out of reach, or if the job is too large.
func (q *Queue[T]) Give(ctx context.Context, job *T) bool { return q.GiveTo(ctx, q.name, job) }

// Name is for GiveTo.
func (q *Queue[T]) Name() string { return q.name }

// GiveTo is Give for another queue of the same jobs.
func (q *Queue[T]) GiveTo(ctx context.Context, name string, job *T) bool {
	n := q.node
	if !n.Connected() || !campaignName.MatchString(name) {
		return false
	}
	packed, err := encode(job, n.nats.MaxPayload())
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, patience/2)
		defer cancel()
		_, err = n.js.Publish(ctx, n.subject("work", name), packed)
	}
	if _ = n.skip("a job for "+name, err); err == nil { // the job stays with its node, whatever the cause
		n.locked(func() { n.link.Given++ })
	}
	return err == nil
}

// Take returns nil if there is no job just now. Unless done is called, the job goes to another node.
func (q *Queue[T]) Take() (job *T, done func()) {
	select {
	case q.wanted <- struct{}{}:
	default:
	}
	for {
		select {
		case m := <-q.ready:
			job, err := decode[T](m.Data())
			if err == nil {
				q.node.locked(func() { q.node.link.Taken++ })
				return job, func() { _ = m.Ack() } // or else it is done again
			}
			// One of a newer version comes again, perhaps to a newer node.
			if _ = q.node.skip(m.Subject(), err); !errors.Is(err, newer) {
				_ = m.Term()
			}
		default:
			return nil, nil
		}
	}
}

// Reject counts a job that was taken and makes no sense.
func (q *Queue[T]) Reject(why error) {
	_ = q.node.skip(fmt.Sprintf("a job of %s: %v", q.name, why), malformed) // it is a flaw
}

func (q *Queue[T]) serve(ctx context.Context, s *streams) (err error) {
	var consumer jetstream.Consumer
	for {
		select {
		case <-q.wanted:
		case <-ctx.Done():
			return ctx.Err()
		}
		room := cap(q.ready) - len(q.ready)
		if room < prefetched/2 {
			continue
		}
		if consumer == nil {
			consumer, err = s.work.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
				Durable: q.name, FilterSubject: q.node.subject("work", q.name), AckWait: jobTime, MaxDeliver: maxDelivery, MaxAckPending: -1, MaxWaiting: maxNodes,
				InactiveThreshold: 24 * time.Hour,
			})
		}
		if err != nil {
			return err
		}
		batch, err := consumer.Fetch(room, jetstream.FetchMaxWait(2*time.Second))
		if err != nil {
			return err
		}
		for m := range batch.Messages() {
			q.ready <- m
		}
		if batch.Error() != nil {
			consumer = nil
			sleep(ctx, time.Second)
		}
	}
}
