package main

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestSchedulerDeliversARequestAndServesItsPageAndMetrics(t *testing.T) {
	c := fake(t)
	s := c.serving("scheduler", "--topic=later", "--create", "--targets", "other, "+c.orders, "--dead-letter-topic", c.dead)
	due := time.Now().Add(200 * time.Millisecond).Truncate(time.Millisecond)
	c.write("later",
		&kgo.Record{Value: []byte("wake up"), Headers: headers("sluice-target", c.orders, "sluice-due", strconv.FormatInt(due.UnixMilli(), 10))},
		&kgo.Record{Headers: headers("sluice-target", c.orders, "sluice-due", "soon")})

	eventually(t, "the record and the dead letter", func() bool { return len(c.records(c.orders)) == 1 && len(c.records(c.dead)) == 1 })
	if r := c.records(c.orders)[0]; string(r.Value) != "wake up" || r.Timestamp.Before(due) {
		t.Errorf("got %q at %v, want it at %v", r.Value, r.Timestamp, due)
	}
	for path, want := range map[string]string{"/status": "later.scheduler", "/metrics": `messaging_destination_name="later.ladder"`, "/healthz": "ok"} {
		if status, body := s.get(path); status != http.StatusOK || !strings.Contains(body, want) {
			t.Errorf("%s gave %d without %q: %s", path, status, want, body)
		}
	}
	if status, _ := s.ask(http.MethodPost, "/status"); status != http.StatusMethodNotAllowed {
		t.Errorf("a POST gave %d", status)
	}
	if s.interrupt(); s.wait() != 0 {
		t.Errorf("it exited with %d: %s", s.wait(), &s.stderr)
	}
}

func TestSchedulerSaysWhatIsMissing(t *testing.T) {
	c := fake(t)
	for _, flag := range []string{"give --topic", "give --targets", "give --dead-letter-topic"} {
		c.fails(2, flag, "scheduler")
	}
	c.fails(1, "sluice: schedule: the ladder topic", "scheduler", "--listen=127.0.0.1:0", "--topic", c.orders, "--targets=other", "--dead-letter-topic", c.dead)
}
