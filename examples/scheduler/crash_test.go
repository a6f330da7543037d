//go:build integration

package main

import (
	"fmt"
	"maps"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/examples/internal/broker"
	"github.com/sluice/sluice/examples/internal/exampletest"
)

func TestKilledPollerLosesNothingAndNothingIsEarly(t *testing.T) {
	const events = 10_000
	f := newFixture(t, exampletest.Real(t))
	first := time.Now().Add(3 * time.Second).Truncate(time.Millisecond) // as precise as a record's timestamp
	due := func(i int) time.Time { return first.Add(time.Duration(i*7/10) * time.Millisecond) }
	var requests []*kgo.Record
	for i := range events {
		requests = append(requests, f.request(strconv.Itoa(i), due(i)))
	}
	f.Write(f.requests, append(requests, f.request("tomorrow", first.Add(24*time.Hour)))...)
	f.start("intake", f.Group("scheduler"))
	f.awaitRows(events+1, "true")

	// The pollers pass these rows by, so that work is left whenever the kill comes.
	releaseHalf := f.hold(fmt.Sprintf("SELECT FROM scheduled_events WHERE source_offset >= %d FOR UPDATE", events/2))
	poller := func(name string, signal os.Signal) *exampletest.Running {
		env := maps.Clone(f.env)
		env["PGAPPNAME"] = name
		return exampletest.Start(t, exampletest.Child(env, signal), nil, "-role=poller")
	}
	victimName := f.target
	victim, survivor := poller(victimName, os.Kill), poller("survivor", syscall.SIGTERM)
	f.awaitRows(events/2, "sent_at IS NOT NULL")

	// This lock lets a poller claim and publish, and stops it before it can mark.
	// The kill comes at that worst moment.
	exampletest.Eventually(t, "enough events for both pollers to be due", func() bool { return time.Now().After(due(events/2 + 2*claimSize)) })
	releaseMarks := f.hold("LOCK TABLE scheduled_events IN SHARE MODE")
	releaseHalf()
	exampletest.Eventually(t, "the victim to publish a claim", func() bool {
		return f.count("pg_stat_activity WHERE application_name = '"+victimName+"' AND wait_event_type = 'Lock' AND query LIKE 'UPDATE%'") > 0
	})
	if err := victim.Interrupt(); err == nil {
		t.Fatal("the victim ended cleanly")
	}
	releaseMarks()
	f.awaitRows(events, "sent_at IS NOT NULL")
	stop(t, survivor)

	published := f.Records(f.target)
	ids := map[int]string{}
	for _, r := range published {
		i, err := strconv.Atoi(string(r.Value))
		if err != nil || r.Timestamp.Before(due(i)) {
			t.Fatalf("event %s was published early, at %v", r.Value, r.Timestamp)
		}
		id := broker.Header(r, headerID)
		if earlier, repeat := ids[i]; repeat && earlier != id {
			t.Fatalf("event %d came as %s and as %s", i, earlier, id)
		}
		ids[i] = id
	}
	if repeats := len(published) - len(ids); len(ids) != events || repeats < 1 || repeats > claimSize {
		t.Errorf("%d events and %d repeats; want %d, and only the victim's one claim repeated", len(ids), repeats, events)
	}
}
