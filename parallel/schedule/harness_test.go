package schedule_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/schedule"
)

const (
	requests = "later"
	ladder   = "later.ladder"
	dead     = "refused"
	target   = "reminders"
	other    = "invoices"
	// targetPartitions is more than one, so that a key has a partition to miss.
	targetPartitions = 5
	day              = 24 * time.Hour
)

// unhurried are options that make days of fake time cheap for a client that only waits.
var unhurried = []kgo.Opt{kgo.FetchMaxWait(time.Hour), kgo.MetadataMaxAge(time.Hour), kgo.ConnIdleTimeout(15 * time.Minute)}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// cluster is a broker on fake time that has all the topics.
type cluster struct {
	*kfake.Cluster
	t      *testing.T
	opts   []kgo.Opt
	client *kgo.Client
	admin  *kadm.Client
}

func onFakeTime(t *testing.T, test func(*testing.T, *cluster)) { onBroker(t, nil, nil, test) }

func onBroker(t *testing.T, settings []kfake.Opt, opts []kgo.Opt, test func(*testing.T, *cluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var network kfake.VirtualNetwork
		fake, err := kfake.NewCluster(append(settings, kfake.NumBrokers(1), kfake.SeedTopics(targetPartitions, target), kfake.SeedTopics(1, dead, other),
			kfake.ListenFn(func(kind, _ string) (net.Listener, error) { return network.Listen(kind, "localhost:1") }))...)
		must(t, err)
		t.Cleanup(fake.Close)
		k := &cluster{Cluster: fake, t: t, opts: append([]kgo.Opt{
			kgo.SeedBrokers(fake.ListenAddrs()...), kgo.Dialer(network.DialContext), kgo.ProducerLinger(0), kgo.HeartbeatInterval(time.Second),
			kgo.DisableClientMetrics(),
		}, opts...)}
		k.client = k.newClient(unhurried...)
		k.admin = kadm.NewClient(k.client)
		must(t, schedule.CreateTopics(t.Context(), k.admin, requests))
		test(t, k)
	})
}

func (k *cluster) newClient(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(slices.Concat(k.opts, opts)...)
	must(k.t, err)
	k.t.Cleanup(client.Close)
	return client
}

func (k *cluster) produce(records ...*kgo.Record) {
	k.t.Helper()
	must(k.t, k.client.ProduceSync(k.t.Context(), records...).FirstErr())
}

// ask writes a request whose value is its time.
func (k *cluster) ask(key string, delay time.Duration) {
	due := time.Now().Add(delay)
	k.produce(schedule.At(requests, due, &kgo.Record{Topic: target, Key: []byte(key), Value: []byte(due.Format(time.RFC3339Nano))}))
}

// member is a running scheduler. stop returns what Run did.
type member struct {
	*parallel.Consumer
	stop func() error
}

func (k *cluster) start(cfg schedule.Config, opts ...kgo.Opt) member {
	k.t.Helper()
	cfg.DeadLetterTopic = dead
	return k.startWith(cfg, opts...)
}

// startWith leaves the dead-letter topic as cfg has it.
func (k *cluster) startWith(cfg schedule.Config, opts ...kgo.Opt) member {
	k.t.Helper()
	cfg.Group, cfg.Topic, cfg.Targets = "scheduler", requests, []string{other, target}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(k.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	c, err := schedule.New(cfg, slices.Concat(k.opts, opts)...)
	must(k.t, err)
	ctx, cancel := context.WithCancel(k.t.Context())
	ended := make(chan error, 1)
	go func() { ended <- c.Run(ctx) }()
	m := member{c, sync.OnceValue(func() error {
		cancel()
		return <-ended
	})}
	k.t.Cleanup(func() { _ = m.stop() })
	return m
}

// arrival is a record, and when a read_committed reader got it.
type arrival struct {
	*kgo.Record
	at time.Time
}

// lateness is for a record that ask wrote.
func (a arrival) lateness(t *testing.T) time.Duration {
	due, err := time.Parse(time.RFC3339Nano, string(a.Value))
	must(t, err)
	return a.at.Sub(due)
}

// follow reads a topic from its start, until the function that it returns is called.
func (k *cluster) follow(topic string) func() []arrival {
	client := k.newClient(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	ctx, cancel := context.WithCancel(k.t.Context())
	result := make(chan []arrival, 1)
	go func() {
		var all []arrival
		for ctx.Err() == nil {
			for r := range client.PollFetches(ctx).RecordsAll() {
				all = append(all, arrival{r, time.Now()})
			}
		}
		result <- all
	}()
	return func() []arrival {
		synctest.Wait()
		cancel()
		defer client.Close()
		return <-result
	}
}

func (k *cluster) contents(topic string) []arrival {
	read := k.follow(topic)
	time.Sleep(100 * time.Millisecond)
	return read()
}

func (k *cluster) set(topic, key, value string) {
	_, err := k.admin.AlterTopicConfigs(k.t.Context(), []kadm.AlterConfig{{Name: key, Value: &value}}, topic)
	must(k.t, err)
}

// headers makes headers of names and values in turn.
func headers(texts ...string) (all []kgo.RecordHeader) {
	for pair := range slices.Chunk(texts, 2) {
		all = append(all, kgo.RecordHeader{Key: pair[0], Value: []byte(pair[1])})
	}
	return all
}

func headerOf(r *kgo.Record, name string) string {
	if i := slices.IndexFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == name }); i >= 0 {
		return string(r.Headers[i].Value)
	}
	return ""
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantMentions[T any](t *testing.T, got T, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(fmt.Sprint(got), word) {
			t.Errorf("got %q, want it to mention %q", fmt.Sprint(got), word)
		}
	}
}

func wantCount(t *testing.T, got []arrival, want int) {
	t.Helper()
	if len(got) != want {
		t.Fatalf("got %d records, want %d", len(got), want)
	}
}
