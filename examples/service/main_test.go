package main

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/examples/internal/cli"
	"github.com/sluice/sluice/examples/internal/exampletest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

const anyPort = "-listen=127.0.0.1:0"

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func get(t *testing.T, service *exampletest.Running, path string) (status int, body string) {
	t.Helper()
	resp, err := http.Get(service.Await(`url=(http://127\.0\.0\.1:\d+)\n`)[1] + path)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode, string(exampletest.Must(io.ReadAll(resp.Body)))
}

func awaitStats(t *testing.T, service *exampletest.Running, what string, reached func(parallel.Stats) bool) {
	t.Helper()
	exampletest.Eventually(t, what, func() bool {
		var stats parallel.Stats
		if _, body := get(t, service, "/stats"); json.Unmarshal([]byte(body), &stats) != nil {
			t.Fatalf("/stats gave %q", body)
		}
		return reached(stats)
	})
}

// traceSink is an OTLP endpoint that keeps the spans it gets, by kind.
type traceSink struct {
	mu    sync.Mutex
	spans map[string]*tracepb.Span
}

func (s *traceSink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var export collector.ExportTraceServiceRequest
	if body, _ := io.ReadAll(r.Body); r.URL.Path != "/v1/traces" || proto.Unmarshal(body, &export) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, resource := range export.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				s.spans[span.Kind.String()] = span
			}
		}
	}
}

func TestSIGTERMFinishesTheCallCommitsAndSendsItsTrace(t *testing.T) {
	drainOnSIGTERM(t, exampletest.Fake(t))
}

func drainOnSIGTERM(t *testing.T, c exampletest.Cluster) {
	const traceID, producerSpan = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	topic, group := exampletest.Must(c.Topic(t.Context(), "orders", 1)), c.Group("service")
	c.Write(topic, &kgo.Record{Value: []byte(`{"order":1}`), Headers: exampletest.Headers("traceparent", "00-"+traceID+"-"+producerSpan+"-01")})

	var calls exampletest.Output
	held, answer := context.WithCancel(t.Context())
	api := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintln(&calls, string(body), r.Header.Get("Idempotency-Key"), r.Header.Get("Traceparent"))
		<-held.Done()
	}))
	t.Cleanup(api.Close)
	sink := &traceSink{spans: map[string]*tracepb.Span{}}
	traces := httptest.NewServer(sink)
	t.Cleanup(traces.Close)

	service := exampletest.Start(t, exampletest.Child(map[string]string{
		"KAFKA_BROKERS": c.Brokers.String(), "KAFKA_TOPICS": topic, "KAFKA_GROUP": group, "TARGET_URL": api.URL,
		"OTEL_EXPORTER_OTLP_ENDPOINT": traces.URL, "HANDLER_TIMEOUT": "1m", "DRAIN_TIMEOUT": "30s",
	}, syscall.SIGTERM), nil, anyPort)
	defer answer()
	exampletest.Eventually(t, "the call", func() bool { return calls.String() != "" })
	service.Signal()
	awaitStats(t, service, "the drain", func(s parallel.Stats) bool { return s.State == "stopping" })
	if status, _ := get(t, service, "/healthz"); status != http.StatusServiceUnavailable {
		t.Errorf("/healthz gave %d during the drain", status)
	}
	answer()
	if err := service.Wait(); err != nil {
		t.Fatal(err)
	}

	if report := exampletest.Must(parallel.Inspect(t.Context(), c.Admin, group)); report.Members != 0 || report.Partitions[0].Committed != 1 {
		t.Errorf("got %+v, want the record committed and the group left", report)
	}
	sink.mu.Lock()
	defer sink.mu.Unlock()
	attempt, call := sink.spans["SPAN_KIND_CONSUMER"], sink.spans["SPAN_KIND_CLIENT"]
	if attempt.GetName() != "process "+topic || hex.EncodeToString(attempt.GetParentSpanId()) != producerSpan || !bytes.Equal(call.GetParentSpanId(), attempt.GetSpanId()) {
		t.Errorf("got the spans %v, want the call below the attempt below the producer", sink.spans)
	}
	want := fmt.Sprintf(`^{"order":1} %s/0/0/\d+ 00-%s-%x-01\n$`, topic, traceID, call.GetSpanId())
	if !regexp.MustCompile(want).MatchString(calls.String()) {
		t.Errorf("the API got %q, want %s", &calls, want)
	}
}

func TestSettingsAreChecked(t *testing.T) {
	for args, want := range map[string]string{
		"-target=https://api.invalid":                     "need -brokers",
		"-brokers=kafka.invalid:9092":                     "give -topics",
		"-brokers=kafka.invalid:9092 -target=api.invalid": "-target must be a URL",
		"-traces=otel.invalid:4318":                       "must be URLs",
		"-ordering=random":                                "want key, partition or unordered",
		"-concurrency=0":                                  "-concurrency is 0",
		"-scene=fine":                                     "want one of well, stuck",
		"-listen=":                                        "-listen is empty",
	} {
		if _, err := readSettings(process(nil, strings.Fields(args)...)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestDefaultsStayOnThisHostAndFlagsBeatTheEnvironment(t *testing.T) {
	s := exampletest.Must(readSettings(process(map[string]string{"ORDERING": " Partition ", "CONCURRENCY": "5"}, "-concurrency=7")))
	if !strings.HasPrefix(s.listen, "127.0.0.1:") || s.traces != "" || s.consumer.Ordering != ordering.Partition || s.consumer.Concurrency != 7 {
		t.Errorf("got %+v", s)
	}
}

func process(env map[string]string, args ...string) cli.Process {
	return cli.Process{Args: args, Getenv: func(name string) string { return env[name] }}
}
