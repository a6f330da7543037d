//go:build integration

package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/parallel"
)

// A member is this test binary, run again with its spec in specEnv. It takes
// commands on its standard input, writes events to its standard output, and
// logs to its standard error.
const specEnv = "SLUICE_CHAOS_MEMBER"

// debugEnv, if set, adds the Kafka client's own log.
const debugEnv = "SLUICE_CHAOS_DEBUG"

const (
	partitions  = 6
	session     = 6 * time.Second
	concurrency = 16
	// transactionTimeout is sluice's default at the default commit interval.
	transactionTimeout = 17 * time.Second
)

type spec struct {
	Brokers               []string
	Group, Input, Output  string
	Protocol              kafkatest.Protocol
	Transactional         bool
	TransactionalIDPrefix string
	InstanceID            string
	// While BrokenFile exists, stuckKey fails on the even partitions, and so does every unserved record.
	BrokenFile         string
	MaxBufferedRecords int
	// Routed, if set, is a second input with a route of its own. See slot.
	Routed     string
	LatestOnly bool
	// TenantHeader means nothing to an older build.
	TenantHeader string
	// Operated has an operator act on each member all the time.
	Operated bool
	// Binary is another build to run in place of this one.
	Binary string
}

// inputs lists the topics that the group reads.
func (s spec) inputs() []string {
	if s.Routed == "" {
		return []string{s.Input}
	}
	return []string{s.Input, s.Routed}
}

// slot numbers the partitions of all inputs, as though they were those of one topic.
// Events and the judge go by these numbers.
func (s spec) slot(topic string, partition int32) int32 {
	if topic == s.Routed {
		return partitions/2 + partition
	}
	return partition
}

// place undoes slot.
func (s spec) place(slot int32) (topic string, partition int32) {
	if s.Routed != "" && slot >= partitions/2 {
		return s.Routed, slot - partitions/2
	}
	return s.Input, slot
}

func (s spec) slots(p parallel.Partitions) (all []int32) {
	for topic, partitions := range p {
		for _, partition := range partitions {
			all = append(all, s.slot(topic, partition))
		}
	}
	return all
}

type command string

const (
	cutOff      command = "cut-off"
	reconnect   command = "reconnect"
	holdWorkers command = "hold-workers"
	holdDrain   command = "hold-drain"
)

type eventKind string

const (
	started  eventKind = "started"
	ended    eventKind = "ended"
	assigned eventKind = "assigned"
	revoked  eventKind = "revoked"
	lost     eventKind = "lost"
	released eventKind = "released"
	holding  eventKind = "holding"
	parked   eventKind = "parked" // Lanes even partitions now have a parked lane
	failed   eventKind = "failed"
)

type event struct {
	Kind eventKind
	At   time.Time

	Call       int64         `json:",omitzero"` // joins an end to its start
	Partition  int32         `json:",omitzero"`
	Offset     int64         `json:",omitzero"`
	Epoch      int32         `json:",omitzero"` // the record's leader epoch
	Key        string        `json:",omitzero"`
	Finished   bool          `json:",omitzero"`
	Partitions []int32       `json:",omitzero"`
	Lanes      int           `json:",omitzero"`
	Took       time.Duration `json:",omitzero"`
	Error      string        `json:",omitzero"`
}

var reporting sync.Mutex

// report writes e unbuffered, so that SIGKILL takes nothing back.
func report(e event) {
	reporting.Lock()
	defer reporting.Unlock()
	e.At = time.Now()
	if err := json.NewEncoder(os.Stdout).Encode(e); err != nil {
		panic(err)
	}
}

func TestMain(m *testing.M) {
	var err error
	if encoded, isMember := os.LookupEnv(specEnv); isMember {
		err = runMember(encoded)
	} else if encoded, isScheduler := os.LookupEnv(schedulerEnv); isScheduler {
		err = runScheduler(encoded)
	} else {
		m.Run()
	}
	if err != nil {
		report(event{Kind: failed, Error: err.Error()})
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runMember(encoded string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var s spec
	if err := json.Unmarshal([]byte(encoded), &s); err != nil {
		return err
	}

	var network link
	w := &worker{spec: s}
	cfg := parallel.Config{
		Group: s.Group, Topics: []string{s.Input}, Handler: w.handle, Concurrency: concurrency, Backoff: backoff,
		DeadLetterTopic:       s.Output, // so that one reader sees output and dead letters in their order
		TransactionalIDPrefix: s.TransactionalIDPrefix,
		MaxBufferedRecords:    s.MaxBufferedRecords,
		Logger:                slog.New(releaseReporter{slog.NewTextHandler(os.Stderr, nil)}),
		OnAssigned: func(_ context.Context, p parallel.Partitions) error {
			report(event{Kind: assigned, Partitions: s.slots(p)})
			return nil
		},
		OnRevoked: func(_ context.Context, p parallel.Partitions, isLost bool) {
			e := event{Kind: revoked, Partitions: s.slots(p)}
			if isLost {
				e.Kind = lost
			}
			report(e)
		},
	}
	opts := []kgo.Opt{
		kgo.SeedBrokers(s.Brokers...), kgo.Dialer(network.dial), s.Protocol.Option(),
		kgo.SessionTimeout(session), kgo.HeartbeatInterval(500 * time.Millisecond),
	}
	if s.InstanceID != "" {
		opts = append(opts, kgo.InstanceID(s.InstanceID))
	}
	if os.Getenv(debugEnv) != "" {
		now := func() string { return time.Now().Format(time.StampMilli) + " " }
		opts = append(opts, kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelDebug, now)))
	}
	consumer, err := parallel.New(w.withFeatures(cfg), opts...)
	if err != nil {
		return err
	}

	go func() {
		var c command
		for _, err := fmt.Scan(&c); err == nil; _, err = fmt.Scan(&c) {
			switch c {
			case cutOff:
				network.shut()
			case reconnect:
				network.open()
			case holdWorkers:
				go w.holdWorkers(consumer)
			case holdDrain:
				go w.holdDrain(consumer)
			}
		}
	}()
	if s.MaxBufferedRecords > 0 {
		go reportParked(consumer)
	}
	if s.Operated {
		go w.operate(ctx, consumer)
	}
	return consumer.Run(ctx)
}

// reportParked reads Stats as JSON, so that it builds against firstRelease too.
func reportParked(c *parallel.Consumer) {
	last := 0
	for range time.Tick(100 * time.Millisecond) {
		var s struct {
			Partitions []struct {
				Partition int32
				Parked    struct{ Lanes int }
			}
		}
		encoded, err := json.Marshal(c.Stats())
		if err := cmp.Or(err, json.Unmarshal(encoded, &s)); err != nil {
			panic(err)
		}
		lanes := 0
		for _, p := range s.Partitions {
			if p.Partition%2 == 0 {
				lanes += min(p.Parked.Lanes, 1)
			}
		}
		if lanes != last {
			last = lanes
			report(event{Kind: parked, Lanes: last})
		}
	}
}

// releaseReporter reports how long each hand-over took, which only the log says.
type releaseReporter struct{ slog.Handler }

func (h releaseReporter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return releaseReporter{h.Handler.WithAttrs(attrs)}
}

func (h releaseReporter) Handle(ctx context.Context, r slog.Record) error {
	for attr := range r.Attrs {
		if r.Message == "partitions released" && attr.Key == "took" {
			report(event{Kind: released, Took: attr.Value.Duration()})
		}
	}
	return h.Handler.Handle(ctx, r)
}
