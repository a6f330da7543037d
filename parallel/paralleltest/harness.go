package paralleltest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/kafka/client"
	"github.com/sluice/sluice/parallel"
)

// Harness is a running consumer with a broker of its own. Its methods fail the test instead of
// returning errors, so only the test's goroutine may call them.
type Harness struct {
	t        testing.TB
	cfg      parallel.Config
	opts     []kgo.Opt
	topics   []string // or patterns, that cfg consumes
	settings client.Settings
	broker   *broker
	producer *kgo.Client
	member   *member
	fakeTime bool
}

// member is one consumer and its Run.
type member struct {
	*parallel.Consumer
	stop context.CancelFunc
	done chan struct{}
	err  error // once done is closed
}

// Start runs a consumer until the test ends. It has an in-memory broker of its own, on which
// every topic that is used exists, with one partition. Any brokers in opts are ignored.
//
// cfg needs no Group, and without a Logger its log is the test's. Inside testing/synctest,
// backoffs and delays take no real time.
func Start(t testing.TB, cfg parallel.Config, opts ...kgo.Opt) *Harness {
	t.Helper()
	h := &Harness{t: t, broker: startBroker(t), topics: slices.Clone(cfg.Topics)}
	h.fakeTime = time.Now().Year() < 2020 // a bubble's clock starts in 2000
	for _, route := range cfg.Routes {
		h.topics = append(h.topics, route.Topics...)
	}
	if cfg.Group = cmp.Or(cfg.Group, "paralleltest"); cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	if !h.fakeTime {
		cfg.CommitInterval = cmp.Or(cfg.CommitInterval, 10*time.Millisecond) // which Wait waits for
	}
	h.cfg, h.opts = cfg, slices.Concat(opts, h.broker.opts)
	if h.settings, _ = client.Check(cfg.Group, h.opts); h.settings.Regex { // New reports what is wrong with them
		h.opts = append(h.opts, kgo.MetadataMaxAge(500*time.Millisecond)) // which is when new topics are found
	}

	var err error
	if h.producer, err = h.broker.newClient(kgo.ProducerLinger(0)); err != nil {
		t.Fatalf("paralleltest: %v", err)
	}
	t.Cleanup(h.producer.Close)
	h.start()
	t.Cleanup(h.stop)
	return h
}

func (h *Harness) start() {
	h.t.Helper()
	consumer, err := parallel.New(h.cfg, h.opts...)
	if err != nil {
		h.t.Fatalf("paralleltest: %v", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	m := &member{Consumer: consumer, stop: cancel, done: make(chan struct{})}
	go func() {
		defer close(m.done)
		if err := consumer.Run(ctx); ctx.Err() == nil || !errors.Is(err, context.Canceled) {
			m.err = err
		}
	}()
	h.member = m
}

func (h *Harness) stop() {
	h.t.Helper()
	h.member.stop()
	if <-h.member.done; h.member.err != nil {
		h.t.Errorf("paralleltest: Run: %v", h.member.err)
		h.member.err = nil
	}
}

// Restart stops the consumer cleanly and starts a new one, as a deploy does.
func (h *Harness) Restart() {
	h.t.Helper()
	h.stop()
	h.start()
}

// Consumer returns the present consumer. Restart replaces it.
func (h *Harness) Consumer() *parallel.Consumer { return h.member.Consumer }

// Produce writes copies of records, in order. One without a topic goes to the consumer's,
// if that has only one.
func (h *Harness) Produce(records ...*kgo.Record) {
	h.t.Helper()
	copies := make([]*kgo.Record, len(records))
	for i, r := range records {
		switch {
		case r == nil:
			h.t.Fatalf("paralleltest: record %d is nil", i)
		case r.Topic == "" && (len(h.topics) != 1 || h.settings.Regex):
			h.t.Fatalf("paralleltest: record %d has no Topic, want one of %q", i, h.topics)
		}
		copies[i] = &kgo.Record{Topic: cmp.Or(r.Topic, h.topics[0]), Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp}
	}
	if err := h.producer.ProduceSync(h.t.Context(), copies...).FirstErr(); err != nil {
		h.t.Fatalf("paralleltest: producing: %v", err)
	}
}

// Records returns what is in a topic, such as output or dead letters, oldest first. It leaves
// out what transactions have not committed.
func (h *Harness) Records(topic string) []*kgo.Record {
	h.t.Helper()
	records, err := h.broker.read(h.t.Context(), topic)
	if err != nil {
		h.t.Fatalf("paralleltest: reading %s: %v", topic, err)
	}
	return records
}

func (h *Harness) consumes(topic string) bool {
	if !h.settings.Regex {
		return slices.Contains(h.topics, topic)
	}
	matches := func(pattern string) bool {
		ok, _ := regexp.MatchString(pattern, topic) // New has checked it
		return ok
	}
	return slices.ContainsFunc(h.topics, matches) && !slices.ContainsFunc(h.settings.Excluded, matches)
}
