package engine_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
)

// fetchKeys adds a record to partition 0 for each of its next offsets, with the key that key gives.
func (s *script) fetchKeys(count int, key func(offset int64) int64) {
	const p = 0
	f := engine.Fetch{TopicPartition: partition(p), End: s.next[p] + int64(count)}
	for ; s.next[p] < f.End; s.next[p]++ {
		r := &kgo.Record{Partition: p, Offset: s.next[p], Key: fmt.Append(nil, key(s.next[p]))}
		f.Entries = append(f.Entries, engine.Entry{Offset: r.Offset, Lane: s.cfg.Ordering.Lane([16]byte{}, r.Key, r.Offset), Record: engine.Record{Kafka: r}})
	}
	s.Fetched(s.now, f)
}

func ownKey(offset int64) int64 { return offset }

// startAll starts calls until no more will.
func (s *script) startAll() (calls []*engine.Call) {
	for call := new(engine.Call); s.Start(s.now, call); call = new(engine.Call) {
		calls = append(calls, call)
	}
	return calls
}

func TestACleanStopWithAFullSetRepeatsNothing(t *testing.T) {
	const records = 4000
	for _, batch := range []int{0, 10, 200} {
		for _, transactional := range []bool{false, true} {
			t.Run(fmt.Sprintf("batch=%d,transactional=%t", batch, transactional), func(t *testing.T) {
				s := newScript(t, func(c *Config) {
					c.BatchSize, c.Transactional, c.DisableBreaker = batch, transactional, true
					c.Concurrency, c.MaxBufferedRecords, c.MaxMetadataBytes = 64, 10*records, 400
				})
				random := rand.New(rand.NewPCG(1, 2))
				bad := make([]bool, records)
				for offset := range bad {
					bad[offset] = random.IntN(10) == 0
				}
				var succeeded []int64
				var running []*engine.Call
				returnOne := func() {
					i := random.IntN(len(running))
					call, result := running[i], engine.Result{Each: map[int]*engine.Failure{}}
					running = slices.Delete(running, i, i+1)
					for j, r := range call.Records {
						if bad[r.Offset] {
							result.Each[j] = &engine.Failure{Wait: 300 * ms}
						} else {
							succeeded = append(succeeded, r.Offset)
						}
					}
					s.Return(s.now, call, result)
					for _, send := range s.TakeSends() {
						if s.Join(s.now, send) != engine.Joined {
							t.Fatal("a result finds no room")
						}
						s.Acked(s.now, send)
					}
				}
				s.fetchKeys(records, ownKey)
				for range 2 * records {
					if running = append(running, s.startAll()...); len(running) > 0 {
						returnOne()
					}
					s.wait(ms)
				}
				for s.revokeFirst(); len(running) > 0; {
					returnOne()
				}
				stored, err := commit.Decode(s.commit()[0].Metadata)
				if err != nil || s.Owns(partition(0)) || len(succeeded) < records/3 || len(succeeded) > records*3/4 {
					t.Fatalf("%d records succeeded, and the error is %v; want a stop with a full set", len(succeeded), err)
				}
				tracker := commit.NewTracker(commit.Snapshot{Next: stored.Next, Finished: stored.Finished})
				if again := slices.DeleteFunc(succeeded, tracker.Has); len(again) > 0 {
					t.Errorf("%d records that succeeded would run again", len(again))
				}
			})
		}
	}
}

func TestARetryThatWouldSplitAHoleWaitsForRoomBesideAWaitingResult(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Transactional, c.MaxMetadataBytes = true, 60 }) // four bytes for the set
	s.wait(ms)
	s.fetch(0, "abc")
	s.next[0] = 100
	s.fetch(0, "def")
	for offset, wait := range []time.Duration{time.Hour, ms, time.Hour} {
		s.fail(s.start(0, int64(offset)), engine.Failure{Wait: wait})
	}
	s.succeed(s.start(0, 100))
	s.fail(s.start(0, 101), engine.Failure{Wait: time.Hour})
	s.Return(s.now, s.start(0, 102), engine.Result{Output: []*kgo.Record{{}}})
	s.wait(ms)
	s.start(0)
}

func TestAFullSetLeavesRoomForAFewMarks(t *testing.T) {
	d := newDeployed(t, 13_000, 2048, ownKey)
	d.work(func(offset int64) *engine.Failure {
		if offset%10 != 0 {
			return nil
		}
		return alwaysFails(offset)
	})
	d.wait(10 * time.Second)
	if d.handOver(); d.stored.Finished[len(d.stored.Finished)-1].End == int64(d.records) || len(d.stored.Notes) < 4 {
		t.Errorf("the commit has the notes %v, want four beside a full set", d.stored.Notes)
	}
}
