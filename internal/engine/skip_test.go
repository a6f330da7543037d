package engine_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

func TestARecordWithoutALaneCanBeSkippedInTheMidstOfALanesSkip(t *testing.T) {
	s := newScript(t, func(cfg *Config) { cfg.DeadLetterTopic = "" })
	f := engine.Fetch{TopicPartition: partition(0), End: 3}
	for offset := range f.End {
		f.Entries = append(f.Entries, engine.Entry{Offset: offset, Record: engine.Record{Kafka: &kgo.Record{Offset: offset}}})
	}
	f.Entries[1].Barrier, f.Entries[1].Record.Invalid = true, &engine.Failure{Permanent: true}
	s.Fetched(s.now, f)
	lane, _ := s.Skip(s.now, partition(0), 0, true)
	s.start(0)
	if _, err := s.Skip(s.now, partition(0), 1, false); err != nil {
		t.Fatal(err)
	}
	s.commit()
	s.wait(ms)
	if s.commit(); !lane.Over || lane.Count != 2 {
		t.Errorf("the lane's skip is %+v, want it over with 2 records", lane)
	}
}

func TestSkipEndsWhenTheLogChangesUnderIt(t *testing.T) {
	s := newScript(t, nil)
	s.fetch(0, "aaa")
	s.fail(s.start(0, 0), engine.Failure{Wait: time.Hour})
	skip, _ := s.Skip(s.now, partition(0), 0, true)
	s.next[0] = 1
	s.fetch(0, "aa")
	s.Acked(s.now, s.TakeSends()[0])
	s.commit()
	s.wait(ms)
	if !skip.Over || !errors.Is(skip.Err, engine.ErrNotHead) {
		t.Errorf("the skip is %+v", skip)
	}
	s.start(0, 1)
}

func TestLanesAreTheLongestOfMany(t *testing.T) {
	s := newScript(t, nil)
	const keys = "abcdefghijklmnop"
	s.fetch(0, keys)
	var calls []*engine.Call
	for offset := range int64(len(keys)) {
		calls = append(calls, s.start(0, offset))
	}
	for _, call := range slices.Backward(calls) {
		s.fail(call, engine.Failure{Wait: time.Hour})
		s.wait(ms)
	}
	got := ""
	for _, l := range s.Lanes(s.now, 3) {
		got += string(l.Key)
	}
	if got != "pon" {
		t.Errorf("the lanes are %q", got)
	}
}

func BenchmarkLanesOfAFullBufferInLongCalls(b *testing.B) {
	const n = 100_000
	e := newEngine(Config{Ordering: ordering.Unordered, Concurrency: n, MaxBufferedRecords: n, MaxBufferedBytes: 1 << 30, MaxMetadataBytes: roomyMetadata})
	e.Activate(0, engine.Assignment{TopicPartition: partition(0), From: commit.Snapshot{Epoch: commit.NoEpoch}})
	plan, _ := e.PlanCommit(0)
	e.Committed(0, plan, time.Hour)
	f := engine.Fetch{TopicPartition: partition(0), End: n}
	for offset := range int64(n) {
		f.Entries = append(f.Entries, engine.Entry{Offset: offset, Lane: ordering.Lane(offset), Record: engine.Record{Kafka: &kgo.Record{}}})
	}
	e.Fetched(0, f)
	for range n {
		if !e.Start(0, new(engine.Call)) {
			b.Fatal("a call does not start")
		}
	}
	for b.Loop() {
		e.Lanes(time.Minute, 100)
	}
}
