package engine_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

func TestEarlyTriesLeaveABadRecordItsAttemptsAndItsTime(t *testing.T) {
	const others, poison = 200, 0
	run := func(disabled bool) (calls int, givenUpAt time.Duration) {
		l := load{Config: Config{MaxAttempts: 10, DisableBreaker: disabled}, records: 1 + others, keys: endless, gap: time.Second,
			handle: func(_ *load, call *engine.Call) (engine.Result, time.Duration) {
				bad := idOf(call.Records[0]) == poison
				if bad {
					calls++
				}
				if bad || call.Attempt <= 4 {
					return engine.Result{Failure: &engine.Failure{Backoff: call.Attempt, Wait: 100 * ms << call.Attempt}}, ms
				}
				return engine.Result{}, ms
			}}.start(t)
		for len(l.dead) == 0 && l.now < others*time.Second {
			l.runUntil(l.now + time.Second)
		}
		if len(l.dead) != 1 || l.dead[0].Attempts != 10 {
			t.Fatalf("the dead letters are %+v, want one after 10 attempts", l.dead)
		}
		return calls, l.now
	}
	calls, at := run(false)
	plainCalls, plainAt := run(true)
	if at != plainAt || plainCalls != 10 || calls <= plainCalls {
		t.Errorf("it is given up at %v after %d calls, and with DisableBreaker at %v after %d", at, calls, plainAt, plainCalls)
	}
}

func TestOnlyALaneThatComesBackCutsABackoffShort(t *testing.T) {
	for own := range 7 { // at step 0 the wait was asked for
		for other := range 7 {
			s := newScript(t, nil)
			s.fetch(0, "ab")
			s.fail(s.start(0, 0), engine.Failure{Backoff: own, Wait: time.Minute})
			s.fail(s.start(0, 1), engine.Failure{Backoff: other})
			s.wait(0)
			s.succeed(s.start(0, 1))
			if started := s.Start(s.now, new(engine.Call)); started != (own >= 4 && other >= 4) {
				t.Errorf("at step %d of its backoff, after a success at step %d, it starts: %t", own, other, started)
			}
		}
	}
}
