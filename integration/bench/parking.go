package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/metrics"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
)

const (
	healthyKeys = 10_000
	valueBytes  = 100
)

var errStuck = errors.New("this key is stuck")

// troubled is a topic of one partition, in which some records belong to keys that
// give trouble. Those are numbered from healthyKeys up.
type troubled struct {
	topic           *workload.Topic
	records, marked int64
}

// newTroubled writes n records. bad returns the number of a record's troubled key,
// from 0, or -1 for a healthy one. A value holds its key's number, and its own
// number within that key.
func newTroubled(ctx context.Context, l *lab, n int, bad func(i int) int) (*troubled, error) {
	topic, err := l.cluster.NewTopic(ctx, 1)
	if err != nil {
		return nil, err
	}
	t := &troubled{topic: topic, records: int64(n)}
	random, written := rand.New(rand.NewPCG(1, 2)), map[int]uint32{}
	return t, topic.Produce(ctx, func(yield func(*kgo.Record) bool) {
		for i := range n {
			key := random.IntN(healthyKeys)
			if k := bad(i); k >= 0 {
				key, t.marked = healthyKeys+k, t.marked+1
			}
			value := make([]byte, valueBytes)
			binary.BigEndian.PutUint32(value, uint32(key))
			binary.BigEndian.PutUint32(value[4:], written[key])
			written[key]++
			if !yield(&kgo.Record{Key: []byte(strconv.Itoa(key)), Value: value}) {
				return
			}
		}
	})
}

// tally checks each key's order, and counts and times the healthy records.
type tally struct {
	next                    [2 * healthyKeys]atomic.Uint32
	healthy, marked, misses atomic.Int64
	began, first, last      atomic.Int64 // Unix nanoseconds: any call; the first and last healthy one
}

func isMarked(r *kgo.Record) bool { return binary.BigEndian.Uint32(r.Value) >= healthyKeys }

func (t *tally) begin() {
	if t.began.Load() == 0 {
		t.began.CompareAndSwap(0, time.Now().UnixNano())
	}
}

func (t *tally) done(r *kgo.Record, of *troubled) {
	number := binary.BigEndian.Uint32(r.Value[4:])
	if t.next[binary.BigEndian.Uint32(r.Value)].Swap(number+1) != number {
		t.misses.Add(1)
	}
	if isMarked(r) {
		t.marked.Add(1)
		return
	}
	n := t.healthy.Add(1)
	if n == 1 {
		t.first.Store(time.Now().UnixNano())
	}
	if n == of.records-of.marked {
		t.last.Store(time.Now().UnixNano())
	}
}

// stuckRun is the figures of one run over a troubled topic.
type stuckRun struct {
	healthy       int64
	rate, heap    float64 // healthy records a second; most growth, in bytes
	cpu           float64 // nanoseconds for each healthy record
	metadataBytes int
	logsFetched   float64
}

// run works the topic with a handler that takes work. If stuck, the troubled keys
// fail until every healthy record is finished; and with mend they then catch up.
func (t *troubled) run(ctx context.Context, l *lab, work time.Duration, stuck, mend bool) (r stuckRun, err error) {
	var counts tally
	var failing atomic.Bool
	var polled fetchedBytes
	failing.Store(stuck)
	job := l.job(t.topic, workload.Spec{})
	cfg := job.Config(nil)
	cfg.Logger = slog.New(slog.DiscardHandler)
	cfg.Handler = func(_ context.Context, record *kgo.Record) error {
		if counts.begin(); isMarked(record) {
			if failing.Load() {
				return errStuck
			}
		} else if work > 0 {
			time.Sleep(work)
		}
		counts.done(record, t)
		return nil
	}
	before, cpu := liveHeap(), workload.CPU()
	observe := func(ctx context.Context, c *parallel.Consumer) error {
		for counts.last.Load() == 0 {
			r.heap = max(r.heap, lastLiveHeap()-before)
			if err := sleep(ctx, 20*time.Millisecond); err != nil {
				return fmt.Errorf("%d of %d healthy records finished: %w", counts.healthy.Load(), t.records-t.marked, err)
			}
		}
		r.healthy = counts.healthy.Load()
		r.cpu = float64(workload.CPU()-cpu) / float64(r.healthy)
		r.rate = float64(r.healthy) / time.Duration(counts.last.Load()-counts.began.Load()).Seconds()
		r.heap = max(r.heap, liveHeap()-before)
		if err := sleep(ctx, l.span(1200*time.Millisecond)); err != nil { // for a commit of that state
			return err
		}
		r.metadataBytes = c.Stats().Partitions[0].MetadataBytes
		if failing.Store(!mend); !mend {
			return nil
		}
		err := workload.Until(ctx, "the stuck keys to catch up", func() bool { return counts.marked.Load() == t.marked })
		r.logsFetched = float64(polled.Load()+c.Stats().RereadBytes) / float64(t.topic.Bytes())
		return err
	}
	err = l.profiles.during(func() error { return watch(ctx, job, cfg, observe, kgo.WithHooks(&polled)) })
	if err == nil && counts.misses.Load() > 0 {
		err = fmt.Errorf("%d records ran out of order or twice", counts.misses.Load())
	}
	return r, err
}

// stuckKeys measures W8: that many keys have 5% of a partition, and fail throughout.
func stuckKeys(name string, keys int, logs float64) benchmark {
	return benchmark{name, func(ctx context.Context, l *lab) error {
		t, err := newTroubled(ctx, l, 1_000_000/l.shrink, func(i int) int {
			if i%20 != 0 {
				return -1
			}
			return i / 20 % keys
		})
		if err != nil {
			return err
		}
		const work = 100 * time.Microsecond
		calm, err := t.run(ctx, l, work, false, true)
		if err != nil {
			return err
		}
		stuck, err := t.run(ctx, l, work, true, true)
		if err != nil {
			return err
		}
		l.check("healthy records finished, % of all", 100*float64(stuck.healthy)/float64(t.records-t.marked), 1, workload.AtLeast(100))
		l.check("their rate / rate with no trouble", stuck.rate/calm.rate, 2, workload.AtLeast(0.9))
		l.check("heap / heap with no trouble", stuck.heap/max(1, calm.heap), 2, workload.AtMost(2))
		l.check("bytes fetched in all / bytes in the log", stuck.logsFetched, 2, workload.AtMost(logs))
		return nil
	}}
}

// parkedGrowth measures what a hundredfold backlog of a stuck key costs the healthy ones.
func parkedGrowth(ctx context.Context, l *lab) error {
	var runs [2]stuckRun
	for i, oneIn := range []int{400, 4} {
		t, err := newTroubled(ctx, l, 2_000_000/l.shrink, func(i int) int { return -(i % oneIn) })
		if err != nil {
			return err
		}
		if runs[i], err = t.run(ctx, l, 0, true, false); err != nil {
			return err
		}
		l.note(fmt.Sprintf("%d parked: heap growth, MiB", t.marked), runs[i].heap/(1<<20), 1)
	}
	small, large := runs[0], runs[1]
	l.check("x100 parked: commit size / before", float64(large.metadataBytes)/float64(max(1, small.metadataBytes)), 2, workload.AtMost(1.5))
	l.check("x100 parked: CPU a healthy record / before", large.cpu/max(1, small.cpu), 2, workload.AtMost(1.5))
	l.check("x100 parked: heap / before", large.heap/max(1, small.heap), 2, workload.AtMost(1.5))
	return nil
}

// burst measures W9: a burst on one key, at 5 ms a record, with healthy records behind it.
// The key runs at that pace until those are finished, and then at once.
func burst(ctx context.Context, l *lab) error {
	n := 200_000 / l.shrink
	t, err := newTroubled(ctx, l, 2*n, func(i int) int { return -(i / n) })
	if err != nil {
		return err
	}
	var counts tally
	job := l.job(t.topic, workload.Spec{})
	cfg := job.Config(nil)
	cfg.Handler = func(_ context.Context, r *kgo.Record) error {
		if counts.begin(); isMarked(r) && counts.last.Load() == 0 {
			time.Sleep(5 * time.Millisecond)
		}
		counts.done(r, t)
		return nil
	}
	return watch(ctx, job, cfg, func(ctx context.Context, c *parallel.Consumer) error {
		if err := workload.Until(ctx, "the burst to end", func() bool { return c.Stats().Finished == t.records }); err != nil {
			return err
		}
		if n := counts.misses.Load(); n > 0 {
			return fmt.Errorf("%d records ran out of order or twice", n)
		}
		l.check("time to the first healthy record, s", time.Duration(counts.first.Load()-counts.began.Load()).Seconds(), 2, workload.AtMost(2))
		l.check("bytes read again / bytes of the burst", float64(c.Stats().RereadBytes)/float64(t.topic.Bytes()/2), 2, workload.AtMost(1.5))
		return nil
	})
}

// lastLiveHeap is what the last garbage collection found reachable. Unlike liveHeap
// it does not disturb a timed run.
func lastLiveHeap() float64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}
