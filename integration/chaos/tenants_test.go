//go:build integration

package chaos

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

const (
	tenantHeader = "tenant"
	// deadBacklog is so long that a new owner's client begins above the dead tenant's holes.
	deadBacklog = 1200
	// burstBacklog keeps all workers busy for about ten seconds.
	burstBacklog = 150
)

func withTenants(g *group) { g.TenantHeader, g.MaxBufferedRecords = tenantHeader, smallBuffer }

// writeFor produces n records of a tenant to each partition, two to a key, and returns the last
// one of each.
func (g *group) writeFor(tenant string, n int, value string) (last []*kgo.Record) {
	g.t.Helper()
	records := make([]*kgo.Record, n*partitions)
	for i := range records {
		records[i] = &kgo.Record{
			Topic: g.Input, Partition: int32(i % partitions), Key: fmt.Append(nil, tenant, "-", i/partitions%max(1, n/2)), Value: []byte(value),
			Headers: []kgo.RecordHeader{{Key: tenantHeader, Value: []byte(tenant)}},
		}
	}
	g.client.Produce(records...)
	return records[len(records)-partitions:]
}

// breakTenant makes a tenant fail until mendKey, and gives it that many more records.
func (g *group) breakTenant(backlog int) {
	g.t.Helper()
	g.breakKey(1)
	g.writeFor("dead", backlog, unserved)
}

// awaitTenantParked waits until the commits of so many partitions have a parked tenant.
func (g *group) awaitTenantParked(want int) {
	g.t.Helper()
	g.await(func() error {
		report, err := parallel.Inspect(g.t.Context(), g.client.Admin, g.Group)
		if without := slices.DeleteFunc(report.Partitions, func(p parallel.PartitionReport) bool { return len(p.Tenants) > 0 }); len(without) > partitions-want {
			return fmt.Errorf("no tenant is parked in %+v", without)
		}
		return err
	})
}

// besideDeadTenant injects a fault while a tenant is down and parked, and then another while it
// catches up.
func besideDeadTenant(inject func(*group, int)) func(*group, int) {
	return func(g *group, round int) {
		if !g.broken {
			g.breakTenant(deadBacklog)
		}
		g.awaitTenantParked(partitions)
		g.catchUp() // the others go on
		if round%2 == 1 {
			g.mendKey()
			time.Sleep(time.Second) // until a probe has found that out
		}
		inject(g, round/2)
		g.recover()
	}
}

// besideBurst injects a fault while a tenant works off a burst, which the others must overtake.
func besideBurst(inject func(*group, int)) func(*group, int) {
	return func(g *group, round int) {
		since := time.Now()
		last := g.writeFor(fmt.Sprint("burst", round), burstBacklog, slow)
		g.awaitFinished(since, g.write(1, hotKey))
		if g.client.Behind(g.Group, g.Input, map[int32]int64{0: last[0].Offset - burstBacklog/4}) == nil {
			g.t.Error("the other tenants waited for most of the burst")
		}
		g.awaitTenantParked(1) // a partition that has fetched the whole burst has no need to
		inject(g, round)
		g.recover()
	}
}
