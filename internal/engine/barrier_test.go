package engine_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
)

// The abort brings back more of the lane than parked lanes may have in memory, and a refusal makes them all run again.
func TestABarriersDeadLetterFollowsAParkedLaneThatAnAbortHasPutBack(t *testing.T) {
	const records = 60
	s := newScript(t, func(c *Config) { c.Transactional, c.BatchSize, c.MaxBufferedRecords = true, 2, 20 })
	s.inheritParkedLane(records)
	barrier := engine.Record{Kafka: &kgo.Record{Partition: 2, Offset: records}, Invalid: &engine.Failure{Permanent: true}}
	s.Fetched(s.now, engine.Fetch{TopicPartition: partition(2), Entries: []engine.Entry{{Offset: records, Lane: 2, Barrier: true, Record: barrier}}, End: records + 1})
	// Reads are slower than calls.
	joinUpToTheBarrier := func() (joined []*engine.Send, written int) {
		for range records {
			for call := new(engine.Call); ; call = new(engine.Call) {
				if s.Start(s.now, call) {
					s.Return(s.now, call, engine.Result{Output: slices.Clone(call.Records)})
				}
				sends := s.TakeSends()
				if len(sends) == 0 {
					break
				}
				for _, send := range sends {
					if s.Join(s.now, send) != engine.Joined {
						continue
					}
					if joined, written = append(joined, send), written+len(send.Output); send.Dead != nil {
						return joined, written
					}
				}
			}
			s.wait(time.Second)
			s.readParkedLane(records)
		}
		t.Fatal("the barrier has no dead letter")
		return nil, 0
	}
	joined, _ := joinUpToTheBarrier()
	s.Withdraw(s.now, joined...)
	s.Refused(s.now, s.TakeSends()[0], &engine.Failure{Permanent: true})
	s.wait(time.Second)
	if _, written := joinUpToTheBarrier(); written != records {
		t.Errorf("the dead letter follows the output of %d records, want all %d", written, records)
	}
}
