package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/examples/internal/exampletest"
	"github.com/sluice/sluice/parallel/paralleltest"
)

const anyPort = "-listen=127.0.0.1:0"

// receivers is the tenants' endpoints. "dead" always fails, "picky" refuses every
// event, and "busy" asks for a pause at its first request.
type receivers struct {
	t      *testing.T
	mu     sync.Mutex
	times  map[string][]time.Time
	bodies map[string][]string
}

func newReceivers(t *testing.T) *receivers {
	return &receivers{t: t, times: map[string][]time.Time{}, bodies: map[string][]string{}}
}

func (rs *receivers) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, body := r.URL.Path[1:], exampletest.Must(io.ReadAll(r.Body))
	if r.Header.Get("Webhook-Signature") != sign("of "+name, r.Header.Get("Webhook-Id"), r.Header.Get("Webhook-Timestamp"), body) {
		rs.t.Errorf("a request to %s is not signed with its secret", name)
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	switch rs.times[name] = append(rs.times[name], time.Now()); {
	case name == "dead":
		w.WriteHeader(http.StatusBadGateway)
	case name == "picky":
		w.WriteHeader(http.StatusUnprocessableEntity)
	case name == "busy" && len(rs.times[name]) == 1:
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	default:
		rs.bodies[name] = append(rs.bodies[name], string(body))
	}
}

// RoundTrip answers without a socket, which would hold the fake clock still.
func (rs *receivers) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	rs.ServeHTTP(w, r)
	return w.Result(), nil
}

func (rs *receivers) delivered(name string) []string {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return slices.Clone(rs.bodies[name])
}

func (rs *receivers) requests(name string) []time.Time {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return slices.Clone(rs.times[name])
}

func event(tenant, entity, body string) *kgo.Record {
	return &kgo.Record{Key: []byte(entity), Value: []byte(body), Headers: []kgo.RecordHeader{{Key: tenantHeader, Value: []byte(tenant)}}}
}

func writeFile(t *testing.T, text string) string {
	file := filepath.Join(t.TempDir(), "tenants.json")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestEachTenantFaresByItsOwnEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rs := newReceivers(t)
		s := settings{topic: "events", deadLetters: "dead", retryFor: 5 * time.Minute, timeout: time.Second, tenants: tenants{}}
		for name, rate := range map[string]float64{"dead": 1e6, "picky": 1e6, "busy": 1e6, "quick": 1e6, "slow": 4} {
			s.tenants[name] = tenant{URL: "http://endpoints.invalid/" + name, Secret: "of " + name, PerSecond: rate}
		}
		h := paralleltest.Start(t, s.config(&http.Client{Transport: rs}))

		const deadEvents = 500
		var records []*kgo.Record
		for i := range deadEvents {
			records = append(records, event("dead", fmt.Sprint("order-", i), ""))
		}
		want := []string{"1", "2", "3", "4", "5"}
		for _, body := range want {
			for _, name := range []string{"picky", "busy", "quick", "slow"} {
				records = append(records, event(name, "order-0", body))
			}
		}
		h.Produce(records...)
		time.Sleep(5 * time.Second)
		for _, name := range []string{"busy", "quick", "slow"} {
			if got := rs.delivered(name); !slices.Equal(got, want) {
				t.Fatalf("%s has got %q, want %q", name, got, want)
			}
		}
		if at := rs.requests("busy"); at[1].Sub(at[0]) < time.Second {
			t.Errorf("the pause was %v, want the second that the tenant asked for", at[1].Sub(at[0]))
		}
		if at := rs.requests("slow"); at[4].Sub(at[0]) < 990*time.Millisecond {
			t.Errorf("five requests took %v, want a second at 4 a second", at[4].Sub(at[0]))
		}

		time.Sleep(4 * time.Minute)
		if list := h.Consumer().Tenants(10); len(list) != 1 || list[0].Name != "dead" || list[0].State != "down" {
			t.Errorf("the tenants in trouble are %+v, want the dead one down", list)
		}
		if calls, letters := len(rs.requests("dead")), len(h.Records("dead")); calls > 150 || letters != len(want) {
			t.Errorf("the dead tenant had %d calls, and there are %d dead letters; want few, and the picky tenant's", calls, letters)
		}

		// Once its time is up, another tenant's success shows that the fault is its own.
		time.Sleep(time.Minute)
		h.Produce(event("quick", "order-0", "6"))
		h.Wait()
		if letters := len(h.Records("dead")); letters != len(want)+deadEvents {
			t.Errorf("there are %d dead letters, want the dead tenant's too", letters)
		}
	})
}

func TestTheServiceDeliversToTheTenantsOfItsFile(t *testing.T) {
	rs := newReceivers(t)
	server := httptest.NewServer(rs)
	defer server.Close()
	c := exampletest.Fake(t)
	events, dead := exampletest.Must(c.Topic(t.Context(), "events", 1)), exampletest.Must(c.Topic(t.Context(), "dead", 1))
	c.Write(events, event("unknown", "order-0", "1"), event("quick", "order-0", "2"))
	service := exampletest.Start(t, run, nil, anyPort, "-brokers="+c.Brokers.String(), "-topic="+events, "-group="+c.Group("webhooks"), "-dead-letters="+dead,
		"-tenants="+writeFile(t, fmt.Sprintf(`{"quick": {"url": "%s/quick", "secret": "of quick", "per_second": 100}}`, server.URL)))
	exampletest.Eventually(t, "the event, and the unknown tenant on the page", func() bool {
		return slices.Equal(rs.delivered("quick"), []string{"2"}) && strings.Contains(statusPage(t, service), "no known tenant")
	})
	if err := service.Interrupt(); err != nil {
		t.Error(err)
	}
}

func statusPage(t *testing.T, service *exampletest.Running) string {
	t.Helper()
	resp, err := http.Get(service.Await(`url=(http://127\.0\.0\.1:\d+)\n`)[1])
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return string(exampletest.Must(io.ReadAll(resp.Body)))
}

func TestThePlaygroundShowsItsDeadTenant(t *testing.T) {
	service := exampletest.Start(t, run, nil, anyPort)
	exampletest.Eventually(t, "the dead tenant on the page", func() bool { return strings.Contains(statusPage(t, service), playTenants[0]) })
	if err := service.Interrupt(); err != nil {
		t.Error(err)
	}
}

func TestBadSettings(t *testing.T) {
	exampletest.Fails(t, "no brokers", run, nil, "-topic=events")
	brokers := "-brokers=" + exampletest.Fake(t).Brokers[0]
	exampletest.Fails(t, "give -topic", run, nil, brokers)
	for text, want := range map[string]string{
		`{}`:                      "has no tenant",
		`{"a": {"rate": 1}}`:      `unknown field "rate"`,
		`{"a": {"url": "a"}}`:     `tenant "a" needs a url`,
		`{"a": {"secret": ""}}`:   "needs a secret",
		`{"a": {"secret": "pw"}}`: "per_second of 0",
	} {
		exampletest.Fails(t, want, run, nil, brokers, "-topic=t", "-group=g", "-dead-letters=d", "-tenants="+writeFile(t, text))
	}
}
