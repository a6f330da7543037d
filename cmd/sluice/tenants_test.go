package main

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// The commit has tenant x parked from offset 2, and the lane of y's key k from offset 1.
// Offset 0 is a hole, and the rest is finished.
func TestSkipAndLagBesideParkedTenants(t *testing.T) {
	c := fake(t)
	var records []*kgo.Record
	for _, whose := range strings.Fields("xj yk zk xk yk xk yj xj") {
		records = append(records, &kgo.Record{Key: []byte(whose[1:]), Headers: headers("customer", "nobody", "Customer", whose[:1])})
	}
	c.write(c.orders, records...)
	id := must(c.admin.ListTopics(t.Context(), c.orders))[c.orders].ID
	x, y := ordering.TenantOf(id, []byte("x")), ordering.TenantOf(id, []byte("y"))
	store := func(tenancy commit.Tenancy) {
		m := commit.Metadata{Scope: commit.Scope{TopicID: id, ReadCommitted: true}, Finished: []commit.Range{{Start: 1, End: 8}}}
		m.Parked = commit.Parked{Tenancy: tenancy, KeyFunc: tenancy == commit.TenantsByFunc, Lanes: []commit.ParkedLane{
			{Lane: uint64(ordering.Key.TenantLane(id, y, []byte("k"), 0)), First: 1, Count: 2},
			{Lane: uint64(x), First: 2, Count: 3, Tenant: true, Since: time.Now().Add(-time.Hour).Unix()},
		}}
		metadata, _ := m.Encode(4096)
		if err := c.admin.CommitAllOffsets(t.Context(), c.group, kadm.OffsetsList{{Topic: c.orders, Metadata: metadata}}.Offsets()); err != nil {
			t.Fatal(err)
		}
	}

	store(commit.TenantsByFunc)
	c.fails(1, "TenantFunc", c.skip("2")...)

	store(commit.TenantsByHeader("customer"))
	lag := c.succeeds("lag", "--group", c.group)
	if !strings.Contains(lag, "remaining 6,") || !strings.Contains(lag, "parked tenants 1, of which 1 failing") ||
		!regexp.MustCompile(`(?s)TENANT IN.* 0 +2 +1h0m\ds +3\n`).MatchString(lag) {
		t.Errorf("lag prints\n%s", lag)
	}
	c.fails(1, "tenant is parked, and only its first parked record, at offset 3,", c.skip("5")...)
	c.fails(1, "parked lane", c.skip("4")...)
	for offset, finished := range map[int]bool{1: false, 2: true, 3: false, 6: true} {
		if out := c.succeeds(c.skip(strconv.Itoa(offset))...); strings.Contains(out, "finished already") != finished {
			t.Errorf("a skip of offset %d prints %q", offset, out)
		}
	}
	c.awaitRemaining(4)

	var got []int64
	stop := c.consume(parallel.Config{TenantHeader: "customer", Concurrency: 1, Handler: func(_ context.Context, r *kgo.Record) error {
		got = append(got, r.Offset)
		return nil
	}})
	c.awaitRemaining(0)
	stop()
	if slices.Sort(got); !slices.Equal(got, []int64{0, 4, 5, 7}) {
		t.Errorf("the next member handled %v", got)
	}
}
