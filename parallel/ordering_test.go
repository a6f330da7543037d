package parallel_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

func TestEachModeRunsEveryLaneAtOnceAndInOrder(t *testing.T) {
	t.Parallel()
	lastDigit := func(r *kgo.Record) []byte { return r.Value[len(r.Value)-1:] }
	for name, c := range map[string]struct {
		cfg   parallel.Config
		lane  history.LaneFunc
		lanes int32
	}{
		"key":       {parallel.Config{}, history.ByKey, 2 * 7},
		"partition": {parallel.Config{Ordering: ordering.Partition}, history.ByPartition, 2},
		"unordered": {parallel.Config{Ordering: ordering.Unordered}, history.Unordered, 200},
		"KeyFunc":   {parallel.Config{KeyFunc: lastDigit}, func(r *kgo.Record) string { return string(lastDigit(r)) }, 2 * 10},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k, rec := newCluster(t, 2), history.NewRecorder(c.lane)
			records := slices.Concat(keyed(0, 100, 7), keyed(1, 100, 7))
			k.produce(records...)
			rec.Expect(records...)

			// Nothing returns until each lane has a call, so lanes that share a queue hang.
			var calls atomic.Int32
			together := make(chan struct{})
			c.cfg.Concurrency, c.cfg.Backoff = 256, func(int, error) time.Duration { return time.Millisecond }
			c.cfg.Handler = rec.Wrap("a", func(ctx context.Context, r *kgo.Record) error {
				if calls.Add(1) == c.lanes {
					close(together)
				}
				select {
				case <-together:
				case <-t.Context().Done():
				}
				time.Sleep(time.Duration(r.Offset%3) * time.Millisecond)
				if r.Offset%9 == 0 && parallel.Attempt(ctx) == 1 {
					return errors.New("once more")
				}
				return nil
			})
			m := k.start(c.cfg)
			m.awaitFinished(200)
			must(t, m.stop())
			must(t, rec.History().Check().Err())
		})
	}
}

func TestEqualKeyBytesShareALaneAndSoDoNullAndEmptyKeys(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 1)
	for _, key := range [][]byte{nil, {0xff, 0xfe}, {0xff, 0xfd}, {0}, []byte("a"), []byte("A"), {}, {0xff, 0xfe}, nil, []byte("a")} {
		k.produce(&kgo.Record{Key: key})
	}
	p := newPuppet(t, holdAll)
	m := k.start(parallel.Config{Handler: p.handle})
	m.awaitStats("six lanes to run", func(s parallel.Stats) bool { return s.Waiting.Lane == 4 && len(p.offsetsOn(0)) == 6 })
	ran := offsetsIn(0, 6)
	p.wantRan(0, ran...)
	for _, step := range [][2]int64{{0, 6}, {6, 8}, {1, 7}, {4, 9}} {
		p.await(0, step[0]).finish()
		ran = append(ran, step[1])
		eventually(t, "the lane's next record", func() bool { return len(p.offsetsOn(0)) >= len(ran) })
		p.wantRan(0, ran...)
	}
}

func TestPartitionsTakeTurnsAndRunTheirOldestRecordFirst(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 3)
	k.produce(slices.Concat(keyed(0, 20, 3), keyed(1, 20, 20), keyed(2, 20, 1))...)
	calls := make(chan *kgo.Record, 60)
	m := k.startPaused(parallel.Config{Concurrency: 1, Handler: func(_ context.Context, r *kgo.Record) error {
		calls <- r
		time.Sleep(100 * time.Microsecond) // quicker calls come in streaks
		return nil
	}})
	m.awaitStats("all records to be buffered", func(s parallel.Stats) bool { return s.BufferedRecords == 60 })
	m.Resume()
	for i := range int64(60) {
		if r := receive(t, "a call", calls); r.Offset != i/3 {
			t.Fatalf("call %d is for offset %d of partition %d, want offset %d", i, r.Offset, r.Partition, i/3)
		}
	}
}

// unreadableKey is a KeyFunc that panics for the record at offset 3.
func unreadableKey(r *kgo.Record) []byte {
	if r.Offset == 3 {
		panic("no customer id")
	}
	return r.Key
}

func TestARecordWhoseKeyFuncPanicsHoldsItsPartition(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 2)
	k.produce(slices.Concat(keyed(0, 8, 8), keyed(1, 3, 3))...)
	p := newPuppet(t, holdNone)
	m := k.start(parallel.Config{KeyFunc: unreadableKey, Handler: p.handle})
	m.awaitLine("offset=3", "KeyFunc", "no customer id")
	k.awaitCommit(1, 3)
	if oldest := m.partition(0).Oldest; oldest == nil || oldest.Offset != 3 || oldest.State != "failed" {
		t.Errorf("the oldest record is %+v, want offset 3, failed", oldest)
	}
	must(t, m.stop())
	p.wantRan(0, 0, 1, 2)
	k.wantCommit(0, 3)
}

func TestARecordWhoseKeyFuncPanicsIsDeadLetteredBetweenItsNeighbours(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 1)
	must(t, k.CreateTopic("dead", 1, nil))
	k.produce(keyed(0, 8, 8)...)
	p := newPuppet(t, holdOffsets(1))
	var keys atomic.Int32
	m := k.start(parallel.Config{
		DeadLetterTopic: "dead",
		KeyFunc: func(r *kgo.Record) []byte {
			keys.Add(1)
			return unreadableKey(r)
		},
		Handler: func(ctx context.Context, r *kgo.Record) error {
			if dead := k.PartitionInfo("dead", 0).HighWatermark; (dead == 1) != (r.Offset > 3) {
				t.Errorf("offset %d began with %d dead letters written", r.Offset, dead)
			}
			return p.handle(ctx, r)
		},
	})
	p.await(0, 1).verdict <- errors.New("once more")
	again := p.await(0, 1)
	m.awaitFinished(2)
	p.wantRan(0, 0, 1, 1, 2)
	again.finish()
	k.awaitCommit(0, 8)
	p.wantRan(0, 0, 1, 1, 2, 4, 5, 6, 7)
	if keys.Load() != 8 {
		t.Errorf("KeyFunc ran %d times, want once for each of the 8 records", keys.Load())
	}
}

func TestKeylessRecordsThatStarveTheWorkersAreLoggedOnce(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cfg   parallel.Config
		key   []byte
		lines int
	}{
		"keyless":           {lines: 1},
		"one hot key":       {key: []byte("k")},
		"partition order":   {cfg: parallel.Config{Ordering: ordering.Partition}},
		"unordered":         {cfg: parallel.Config{Ordering: ordering.Unordered}},
		"keys from KeyFunc": {cfg: parallel.Config{KeyFunc: func(r *kgo.Record) []byte { return r.Value[:1] }}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newCluster(t, 2)
			records := slices.Concat(keyed(0, 200, 1), keyed(1, 200, 1))
			for _, r := range records {
				r.Key = c.key
			}
			k.produce(records...)
			c.cfg.Handler = func(context.Context, *kgo.Record) error {
				time.Sleep(100 * time.Microsecond)
				return nil
			}
			m := k.start(c.cfg)
			m.awaitFinished(400)
			must(t, m.stop())
			if got := strings.Count(m.logs.String(), "Unordered"); got != c.lines {
				t.Errorf("%d log lines name Unordered, want %d", got, c.lines)
			}
		})
	}
}
