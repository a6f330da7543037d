package parallel_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

var errDown = errors.New("the partner is down")

// failWhile is a handler of 20 ms that fails while down is set.
func failWhile(down *atomic.Bool) parallel.Handler {
	return func(context.Context, *kgo.Record) error {
		if time.Sleep(20 * time.Millisecond); down.Load() {
			return errDown
		}
		return nil
	}
}

func TestAnOutageOpensTheBreakerAndDeadLettersNothing(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var down atomic.Bool
		var j journal
		down.Store(true)
		k.produce(keyed(0, 1000, 500)...)
		meters := newMetering()
		m := k.start(parallel.Config{Handler: j.handler(failWhile(&down)), MaxAttempts: 3, DeadLetterTopic: deadTopic,
			CommitInterval: time.Second, MeterProvider: meters.provider})
		time.Sleep(35 * time.Second)

		s, r := m.Stats(), meters.read(t)
		wantIs(t, "BreakerOpen", s.BreakerOpen, true)
		wantIs(t, "Window", s.Window, 1)
		wantWithin(t, "lanes that wait for the window", s.Waiting.Window, 495, 500)
		wantWithin(t, "calls", j.count(), 64, 500)
		wantIs(t, "the breaker's gauge", r.sum("sluice.breaker.open"), 1)
		wantIs(t, "the window's gauge", r.sum("sluice.window.size"), 1)
		must(t, m.Health())
		m.awaitProblem("breaker", errDown.Error())
		wantIs(t, "lines about the opening", len(m.linesWith("WARN", "the breaker is open: ", errDown.Error())), 1)

		down.Store(false)
		s = m.awaitFinished(1000)
		wantIs(t, "dead letters", s.DeadLetters, 0)
		wantIs(t, "Window afterwards", s.Window, 64)
		wantIs(t, "problems afterwards", len(s.Problems), 0)
		m.awaitLine("INFO", "the breaker is closed")
	})
}

func TestSparedRecordsAreAProblemThatNamesTheCure(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var down atomic.Bool
		down.Store(true)
		k.produce(keyed(0, 200, 3)...)
		m := k.start(parallel.Config{Handler: failWhile(&down), RetryFor: time.Second, DeadLetterTopic: deadTopic, CommitInterval: time.Second})
		time.Sleep(80 * time.Second)
		m.awaitProblem("spared", "(3 now); if they are simply bad, return Permanent")
		m.awaitLine("WARN", "if they are simply bad")
		must(t, m.Health())

		down.Store(false)
		s := m.awaitFinished(200)
		wantIs(t, "dead letters", s.DeadLetters, 65)
		wantIs(t, "problems afterwards", len(s.Problems), 0)
	})
}

func TestCallsThatQueueForAPoolNarrowTheWindow(t *testing.T) {
	for name, timeouts := range map[string][2]time.Duration{"HandlerTimeout": {time.Second, time.Hour}, "the handler's own": {0, time.Second}} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				k.produce(keyed(0, 500, 500)...)
				pool := make(chan struct{}, 1)
				m := k.start(parallel.Config{HandlerTimeout: timeouts[0], MaxAttempts: 5, DeadLetterTopic: deadTopic, Handler: func(ctx context.Context, _ *kgo.Record) error {
					ctx, cancel := context.WithTimeout(ctx, timeouts[1])
					defer cancel()
					select {
					case pool <- struct{}{}:
						defer func() { <-pool }()
					case <-ctx.Done():
					}
					select {
					case <-time.After(30 * time.Millisecond):
						return nil
					case <-ctx.Done():
						return ctx.Err()
					}
				}})
				time.Sleep(12 * time.Second)
				wantWithin(t, "Window", m.Stats().Window, 2, 33)
				wantIs(t, "dead letters", m.awaitFinished(500).DeadLetters, 0)
			})
		})
	}
}

func TestDisableBreakerGivesRecordsUpInAnOutage(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var down atomic.Bool
		var j journal
		down.Store(true)
		k.produce(keyed(0, 200, 200)...)
		m := k.start(parallel.Config{Handler: j.handler(failWhile(&down)), MaxAttempts: 2, DeadLetterTopic: deadTopic, DisableBreaker: true})
		wantIs(t, "dead letters", m.awaitFinished(200).DeadLetters, 200)
		wantIs(t, "calls", j.count(), 400)
	})
}

func TestOverloadedSpendsNoAttemptAndNarrowsTheWindow(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		k.produce(spelled("a")...)
		meters := newMetering()
		m := k.start(parallel.Config{
			MaxAttempts: 1, DeadLetterTopic: deadTopic, MeterProvider: meters.provider,
			Backoff: func(attempt int, _ error) time.Duration { return time.Duration(attempt) * time.Second },
			Handler: j.handler(func(context.Context, *kgo.Record) error {
				return []error{
					parallel.Overloaded(nil), fmt.Errorf("wrapped: %w", parallel.Overloaded(errDown)),
					parallel.RetryAfter(time.Millisecond, parallel.Overloaded(errDown)), nil,
				}[j.count()-1]
			}),
		})
		time.Sleep(2 * time.Second)
		wantIs(t, "Window after two refusals", m.Stats().Window, 62)
		s := m.awaitFinished(1)
		wantSame(t, "attempts", j.attemptsAt(0), 1, 1, 1, 1)
		wantSame(t, "waits", j.gaps(), time.Second, 2*time.Second, time.Millisecond)
		wantIs(t, "Window after the success that ends them", s.Window, 64)
		wantIs(t, "refused calls", meters.read(t).sum("sluice.attempts", "sluice.outcome=overloaded"), 3)
	})
}

func TestOverloadedMarksTheEntriesOfABatch(t *testing.T) {
	for name, refusal := range map[string]error{
		"inside": parallel.BatchErrors{1: parallel.Overloaded(errDown)},
		"around": parallel.Overloaded(parallel.BatchErrors{1: errDown}),
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				k.produce(spelled("ab")...)
				m := k.start(parallel.Config{MaxAttempts: 1, DeadLetterTopic: deadTopic, BatchHandler: func(_ context.Context, batch []*kgo.Record) error {
					return map[int]error{2: refusal}[len(batch)]
				}})
				s := m.awaitFinished(2)
				wantIs(t, "dead letters", s.DeadLetters, 0)
				wantIs(t, "Window", s.Window, 63)
			})
		})
	}
}

func TestRetryForSurvivesDeploys(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("aaa")...)
		cfg := parallel.Config{RetryFor: 20 * time.Second, DeadLetterTopic: deadTopic, CommitInterval: time.Second, Handler: func(context.Context, *kgo.Record) error {
			time.Sleep(time.Second)
			return errDown
		}}
		began, m := time.Now(), k.start(cfg)
		time.Sleep(15 * time.Second)
		must(t, m.stop())

		// The next deploy comes between two records of the lane.
		m = k.start(cfg)
		time.Sleep(time.Until(began.Add(20 * time.Second)))
		wantIs(t, "dead letters before the time is up", m.Stats().DeadLetters, 0)
		m.awaitFinished(1)
		must(t, m.stop())
		k.start(cfg)
		k.awaitCommit(0, 3)
		wantWithin(t, "the time to the last dead letter", time.Since(began), 22*time.Second, 30*time.Second)
	})
}

func TestRetryForGivesALaneUpAndThenDrainsIt(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		k.produce(spelled("aaab")...)
		m := k.start(parallel.Config{
			Handler: j.handler(failAt(errDown, 0, 1, 2)), RetryFor: 5 * time.Second, DeadLetterTopic: deadTopic,
			Backoff: func(int, error) time.Duration { return 2 * time.Second }, CommitInterval: time.Second,
		})
		m.awaitFinished(4)
		k.wantValues(deadTopic, "0", "1", "2")
		wantSame(t, "attempts at the first record", j.attemptsAt(0), 1, 2, 3, 4)
		wantIs(t, "the time that they took", j.at(0)[3].at.Sub(j.at(0)[0].at), 5*time.Second)
		wantSame(t, "attempts at the last one", j.attemptsAt(2), 1)
	})
}
