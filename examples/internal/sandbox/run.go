package sandbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// RunToEnd runs a consumer through all that its topics hold. If the context ends
// first, that is an error.
func (s *Sandbox) RunToEnd(ctx context.Context, cfg parallel.Config) error {
	cfg.StopAtEnd = true
	consumer, err := parallel.New(cfg, s.Brokers.Options()...)
	if err != nil {
		return err
	}
	return consumer.Run(ctx)
}

// RunUntil runs a consumer until done, which it asks 20 times a second, and then
// stops it cleanly. If the context ends first, that is an error.
func (s *Sandbox) RunUntil(ctx context.Context, cfg parallel.Config, done func(parallel.Stats) bool, opts ...kgo.Opt) error {
	consumer, err := parallel.New(cfg, s.Brokers.Options(opts...)...)
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	result := make(chan error, 1)
	go func() { result <- consumer.Run(running) }()
	for {
		select {
		case err := <-result:
			return errors.Join(err, context.Cause(ctx))
		case <-time.After(50 * time.Millisecond):
			if done(consumer.Stats()) {
				stop()
				return <-result
			}
		}
	}
}

// Finished is the condition that a consumer has finished n records.
func Finished(n int) func(parallel.Stats) bool {
	return func(s parallel.Stats) bool { return s.Finished >= int64(n) }
}

// Stopwatch measures from its first mark to its last. Marked by handlers, it
// leaves out the time to join and leave the group. It is safe for concurrent use.
type Stopwatch struct {
	mu          sync.Mutex
	first, last time.Time
}

// Mark notes the present moment.
func (w *Stopwatch) Mark() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last = time.Now()
	if w.first.IsZero() {
		w.first = w.last
	}
}

// Elapsed is the time between the first mark and the last.
func (w *Stopwatch) Elapsed() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.last.Sub(w.first)
}
