package engine_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

func TestStatsLookAtABoundedPartOfALargeBuffer(t *testing.T) {
	for held, want := range map[int][2]int{5000: {4999, 4999}, 100_000: {5000, 20_000}} {
		s := newScript(t, nil)
		s.fetch(0, strings.Repeat("a", held))
		p := s.Stats(s.now).Partitions[0]
		if p.Records != held || p.Oldest.Behind < want[0] || p.Oldest.Behind > want[1] {
			t.Errorf("%d records are counted with %d behind the oldest, want %d with %d to %d", p.Records, p.Oldest.Behind, held, want[0], want[1])
		}
	}
}

// A response is freed only when the records of all its partitions are copies.
func TestTheOldestFetchIsCopiedFirstInEveryPartition(t *testing.T) {
	s := newScript(t, nil)
	s.fetch(0, "a")
	original := s.fetch(1, "a")[0]
	s.wait(10 * ms)
	s.fetch(0, strings.Repeat("a", 10_000)) // more than one sweep copies
	s.wait(2 * time.Second)
	original.Key[0] = '!' // which a copy does not see
	s.start(0, 0)
	if s.start(1, 0).Records[0].Key[0] == '!' {
		t.Error("a newer fetch of one partition was copied before an older one of another")
	}
}

func TestASlowCallGetsACopyThatIsNotCopiedAgain(t *testing.T) {
	s := newScript(t, nil)
	fetched := s.fetch(0, "aaa")
	call := s.start(0, 0)
	first := call.Records[0]
	if first == fetched[0] {
		t.Error("a worker's first call keeps the fetch in memory")
	}
	s.wait(2 * time.Second)
	s.fail(call, engine.Failure{})
	s.wait(ms)
	if s.start(0, 0).Records[0] != first {
		t.Error("the record was copied again while its call held the first copy")
	}
}

func TestNothingIsFetchedOnceThePortionsHaveUsedUpTheirRoom(t *testing.T) {
	s := newScript(t, func(cfg *Config) { cfg.MaxBufferedRecords, cfg.Ordering = 100_000, ordering.Partition }) // 1 MiB holds 2,325
	s.activate(2)
	s.commit()
	s.fetch(0, strings.Repeat("a", 3000))
	s.start(0, 0)
	s.start(0)
	if f := s.Flow(s.now); !f.Poll || f.Limit != 129 || len(f.Pause) != 1 {
		t.Fatalf("the flow is %+v, want the full partition paused and a poll for a sixth of a share", f)
	}
	s.fetch(1, strings.Repeat("a", 1000)) // as when its records are far larger than the others
	s.start(1, 0)
	s.start(0)
	if f := s.Flow(s.now); f.Poll {
		t.Errorf("the flow is %+v, want no poll", f)
	}
}
