package main

// These tests run the command while a broker is down.

import (
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestListedBrokersThatNeverAnswerCostNoWait(t *testing.T) {
	c := fake(t)
	c.write(c.dead, deadLetter("a", c.orders, "0", ""))
	must(c.admin.CommitOffsets(t.Context(), c.group, kadm.OffsetsList{{Topic: c.orders}}.Offsets()))
	list := c.brokers[0]
	for range 3 {
		silent := must(net.Listen("tcp", "127.0.0.1:0"))
		defer silent.Close()
		list = silent.Addr().String() + "," + list
	}
	// Each run would be out of patience long before its timeout.
	for _, args := range [][]string{{"lag", "--group", c.group}, {"dead", "--topic", c.dead}, c.redrive()} {
		c.succeeds(append(args, "--brokers", list, "--timeout", "1h")...)
	}
	c.holds(c.orders, "a")
}

// withSilentBroker returns a cluster of two. The broker that leads the partitions
// numbered 1 takes requests, and answers none after silence is called.
func withSilentBroker(t *testing.T) (c *cluster, silence func(bool)) {
	f := must(kfake.NewCluster(kfake.NumBrokers(2)))
	t.Cleanup(f.Close)
	c = connect(t, f.ListenAddrs())
	c.fake = f
	up := f.CoordinatorFor(c.group)
	for topic, leaders := range map[string][]int32{c.orders: {up, 1 - up, up}, c.dead: {up, 1 - up}} {
		for partition, leader := range leaders {
			if err := f.MoveTopicPartition(topic, int32(partition), leader); err != nil {
				t.Fatal(err)
			}
		}
	}
	var silent atomic.Bool
	f.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
		f.KeepControl()
		return nil, nil, silent.Load() && f.CurrentNode() != up
	})
	return c, silent.Store
}

func TestASilentBrokerCostsOnlyItsOwnPartitions(t *testing.T) {
	t.Parallel()
	c, silence := withSilentBroker(t)
	lost := deadLetter("b", c.orders, "0", "")
	lost.Partition = 1
	c.write(c.dead, deadLetter("a", c.orders, "0", ""), lost)
	c.write(c.orders, deadLetter("x", "", "", ""), deadLetter("y", "", "", ""))
	must(c.admin.CommitOffsets(t.Context(), c.group, kadm.OffsetsList{{Topic: c.orders}}.Offsets()))
	silence(true)

	skipIn := func(partition string) []string {
		return []string{"skip", "--group", c.group, "--topic", c.orders, "--partition", partition, "--offset", "0", "--dry-run"}
	}
	runs := []struct {
		args      []string
		status    int
		out, errs string
		*running
	}{
		{args: []string{"lag", "--group", c.group}, status: 1, out: "remaining 2", errs: "incomplete: partition 1"},
		{args: []string{"dead", "--topic", c.dead}, status: 1, out: "0:0", errs: "left out: partition 1"},
		{args: c.redrive(), status: 1, errs: "partition 1"},
		{args: skipIn("0"), out: "would skip"},
		{args: skipIn("1"), status: 1, errs: "did not answer"},
	}
	for i, r := range runs {
		runs[i].running = c.start(append(r.args, "--timeout", "5s")...)
	}
	for _, r := range runs {
		if r.wait() != r.status || !strings.Contains(r.stdout.String(), r.out) || !strings.Contains(r.stderr.String(), r.errs) {
			t.Errorf("%q exited with %d, %q and %q, want %d, %q and %q", r.args, r.wait(), &r.stdout, &r.stderr, r.status, r.out, r.errs)
		}
	}
	silence(false)
	c.holds(c.orders, "x", "y")
}

func TestARedriveToASilentLeaderStopsAndGoesOnLater(t *testing.T) {
	t.Parallel()
	c, silence := withSilentBroker(t)
	up := c.fake.LeaderFor(c.orders, 0)
	c.dead = c.topic("narrow", 1)
	c.succeeds(c.redrive()...)
	if err := errors.Join(c.fake.MoveTopicPartition(c.dead, 0, up), c.fake.MoveTopicPartition(c.dead+"-redrive-progress", 0, up)); err != nil {
		t.Fatal(err)
	}
	c.write(c.dead, deadLetter("a", c.orders, "1", ""), deadLetter("b", c.orders, "0", ""))
	silence(true)
	c.fails(1, "stopped at letter 0:0", c.redrive("--progress-group", c.group, "--timeout", "4s")...)
	silence(false)
	c.holds(c.orders, "b")
	if out := c.succeeds(c.redrive("--progress-group", c.group)...); !strings.HasPrefix(out, "sent 1 ") {
		t.Errorf("the second run printed %q", out)
	}
}
