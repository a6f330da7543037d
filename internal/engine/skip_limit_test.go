package engine_test

import (
	"strings"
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

// A skip takes a filling batch apart, which gives its token to the next record in the line. At some
// sizes the completed set has room for those two, and none for the skipped record.
func TestASkipWithoutRoomLetsABatchStart(t *testing.T) {
	for size := 16; size < 70; size++ {
		s := newScript(t, func(cfg *Config) {
			cfg.BatchSize, cfg.BatchWait, cfg.MaxMetadataBytes, cfg.DeadLetterTopic = 3, time.Second, size, ""
			cfg.Limits = []limit.Spec{{Rate: 0.001, Burst: 1, Costed: true}}
		})
		f := engine.Fetch{TopicPartition: partition(0)}
		for i, key := range []byte("ab" + strings.Repeat("a", 300) + "z") {
			r := engine.Record{Kafka: &kgo.Record{Offset: int64(i), Key: []byte{key}}, Charges: &[]limit.Charge{{Cost: 1}}}
			f.Entries, f.End = append(f.Entries, engine.Entry{Offset: int64(i), Lane: s.cfg.Ordering.Lane([16]byte{}, r.Kafka.Key, 0), Record: r}), f.End+1
		}
		s.Fetched(s.now, f)
		if _, err := s.Skip(s.now, partition(0), f.End-1, false); err != nil {
			t.Fatal(err)
		}
		for rounds := 0; s.Runnable(); rounds++ {
			if rounds == 100 {
				t.Fatalf("with %d bytes of metadata, a worker looks for work again and again", size)
			}
			s.Start(s.now, new(engine.Call))
			s.Advance(s.now)
		}
	}
}
