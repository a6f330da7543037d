package engine_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
)

// script drives one engine by hand, for what the simulation leaves open or
// reaches only now and then.
type script struct {
	*engine.Engine
	t    *testing.T
	cfg  Config
	now  time.Duration
	next map[int32]int64
}

func partition(n int32) engine.TopicPartition {
	return engine.TopicPartition{Topic: "t", Partition: n}
}

// newScript returns an engine that owns partitions 0 and 1, and has its lease.
func newScript(t *testing.T, change func(*Config)) *script {
	s := &script{t: t, next: map[int32]int64{}, cfg: Config{
		Concurrency: 100, MaxBufferedRecords: 1000, MaxBufferedBytes: 1 << 20, MaxMetadataBytes: roomyMetadata,
		CommitInterval: time.Minute, DrainTimeout: time.Second, DeadLetterTopic: "dead",
	}}
	if change != nil {
		change(&s.cfg)
	}
	s.Engine = newEngine(s.cfg)
	s.activate(0)
	s.activate(1)
	s.commit()
	return s
}

func (s *script) activate(p int32) {
	s.next[p] = 0
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(p), From: commit.Snapshot{Epoch: commit.NoEpoch}})
}

func (s *script) revokeFirst() {
	s.Revoke(s.now, []engine.TopicPartition{partition(0)}, errRevoked)
}

// fetch adds a record for each letter, with that key. "-" has none, and "!" is invalid.
func (s *script) fetch(p int32, keys string) (fetched []*kgo.Record) {
	f := engine.Fetch{TopicPartition: partition(p)}
	for _, key := range []byte(keys) {
		r := &kgo.Record{Partition: p, Offset: s.next[p], Key: []byte{key}}
		if key == '-' {
			r.Key = nil
		}
		entry := engine.Entry{Offset: r.Offset, Lane: s.cfg.Ordering.Lane([16]byte{}, r.Key, r.Offset), Record: engine.Record{Kafka: r}}
		if key == '!' {
			entry.Record.Invalid = &engine.Failure{Permanent: true}
		}
		f.Entries, fetched = append(f.Entries, entry), append(fetched, r)
		s.next[p]++
	}
	f.End = s.next[p]
	s.Fetched(s.now, f)
	return fetched
}

// fetchInOneLane is fetch under a key function that gives every key the same lane.
func (s *script) fetchInOneLane(p int32, keys string) {
	f := engine.Fetch{TopicPartition: partition(p), End: s.next[p] + int64(len(keys))}
	for _, key := range []byte(keys) {
		r := &kgo.Record{Partition: p, Offset: s.next[p], Key: []byte{key}}
		f.Entries = append(f.Entries, engine.Entry{Offset: r.Offset, Lane: 1, Record: engine.Record{Kafka: r}})
		s.next[p]++
	}
	s.Fetched(s.now, f)
}

// inheritParkedLane assigns partition 2, whose first records are all of one parked lane.
func (s *script) inheritParkedLane(records int64, notes ...commit.Note) {
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), From: commit.Snapshot{
		Finished: []commit.Range{{End: records}}, Parked: commit.Parked{Lanes: []commit.ParkedLane{{Lane: 1, Count: records}}}, Notes: notes,
	}})
}

// readParkedLane answers that lane's second read, if it has asked for one.
func (s *script) readParkedLane(records int64) {
	read, asked := s.NextRead(s.now)
	if !asked {
		return
	}
	result := engine.ReadResult{Next: records}
	for offset := read.From; offset < records; offset++ {
		result.Entries = append(result.Entries, engine.Entry{Offset: offset, Lane: 1, Record: engine.Record{Kafka: &kgo.Record{Partition: 2, Offset: offset}}})
	}
	s.ReadDone(s.now, read, result)
}

// start expects a call for those offsets of p, or no call if there are none.
func (s *script) start(p int32, want ...int64) *engine.Call {
	s.t.Helper()
	call := new(engine.Call)
	s.Start(s.now, call)
	if !slices.EqualFunc(call.Records, want, func(r *kgo.Record, offset int64) bool { return r.Partition == p && r.Offset == offset }) {
		var got [][2]int64
		for _, r := range call.Records {
			got = append(got, [2]int64{int64(r.Partition), r.Offset})
		}
		s.t.Fatalf("partitions and offsets %v start, want %v of partition %d", got, want, p)
	}
	return call
}

func (s *script) succeed(call *engine.Call) { s.Return(s.now, call, engine.Result{}) }

func (s *script) fail(call *engine.Call, f engine.Failure) {
	s.Return(s.now, call, engine.Result{Failure: &f})
}

func (s *script) wait(d time.Duration) {
	s.now += d
	s.Advance(s.now)
}

func (s *script) commit() []engine.Commit {
	s.t.Helper()
	plan, err := s.PlanCommit(s.now)
	if err != nil {
		s.t.Fatal(err)
	}
	s.Committed(s.now, plan, time.Hour)
	return plan.Commits
}

func (s *script) notices(kind engine.NoticeKind) []engine.Notice {
	return slices.DeleteFunc(s.TakeNotices(), func(n engine.Notice) bool { return n.Kind != kind })
}
