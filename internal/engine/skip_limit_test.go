package engine_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/ordering"
)

// The commit that renews the lease lets both the skip and the workers go on, and a
// worker may come first.
func TestASkippedRecordDoesNotStartFromALimitsLine(t *testing.T) {
	s := newScript(t, func(cfg *Config) {
		cfg.DeadLetterTopic, cfg.Limits = "", []limit.Spec{{Rate: 1, Burst: 1, Keyed: true}}
	})
	f := engine.Fetch{TopicPartition: partition(0), End: 2}
	for offset := range int64(2) {
		record := engine.Record{Kafka: &kgo.Record{Offset: offset}, Charges: &[]limit.Charge{{Key: "tenant", Cost: 1}}}
		f.Entries = append(f.Entries, engine.Entry{Offset: offset, Lane: ordering.Lane(offset + 1), Record: record})
	}
	s.Fetched(s.now, f)
	s.succeed(s.start(0, 0))
	s.start(0)

	s.wait(time.Hour) // the lease ends
	skip, err := s.Skip(s.now, partition(0), 1, false)
	if err != nil {
		t.Fatal(err)
	}
	s.commit()
	s.start(0)
	s.wait(0)
	if s.commit(); !skip.Over || skip.Err != nil {
		t.Errorf("the skip is %+v, want it committed", skip)
	}
}
