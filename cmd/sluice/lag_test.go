package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// stick runs a member that finishes all of 20 records but 3, 10 and 11.
func (c *cluster) stick(opts ...kgo.Opt) (stop func()) {
	c.write(c.orders, blanks(20)...)
	stop = c.consume(parallel.Config{Ordering: ordering.Unordered, Handler: func(_ context.Context, r *kgo.Record) error {
		if slices.Contains([]int64{3, 10, 11}, r.Offset) {
			return parallel.Permanent(errors.New("stuck"))
		}
		return nil
	}}, opts...)
	c.awaitRemaining(3)
	return stop
}

func blanks(n int) (records []*kgo.Record) {
	for range n {
		records = append(records, &kgo.Record{})
	}
	return records
}

func TestLagShowsTheHolesAsATableAndAsJSON(t *testing.T) { checkLag(t, fake(t), "classic") }

func checkLag(t *testing.T, c *cluster, protocol string, opts ...kgo.Opt) {
	c.stick(append(opts, kgo.ClientID("worker"))...)
	cells := row(t, c.succeeds("lag", "--group", c.group), c.orders)
	if !strings.HasPrefix(cells[1], "worker@") || !slices.Equal(cells[2:], []string{"3", "20", "17", "3", "0", "3,10-11"}) {
		t.Errorf("the row is %q", cells)
	}
	report := jsonLines[parallel.GroupReport](t, c.succeeds("lag", "--group", c.group, "--json"))[0]
	if report.Protocol != protocol || report.Members != 1 || report.Lag != 17 || len(report.Partitions[0].Holes) != 2 {
		t.Errorf("the JSON holds %+v", report)
	}
	c.fails(1, `"missing": there is no such group`, "lag", "--group", "missing")
}

func TestClientNameCannotDriveTheTerminal(t *testing.T) {
	c := fake(t)
	c.stick(kgo.ClientID("a\x1b[2J\tb"))
	if out := c.succeeds("lag", "--group", c.group); !strings.Contains(out, `"a\x1b[2J\tb@`) {
		t.Errorf("want the name quoted, got %q", out)
	}
}

func TestWatchFollowsTheGroupThroughErrors(t *testing.T) {
	c := fake(t)
	c.stick()
	watch := c.start("lag", "--group", c.group, "--watch=20ms")
	await := func(text string) {
		eventually(t, text, func() bool { return strings.Contains(watch.stdout.String()+watch.stderr.String(), text) })
	}
	await("lag 17, remaining 3")
	refusal := c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeGroups}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	await("GROUP_AUTHORIZATION_FAILED")
	refusal.Remove()
	c.write(c.orders, &kgo.Record{})
	await("lag 18, remaining 3")
	if watch.interrupt(); watch.wait() != 0 {
		t.Errorf("it exited with %d", watch.wait())
	}
}

func TestIncompleteTotalsAreAnError(t *testing.T) {
	c := fake(t)
	c.stick()
	c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Err: kerr.UnknownServerError, Count: -1})
	lag := c.fails(1, "incomplete", "lag", "--group", c.group)
	if cells := row(t, lag.stdout.String(), c.orders); !slices.Equal(cells[2:6], []string{"3", "-", "-", "-"}) {
		t.Errorf("the row is %q, want the commit and no other figure", cells)
	}
}

func TestLagShowsAHuntWhileTheServiceIsDown(t *testing.T) {
	c := fake(t)
	c.stick()()
	offsets, err := c.admin.FetchOffsets(t.Context(), c.group)
	if err != nil {
		t.Fatal(err)
	}
	stored, _ := offsets.Lookup(c.orders, 0)
	m, _ := commit.Decode(stored.Metadata)
	m.Hunt = commit.Hunt{
		Owned: true, Deaths: commit.MaxDeaths, Since: time.Now().Unix(), Running: commit.Range{Start: 10, End: 11}, Alone: true,
		Accused: []commit.Accused{{Offset: 3, Strikes: commit.Convicted}, {Offset: 10, Strikes: 1}, {Offset: 11, Strikes: 2}},
	}
	stored.Metadata, _ = m.Encode(4096)
	if err := c.admin.CommitAllOffsets(t.Context(), c.group, kadm.Offsets{c.orders: {0: stored.Offset}}); err != nil {
		t.Fatal(err)
	}
	want := func(cells ...string) {
		t.Helper()
		_, table, _ := strings.Cut(c.succeeds("lag", "--group", c.group), "CRASHES IN")
		if got := row(t, table, c.orders); !slices.Equal(got[2:], cells) {
			t.Errorf("the row is %q, want it to end in %q", got, cells)
		}
	}
	want("10", "10,11", "3")
	c.succeeds("skip", "--group", c.group, "--topic", c.orders, "--partition", "0", "--offset", "10")
	want("-", "11", "3")
}
