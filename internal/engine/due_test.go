package engine_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

const (
	// farEnd is where the log of a delayed partition ends.
	farEnd = 1000
	// dozen is more records than a share of delayedScript's buffer, each with a lane of its own.
	dozen = "abcdefghijkl"
)

// delayedScript has a fixed delay, and a share of 10 records for each partition.
func delayedScript(t *testing.T) *script {
	return newScript(t, func(cfg *Config) {
		cfg.Concurrency, cfg.MaxBufferedRecords, cfg.FetchMaxWait = 4, 20, 400*ms
		cfg.Routes, cfg.RouteOf = []engine.RouteConfig{{FixedDelay: time.Second}}, func(string) int { return 0 }
	})
}

// fetchDue is fetch for partition 0, with records that are due at a time.
func (s *script) fetchDue(keys string, due time.Duration) {
	f := engine.Fetch{TopicPartition: partition(0), End: farEnd}
	for _, key := range []byte(keys) {
		r := &kgo.Record{Offset: s.next[0], Key: []byte{key}}
		f.Entries = append(f.Entries, engine.Entry{
			Offset: r.Offset, Lane: s.cfg.Ordering.Lane([16]byte{}, r.Key, r.Offset), Record: engine.Record{Kafka: r, Due: due},
		})
		s.next[0]++
	}
	s.Fetched(s.now, f)
}

func (s *script) statsOfFirst() engine.PartitionStats { return s.Stats(s.now).Partitions[0] }

func TestAPartitionThatAwaitsItsTimeIsPausedAtOnceAndBorrowsNothing(t *testing.T) {
	for name, sorted := range map[string]bool{"sorted": true, "as fetched": false} {
		t.Run(name, func(t *testing.T) {
			s := delayedScript(t)
			if s.fetchDue(dozen, time.Minute); sorted {
				s.start(0)
			}
			if f := s.Flow(s.now); !f.Poll || !slices.Equal(f.Pause, []engine.TopicPartition{partition(0)}) {
				t.Errorf("the flow is %+v, want partition 0 paused and a poll", f)
			}
			s.wait(50 * time.Second)
			if f := s.Flow(s.now); !f.Poll || len(f.Resume) > 0 {
				t.Errorf("later the flow is %+v, want a poll without partition 0", f)
			}
			if p := s.statsOfFirst(); p.Pause != engine.NotPaused || p.NotDue != farEnd || p.Oldest.Age != 0 {
				t.Errorf("got %+v with the oldest %+v, want no pause, no age and nothing due", p, p.Oldest)
			}
		})
	}
}

func TestADelayedPartitionIsResumedBeforeItsLastRecordIsDue(t *testing.T) {
	s := delayedScript(t)
	s.fetchDue(dozen, time.Minute)
	s.start(0)
	s.Flow(s.now)
	s.Signals()
	for s.Signals()&engine.SignalFlow == 0 && s.now < time.Minute {
		s.now = s.Advance(s.now)
	}
	if f := s.Flow(s.now); len(f.Resume) != 1 || time.Minute-s.now < s.cfg.FetchMaxWait || time.Minute-s.now > time.Second {
		t.Errorf("at %v the flow is %+v, want a resume that a long poll cannot make late", s.now, f)
	}
}

func TestAPartitionThatWasCutIsResumedOnlyAtHalfOfItsShare(t *testing.T) {
	s := delayedScript(t)
	s.Flow(s.now)
	s.fetchDue("abcd", time.Hour)
	s.fetchDue("efg", 2*time.Hour)
	if s.Cut(s.now, partition(0), time.Hour) {
		t.Fatal("a partition is cut below its share")
	}
	if s.fetchDue("hijk", 3*time.Hour); !s.Cut(s.now, partition(0), 3*time.Hour) {
		t.Fatal("a full partition is not cut")
	}
	s.start(0)
	for resumes, due := range [][]int64{{0, 1, 2, 3}, {4, 5, 6}} {
		s.wait(time.Hour)
		s.commit()
		for _, offset := range due {
			s.succeed(s.start(0, offset))
		}
		if f := s.Flow(s.now); len(f.Resume) != resumes {
			t.Errorf("after offsets %v the flow is %+v, want %d resumed", due, f, resumes)
		}
	}
}

func TestWhatADelayedPartitionWasGivenBeyondItsShareLeavesOthersTheirRoom(t *testing.T) {
	s := delayedScript(t)
	s.activate(2) // it leaves its share unused
	s.commit()
	s.fetchDue(strings.Repeat(dozen, 5), time.Minute)
	s.fetch(1, "aaaaaaa")
	s.start(1, 0)
	s.start(0)
	if f := s.Flow(s.now); !f.Poll || !slices.Equal(f.Pause, []engine.TopicPartition{partition(0)}) || s.Stats(s.now).Partitions[1].Pause != engine.NotPaused {
		t.Errorf("the flow is %+v, want partition 1 to borrow", f)
	}
}

func TestRecordsCountAsNotDueUntilTheirTime(t *testing.T) {
	s := delayedScript(t)
	s.fetchDue("aab", time.Second)
	s.fetchDue("abcdefghi", time.Minute)
	s.start(0)
	s.wait(3 * time.Second)
	s.start(0, 0)
	if p := s.statsOfFirst(); p.NotDue != farEnd-3 || p.Oldest.Age != 2*time.Second {
		t.Errorf("%d are not due and the oldest is %+v, want all but 3, and an age from its time", p.NotDue, p.Oldest)
	}
	s.wait(time.Minute)
	if p := s.statsOfFirst(); p.NotDue != 0 {
		t.Errorf("%d are not due, want none", p.NotDue)
	}
}

func TestUnderAFixedDelayALaneIsParkedOnlyOnceItHoldsUpWhatIsDue(t *testing.T) {
	s := delayedScript(t)
	s.fetchDue("abcd", 2*time.Second)
	s.fetchDue(strings.Repeat("h", 30), time.Minute)
	s.start(0)
	s.Flow(s.now)
	s.wait(2 * time.Second)
	for offset := range int64(4) {
		s.succeed(s.start(0, offset))
	}
	s.start(0)
	if s.wait(10 * time.Second); s.Stats(s.now).ParkedLanes > 0 {
		t.Fatal("a lane is parked that only waits for its time")
	}
	s.wait(time.Minute)
	s.start(0, 4)
	s.start(0)
	if s.wait(2 * time.Second); s.Stats(s.now).ParkedLanes != 1 {
		t.Error("a lane that is due and fills the buffer is not parked")
	}
}

func TestAPartitionIsHeldUpAgainOnceItsNewestRecordIsDueBehindAStuckOne(t *testing.T) {
	s := newScript(t, func(cfg *Config) { cfg.MaxBufferedRecords, cfg.Ordering = 10, ordering.Partition })
	s.fetchDue("a", 0)
	s.fetchDue(dozen, time.Minute)
	s.fail(s.start(0, 0), engine.Failure{Wait: time.Hour})
	s.start(0)
	s.Flow(s.now)
	if s.wait(time.Minute); s.statsOfFirst().Pause != engine.PausedByBackpressure {
		t.Errorf("got %+v, want backpressure", s.statsOfFirst())
	}
}

func TestRetryNowDoesNotAddARecordsDelayToItsAge(t *testing.T) {
	s := delayedScript(t)
	s.fetchDue("a", time.Minute)
	s.start(0)
	s.wait(time.Minute)
	s.fail(s.start(0, 0), engine.Failure{Wait: time.Hour})
	s.wait(time.Second)
	if err := s.RetryNow(s.now, partition(0), 0); err != nil || s.statsOfFirst().Oldest.Age != time.Second {
		t.Errorf("got %v and the oldest %+v, want an age of 1s", err, s.statsOfFirst().Oldest)
	}
}
