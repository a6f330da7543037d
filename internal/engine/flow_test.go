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
	s := newScript(t, func(cfg *Config) { cfg.Concurrency, cfg.MaxBufferedRecords = 2, 10 })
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

func TestOnlyAnIdlePartitionWaitsLongerAndOnlyOnceForOneThatRunsOutSoon(t *testing.T) {
	for name, c := range map[string]struct {
		idleFor  time.Duration
		finished int64
		longer   bool
	}{"idle": {time.Second, 80, true}, "lively": {100 * ms, 80, false}, "idle, beside a backlog that lasts": {time.Second, 5, false}} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, func(cfg *Config) { cfg.Concurrency, cfg.MaxBufferedRecords, cfg.FetchMaxWait = 2, 10, 400*ms })
			s.wait(time.Minute)
			s.fetch(1, "a")
			s.succeed(s.start(1, 0))
			s.Flow(s.now)
			s.wait(c.idleFor)
			s.fetch(0, strings.Repeat("abcdefghij", 10))
			s.Flow(s.now)
			for offset := range c.finished {
				s.succeed(s.start(0, offset))
			}
			if s.wait(100 * ms); c.longer {
				if f := s.Flow(s.now); f.Poll {
					t.Fatalf("the flow is %+v, want a wait", f)
				}
				s.Signals()
				s.wait(500 * ms)
			}
			s.wantPauseAndPoll()
		})
	}
}
