package parallel_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

func TestADeployFetchesLittleBehindAnOldStuckRecordOrADeadTenant(t *testing.T) {
	const total, batch = 6000, 50
	for name, broken := range map[string]int{"one record": 1, "a tenant": total / 10} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var d tenants
				var fetched atomic.Int64
				cfg, records := d.config(), keyed(0, total, 300)
				cfg.DueAt = func(*kgo.Record) time.Time { fetched.Add(1); return time.Time{} }
				for i := range broken {
					r := records[7+10*i]
					r.Key, r.Headers = fmt.Append(nil, "broken", i), []kgo.RecordHeader{{Key: "tenant", Value: []byte("dead")}}
				}
				if broken > 1 {
					cfg.TenantHeader = "tenant"
				}
				m := k.start(cfg, k.backlog(batch, records))
				m.awaitStats("the healthy records", func(s parallel.Stats) bool { return s.Finished == int64(total-broken) })
				must(t, m.stop())

				fetched.Store(0)
				m = k.start(cfg)
				m.awaitStats("a retry", func(s parallel.Stats) bool { return s.FailedAttempts > 0 })
				time.Sleep(5 * time.Second)
				wantWithin(t, "records that the new owner has fetched", fetched.Load(), 1, total/4)

				d.mended.Store(true)
				m.awaitStats("the last commit", func(s parallel.Stats) bool { return s.Partitions[0].Committed == total })
				d.wantServed(t, records)
			})
		})
	}
}
