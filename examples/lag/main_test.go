package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/examples/internal/exampletest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

// stuckGroup runs a consumer that finishes all of 20 records but 3, 10 and 11.
// It returns the topic, and the arguments that name the group.
func stuckGroup(t *testing.T, c exampletest.Cluster, opts ...kgo.Opt) (topic string, args []string) {
	topic = exampletest.Must(c.Backlog(t.Context(), "lag", 1, 20, func(int) *kgo.Record { return &kgo.Record{} }))
	group := c.Group("lag")
	consumer := exampletest.Must(parallel.New(parallel.Config{
		Group: group, Topics: []string{topic}, Ordering: ordering.Unordered, Logger: slog.New(slog.DiscardHandler),
		Handler: func(_ context.Context, r *kgo.Record) error {
			if slices.Contains([]int64{3, 10, 11}, r.Offset) {
				return parallel.Permanent(errors.New("stuck"))
			}
			return nil
		},
	}, c.Brokers.Options(opts...)...))
	var running sync.WaitGroup
	running.Go(func() {
		if err := consumer.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	exampletest.Eventually(t, "the commit", func() bool {
		report, _ := parallel.Inspect(t.Context(), c.Admin, group) // the group may not exist yet
		return report.Remaining == 3
	})
	return topic, []string{"-brokers", c.Brokers.String(), "-group", group}
}

func checkReports(t *testing.T, c exampletest.Cluster, protocol string, opts ...kgo.Opt) {
	topic, args := stuckGroup(t, c, append(opts, kgo.ClientID("worker"))...)
	row := exampletest.Row(t, exampletest.Succeeds(t, run, nil, args...), topic)
	if !strings.HasPrefix(row[1], "worker@") || !slices.Equal(row[2:], []string{"3", "20", "17", "3", "3,10-11"}) {
		t.Errorf("the row is %q", row)
	}

	var report parallel.GroupReport
	if err := json.Unmarshal([]byte(exampletest.Succeeds(t, run, nil, append(args, "-json")...)), &report); err != nil {
		t.Fatal(err)
	}
	if report.Protocol != protocol || report.Members != 1 || report.Lag != 17 || len(report.Partitions[0].Holes) != 2 {
		t.Errorf("the JSON holds %+v", report)
	}
	exampletest.Fails(t, `"missing": there is no such group`, run, nil, "-brokers", c.Brokers.String(), "-group", "missing")
}

func TestShowsTheHolesAsATableAndAsJSON(t *testing.T) {
	checkReports(t, exampletest.Fake(t), "classic")
}

func TestClientNameCannotDriveTheTerminal(t *testing.T) {
	_, args := stuckGroup(t, exampletest.Fake(t), kgo.ClientID("a\x1b[2J\tb"))
	if out := exampletest.Succeeds(t, run, nil, args...); !strings.Contains(out, `"a\x1b[2J\tb@`) {
		t.Errorf("want the name quoted, got %q", out)
	}
}

func TestWatchFollowsTheGroupThroughErrors(t *testing.T) {
	c := exampletest.Fake(t)
	topic, args := stuckGroup(t, c)
	watch := exampletest.Start(t, run, nil, append(args, "-watch=20ms")...)
	watch.Await("lag 17, remaining 3")
	refusal := c.Embedded.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeGroups}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	watch.Await("GROUP_AUTHORIZATION_FAILED")
	refusal.Remove()
	c.Write(topic, &kgo.Record{})
	watch.Await("lag 18, remaining 3")
	if err := watch.Interrupt(); err != nil {
		t.Error(err)
	}
}

func TestIncompleteTotalsAreAnError(t *testing.T) {
	c := exampletest.Fake(t)
	topic, args := stuckGroup(t, c)
	c.Embedded.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Err: kerr.UnknownServerError, Count: -1})
	lag := exampletest.Start(t, run, nil, args...)
	if err := lag.Wait(); err == nil || !strings.Contains(err.Error(), "incomplete") {
		t.Errorf("got %v", err)
	}
	if row := exampletest.Row(t, lag.Stdout.String(), topic); !slices.Equal(row[2:6], []string{"3", "-", "-", "-"}) {
		t.Errorf("the row is %q, want the commit and no other figure", row)
	}
}

func TestFailuresExitWithTheirCause(t *testing.T) {
	// A port that is ours, and where no broker answers.
	deaf := exampletest.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer deaf.Close()
	go func() {
		for conn, err := deaf.Accept(); err == nil; conn, err = deaf.Accept() {
			conn.Close()
		}
	}()
	brokers := exampletest.Fake(t).Brokers.String()
	for _, c := range []struct{ brokers, group, status, cause string }{
		{deaf.Addr().String(), "g", "exit status 1", "cannot reach Kafka at " + deaf.Addr().String()},
		{brokers, "g", "exit status 1", "there is no such group"},
		{brokers, "", "exit status 2", "give -group"},
	} {
		lag := exampletest.Start(t, exampletest.Child(map[string]string{"KAFKA_BROKERS": c.brokers}, os.Kill), nil, "-group", c.group)
		if err := lag.Wait(); err == nil || err.Error() != c.status || !strings.Contains(lag.Stderr.String(), c.cause) {
			t.Errorf("ended with %v and %q, want %s and %q", err, &lag.Stderr, c.status, c.cause)
		}
	}
}
