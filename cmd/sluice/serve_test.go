package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// server is a run of a command that listens.
type server struct {
	*running
	t   *testing.T
	url string
}

func (c *cluster) serve(args ...string) server {
	return c.serving(append([]string{"serve", "--group", c.group}, args...)...)
}

func (c *cluster) serving(args ...string) server {
	s := server{running: c.start(append(args, "--listen=127.0.0.1:0")...), t: c.t}
	eventually(c.t, "the address", func() bool {
		s.url = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(s.stderr.String())
		return s.url != ""
	})
	return s
}

func (s server) ask(method, path string) (status int, body string) {
	resp, err := http.DefaultClient.Do(must(http.NewRequestWithContext(s.t.Context(), method, s.url+path, nil)))
	if err != nil {
		s.t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode, string(must(io.ReadAll(resp.Body)))
}

func (s server) get(path string) (int, string) { return s.ask(http.MethodGet, path) }

// commitAt leaves the group without members, at an offset of the first partition.
func (c *cluster) commitAt(topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	eventually(c.t, "the commit", func() bool { return c.admin.CommitAllOffsets(c.t.Context(), c.group, offsets) == nil })
}

func TestServeGivesTheBacklogOfAGroupWithoutMembers(t *testing.T) { checkServe(t, fake(t)) }

func checkServe(t *testing.T, c *cluster) {
	for _, age := range []time.Duration{5 * time.Hour, time.Hour, time.Minute} {
		c.write(c.orders, &kgo.Record{Timestamp: time.Now().Add(-age)})
	}
	c.commitAt(c.orders, 1)
	s := c.serve("--group=missing")

	// KEDA wants the status 200, and a JSON number at its valueLocation.
	status, body := s.get("/groups/" + c.group)
	var got struct {
		Backlog, Remaining float64
		Age                time.Duration `json:"backlog_age"`
	}
	if err := json.Unmarshal([]byte(body), &got); status != http.StatusOK || err != nil || got.Backlog != 2 || got.Remaining != 2 || got.Age < 54*time.Minute || got.Age > 62*time.Minute {
		t.Errorf("got %d %s", status, body)
	}
	_, metrics := s.get("/metrics")
	for _, series := range []string{
		`sluice_group_backlog{group=%q} 2`, `sluice_group_members{group=%q} 0`, `sluice_group_up{group=%q} 1`,
		`sluice_group_partition_backlog{group=%q,partition="2",topic="` + c.orders + `"} 0`,
	} {
		if series = fmt.Sprintf(series, c.group); !strings.Contains(metrics, series+"\n") {
			t.Errorf("no %s in\n%s", series, metrics)
		}
	}
	if !strings.Contains(metrics, `sluice_group_up{group="missing"} 0`) || strings.Count(metrics, `"missing"`) != 1 {
		t.Errorf("want the missing group down, with no other series:\n%s", metrics)
	}
	for path, want := range map[string]int{"/groups/missing": 503, "/groups/other": 404, "/healthz": 200} {
		if status, body := s.get(path); status != want {
			t.Errorf("%s gave %d %s, want %d", path, status, body, want)
		}
	}
	if status, _ := s.ask(http.MethodPost, "/groups/"+c.group); status != http.StatusMethodNotAllowed {
		t.Errorf("a POST gave %d", status)
	}
	if lag := c.succeeds("lag", "--group", c.group); !regexp.MustCompile(`backlog 2, the oldest from (5\dm|1h)`).MatchString(lag) {
		t.Errorf("lag says\n%s", lag)
	}
	if s.interrupt(); s.wait() != 0 {
		t.Errorf("it exited with %d: %s", s.wait(), &s.stderr)
	}
}

func TestServeAsksKafkaAtItsOwnPace(t *testing.T) {
	c := fake(t)
	c.commitAt(c.orders, 0)
	var looks atomic.Int32
	c.fake.ControlKey(kmsg.OffsetFetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		looks.Add(1)
		return nil, nil, false
	})
	s := c.serve("--interval=1h")
	for range 10 {
		s.get("/metrics")
		s.get("/groups/" + c.group)
	}
	if looks.Load() != 1 {
		t.Errorf("it has looked %d times, want once", looks.Load())
	}
}

func TestServeGivesAnErrorAndNeverAZero(t *testing.T) {
	c := fake(t)
	c.write(c.orders, blanks(5)...)
	c.commitAt(c.orders, 0)
	s := c.serve("--interval=100ms")
	await := func(want int, text string) {
		for _, path := range []string{"/groups/" + c.group, "/metrics"} {
			eventually(t, text, func() bool {
				status, body := s.get(path)
				if status == http.StatusOK && !regexp.MustCompile(`"remaining":5,"backlog":5,|sluice_group_backlog\S* 5|sluice_group_up\S* 0`).MatchString(body) {
					t.Fatalf("%s gave %s", path, body)
				}
				return status == want && strings.Contains(body, text)
			})
		}
	}
	for _, key := range []kmsg.Key{kmsg.OffsetFetch, kmsg.ListOffsets} {
		await(http.StatusOK, "backlog")
		fault := c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: kerr.UnknownServerError, Count: -1})
		await(http.StatusServiceUnavailable, "UNKNOWN_SERVER_ERROR")
		fault.Remove()
	}
}

func TestServeChecksItsSettingsAndStaysOnLoopback(t *testing.T) {
	c := fake(t)
	c.fails(2, "no group", "serve")
	c.fails(2, "want host:port", "serve", "--group=a", "--listen=")
	c.fails(2, "want 100ms or more", "serve", "--group=a", "--interval=0")
	if help := c.succeeds("serve", "--help"); !strings.Contains(help, "(default 127.0.0.1:") {
		t.Errorf("the help says\n%s", help)
	}
}

// A look at 3,000 partitions takes a few dozen requests at most, however old their records are.
func TestServeOnThreeThousandPartitions(t *testing.T) {
	c := fake(t)
	wide := c.topic("wide", 3000)
	c.write(wide, &kgo.Record{Partition: 2999, Timestamp: time.Now().Add(-72 * time.Hour)})
	c.commitAt(wide, 0)
	var requests atomic.Int32
	c.fake.ControlKey(kmsg.ListOffsets.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		requests.Add(1)
		return nil, nil, false
	})
	began := time.Now()
	s := c.serve("--interval=1h", "--timeout=1m")
	_, report := s.get("/groups/" + c.group)
	looked := time.Now()
	_, metrics := s.get("/metrics")
	t.Logf("the look took %v and %d requests for offsets, and a scrape of %d bytes %v", looked.Sub(began), requests.Load(), len(metrics), time.Since(looked))
	if n := strings.Count(metrics, "\nsluice_group_partition_backlog{"); n != 3000 || requests.Load() > 30 || !strings.Contains(report, `"remaining":1,"backlog":1,"backlog_age":2`) {
		t.Errorf("got %d series after %d requests, and %.200s", n, requests.Load(), report)
	}
}
