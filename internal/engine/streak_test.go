package engine_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/ordering"
)

// onStreak returns a call for offset 1 of partition 0 that has come with a streak,
// because the call for offset 0 was quick.
func onStreak(t *testing.T, change func(*Config)) (*script, *engine.Call) {
	s := newScript(t, func(cfg *Config) {
		if cfg.QuickCall = time.Microsecond; change != nil {
			change(cfg)
		}
	})
	s.fetch(0, strings.Repeat("abcdefghij", 10))
	call := s.start(0, 0)
	s.now += 100
	s.succeed(call)
	return s, s.start(0, 1)
}

func TestAStreakThatStandsStillIsTakenBack(t *testing.T) {
	s, call := onStreak(t, nil)
	if call.Next(s.now); !call.Next(s.now) || call.Records[0].Offset != 3 {
		t.Fatalf("the streak is at offset %d, want 3", call.Records[0].Offset)
	}
	s.start(0)
	if s.now = s.Advance(s.now); s.now > ms {
		t.Fatalf("the engine is next woken at %v", s.now)
	}
	s.Advance(s.now)
	if got := s.commit()[0].Offset; got != 3 {
		t.Errorf("the commit is %d, want all before the slow record", got)
	}
	next := s.start(0, 4)
	if call.Next(0) || next.HasNext() {
		t.Error("the streak goes on, or another forms although calls are slow")
	}
	s.fail(call, engine.Failure{})
	s.wait(0)
	s.start(0, 3)
}

func TestWhateverStopsCallsEndsAStreak(t *testing.T) {
	for name, stop := range map[string]func(*script){
		"a pause":                func(s *script) { s.PauseAll(s.now, true) },
		"a pause of a partition": func(s *script) { s.Pause(s.now, partition(0), true) },
		"a revoke":               (*script).revokeFirst,
		"a loss":                 func(s *script) { s.Lose(s.now, errLost) },
		"lower concurrency":      func(s *script) { s.SetConcurrency(1) },
		"a frozen process":       func(s *script) { s.now += time.Hour },
		"a skip":                 func(s *script) { _, _ = s.Skip(s.now, partition(0), 2, false) },
		"an overloaded downstream": func(s *script) {
			s.fetch(1, "a")
			s.fail(s.start(1, 0), engine.Failure{Free: true, Overloaded: true})
		},
		"being shut out": func(s *script) {
			plan, _ := s.PlanCommit(s.now)
			plan.Commits[0].Err = engine.ErrShutOut
			s.Committed(s.now, plan, time.Hour)
		},
	} {
		s, call := onStreak(t, nil)
		if !call.Next(s.now) {
			t.Fatal("there is no streak")
		}
		if stop(s); call.Next(s.now) {
			t.Errorf("a streak goes on after %s", name)
		}
	}
}

func TestNoStreakFormsWhereEachStartIsAskedAbout(t *testing.T) {
	for name, change := range map[string]func(*Config){
		"a limiter":    func(cfg *Config) { cfg.TakeToken = func(time.Duration) (bool, time.Duration) { return true, 0 } },
		"a limit":      func(cfg *Config) { cfg.Limits = []limit.Spec{{Name: "calls", Calls: 5}} },
		"transactions": func(cfg *Config) { cfg.Transactional = true },
		"slow calls":   func(cfg *Config) { cfg.QuickCall = 100 },
	} {
		if _, call := onStreak(t, change); call.HasNext() {
			t.Errorf("a streak forms with %s", name)
		}
	}
}

func TestStreaksThatEachEndInAFailureDoNotOpenTheBreaker(t *testing.T) {
	s, call := onStreak(t, func(cfg *Config) { cfg.Ordering = ordering.Unordered })
	for offset := int64(3); offset < 95; offset += 2 {
		call.Next(s.now)
		s.fail(call, engine.Failure{Wait: time.Hour})
		s.AllowStreaks()
		call = s.start(0, offset)
	}
	if got := s.notices(engine.BreakerOpened); len(got) > 0 {
		t.Error("the breaker opens although every other record succeeds")
	}
}

func TestAStreakGivesBackItsRoomInTheCompletedSet(t *testing.T) {
	s := newScript(t, func(cfg *Config) { cfg.MaxMetadataBytes = 55 }) // three bytes for the set
	s.fetch(0, "aaaaaaaaaa")
	s.AllowStreaks()
	call := s.start(0, 0)
	if !call.HasNext() {
		t.Fatal("the call has no streak")
	}
	s.fail(call, engine.Failure{Wait: time.Hour})
	s.next[0] = 100
	s.fetch(0, "b")
	s.start(0, 100)
}

// goOn takes a call through so many more records of its streak.
func (s *script) goOn(call *engine.Call, records int) {
	s.t.Helper()
	for range records {
		if !call.Next(s.now) {
			s.t.Fatalf("the streak ends at offset %d", call.Records[0].Offset)
		}
	}
}

func TestAStartTakesBackAStreakThatStandsStill(t *testing.T) {
	s, _ := onStreak(t, nil)
	s.now += ms
	s.start(0, 2)
}

func TestEachRecordOfAStreakHasItsOwnQueueTime(t *testing.T) {
	s, call := onStreak(t, nil)
	s.succeed(call)
	s.now += 30 * time.Microsecond
	s.fetch(1, "a")
	s.now += 20 * time.Microsecond
	s.fetch(1, "bcd")
	s.AllowStreaks()
	s.start(0, 2)
	call = s.start(1, 0)
	s.now += 7 * time.Microsecond
	if s.goOn(call, 1); call.Queued != 7*time.Microsecond {
		t.Errorf("the record has queued for %v, want the 7µs since its fetch", call.Queued)
	}
}

func TestEachSlowCallOfAStreakTakesAQuickOneToMakeUp(t *testing.T) {
	for _, took := range []time.Duration{400 * time.Microsecond, time.Second} {
		s, call := onStreak(t, nil)
		s.fetch(0, strings.Repeat("abcdefghij", 20))
		s.goOn(call, 89)
		s.now += took
		s.succeed(call)
		quick := 0
		for call = s.start(0, 91); !call.HasNext() && quick < 150; call = s.start(0, int64(91+quick)) {
			s.now += 100
			s.succeed(call)
			quick++
		}
		if quick != 90 {
			t.Errorf("after 90 calls that took %v, streaks form again after %d quick ones, want 90", took, quick)
		}
	}
}

func TestTheMorePartitionsHaveWorkTheLongerAQuickCallMayBe(t *testing.T) {
	for _, c := range []struct {
		partitions int32
		took       time.Duration
		want       bool
	}{{1, 900, true}, {1, 1100, false}, {3, 2900, true}, {3, 3100, false}, {8, 3900, true}, {8, 4100, false}} {
		s := newScript(t, func(cfg *Config) { cfg.QuickCall = time.Microsecond })
		for p := int32(2); p < 8; p++ {
			s.activate(p)
		}
		s.commit()
		for p := range c.partitions {
			s.fetch(p, "abcdefghij")
		}
		call := s.start(0, 0)
		s.now += c.took
		s.succeed(call)
		if s.Start(s.now, call); call.HasNext() != c.want {
			t.Errorf("with work in %d partitions and a call of %v, a streak forms: %v", c.partitions, c.took, !c.want)
		}
	}
}

func TestAStreakOfQuickCallsThatRunsOutOfTimeIsFollowedByAnother(t *testing.T) {
	s, call := onStreak(t, func(cfg *Config) { cfg.QuickCall = 10 * time.Microsecond })
	s.goOn(call, 80)
	s.wait(500 * time.Microsecond)
	s.succeed(call)
	if !s.start(0, 82).HasNext() {
		t.Error("no streak forms")
	}
}
