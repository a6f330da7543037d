//go:build integration

package main

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/examples/internal/broker"
	"github.com/sluice/sluice/examples/internal/exampletest"
	"github.com/sluice/sluice/parallel"
)

type fixture struct {
	exampletest.Cluster
	t                      *testing.T
	pool                   *pgxpool.Pool
	env                    map[string]string
	requests, dead, target string
}

func newFixture(t *testing.T, c exampletest.Cluster) fixture {
	f := fixture{
		Cluster: c, t: t,
		requests: exampletest.Must(c.Topic(t.Context(), "requests", 1)),
		dead:     exampletest.Must(c.Topic(t.Context(), "dead", 1)),
		target:   exampletest.Must(c.Topic(t.Context(), "target", 1)),
	}
	f.pool, f.env = exampletest.Database(t)
	f.env["KAFKA_BROKERS"] = c.Brokers.String()
	return f
}

// start runs the scheduler in this process, and returns once the table is there.
func (f fixture) start(role, group string) *exampletest.Running {
	r := exampletest.Start(f.t, run, f.env, "-role", role, "-group", group, "-requests", f.requests, "-dead-letters", f.dead, "-targets", f.target)
	r.Await("msg=started")
	return r
}

func (f fixture) request(value string, due time.Time) *kgo.Record {
	return &kgo.Record{Value: []byte(value), Headers: exampletest.Headers(headerDue, due.Format(time.RFC3339Nano), headerTopic, f.target)}
}

func (f fixture) exec(sql string) { exampletest.Must(f.pool.Exec(f.t.Context(), sql)) }

func (f fixture) count(from string) (n int) {
	f.t.Helper()
	if err := f.pool.QueryRow(f.t.Context(), "SELECT count(*) FROM "+from).Scan(&n); err != nil {
		f.t.Fatal(err)
	}
	return n
}

func (f fixture) awaitRows(n int, where string) {
	f.t.Helper()
	exampletest.Eventually(f.t, fmt.Sprint(n, " rows where ", where), func() bool { return f.count("scheduled_events WHERE "+where) == n })
}

func (f fixture) expectPublished(want ...string) {
	f.t.Helper()
	var got []string
	for _, r := range f.Records(f.target) {
		got = append(got, string(r.Value))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		f.t.Errorf("published %q, want %q", got, want)
	}
}

func stop(t *testing.T, r *exampletest.Running) {
	t.Helper()
	if err := r.Interrupt(); err != nil {
		t.Fatal(err)
	}
}

func TestEventIsTheRequestAndMalformedOnesAreDeadLettered(t *testing.T) {
	f := newFixture(t, exampletest.Fake(t))
	tombstone, empty := f.request("", time.Now()), f.request("", time.Time{})
	own := []kgo.RecordHeader{{Key: "a\x00\xff", Value: []byte{0, 255}}, {Key: "b"}, {Key: "b", Value: []byte{}}}
	tombstone.Key, tombstone.Value, tombstone.Headers = []byte{}, nil, append(tombstone.Headers, own...)
	f.Write(f.requests, &kgo.Record{Value: []byte("no headers")}, tombstone, empty)
	scheduler := f.start("both", f.Group("scheduler"))
	f.awaitRows(2, "sent_at IS NOT NULL")
	stop(t, scheduler)

	published := f.Records(f.target) // by due time
	if len(published) != 2 {
		t.Fatalf("published %d events, want 2", len(published))
	}
	for i, want := range []*kgo.Record{empty, tombstone} {
		id := fmt.Sprintf("%s/0/%d/%d", f.requests, want.Offset, want.Timestamp.UnixMilli())
		want := kgo.Record{Key: want.Key, Value: want.Value, Headers: append(want.Headers[2:], exampletest.Headers(headerID, id)...)}
		if got := (kgo.Record{Key: published[i].Key, Value: published[i].Value, Headers: published[i].Headers}); !reflect.DeepEqual(got, want) {
			t.Errorf("got  %#v\nwant %#v", got, want)
		}
	}
	if dead := f.Records(f.dead); len(dead) != 1 || !strings.Contains(broker.Header(dead[0], parallel.HeaderError), headerDue) {
		t.Errorf("the dead letters are %+v, want one that names the missing header", dead)
	}
}

func TestReplayedRequestIsNotSentAgainButARecreatedTopicsIs(t *testing.T) {
	f := newFixture(t, exampletest.Fake(t))
	for i, value := range []string{"a", "b"} {
		f.Write(f.requests, f.request(value, time.Now()))
		scheduler := f.start("both", f.Group(value)) // a new group reads from the start
		f.awaitRows(i+1, "sent_at IS NOT NULL")
		stop(t, scheduler)
	}
	f.expectPublished("a", "b")

	exampletest.Must(f.Admin.DeleteTopic(t.Context(), f.requests))
	f.Client.PurgeTopicsFromClient(f.requests)
	exampletest.Must(f.Topic(t.Context(), "requests", 1))
	// A busy broker acknowledges writes to the old log for a while.
	exampletest.Eventually(t, "the new log", func() bool {
		spans, err := broker.Spans(t.Context(), f.Admin, f.requests)
		return err == nil && len(spans) == 1 && spans[0].End == 0
	})
	f.Write(f.requests, f.request("c", time.Now()))
	f.start("both", f.Group("c"))
	f.awaitRows(3, "sent_at IS NOT NULL")
	f.expectPublished("a", "b", "c")
}

func TestRefusedEventStaysUnsentAndHoldsNoOther(t *testing.T) {
	f := newFixture(t, exampletest.Fake(t))
	other := exampletest.Must(f.Topic(t.Context(), "other", 1))
	refusal := f.Embedded.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: f.target, Err: kerr.TopicAuthorizationFailed, Count: -1})
	elsewhere := &kgo.Record{Headers: exampletest.Headers(headerDue, time.Now().Format(time.RFC3339), headerTopic, other)}
	f.Write(f.requests, f.request("a", time.Time{}), elsewhere)
	exampletest.Start(t, run, f.env, "-requests", f.requests, "-dead-letters", f.dead, "-targets", f.target+","+other).Await("put off")

	f.awaitRows(1, "sent_at IS NULL AND failures > 0 AND try_at > due_at AND last_error LIKE '%TOPIC_AUTHORIZATION_FAILED%'")
	f.awaitRows(1, "sent_at IS NOT NULL")
	refusal.Remove()
	f.awaitRows(2, "sent_at IS NOT NULL")
	f.expectPublished("a")
}

func TestDatabaseErrorsAreWaitedOut(t *testing.T) {
	f := newFixture(t, exampletest.Fake(t))
	group := f.Group("scheduler")
	scheduler := f.start("both", group)
	f.exec("ALTER TABLE scheduled_events RENAME TO away")
	f.Write(f.requests, f.request("a", time.Now()))
	scheduler.Await("publish due events")
	scheduler.Await("store requests")
	f.exec("ALTER TABLE away RENAME TO scheduled_events")
	f.awaitRows(1, "sent_at IS NOT NULL")
	f.expectPublished("a")
}

func TestStoredTableKeepsOpening(t *testing.T) {
	f := newFixture(t, exampletest.Fake(t))
	exampletest.Must(f.Admin.CreateTopic(t.Context(), 1, 1, nil, "reminders"))
	f.exec(string(exampletest.Must(os.ReadFile("testdata/format1.sql"))))
	poller := f.start("poller", "")
	f.awaitRows(1, "source_offset = 40 AND sent_at IS NOT NULL")
	f.awaitRows(0, "source_offset = 42") // sent longer ago than -keep
	stop(t, poller)
	f.awaitRows(2, "source_offset IN (41, 43)")

	got := f.Records("reminders")
	headers := exampletest.Headers("a", "\x00\xff", "schedule-id", "requests/2/40/1700000000000")
	if len(got) != 1 || string(got[0].Key) != "k" || got[0].Value != nil || !reflect.DeepEqual(got[0].Headers, headers) {
		t.Errorf("published %+v, want the one due event", got)
	}

	f.exec("COMMENT ON TABLE scheduled_events IS 'sluice scheduler, format 99'")
	exampletest.Fails(t, "format 99", run, f.env, "-role=poller")
}

func TestReplicasCanStartTogether(t *testing.T) {
	f := newFixture(t, exampletest.Fake(t))
	var replicas []*exampletest.Running
	for range 4 {
		replicas = append(replicas, exampletest.Start(t, run, f.env, "-role=poller"))
	}
	for _, r := range replicas {
		r.Await("msg=started")
	}
}

func TestMissingTopicIsNamedAtTheStart(t *testing.T) {
	f := newFixture(t, exampletest.Fake(t))
	exampletest.Fails(t, `topic "missing"`, run, f.env, "-requests", f.requests, "-dead-letters", f.dead, "-targets=missing")
}

// hold runs sql in a transaction, which keeps its locks until release is called.
func (f fixture) hold(sql string) (release func()) {
	tx := exampletest.Must(f.pool.Begin(f.t.Context()))
	release = func() { _ = tx.Rollback(context.WithoutCancel(f.t.Context())) } // a second call fails, harmlessly
	f.t.Cleanup(release)
	exampletest.Must(tx.Exec(f.t.Context(), sql))
	return release
}
