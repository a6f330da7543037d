package main

import (
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/schedule"
)

const (
	requestRate = 1000
	// onTime is the lateness that a scheduler without transactions is to stay under.
	onTime = 100 * time.Millisecond
)

// ladder is a schedule topic, its target, and the settings of its schedulers.
type ladder struct {
	*lab
	cfg    schedule.Config
	client *kgo.Client // writes requests, and reads the target
}

// withLadder calls use with a ladder of its own.
func (l *lab) withLadder(ctx context.Context, transactions string, use func(*ladder) error) error {
	target, err := l.cluster.NewTopic(ctx, 8)
	if err != nil {
		return err
	}
	dead, err := l.cluster.NewTopic(ctx, 1)
	if err != nil {
		return err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(l.cluster.Brokers...), kgo.ProducerLinger(0),
		kgo.ConsumeTopics(target.Name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	defer client.Close()
	cfg := schedule.Config{
		Group: l.cluster.NewGroup(), Topic: target.Name + "-later", Targets: []string{target.Name}, DeadLetterTopic: dead.Name,
		TransactionalIDPrefix: transactions, Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	if err := schedule.CreateTopics(ctx, kadm.NewClient(client), cfg.Topic); err != nil {
		return err
	}
	return use(&ladder{l, cfg, client})
}

// watch runs a scheduler for as long as observe takes, from when it has its partitions.
func (d *ladder) watch(ctx context.Context, observe func(context.Context, *parallel.Consumer) error) error {
	scheduler, err := schedule.New(d.cfg, kgo.SeedBrokers(d.cluster.Brokers...))
	if err != nil {
		return err
	}
	return runWhile(ctx, scheduler, func(ctx context.Context, c *parallel.Consumer) error {
		if err := workload.Until(ctx, "the scheduler to join", func() bool { return len(c.Stats().Partitions) > 0 }); err != nil {
			return err
		}
		return observe(ctx, c)
	})
}

// ask writes a request for each delay. Its value is 100 bytes that begin with its time.
func (d *ladder) ask(ctx context.Context, delays iter.Seq[time.Duration]) error {
	written, filler := kgo.AbortingFirstErrPromise(d.client), rand.NewChaCha8([32]byte{})
	for delay := range delays {
		if ctx.Err() != nil {
			break
		}
		due, value := time.Now().Add(delay), make([]byte, 100)
		binary.BigEndian.PutUint64(value, uint64(due.UnixNano()))
		_, _ = filler.Read(value[8:]) // never fails
		r := &kgo.Record{Topic: d.cfg.Targets[0], Key: strconv.AppendUint(nil, filler.Uint64(), 36), Value: value}
		d.client.Produce(ctx, schedule.At(d.cfg.Topic, due, r), written.Promise())
	}
	return errors.Join(written.Err(), context.Cause(ctx))
}

// between yields n delays that are spread evenly over a range, with gap between them.
func between(n int, least, most, gap time.Duration) iter.Seq[time.Duration] {
	return func(yield func(time.Duration) bool) {
		random, began := rand.New(rand.NewPCG(1, 2)), time.Now()
		for i := range n {
			if gap > 0 {
				time.Sleep(time.Until(began.Add(time.Duration(i) * gap)))
			}
			if !yield(least + time.Duration(random.Int64N(int64(most-least)))) {
				return
			}
		}
	}
}

// delivery is when a record was due, and how much later a reader had it.
type delivery struct {
	due  time.Time
	late time.Duration
}

// stream writes requests at requestRate for a time, with delays of up to as long, and reads all.
func (d *ladder) stream(ctx context.Context, lasting time.Duration) (all []delivery, _ error) {
	n := max(1, int(lasting.Seconds()*requestRate))
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return d.ask(ctx, between(n, 0, lasting, time.Second/requestRate)) })
	tasks.Go(func() error {
		for len(all) < n {
			fetches := d.client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return err
			}
			for r := range fetches.RecordsAll() {
				due := time.Unix(0, int64(binary.BigEndian.Uint64(r.Value)))
				all = append(all, delivery{due, time.Since(due)})
			}
		}
		return nil
	})
	err := tasks.Wait()
	return all, err
}

// scheduleLateness measures how late a reader has records with delays of up to 10 s.
func scheduleLateness(name, transactions string, bound time.Duration) benchmark {
	return benchmark{name, func(ctx context.Context, l *lab) error {
		return l.withLadder(ctx, transactions, func(d *ladder) error {
			return d.watch(ctx, func(ctx context.Context, _ *parallel.Consumer) error {
				var lateness []time.Duration
				err := l.profiles.during(func() error {
					all, err := d.stream(ctx, l.span(10*time.Second))
					for _, one := range all {
						lateness = append(lateness, one.late)
					}
					return err
				})
				if err != nil {
					return err
				}
				slices.Sort(lateness)
				early, _ := slices.BinarySearch(lateness, 0)
				l.check("records that arrived early", float64(early), 0, workload.AtMost(0))
				l.check("lateness p99, ms", millis(workload.Quantile(lateness, 0.99)), 1, workload.Under(millis(bound)))
				l.note("lateness median, ms", millis(workload.Median(lateness)), 1)
				return nil
			})
		})
	}}
}

// scheduleBacklog measures a scheduler with a million requests that wait from an hour to three days.
func scheduleBacklog(ctx context.Context, l *lab) error {
	var few float64
	err := l.withLadder(ctx, "", func(d *ladder) (err error) {
		few, _, err = d.load(ctx, max(1, 10_000/l.shrink))
		return err
	})
	if err != nil {
		return err
	}
	return l.withLadder(ctx, "", func(d *ladder) error {
		requests := max(1, 1_000_000/l.shrink)
		many, cost, err := d.load(ctx, requests)
		if err != nil {
			return err
		}
		l.check("requests taken a second", float64(requests)/cost.took.Seconds(), 0, workload.AtLeast(20_000))
		l.note("CPU for each, µs", cost.cpu.Seconds()*1e6/float64(requests), 1)
		l.note("heap with ten thousand waiting, MB", few/1e6, 1)
		l.check("heap with a million / that", many/few, 2, workload.AtMost(1.5))
		return d.restart(ctx)
	})
}

// loadCost is what it took to put requests on the ladder.
type loadCost struct{ took, cpu time.Duration }

// load has a scheduler take that many requests, and returns the process's heap while they wait.
func (d *ladder) load(ctx context.Context, requests int) (heap float64, cost loadCost, _ error) {
	if err := d.ask(ctx, between(requests, time.Hour, 72*time.Hour, 0)); err != nil {
		return 0, cost, err
	}
	began, cpu := time.Now(), workload.CPU()
	err := d.watch(ctx, func(ctx context.Context, c *parallel.Consumer) error {
		err := d.profiles.during(func() error {
			return workload.Until(ctx, "the requests to be taken", func() bool { return c.Stats().Finished >= int64(requests) })
		})
		cost = loadCost{time.Since(began), workload.CPU() - cpu}
		err = errors.Join(err, sleep(ctx, d.span(3*time.Second)))
		// A request to the broker between two collections keeps one of kgo's pooled buffers alive, of up to 1 MB.
		heap = min(liveHeap(), liveHeap(), liveHeap())
		return err
	})
	return heap, cost, err
}

// restart replaces the scheduler in the midst of a stream, with a second's gap, and
// measures from the join to the last record that is not on time.
func (d *ladder) restart(ctx context.Context) error {
	var all []delivery
	var joined time.Time
	streamed := make(chan error, 1)
	err := d.watch(ctx, func(watching context.Context, _ *parallel.Consumer) error {
		go func() {
			var err error
			all, err = d.stream(ctx, d.span(6*time.Second))
			streamed <- err
		}()
		return sleep(watching, d.span(3*time.Second))
	})
	if err = errors.Join(err, sleep(ctx, d.span(time.Second))); err != nil {
		return err
	}
	err = d.watch(ctx, func(ctx context.Context, _ *parallel.Consumer) error {
		joined = time.Now()
		select {
		case err := <-streamed:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
	if err != nil {
		return err
	}
	var lateFor time.Duration
	for _, one := range all {
		if one.late >= onTime {
			lateFor = max(lateFor, one.due.Add(one.late).Sub(joined))
		}
	}
	d.check("from a restart's join to on time, s", lateFor.Seconds(), 2, workload.AtMost(2))
	return nil
}
