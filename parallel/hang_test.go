package parallel_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

func TestCallsThatHangAreReportedWhileOthersStillReturn(t *testing.T) {
	for name, c := range map[string]struct {
		hanging, routeCap int
		timeout           time.Duration
		problem, health   string
	}{
		"all but one":          {hanging: 63, problem: "63 of 64 workers", health: "63 of 64 workers"},
		"half":                 {hanging: 32, problem: "32 of 64 workers"},
		"a few":                {hanging: 3},
		"most of one route":    {hanging: 3, routeCap: 4, problem: "3 of the 4 workers of Config.Routes[0]"},
		"within their timeout": {hanging: 63, timeout: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				release := make(chan struct{})
				route := parallel.Route{Topics: []string{topic}, Concurrency: c.routeCap, HandlerTimeout: c.timeout, Handler: func(_ context.Context, r *kgo.Record) error {
					if r.Offset < int64(c.hanging) {
						<-release
					}
					return nil
				}}
				k.produce(keyed(0, c.hanging, c.hanging)...)
				m := k.start(parallel.Config{Concurrency: 64, CommitInterval: time.Minute, Topics: []string{}, Routes: []parallel.Route{route}},
					kgo.FetchMaxWait(time.Minute), kgo.HeartbeatInterval(time.Minute), kgo.SessionTimeout(5*time.Minute))
				after := func(d time.Duration, problem, health string) {
					t.Helper()
					time.Sleep(d)
					k.produce(spelled("z")...)
					problems := fmt.Sprint(m.Stats().Problems)
					wantIs(t, "there is a problem: "+problems, strings.Contains(problems, "HandlerTimeout"), problem != "")
					wantMentions(t, problems, problem)
					wantIs(t, "healthy", m.Health() == nil, health == "")
					wantMentions(t, fmt.Sprint(m.Health()), health)
				}
				defer close(release)
				after(50*time.Second, "", "")
				after(20*time.Second, c.problem, "")
				after(8*time.Minute, c.problem, "")
				after(time.Minute, c.problem, c.health)
				for range c.hanging {
					release <- struct{}{}
				}
				after(10*time.Second, "", "")
			})
		})
	}
}
