package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// output is a buffer that is safe for concurrent use.
type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

// cluster has a topic of orders, one of dead letters, and the name of a group.
type cluster struct {
	t                   *testing.T
	fake                *kfake.Cluster // nil on real Kafka
	brokers             []string
	env                 map[string]string
	client              *kgo.Client
	admin               *kadm.Client
	orders, dead, group string
}

func fake(t *testing.T) *cluster {
	f := must(kfake.NewCluster(kfake.NumBrokers(1)))
	t.Cleanup(f.Close)
	c := connect(t, f.ListenAddrs())
	c.fake = f
	return c
}

func connect(t *testing.T, brokers []string) *cluster {
	c := &cluster{t: t, brokers: brokers, env: map[string]string{"KAFKA_BROKERS": strings.Join(brokers, ",")}}
	c.client = must(kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(50*time.Millisecond), kgo.DisableClientMetrics()))
	t.Cleanup(c.client.Close)
	c.admin = kadm.NewClient(c.client)
	c.orders, c.dead, c.group = c.topic("orders", 3), c.topic("dead", 2), "mailer-"+rand.Text()
	return c
}

func (c *cluster) topic(name string, partitions int32) string {
	name += "-" + rand.Text()
	must(c.admin.CreateTopic(c.t.Context(), partitions, 1, nil, name))
	eventually(c.t, "the topic's leaders", func() bool {
		ends, err := c.admin.ListEndOffsets(c.t.Context(), name)
		return err == nil && ends.Error() == nil && len(ends[name]) == int(partitions)
	})
	return name
}

func (c *cluster) write(topic string, records ...*kgo.Record) {
	c.t.Helper()
	for _, r := range records {
		r.Topic = topic
	}
	if err := c.client.ProduceSync(c.t.Context(), records...).FirstErr(); err != nil {
		c.t.Fatal(err)
	}
}

// records returns all that the topic holds now.
func (c *cluster) records(topic string) (all []*kgo.Record) {
	var n int64
	must(c.admin.ListEndOffsets(c.t.Context(), topic)).Each(func(end kadm.ListedOffset) { n += end.Offset })
	reader := must(kgo.NewClient(kgo.SeedBrokers(c.brokers...), kgo.ConsumeTopics(topic), kgo.DisableClientMetrics()))
	defer reader.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	for int64(len(all)) < n && ctx.Err() == nil {
		all = append(all, reader.PollFetches(ctx).Records()...)
	}
	return all
}

// consume runs a member of the group on the orders, and returns how to stop it.
func (c *cluster) consume(cfg parallel.Config, opts ...kgo.Opt) (stop func()) {
	cfg.Group, cfg.Topics, cfg.Logger = c.group, []string{c.orders}, slog.New(slog.DiscardHandler)
	cfg.CommitInterval = 20 * time.Millisecond
	consumer := must(parallel.New(cfg, append(opts, kgo.SeedBrokers(c.brokers...))...))
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := consumer.Run(ctx); err != nil {
			c.t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	c.t.Cleanup(stop)
	return stop
}

func (c *cluster) awaitRemaining(n int64) {
	c.t.Helper()
	eventually(c.t, "the commit", func() bool {
		report, err := parallel.Inspect(c.t.Context(), c.admin, c.group) // the group may not exist yet
		return err == nil && len(report.Partitions) == 3 && report.Partitions[0].Committed >= 0 && report.Remaining == n
	})
}

// running is the program on a goroutine of its own.
type running struct {
	stdout, stderr output
	interrupt      context.CancelFunc
	wait           func() (status int)
}

func (c *cluster) start(args ...string) *running {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	status := make(chan int, 1)
	r := &running{interrupt: cancel, wait: sync.OnceValue(func() int { return <-status })}
	go func() {
		status <- run(ctx, process{func(name string) string { return c.env[name] }, &r.stdout, &r.stderr}, args)
	}()
	c.t.Cleanup(func() { cancel(); r.wait() })
	return r
}

// succeeds returns the program's standard output.
func (c *cluster) succeeds(args ...string) string {
	c.t.Helper()
	r := c.start(args...)
	if status := r.wait(); status != 0 {
		c.t.Fatalf("%q exited with %d: %s", args, status, &r.stderr)
	}
	return r.stdout.String()
}

func (c *cluster) fails(status int, cause string, args ...string) *running {
	c.t.Helper()
	r := c.start(args...)
	if got := r.wait(); got != status || !strings.Contains(r.stderr.String(), cause) {
		c.t.Errorf("%q exited with %d and %q, want %d and %q", args, got, &r.stderr, status, cause)
	}
	return r
}

// row returns the cells that follow the label in the first table row that starts with it.
func row(t *testing.T, table, label string) []string {
	t.Helper()
	found := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(label) + `  +(.*)$`).FindStringSubmatch(table)
	if found == nil {
		t.Fatalf("no row %q in\n%s", label, table)
	}
	return regexp.MustCompile(`  +`).Split(strings.TrimSpace(found[1]), -1)
}

func jsonLines[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		values = append(values, value)
	}
	return values
}

func headers(pairs ...string) (headers []kgo.RecordHeader) {
	for i := 0; i < len(pairs); i += 2 {
		headers = append(headers, kgo.RecordHeader{Key: pairs[i], Value: []byte(pairs[i+1])})
	}
	return headers
}
