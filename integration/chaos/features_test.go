//go:build integration

package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// This file has the scenarios of routes, LatestOnly and an operator's actions, with
// what a member does for them.

func routed(g *group) {
	g.Input, g.Routed = g.client.NewTopic(partitions/2, nil), g.client.NewTopic(partitions/2, nil)
}

func latestOnly(g *group) { g.LatestOnly, g.MaxBufferedRecords = true, smallBuffer }

func operated(g *group) { g.Operated, g.MaxBufferedRecords = true, smallBuffer }

func (w *worker) withFeatures(cfg parallel.Config) parallel.Config {
	if cfg.LatestOnly, cfg.TenantHeader = w.LatestOnly, w.TenantHeader; w.Routed == "" {
		return cfg
	}
	route := func(topic string) parallel.Route {
		return parallel.Route{Topics: []string{topic}, Backoff: backoff, DeadLetterTopic: w.Output, Handler: func(ctx context.Context, r *kgo.Record) error {
			if r.Topic != topic {
				return nil // the judge misses its call
			}
			return w.handle(ctx, r)
		}}
	}
	wide, narrow := route(w.Input), route(w.Routed)
	wide.Weight, narrow.Ordering, narrow.Concurrency = 3, ordering.Partition, 2
	cfg.Routes, cfg.Topics, cfg.Handler, cfg.Backoff, cfg.DeadLetterTopic = []parallel.Route{wide, narrow}, nil, nil, nil, ""
	return cfg
}

// afterBurst gives one key more updates than the buffer holds, right before the fault.
func afterBurst(inject func(*group, int)) func(*group, int) {
	return func(g *group, round int) {
		g.write(stuckBacklog, hotKey)
		inject(g, round)
	}
}

// allButLasts marks the records that a later one of their key follows. Each partition
// of records is in order.
func allButLasts(records []history.Record) map[history.Record]bool {
	followed, last := map[history.Record]bool{}, map[history.Record]history.Record{}
	for _, r := range records {
		key := history.Record{Partition: r.Partition, Lane: r.Lane}
		if earlier, ok := last[key]; ok {
			followed[earlier] = true
		}
		last[key] = r
	}
	return followed
}

func uncalled(h history.History) int {
	called := map[history.Record]bool{}
	for _, call := range h.Calls {
		called[call.Record] = true
	}
	return len(h.Records) - len(called)
}

func recordsWereReplaced(g *group, v verdict) {
	if want := stuckBacklog * partitions; v.uncalled < want {
		g.t.Errorf("%d records were replaced, want at least the %d of one burst", v.uncalled, want)
	}
}

func hopelessLoad(r *rand.Rand) (key, value string) {
	if key, value = mixedLoad(r); r.IntN(50) == 0 {
		return key, hopeless
	}
	return key, value
}

const (
	// skipBacklog is how many records a stuck lane gets. Their dead letters go one by one.
	skipBacklog = 150
	// skipAfter is how long the operator leaves a stuck lane, so that it is parked first.
	skipAfter = 2 * time.Second
)

// whileSkipping injects a fault while stuck lanes are being skipped, and waits until
// nothing is left of those.
func whileSkipping(inject func(*group, int)) func(*group, int) {
	return func(g *group, round int) {
		g.breakKey(skipBacklog)
		time.Sleep(skipAfter + rand.N(time.Second))
		inject(g, round)
		g.awaitCommitted(g.write(1, hotKey))
		g.mendKey()
	}
}

func lanesWereParked(g *group, _ verdict) {
	if !slices.ContainsFunc(g.all, func(p *process) bool { return len(p.find(time.Time{}, parked)) > 0 }) {
		g.t.Error("no lane was parked, so none was skipped from the log")
	}
}

// isSkipped reports whether nothing but a skip can finish r.
func (g *group) isSkipped(r *kgo.Record) bool {
	return g.Operated && (string(r.Value) == hopeless || string(r.Key) == stuckKey && r.Partition%2 == 0)
}

// operate is a restless operator. It retries every failing record and skips those that
// cannot succeed. Meanwhile it pauses partitions and changes the number of workers.
func (w *worker) operate(ctx context.Context, c *parallel.Consumer) {
	act := func(err error) {
		if err != nil && ctx.Err() == nil && !errors.Is(err, parallel.ErrNotHead) && !errors.Is(err, parallel.ErrNotOwned) {
			panic(err)
		}
	}
	for ctx.Err() == nil {
		paused := parallel.Partitions{w.Input: {rand.Int32N(partitions)}}
		c.PausePartitions(paused)
		act(c.SetConcurrency(2 + rand.IntN(concurrency)))
		for _, l := range c.Lanes(100) {
			switch {
			case l.LastError == errHopeless.Error() && l.Attempts > 1:
				go func() { act(c.Skip(ctx, l.Position)) }()
			case l.LastError == errStuck.Error() && time.Since(l.Since) > skipAfter:
				go func() { act(c.SkipLane(ctx, l.Position)) }()
			default:
				act(c.RetryNow(l.Position))
			}
		}
		time.Sleep(100 * time.Millisecond)
		c.ResumePartitions(paused)
	}
}
