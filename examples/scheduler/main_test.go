package main

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func parseHeaders(pairs ...string) (event, error) {
	return intake{targets: []string{"reminders"}}.parse(&kgo.Record{Headers: exampletest.Headers(pairs...)})
}

func TestRequestIsReadInItsOrdinaryForms(t *testing.T) {
	nine := time.Date(2030, 1, 31, 9, 0, 0, 0, time.UTC)
	for text, want := range map[string]time.Time{
		"2030-01-31T09:00:00Z":           nine,
		" 2030-01-31t09:00:00z\n":        nine,
		"2030-01-31 10:00:00+01:00":      nine,
		"2030-01-31T09:00:00.000000001Z": nine.Add(time.Microsecond),
	} {
		if e, err := parseHeaders("Schedule-At", text, "SCHEDULE-TOPIC", " reminders "); err != nil || !e.due.Equal(want) || e.topic != "reminders" {
			t.Errorf("%q: got %v for %q (%v), want %v", text, e.due, e.topic, err, want)
		}
	}
}

func TestMalformedRequestNamesTheHeader(t *testing.T) {
	for _, c := range []struct{ due, topic, want string }{
		{"", "reminders", headerDue},
		{"2030-01-31T09:00:00", "reminders", headerDue},
		{"1896080400", "reminders", headerDue},
		{"2030-01-31T09:00:00Z", "", headerTopic},
		{"2030-01-31T09:00:00Z", "payments", headerTopic},
	} {
		if _, err := parseHeaders(headerDue, c.due, headerTopic, c.topic); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestBadSettings(t *testing.T) {
	env := map[string]string{"KAFKA_BROKERS": exampletest.Fake(t).Brokers.String()}
	exampletest.Fails(t, "no brokers", run, nil, "-role=poller")
	exampletest.Fails(t, "give -dead-letters", run, env)
	exampletest.Fails(t, `-role is "clock"`, run, env, "-role=clock")
	exampletest.Fails(t, "-targets has the topic of requests", run, env, "-requests=a", "-dead-letters=b", "-targets=c, a")
	exampletest.Fails(t, "-keep is 0s", run, env, "-role=poller", "-keep=0")
	exampletest.Fails(t, "set DATABASE_URL", run, env, "-role=Poller")
}
