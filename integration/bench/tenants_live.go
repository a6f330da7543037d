package main

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/integration/internal/contender"
	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
)

const (
	livePartitions = 4
	liveGap        = time.Second / 500
	liveWork       = 50 * time.Millisecond
	liveWorkers    = 64
)

// liveTenants is a service at which healthy tenants' records arrive steadily.
type liveTenants struct {
	topic *workload.Topic
	job   contender.Job
	cfg   parallel.Config
	// hangs says that the calls of a tenant in trouble last until they are cancelled.
	hangs      bool
	sent, busy atomic.Int64 // healthy records; nanoseconds of all calls that have returned

	mu    sync.Mutex
	waits []liveWait
}

// liveWait is how long a healthy record waited for its call.
type liveWait struct {
	written time.Time
	took    time.Duration
}

func newLiveTenants(ctx context.Context, l *lab) (*liveTenants, error) {
	topic, err := l.cluster.NewTopic(ctx, livePartitions)
	if err != nil {
		return nil, err
	}
	s := &liveTenants{topic: topic, job: l.job(topic, workload.Spec{Concurrency: liveWorkers})}
	s.cfg = s.job.Config(nil)
	s.cfg.Handler, s.cfg.TenantHeader, s.cfg.Logger = s.handle, tenantHeader, slog.New(slog.DiscardHandler)
	return s, nil
}

func (s *liveTenants) handle(ctx context.Context, r *kgo.Record) error {
	began := time.Now()
	defer func() { s.busy.Add(int64(time.Since(began))) }()
	if !inTrouble(r) {
		s.mu.Lock()
		s.waits = append(s.waits, liveWait{r.Timestamp, began.Sub(r.Timestamp)})
		s.mu.Unlock()
	} else if s.hangs {
		<-ctx.Done()
		return ctx.Err()
	}
	time.Sleep(liveWork)
	return nil
}

func (s *liveTenants) started() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return int64(len(s.waits))
}

// waited is a quantile of the waits of the records that were written between two times, in seconds.
func (s *liveTenants) waited(q float64, from, until time.Time) float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	var waits []time.Duration
	for _, w := range s.waits {
		if !w.written.Before(from) && w.written.Before(until) {
			waits = append(waits, w.took)
		}
	}
	return workload.Quantile(waits, q).Seconds()
}

// member starts a consumer, and returns a function that stops it and waits for it.
func (s *liveTenants) member(ctx context.Context) (stop func() error, _ error) {
	c, err := parallel.New(s.cfg, s.job.ClientOptions()...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running errgroup.Group
	running.Go(func() error { return c.Run(ctx) })
	stop = func() error { cancel(); return running.Wait() }
	if err := workload.Until(ctx, "a member to get partitions", func() bool { return len(c.Stats().Partitions) > 0 }); err != nil {
		return nil, errors.Join(err, stop())
	}
	return stop, nil
}

// during has healthy records arrive for as long as events takes, and then waits for their calls.
func (s *liveTenants) during(ctx context.Context, events func() error) error {
	var feeding errgroup.Group
	var over atomic.Bool
	feeding.Go(func() error {
		return s.topic.Produce(ctx, func(yield func(*kgo.Record) bool) {
			for id, began := 0, time.Now(); !over.Load(); id++ {
				time.Sleep(time.Until(began.Add(time.Duration(id) * liveGap)))
				r := ofTenant(numbered(id, id), id/livePartitions%healthyTenants)
				r.Partition = int32(id % livePartitions)
				if s.sent.Add(1); !yield(r) {
					return
				}
			}
		}, kgo.ProducerLinger(0))
	})
	err := events()
	over.Store(true)
	if err := errors.Join(err, feeding.Wait()); err != nil {
		return err
	}
	if err := workload.Until(ctx, "the healthy records", func() bool { return s.started() >= s.sent.Load() }); err != nil {
		return err
	}
	if s.started() > s.sent.Load() {
		return errors.New("healthy records ran twice")
	}
	return nil
}

// burst writes n records of one more tenant at once.
func (s *liveTenants) burst(ctx context.Context, n int) error {
	return s.topic.Produce(ctx, func(yield func(*kgo.Record) bool) {
		for id := range n {
			r := ofTenant(numbered(id, id), -1)
			if r.Partition = int32(id % livePartitions); !yield(r) {
				return
			}
		}
	})
}

// tenantBurst measures W14: one tenant writes far more at once than the workers can take.
func tenantBurst(ctx context.Context, l *lab) error {
	s, err := newLiveTenants(ctx, l)
	if err != nil {
		return err
	}
	stop, err := s.member(ctx)
	if err != nil {
		return err
	}
	var busy float64
	err = s.during(ctx, func() error {
		if err := errors.Join(sleep(ctx, l.span(time.Second)), s.burst(ctx, 500_000/l.shrink)); err != nil {
			return err
		}
		before, began := s.busy.Load(), time.Now()
		err := sleep(ctx, l.span(10*time.Second))
		busy = float64(s.busy.Load()-before) / float64(liveWorkers*time.Since(began))
		return err
	})
	if err := errors.Join(err, stop()); err != nil {
		return err
	}
	l.check("the others' longest wait, s", s.waited(1, time.Time{}, time.Now()), 2, workload.AtMost(3))
	l.check("busy workers / all", busy, 2, workload.AtLeast(0.95))
	return nil
}

// hangingBurst measures W15: one tenant's burst hangs, and then the member is replaced.
func hangingBurst(ctx context.Context, l *lab) error {
	s, err := newLiveTenants(ctx, l)
	if err != nil {
		return err
	}
	timeout := max(l.span(10*time.Second), 2*liveWork)
	s.hangs, s.cfg.HandlerTimeout = true, timeout
	if l.shrink > 1 {
		s.job.Heartbeat = timeout
	}
	stopOld, err := s.member(ctx)
	if err != nil {
		return err
	}
	stopNew := func() error { return nil }
	var burstAt, deployAt time.Time
	err = s.during(ctx, func() error {
		burstAt = time.Now()
		if err := errors.Join(s.burst(ctx, 3000/l.shrink), sleep(ctx, timeout*6/5)); err != nil {
			return err
		}
		deployAt = time.Now()
		stop, err := s.member(ctx)
		if err != nil {
			return err
		}
		stopNew = stop
		return errors.Join(stopOld(), sleep(ctx, timeout*6/5))
	})
	if err := errors.Join(err, stopOld(), stopNew()); err != nil {
		return err
	}
	l.check("the others' p99 wait, s", s.waited(0.99, burstAt, deployAt), 2, workload.AtMost(1))
	l.check("the same through a deploy", s.waited(0.99, deployAt, time.Now()), 2, workload.AtMost(3))
	return nil
}
