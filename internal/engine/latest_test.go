package engine_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
)

// If the lane were parked later, a record that had finished behind its head would fail the next owner's audit.
func TestALaneThatCanBeParkedFinishesReplacedRecordsInOrder(t *testing.T) {
	s := newScript(t, func(cfg *Config) { cfg.LatestOnly, cfg.KeyFunc, cfg.BatchSize = true, true, 4 })
	f := engine.Fetch{TopicPartition: partition(0), End: 3}
	for i, key := range []string{"a", "b", "b"} {
		r := &kgo.Record{Offset: int64(i), Key: []byte(key)}
		f.Entries = append(f.Entries, engine.Entry{Offset: r.Offset, Lane: 1, Record: engine.Record{Kafka: r}})
	}
	s.Fetched(s.now, f)
	head := s.start(0, 0)
	if finished := finishedIn(t, s.commit()[0]); len(finished) > 0 {
		t.Errorf("%v is finished behind a head that is still running", finished)
	}
	s.succeed(head)
	s.start(0, 2)
}
