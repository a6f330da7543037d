package parallel_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/parallel"
)

func TestInspectCountsADelayedRecordAsBacklogOnlyFromWhenItIsDue(t *testing.T) {
	for name, prefix := range map[string]string{"at least once": "", "exactly once": "txn"} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 2, func(t *testing.T, k *cluster) {
				want := func(when string, backlog int64, age time.Duration) {
					t.Helper()
					got := inspectGroup(k)
					if got.Backlog != backlog || got.BacklogAge > age || got.BacklogAge < age-age/10 || len(got.Partitions[0].Failing) > 0 {
						t.Errorf("%s: got %+v, want a backlog of %d from %v ago", when, got, backlog, age)
					}
				}
				// The group has commits from before its delay.
				k.produce(append(keyed(0, 1, 1), keyed(1, 1, 1)...)...)
				cfg := parallel.Config{Handler: handleNothing, TransactionalIDPrefix: prefix}
				m := k.start(cfg)
				m.awaitFinished(2)
				must(t, m.stop())

				cfg.Delay = 10 * time.Minute
				m = k.start(cfg)
				k.produce(append(keyed(0, 10, 5), keyed(1, 20, 5)...)...)
				time.Sleep(5 * time.Second)
				want("at once", 0, 0)
				time.Sleep(2*time.Minute - 5*time.Second)
				k.produce(keyed(0, 40, 5)...)
				must(t, m.stop())
				want("with no member", 0, 0)
				time.Sleep(9 * time.Minute)
				want("when the first are due", 30, time.Minute)
				time.Sleep(2 * time.Minute)
				want("when all are due", 70, 3*time.Minute)
			})
		})
	}
}
