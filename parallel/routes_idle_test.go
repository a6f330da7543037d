package parallel_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/parallel"
)

func TestIdleRoutesKeepAQuarterOfTheWorkersAtMost(t *testing.T) {
	for _, c := range []struct{ idle, workers, want int }{{63, 64, 48}, {2, 64, 62}, {20, 7, 6}, {5, 2, 1}} {
		t.Run(fmt.Sprint(c.idle, " of ", c.workers), func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				cfg := parallel.Config{Concurrency: c.workers, CommitInterval: time.Second, Topics: []string{}}
				cfg.Routes = []parallel.Route{{Topics: []string{topic}, Handler: newPuppet(t, holdAll).handle}}
				for i := range c.idle {
					k.addTopics(fmt.Sprint("idle", i))
					cfg.Routes = append(cfg.Routes, parallel.Route{Topics: []string{fmt.Sprint("idle", i)}, Handler: handleNothing})
				}
				k.produce(keyed(0, 100, 100)...)
				m := k.start(cfg)
				time.Sleep(2 * time.Second)
				s := m.Stats()
				wantIs(t, "calls of the busy route", s.Running, c.want)
				wantIs(t, "window", s.Window, c.workers)

				rare := spelled("xyz")
				for _, r := range rare {
					r.Topic = "idle1"
				}
				k.produce(rare...)
				m.awaitFinished(3)
			})
		})
	}
}
