package status_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/testtools/seeded"
	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/status"
)

func TestMain(m *testing.M) { seeded.Main(m) }

var everything = status.Options{ShowKeys: true, AllowActions: true}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// service is a consumer of the topic orders, on a broker of its own and on fake time.
type service struct {
	*parallel.Consumer
	t      *testing.T
	opts   []kgo.Opt
	client *kgo.Client
	stop   func()
	// handler answers all requests if it is set. Otherwise each gets a new one.
	handler http.Handler
	// mended makes the handler of refusing take every record.
	mended atomic.Bool
}

func withService(t *testing.T, partitions int32, test func(*testing.T, *service)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var network kfake.VirtualNetwork
		cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(partitions, "orders"), kfake.SeedTopics(1, "dead"),
			kfake.ListenFn(func(kind, _ string) (net.Listener, error) { return network.Listen(kind, "localhost:1") }))
		must(t, err)
		t.Cleanup(cluster.Close)
		// A member looks up the log's end at the instant of a sample. An answer that took no time would race it.
		cluster.ControlKey(kmsg.ListOffsets.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			cluster.SleepControl(func() { time.Sleep(time.Millisecond) })
			return nil, nil, false
		})
		s := &service{t: t, opts: []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.Dialer(network.DialContext), kgo.DisableClientMetrics()}}
		s.client, err = kgo.NewClient(append(s.opts, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))...)
		must(t, err)
		t.Cleanup(s.client.Close)
		test(t, s)
	})
}

// start runs a member, and gives it two seconds.
func (s *service) start(cfg parallel.Config) {
	cfg.Group, cfg.Topics, cfg.Logger = "mailer", []string{"orders"}, slog.New(slog.DiscardHandler)
	c, err := parallel.New(cfg, s.opts...)
	must(s.t, err)
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := c.Run(ctx); err != nil {
			s.t.Error(err)
		}
	})
	s.Consumer, s.stop = c, func() { cancel(); running.Wait() }
	s.t.Cleanup(s.stop)
	time.Sleep(2 * time.Second)
}

// refusing is a handler that takes so long, and fails keys that begin with "bad".
func (s *service) refusing(takes time.Duration) parallel.Handler {
	return func(_ context.Context, r *kgo.Record) error {
		if strings.HasPrefix(string(r.Key), "bad") && !s.mended.Load() {
			return errors.New("the API answered 403")
		}
		time.Sleep(takes)
		return nil
	}
}

// write produces n records. A # in the key becomes the record's number among them.
func (s *service) write(partition int32, key string, n int) {
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: "orders", Partition: partition, Key: []byte(strings.ReplaceAll(key, "#", fmt.Sprint(i)))}
	}
	must(s.t, s.client.ProduceSync(s.t.Context(), records...).FirstErr())
}

// trickle writes n such records in each of so many seconds.
func (s *service) trickle(seconds int, key string, n int) {
	for range seconds {
		s.write(0, key, n)
		time.Sleep(time.Second)
	}
}

// ask makes a request under a prefix, and expects that status and those parts.
func (s *service) ask(opts status.Options, r *http.Request, code int, parts ...string) string {
	s.t.Helper()
	w := httptest.NewRecorder()
	http.StripPrefix("/ops", cmp.Or(s.handler, status.Handler(s.Consumer, opts))).ServeHTTP(w, r)
	body := w.Body.String()
	shown := regexp.MustCompile(`(?s)<style>.*</style>|<script>.*</script>`).ReplaceAllString(body, "")
	if w.Code != code {
		s.t.Fatalf("%s %s gave %d, want %d:\n%s", r.Method, r.URL, w.Code, code, shown)
	}
	for _, part := range parts {
		if !strings.Contains(shown, part) {
			s.t.Fatalf("%s %s lacks %q:\n%s", r.Method, r.URL, part, shown)
		}
	}
	return body
}

// wantVerdict expects the verdict, and those parts in its text.
func (s *service) wantVerdict(verdict string, parts ...string) {
	s.t.Helper()
	var report struct {
		Summary struct{ Verdict, Text string }
	}
	must(s.t, json.Unmarshal([]byte(s.ask(everything, get("?format=json"), 200)), &report))
	for _, part := range append(parts, "") {
		if got := report.Summary; got.Verdict != verdict || !strings.Contains(got.Text, part) {
			s.t.Fatalf("got %+v, want %s and %q", got, verdict, part)
		}
	}
}

// fields returns the hidden fields of the first form in a page that has that button.
func (s *service) fields(page, button string) string {
	s.t.Helper()
	for _, form := range regexp.MustCompile(`(?s)<form.*?</form>`).FindAllString(page, -1) {
		if !strings.Contains(form, button) {
			continue
		}
		values := url.Values{}
		for _, field := range regexp.MustCompile(`type="hidden" name="(.*?)" value="(.*?)"`).FindAllStringSubmatch(form, -1) {
			values.Set(field[1], html.UnescapeString(field[2]))
		}
		return values.Encode()
	}
	s.t.Fatalf("the page has no button %q", button)
	return ""
}

func get(query string) *http.Request { return httptest.NewRequest(http.MethodGet, "/ops/"+query, nil) }

func post(form string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/ops/", strings.NewReader(form))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}
