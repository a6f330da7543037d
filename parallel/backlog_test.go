package parallel_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/parallel"
)

// named returns n records. A # in the key becomes the record's number among them.
func named(key string, n int) (records []*kgo.Record) {
	for i := range n {
		records = append(records, &kgo.Record{Key: []byte(strings.ReplaceAll(key, "#", fmt.Sprint(i)))})
	}
	return records
}

func TestBacklogIsWhatMoreWorkersWouldHelp(t *testing.T) {
	byKey := func(r *kgo.Record) string { return string(r.Key) }
	for name, c := range map[string]struct {
		cfg parallel.Config
		// Ten of each are written each second, for 20 s. A call for a "slow" key outlasts the test,
		// and "bad" keys fail.
		keys  []string
		pause bool
		// These must hold for a while after that. throttled says that nearly all that remains is.
		backlog   int64
		throttled bool
	}{
		"too few workers":              {cfg: parallel.Config{Concurrency: 5}, keys: []string{"slow-#"}, backlog: 195},
		"most of it is not fetched":    {cfg: parallel.Config{Concurrency: 5, MaxBufferedRecords: 20}, keys: []string{"slow-#"}, backlog: 195},
		"stuck keys":                   {keys: []string{"bad-a", "bad-b", "bad-c", "sound-#"}},
		"parked keys":                  {cfg: parallel.Config{MaxBufferedRecords: 50}, keys: []string{"bad-a", "bad-b", "sound-#"}},
		"a stuck key and busy workers": {cfg: parallel.Config{Concurrency: 11}, keys: []string{"bad", "slow-#"}, backlog: 190},
		"an outage":                    {cfg: parallel.Config{MaxBufferedRecords: 100}, keys: []string{"bad-a#", "bad-b#", "bad-c#"}},
		"an outage on few keys":        {cfg: parallel.Config{MaxBufferedRecords: 50}, keys: []string{"bad-#"}},
		"a delay":                      {cfg: parallel.Config{Delay: time.Hour, MaxBufferedRecords: 50}, keys: []string{"sound-#"}},
		"a pause":                      {keys: []string{"sound-#"}, pause: true},
		"a limit":                      {cfg: parallel.Config{Limits: []parallel.Limit{{Name: "all", Rate: 2, Burst: 1}}, MaxBufferedRecords: 50}, keys: []string{"sound-#"}, throttled: true},
		"a limit on calls":             {cfg: parallel.Config{Limits: []parallel.Limit{{Name: "all", Calls: 2}}}, keys: []string{"slow-#"}, throttled: true},
		"a limit for each key":         {cfg: parallel.Config{Limits: []parallel.Limit{{Name: "each", Key: byKey, Rate: 1, Burst: 1}}}, keys: []string{"sound"}, throttled: true},
		"a limiter":                    {cfg: parallel.Config{Limiter: rate.NewLimiter(2, 1)}, keys: []string{"sound-#"}, throttled: true},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				c.cfg.Handler = func(_ context.Context, r *kgo.Record) error {
					takes := 300 * time.Millisecond
					if key := string(r.Key); strings.HasPrefix(key, "bad") {
						return errors.New("refused")
					} else if strings.HasPrefix(key, "slow") {
						takes = 40 * time.Second
					} else if len(c.keys) > 1 {
						takes = 0
					}
					select {
					case <-time.After(takes):
					case <-t.Context().Done():
					}
					return nil
				}
				m := k.start(c.cfg)
				if c.pause {
					m.Pause()
				}
				for range 20 {
					for _, key := range c.keys {
						k.produce(named(key, 10)...)
					}
					time.Sleep(time.Second)
				}
				time.Sleep(2 * time.Second)
				for range 20 {
					time.Sleep(170 * time.Millisecond)
					s := m.Stats()
					p := s.Partitions[0]
					if s.Backlog != c.backlog || p.Backlog != s.Backlog || s.Routes[0].Backlog != s.Backlog || (s.Throttled > p.Remaining*9/10) != c.throttled || p.Remaining < 100 {
						t.Fatalf("of %d that remain, %d are backlog and %d throttled; want %d, and throttled %v", p.Remaining, s.Backlog, s.Throttled, c.backlog, c.throttled)
					}
					if (s.BacklogAge > 20*time.Second) != (c.backlog > 0) || s.BacklogAge > 26*time.Second {
						t.Fatalf("its age is %v", s.BacklogAge)
					}
				}
			})
		})
	}
}

func TestAStuckRecordKeepsItsAgeThroughDeploys(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(named("key-#", 3)...)
		cfg := parallel.Config{Handler: func(_ context.Context, r *kgo.Record) error {
			if r.Offset == 1 {
				return errors.New("refused")
			}
			return nil
		}}
		began := time.Now()
		for range 3 {
			m := k.start(cfg)
			time.Sleep(20 * time.Second)
			if age := m.Stats().Partitions[0].Oldest.Age; (time.Since(began) - age).Abs() > 2*time.Second {
				t.Errorf("after %v its age is %v", time.Since(began), age)
			}
			must(t, m.stop())
		}
	})
}

func TestHistoryHasTheLastTenMinutes(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		m := k.start(parallel.Config{CommitInterval: 5 * time.Second, Handler: func(context.Context, *kgo.Record) error { return nil }}, kgo.FetchMaxWait(5*time.Second), kgo.HeartbeatInterval(5*time.Second))
		time.Sleep(5 * time.Second)
		if first := m.History(); !first[1].Rebalanced || first[2].Rebalanced {
			t.Errorf("it begins %+v, want one change of partitions", first)
		}
		time.Sleep(10 * time.Minute)
		k.produce(named("key", 7)...)
		time.Sleep(3 * time.Second)
		history := m.History()
		oldest, newest := history[0], history[len(history)-1]
		if newest.Time.Sub(oldest.Time) != 10*time.Minute || oldest.Finished != 0 || newest.Finished != 7 || newest.Routes[0].Finished != 7 || oldest.Routes != nil {
			t.Errorf("it has %d samples, from %+v to %+v", len(history), oldest, newest)
		}
	})
}
