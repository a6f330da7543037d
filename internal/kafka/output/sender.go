// Package output writes what handlers emit, and dead letters, to Kafka. It only
// carries out orders: package outbox makes the decisions.
//
// The group's client writes the output, until its sequence numbers can no longer be trusted. A
// broker acknowledges a batch unwritten if it has seen that producer, epoch and number before.
// kgo uses numbers again after a failed write in a transaction. It also does so after a purge,
// which is its only way to write to a topic that was created again. It has no call that takes a
// new epoch, so in both cases a new client takes over the writing. That is called a renewal.
package output

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/outbox"
	"github.com/sluice/sluice/internal/report/fault"
	"github.com/sluice/sluice/internal/report/telemetry"
)

const (
	// problemSubject names held output on the board of problems.
	problemSubject = "output"
	// remindEvery keeps a lasting problem on the board, which forgets quiet ones.
	remindEvery = 5 * time.Second
	// A request costs the client and the broker far more than a record does. So once all workers have been
	// busy for gatherAfter, sends and answers gather for gatherFor between rounds. If that leaves a
	// worker without a lane, the count starts again, so it costs a few percent of their time at most.
	gatherAfter, gatherFor = 50 * time.Millisecond, time.Millisecond
)

// Config joins a Writer or Transactor to its consumer.
type Config struct {
	// Client is the group's. NewProducer returns one that writes as it does.
	Client      *kgo.Client
	NewProducer func(kgo.HookBrokerWrite) (*kgo.Client, error)
	// Sizes is the one whose Options the client was built with.
	Sizes            *Sizes
	Group            string
	AutoCreateTopics bool
	Telemetry        *telemetry.Telemetry
	Problems         *fault.Board
	// Update runs f with the engine locked, and Now reads the engine's clock.
	Update func(f func(e *engine.Engine, now time.Duration))
	Now    func() time.Duration
	// Fail ends the run with a fatal error. The drain has begun when it returns.
	Fail func(error)
	// Wake, with room for one, is signalled when the engine has sends.
	Wake chan struct{}
	// BusyFor returns how long no worker has been without a call.
	BusyFor func() time.Duration
}

// sender is the loop that drives an outbox. Only that loop touches the outbox:
// other goroutines post what they have to tell it.
type sender struct {
	Config
	// isolated takes the writes that go alone, and clients the others. In a
	// transaction they are the same.
	clients, isolated *clients
	box               outbox.Outbox
	requests          sync.WaitGroup

	mu       sync.Mutex // guards the rest, and the results of writes in flight; takes no other lock
	answered []*outbox.Write
	events   []func(now time.Duration)
}

// run carries out the orders that next returns, until ctx ends.
func (s *sender) run(ctx context.Context, next func(now time.Duration) outbox.Orders) {
	defer s.requests.Wait()
	timer := time.NewTimer(0)
	defer timer.Stop()
	// The client heeds only the context of a batch's first record, so all writes share one.
	writing, recall := context.WithCancel(ctx)
	for ctx.Err() == nil {
		s.mu.Lock()
		answered, events := s.answered, s.events
		s.answered, s.events = nil, nil
		s.mu.Unlock()
		now := s.Now()
		for _, w := range answered {
			s.box.Answered(now, w)
		}
		for _, event := range events {
			event(now)
		}

		o := next(now)
		if o.Recall {
			recall()
			writing, recall = context.WithCancel(ctx)
		}
		for _, w := range o.Writes {
			s.write(writing, w)
		}
		if len(o.Look) > 0 {
			s.requests.Go(func() { s.look(ctx, o.Look) })
		}
		if s.Problems.Set(problemSubject, o.Problem); o.Problem != nil {
			o.WakeAt = min(o.WakeAt, now+remindEvery)
		} else {
			_ = s.Problems.Fatal(problemSubject, nil) // ends a denial
		}
		timer.Reset(o.WakeAt - now)
		if s.BusyFor() >= gatherAfter {
			time.Sleep(gatherFor)
		}
		select {
		case <-ctx.Done():
		case <-s.Wake:
		case <-timer.C:
		}
	}
	recall()
}

// post has the loop call event. It may be called from any goroutine.
func (s *sender) post(event func(now time.Duration)) {
	s.mu.Lock()
	s.events = append(s.events, event)
	s.mu.Unlock()
	s.wake()
}

func (s *sender) wake() {
	select {
	case s.Wake <- struct{}{}:
	default:
	}
}

func (s *sender) write(ctx context.Context, w *outbox.Write) {
	through := s.clients
	if w.Alone {
		through = s.isolated
	}
	for i, r := range w.Records {
		// The client and its hooks write to the record. A tracing hook takes its
		// parent from the record's context.
		c := *r
		c.Headers, c.Context = slices.Clone(r.Headers), s.Telemetry.Extract(ctx, r)
		through.current().Produce(ctx, &c, func(sent *kgo.Record, err error) {
			if err != nil {
				through.failed.Store(true)
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			if w.Answer(i, outbox.Result{Partition: sent.Partition, Err: markNoPartition(err)}) {
				s.answered = append(s.answered, w)
				s.wake()
			}
		})
	}
}

func (s *sender) look(ctx context.Context, names []string) {
	found := lookUp(ctx, s.Client, names, s.AutoCreateTopics)
	s.Sizes.learn(found)
	s.post(func(now time.Duration) { s.box.Looked(now, found) })
}
