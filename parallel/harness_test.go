package parallel_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/parallel"
)

const (
	topic = "orders"
	group = "mailer"
	// patience bounds a wait for an event. Only a failing test lasts that long.
	patience = time.Minute
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more than one for each core can run at once.
	// The command line is parsed later, and overrides this.
	if err := flag.Set("test.parallel", strconv.Itoa(max(12, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// cluster is a kfake cluster on loopback with the topic, and a client for the test.
type cluster struct {
	*kfake.Cluster
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client
}

func newCluster(t *testing.T, partitions int32, opts ...kfake.Opt) *cluster {
	t.Helper()
	fake, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.NumBrokers(1), kfake.SeedTopics(partitions, topic), kfake.GroupMinSessionTimeout(100 * time.Millisecond),
		kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "50"}), // for KIP-848
	}, opts...)...)
	must(t, err)
	t.Cleanup(fake.Close)
	k := &cluster{Cluster: fake, t: t}
	k.client = k.newClient()
	k.admin = kadm.NewClient(k.client)
	return k
}

// newClient returns a client that produces to the partition that a record names.
func (k *cluster) newClient(opts ...kgo.Opt) *kgo.Client {
	k.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(k.ListenAddrs()...), kgo.DefaultProduceTopic(topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(10 * time.Millisecond),
	}, opts...)...)
	must(k.t, err)
	k.t.Cleanup(client.Close)
	return client
}

func (k *cluster) produce(records ...*kgo.Record) {
	k.t.Helper()
	must(k.t, k.client.ProduceSync(k.t.Context(), records...).FirstErr())
}

// keyed returns n records for a partition, whose keys go round that many values.
func keyed(partition int32, n, keys int) []*kgo.Record {
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Partition: partition, Key: fmt.Appendf(nil, "k%d", i%keys), Value: fmt.Appendf(nil, "%d", i)}
	}
	return records
}

// committed returns the group's commit of a partition; At is -1 if there is none.
func (k *cluster) committed(partition int32) kadm.Offset {
	offsets, _ := k.admin.FetchOffsets(k.t.Context(), group) // the group may not exist yet
	if o, ok := offsets.Lookup(topic, partition); ok && o.Err == nil {
		return o.Offset
	}
	return kadm.Offset{At: -1}
}

func (k *cluster) awaitCommit(partition int32, want int64) {
	k.t.Helper()
	eventually(k.t, fmt.Sprintf("commit %d on partition %d", want, partition), func() bool { return k.committed(partition).At == want })
}

// member is a running consumer. The test's end stops it.
type member struct {
	*parallel.Consumer
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	err    error
	logs   *logBuffer
}

// start runs a consumer. It fills in the group, the topic, a logger and short intervals.
func (k *cluster) start(cfg parallel.Config, opts ...kgo.Opt) *member {
	k.t.Helper()
	m := k.prepare(cfg, opts...)
	m.run()
	return m
}

// prepare is start without the Run, for a handler that refers to its member.
func (k *cluster) prepare(cfg parallel.Config, opts ...kgo.Opt) *member {
	k.t.Helper()
	m := &member{t: k.t, done: make(chan struct{}), logs: &logBuffer{}}
	cfg.Group, cfg.Logger = group, slog.New(slog.NewTextHandler(m.logs, nil))
	if cfg.Topics == nil {
		cfg.Topics = []string{topic}
	}
	if cfg.CommitInterval == 0 {
		cfg.CommitInterval = 10 * time.Millisecond
	}
	var err error
	m.Consumer, err = parallel.New(cfg, slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(k.ListenAddrs()...), kgo.HeartbeatInterval(50 * time.Millisecond), kgo.MetadataMinAge(50 * time.Millisecond),
	}, opts)...)
	must(k.t, err)
	return m
}

func (m *member) run() {
	ctx, cancel := context.WithCancel(m.t.Context())
	m.cancel = cancel
	go func() {
		defer close(m.done)
		m.err = m.Run(ctx)
	}()
	m.t.Cleanup(func() {
		if <-m.done; m.t.Failed() {
			m.t.Logf("Run returned %v after logging:\n%s", m.err, m.logs)
		}
	})
}

// wait returns Run's error.
func (m *member) wait() error {
	m.t.Helper()
	receive(m.t, "Run to return", m.done)
	return m.err
}

func (m *member) stop() error {
	m.t.Helper()
	m.cancel()
	return m.wait()
}

// partition returns the stats of a partition of the topic, or the zero value.
func (m *member) partition(n int32) parallel.PartitionStats {
	for _, p := range m.Stats().Partitions {
		if p.Topic == topic && p.Partition == n {
			return p
		}
	}
	return parallel.PartitionStats{}
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// eventually waits for a state that raises no event.
func eventually(t *testing.T, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !reached(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func receive[T any](t *testing.T, what string, events <-chan T) T {
	t.Helper()
	select {
	case event := <-events:
		return event
	case <-time.After(patience):
		t.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
