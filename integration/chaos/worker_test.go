//go:build integration

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// A record's value says what its handler does.
const (
	quick    = "quick"    // takes 5 ms
	slow     = "slow"     // takes 500 ms
	flaky    = "flaky"    // fails twice
	poisoned = "poisoned" // fails for good
	unserved = "unserved" // fails while spec.BrokenFile exists
	hopeless = "hopeless" // fails until an operator skips it

	// The handler breaks a promise for these, to test the judge.
	plantedLoss    = "planted loss"
	plantedRepeat  = "planted repeat"
	plantedReorder = "planted reorder"
)

const hotKey, stuckKey = "hot", "stuck"

// epochHeader gives the leader epoch of an output's input.
const epochHeader = "input-epoch"

// A load gives the next record of a partition.
type load func(*rand.Rand) (key, value string)

func quickLoad(r *rand.Rand) (key, value string) {
	if r.IntN(3) == 0 {
		return hotKey, quick
	}
	return fmt.Sprint("key-", r.IntN(50)), quick
}

func mixedLoad(r *rand.Rand) (key, value string) {
	key, value = quickLoad(r)
	switch percent := r.IntN(100); {
	case percent < 2:
		value = slow
	case percent < 4:
		value = flaky
	case percent < 5:
		value = poisoned
	}
	return key, value
}

// cleanLoad makes no dead letters, which do not name their input's leader epoch.
func cleanLoad(r *rand.Rand) (key, value string) {
	if key, value = mixedLoad(r); value == poisoned {
		return stuckKey, quick
	}
	return key, value
}

// overSession is long enough for the coordinator to expel a silent member.
const overSession = session + 2*time.Second

// worker is a member's handler.
type worker struct {
	spec
	calls    atomic.Int64
	hold     atomic.Pointer[hold]
	deferred atomic.Pointer[kgo.Record] // by plantedReorder
}

// hold keeps the calls that it picks from returning.
type hold struct {
	gate
	picks func(*kgo.Record) bool
	held  atomic.Int32
}

func (w *worker) handle(ctx context.Context, r *kgo.Record) error {
	switch string(r.Value) {
	case plantedLoss:
		return nil
	case plantedRepeat:
		return errors.Join(w.call(ctx, r), w.call(ctx, r))
	case plantedReorder:
		if first := w.deferred.Swap(r); first != nil {
			return errors.Join(w.call(ctx, r), w.call(ctx, first))
		}
		return nil
	}
	return w.call(ctx, r)
}

func (w *worker) call(ctx context.Context, r *kgo.Record) error {
	id, slot := w.calls.Add(1), w.slot(r.Topic, r.Partition)
	report(event{Kind: started, Call: id, Partition: slot, Offset: r.Offset, Epoch: r.LeaderEpoch, Key: string(r.Key)})
	err := w.work(ctx, r)
	report(event{Kind: ended, Call: id, Partition: slot, Offset: r.Offset, Key: string(r.Key), Finished: err == nil || parallel.IsPermanent(err)})
	return err
}

func (w *worker) work(ctx context.Context, r *kgo.Record) error {
	if w.Transactional { // first, so that failed attempts have output to drop
		out := &kgo.Record{Topic: w.Output, Key: r.Key, Headers: []kgo.RecordHeader{
			{Key: parallel.HeaderTopic, Value: []byte(r.Topic)},
			{Key: parallel.HeaderPartition, Value: strconv.AppendInt(nil, int64(r.Partition), 10)},
			{Key: parallel.HeaderOffset, Value: strconv.AppendInt(nil, r.Offset, 10)},
			{Key: epochHeader, Value: strconv.AppendInt(nil, int64(r.LeaderEpoch), 10)},
		}}
		if err := parallel.Emit(ctx, out); err != nil {
			return err
		}
	}
	if h := w.hold.Load(); h != nil && h.picks(r) {
		h.held.Add(1)
		if err := h.pass(ctx); err != nil {
			return err
		}
	}

	value, takes := string(r.Value), 5*time.Millisecond
	if value == slow {
		takes = 500 * time.Millisecond
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(takes):
	}
	switch {
	case string(r.Key) == stuckKey && r.Partition%2 == 0 && w.broken():
		return errStuck
	case value == unserved && w.broken():
		return errors.New("dead tenant")
	case value == flaky && parallel.Attempt(ctx) <= 2:
		return errors.New("flaky record")
	case value == hopeless:
		return errHopeless
	case value == poisoned:
		return parallel.Permanent(errors.New("poisoned record"))
	}
	return nil
}

var errStuck, errHopeless = errors.New("stuck key"), errors.New("hopeless record")

func (w *worker) broken() bool {
	_, err := os.Stat(w.BrokenFile)
	return err == nil
}

// backoff is about the default, but does not grow past half a second, so that a
// mended key goes on soon.
func backoff(attempt int, _ error) time.Duration {
	return time.Duration(min(attempt, 5)) * 100 * time.Millisecond
}

// holdWorkers blocks every worker, with records queued behind them, and lets
// them go a session later. Only the lease then keeps those from starting.
func (w *worker) holdWorkers(c *parallel.Consumer) {
	h := w.newHold(func(*kgo.Record) bool { return true })
	defer h.open()
	until(func() bool { return h.held.Load() >= concurrency && c.Stats().Waiting.Worker > 0 })
	report(event{Kind: holding})
	time.Sleep(overSession)
}

// holdDrain blocks one call of each partition, until a drain has lasted longer
// than a session.
func (w *worker) holdDrain(c *parallel.Consumer) {
	var taken sync.Map
	h := w.newHold(func(r *kgo.Record) bool {
		_, again := taken.LoadOrStore(r.Partition, true)
		return !again
	})
	defer h.open()
	until(func() bool { return int(h.held.Load()) >= len(c.Stats().Partitions) })
	report(event{Kind: holding})
	until(func() bool {
		return slices.ContainsFunc(c.Stats().Partitions, func(p parallel.PartitionStats) bool { return p.Draining })
	})
	time.Sleep(overSession)
}

func (w *worker) newHold(picks func(*kgo.Record) bool) *hold {
	h := &hold{picks: picks}
	h.shut()
	w.hold.Store(h)
	return h
}

func until(done func() bool) {
	for !done() {
		time.Sleep(10 * time.Millisecond)
	}
}
