package engine_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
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

func TestABatchThatIsFilledAnewBehindALimitKeepsItsPartitionsTurn(t *testing.T) {
	s := newScript(t, func(cfg *Config) {
		cfg.LatestOnly, cfg.BatchSize, cfg.BatchWait, cfg.Limits = true, 4, time.Second, []limit.Spec{{Calls: 1, Costed: true}}
	})
	fetch := func(p int32, offset int64) {
		r := engine.Record{Kafka: &kgo.Record{Partition: p, Offset: offset, Key: []byte("a")}, Charges: &[]limit.Charge{{Cost: 1}}}
		s.Fetched(s.now, engine.Fetch{TopicPartition: partition(p), End: offset + 1, Entries: []engine.Entry{{Offset: offset, Lane: 1, Record: r}}})
		s.start(p)
	}
	fetch(0, 0) // it waits in the batch, and has the limit's one call
	fetch(0, 1)
	fetch(1, 0)
	if calls := s.runFor(time.Minute); calls[0] != 1 || calls[1] != 1 {
		t.Errorf("the partitions have had the calls %v, want one each", calls)
	}
}

// The run may end before the later record has had its call.
func TestARecordPastTheGoalReplacesNoneThroughASecondReadBeforeAnyFetch(t *testing.T) {
	for _, goalFirst := range []bool{true, false} {
		h := &heir{end: 10, keys: map[int64]string{0: "a", 7: "a"}, ran: map[string]int{}}
		h.script = newScript(t, func(cfg *Config) { cfg.LatestOnly, cfg.StopAtEnd = true, true })
		if goalFirst {
			h.SetGoal(partition(2), 5)
		}
		h.inherit(2, map[string]int64{"a": 0})
		h.SetGoal(partition(2), 5)
		h.commit()
		read, _ := h.NextRead(h.now)
		if h.answer(read); h.ran["a"] != 2 {
			t.Errorf("the key has had %d calls, want one on each side of the goal", h.ran["a"])
		}
	}
}
