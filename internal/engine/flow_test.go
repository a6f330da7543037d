package engine_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// fullBesideEmpty has partition 0 far above its share and partition 1 empty.
func fullBesideEmpty(t *testing.T, keys string) *script {
	s := newScript(t, func(cfg *engine.Config) { cfg.Concurrency, cfg.MaxBufferedRecords = 2, 10 })
	s.fetch(0, keys)
	if f := s.Flow(s.now); f.Poll || len(f.Pause) > 0 {
		t.Fatalf("the flow is %+v, want a wait while the full partition may have work", f)
	}
	return s
}

func (s *script) wantPauseAndPoll() {
	s.t.Helper()
	if s.Signals()&engine.SignalFlow == 0 {
		s.t.Error("the poller is not woken")
	}
	if f := s.Flow(s.now); !f.Poll || !slices.Equal(f.Pause, []engine.TopicPartition{partition(0)}) {
		s.t.Errorf("the flow is %+v, want partition 0 paused and a poll", f)
	}
}

func TestAnEmptyPartitionWaitsOnlyAMomentForABusyOne(t *testing.T) {
	s := fullBesideEmpty(t, "abcdefghijklmnopqrst")
	s.wait(100 * ms)
	s.wantPauseAndPoll()
}

func TestAnEmptyPartitionDoesNotWaitOnceAWorkerIsIdle(t *testing.T) {
	s := fullBesideEmpty(t, strings.Repeat("a", 20))
	s.start(0, 0)
	s.start(0)
	s.wantPauseAndPoll()
}

func TestAFullPartitionThatCatchesUpIsNotPaused(t *testing.T) {
	s := fullBesideEmpty(t, "abcdefghijklmnopqrst")
	for offset := range int64(16) {
		s.succeed(s.start(0, offset))
	}
	if f := s.Flow(s.now); !f.Poll || len(f.Pause) > 0 {
		t.Errorf("the flow is %+v, want a poll that keeps the prefetch", f)
	}
}

func TestOnlyVeryQuickCallsMakeATurnLonger(t *testing.T) {
	for took, want := range map[time.Duration]int{time.Microsecond / 2: 128, time.Microsecond: 1} {
		s := newScript(t, nil)
		s.fetch(0, strings.Repeat("a", 300))
		s.fetch(1, strings.Repeat("ab", 150))
		var call engine.Call
		longest, run, last := 0, 0, int32(-1)
		for range 300 {
			s.Start(s.now, &call)
			if p := call.Records[0].Partition; p != last {
				last, run = p, 0
			}
			run++
			longest = max(longest, run)
			s.now += took
			s.succeed(&call)
		}
		if longest != want {
			t.Errorf("with calls of %v the longest turn is %d records, want %d", took, longest, want)
		}
	}
}
