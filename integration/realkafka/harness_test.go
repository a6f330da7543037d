//go:build integration

package realkafka

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/kafka"
	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

// shared is the cluster of the tests that need nothing special.
var shared = kafka.FromEnv()

var long = flag.Bool("long", false, "also run the tests that are too costly for every run, such as the one with MirrorMaker")

func skipUnlessLong(t *testing.T) {
	t.Helper()
	if !*long {
		t.Skip("it needs the flag -long, which make compat gives")
	}
}

func TestMain(m *testing.M) {
	if len(shared) == 0 {
		cluster, err := kafka.Start(context.Background(), kafka.Options{Version: kafkatest.Version})
		if err != nil {
			log.Fatal(err)
		}
		defer func() {
			if err := cluster.Stop(); err != nil {
				log.Fatal(err)
			}
		}()
		shared = cluster.Addrs()
	}
	m.Run()
}

// rig is a topic and a group, and the history of its members.
type rig struct {
	*kafkatest.Client
	*history.Recorder
	t            *testing.T
	topic, group string
	partitions   int32
	lane         history.LaneFunc
	random       *rand.Rand
	members      int
}

func newRig(t *testing.T, brokers []string, partitions int32, lane history.LaneFunc) *rig {
	r := rigOn(t, brokers, "", partitions, lane)
	r.topic = r.NewTopic(partitions, nil)
	return r
}

// rigOn returns a rig for a topic that someone else creates.
func rigOn(t *testing.T, brokers []string, topic string, partitions int32, lane history.LaneFunc) *rig {
	return &rig{
		Client: kafkatest.Connect(t, brokers), Recorder: history.NewRecorder(lane), t: t, topic: topic,
		group: kafkatest.Name(), partitions: partitions, lane: lane, random: rand.New(rand.NewPCG(1, 2)),
	}
}

// someKey is a load of 20 keys.
func (r *rig) someKey() (key, value string) { return fmt.Sprint("key-", r.random.IntN(20)), "" }

// write produces n records, to each partition in turn.
func (r *rig) write(n int, next func() (key, value string)) []*kgo.Record {
	r.t.Helper()
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = kgo.KeyStringRecord(next())
		records[i].Topic, records[i].Partition = r.topic, int32(i)%r.partitions
	}
	r.Produce(records...)
	return records
}

// judge checks the calls so far against all that the topic holds. Call it once.
func (r *rig) judge() history.Report {
	r.t.Helper()
	return r.judgeOnly(r.Read(r.topic))
}

// judgeOnly is judge where only these records should have run.
func (r *rig) judgeOnly(records []*kgo.Record) history.Report {
	r.t.Helper()
	r.Expect(records...)
	report := r.History().Check()
	must(r.t, report.Err())
	return report
}

// finish stops the members once they have committed everything.
func (r *rig) finish(members ...*member) {
	r.t.Helper()
	ends := r.Ends(r.topic)
	for _, m := range members {
		m.await(func(parallel.Stats) error { return r.Behind(r.group, r.topic, ends) })
	}
	for _, m := range members {
		m.stop()
	}
}

// member is a running consumer.
type member struct {
	*parallel.Consumer
	t      *testing.T
	name   string
	cancel context.CancelFunc
	done   chan struct{}
	err    error // of Run, set before done is closed
}

func (r *rig) newName() string {
	r.members++
	return fmt.Sprint("member-", r.members)
}

// start runs a member of the rig's group, and records its calls.
func (r *rig) start(cfg parallel.Config, opts ...kgo.Opt) *member {
	r.t.Helper()
	name := r.newName()
	cfg.Handler = r.Wrap(name, cfg.Handler)
	return r.run(name, cfg, opts...)
}

func (r *rig) logger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(r.t.Output(), &slog.HandlerOptions{Level: level}))
}

// run is start without the recording.
func (r *rig) run(name string, cfg parallel.Config, opts ...kgo.Opt) *member {
	r.t.Helper()
	m := &member{t: r.t, name: name, done: make(chan struct{})}
	cfg.Group, cfg.Topics, cfg.Backoff = r.group, []string{r.topic}, backoff
	cfg.CommitInterval = cmp.Or(cfg.CommitInterval, 100*time.Millisecond)
	cfg.Logger = cmp.Or(cfg.Logger, r.logger(slog.LevelInfo)).With("member", m.name)
	var err error
	m.Consumer, err = parallel.New(cfg, append([]kgo.Opt{kgo.SeedBrokers(r.Brokers...), kgo.HeartbeatInterval(300 * time.Millisecond)}, opts...)...)
	must(r.t, err)

	var ctx context.Context
	ctx, m.cancel = context.WithCancel(r.t.Context())
	go func() {
		defer close(m.done)
		m.err = m.Run(ctx)
	}()
	r.t.Cleanup(func() { <-m.done })
	return m
}

// await waits for check, and fails at once if Run ends first.
func (m *member) await(check func(parallel.Stats) error) {
	m.t.Helper()
	kafkatest.Await(m.t, func() error {
		select {
		case <-m.done:
			m.t.Fatalf("Run of %s ended: %v", m.name, m.err)
		default:
		}
		return check(m.Stats())
	})
}

// awaitWork waits until m owns that many partitions and has finished some more
// records.
func (m *member) awaitWork(partitions int) {
	m.t.Helper()
	m.await(func(s parallel.Stats) error { return want("owned partitions", len(s.Partitions), partitions) })
	before := m.Stats().Finished
	m.await(func(s parallel.Stats) error { return want("work goes on", s.Finished > before+10, true) })
}

// result waits for Run to end.
func (m *member) result() error {
	m.t.Helper()
	select {
	case <-m.done:
	case <-time.After(kafkatest.Patience):
		m.t.Fatalf("Run of %s goes on: %+v", m.name, m.Stats())
	}
	return m.err
}

func (m *member) stop() {
	m.t.Helper()
	m.cancel()
	must(m.t, m.result())
}

// wantFault wants Run to end by itself with an error that says all of words.
func (m *member) wantFault(words ...string) {
	m.t.Helper()
	err := m.result()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			m.t.Errorf("Run returned %v, want an error with %q", err, word)
		}
	}
}

func succeed(context.Context, *kgo.Record) error { return nil }

// uneven takes up to 5 ms, or now and then 200 ms, and fails some first attempts.
func uneven(ctx context.Context, r *kgo.Record) error {
	time.Sleep(rand.N(5 * time.Millisecond))
	switch {
	case r.Offset%97 == 1:
		time.Sleep(200 * time.Millisecond)
	case r.Offset%53 == 2 && parallel.Attempt(ctx) == 1:
		return errors.New("first attempt")
	}
	return nil
}

// outputOf returns a record that names its input as a dead letter does.
func outputOf(in *kgo.Record, topic string) *kgo.Record {
	return &kgo.Record{Topic: topic, Key: in.Key, Value: in.Value, Headers: []kgo.RecordHeader{
		{Key: parallel.HeaderPartition, Value: fmt.Append(nil, in.Partition)},
		{Key: parallel.HeaderOffset, Value: fmt.Append(nil, in.Offset)},
	}}
}

// emitting returns a handler that emits each record to topic and then calls next.
func emitting(topic string, next parallel.Handler) parallel.Handler {
	return func(ctx context.Context, r *kgo.Record) error {
		if err := parallel.Emit(ctx, outputOf(r, topic)); err != nil {
			return err
		}
		return next(ctx, r)
	}
}

// wantOutput wants topic to hold one record for each of inputs, in lane order.
func (r *rig) wantOutput(topic string, inputs []*kgo.Record) {
	r.t.Helper()
	var wanted, seen []history.Record
	for _, in := range inputs {
		wanted = append(wanted, r.lane.Record(in))
	}
	for _, out := range r.Read(topic) {
		partition, err := strconv.ParseInt(header(out, parallel.HeaderPartition), 10, 32)
		must(r.t, err)
		offset, err := strconv.ParseInt(header(out, parallel.HeaderOffset), 10, 64)
		must(r.t, err)
		seen = append(seen, r.lane.Record(&kgo.Record{Topic: r.topic, Partition: int32(partition), Offset: offset, Key: out.Key}))
	}
	must(r.t, history.CheckOutput(wanted, seen).Err())
}

func header(r *kgo.Record, key string) string {
	for _, h := range r.Headers {
		if h.Key == key {
			return string(h.Value)
		}
	}
	return ""
}

func want[T comparable](what string, got, wanted T) error {
	if got != wanted {
		return fmt.Errorf("%s: got %v, want %v", what, got, wanted)
	}
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
