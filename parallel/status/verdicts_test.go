package status_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// Each of these has a good quarter of a minute, and then something goes wrong. Nobody
// looks at the page until the end.
func TestTheFirstViewHasTheVerdict(t *testing.T) {
	refused := errors.New("the API says no")
	var calls atomic.Int32
	for name, c := range map[string]struct {
		cfg parallel.Config
		// Once it has gone wrong, a call takes so long and returns that, and so many records come each second.
		takes     time.Duration
		result    func(*kgo.Record) error
		key       string
		perSecond int
		verdict   string
		says      []string
	}{
		"nothing":                  {key: "key-#", perSecond: 8, takes: 900 * time.Millisecond, verdict: "well"},
		"a long delay":             {cfg: parallel.Config{Delay: time.Hour}, key: "key-#", perSecond: 20, verdict: "well", says: []string{"waiting for their time"}},
		"eight keys, all failing":  {key: "key-#", perSecond: 8, result: func(*kgo.Record) error { return refused }, verdict: "outage", says: []string{"says no", "skip nothing"}},
		"many keys, all failing":   {key: "key-#", perSecond: 40, result: func(*kgo.Record) error { return refused }, verdict: "outage", says: []string{"says no", "skip nothing"}},
		"all are asked to wait":    {key: "key-#", perSecond: 8, result: func(*kgo.Record) error { return parallel.RetryAfter(time.Minute, refused) }, verdict: "outage", says: []string{"says no"}},
		"all are refused as extra": {key: "key-#", perSecond: 8, result: func(*kgo.Record) error { return parallel.Overloaded(refused) }, verdict: "outage", says: []string{"says no"}},
		"nine in ten fail": {cfg: parallel.Config{MaxAttempts: 3, DeadLetterTopic: "dead"}, key: "key-#", perSecond: 200, verdict: "outage", says: []string{"says no", "skip nothing"},
			result: func(r *kgo.Record) error {
				if r.Offset%10 == 0 {
					return nil
				}
				return refused
			}},
		"too few workers": {cfg: parallel.Config{Concurrency: 5, MaxBufferedRecords: 50}, key: "key-#", perSecond: 20, takes: time.Second,
			verdict: "falling_behind", says: []string{"grows by 15 a second", "Every worker is busy"}},
		"no keys": {perSecond: 20, takes: 200 * time.Millisecond, verdict: "falling_behind", says: []string{"records without a key"}},
		"a limit": {cfg: parallel.Config{Limits: []parallel.Limit{{Name: "quota", Rate: 9, Burst: 9}}}, key: "key-#", perSecond: 20,
			verdict: "falling_behind", says: []string{"“quota” sets the pace"}},
		"every record is bad": {cfg: parallel.Config{DeadLetterTopic: "dead"}, key: "key-#", perSecond: 8, result: func(*kgo.Record) error { return parallel.Permanent(refused) },
			verdict: "dead_letters", says: []string{"says no"}},
		"an overload": {key: "key-#", perSecond: 20, verdict: "overload", says: []string{"says no", "would make it worse"}, result: func(*kgo.Record) error {
			defer calls.Add(-1)
			if calls.Add(1) > 3 {
				return parallel.Overloaded(refused)
			}
			time.Sleep(500 * time.Millisecond)
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withService(t, 1, func(t *testing.T, s *service) {
				var wrong atomic.Bool
				c.cfg.Handler = func(_ context.Context, r *kgo.Record) error {
					if !wrong.Load() {
						return nil
					}
					if time.Sleep(c.takes); c.result == nil {
						return nil
					}
					return c.result(r)
				}
				s.start(c.cfg)
				time.Sleep(time.Second / 2) // or each write would race a sample
				s.trickle(15, "key-#", 2)
				wrong.Store(true)
				s.trickle(24, c.key, c.perSecond) // so that the trend begins after a small buffer has filled
				s.wantVerdict(c.verdict, c.says...)
				if page := s.ask(everything, get(""), 200, "</span><svg"); strings.Count(page, "<polyline") != 2 {
					t.Error("the plots are missing")
				}
			})
		})
	}
}

func TestAPartitionThatHasStoppedIsToldFromStuckKeys(t *testing.T) {
	for name, cfg := range map[string]parallel.Config{"commit can list": {MaxMetadataBytes: 128}, "fill its buffer": {MaxBufferedRecords: 100}} {
		t.Run(name, func(t *testing.T) {
			withService(t, 1, func(_ *testing.T, s *service) {
				cfg.Handler, cfg.Backoff = s.refusing(0), func(int, error) time.Duration { return time.Hour }
				s.start(cfg)
				mix := func(from, to int) {
					for i := from; i < to; i++ {
						s.write(0, fmt.Sprint("bad-", i), 1)
						s.write(0, "sound-#", 2+i%5)
						time.Sleep(10 * time.Millisecond)
					}
					time.Sleep(15 * time.Second)
				}
				mix(0, 10)
				s.wantVerdict("stuck", "10 lanes")
				mix(10, 200)
				s.wantVerdict("partition_stopped", name, "answered 403")
			})
		})
	}
}
