package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

const (
	// bufferedRecords gives each rung a share of 400, which is all that a rung keeps in
	// memory while it only waits. One whose requests are nearly due borrows more.
	bufferedRecords = 2 * rungs * 400
	bufferedBytes   = 16 << 20
)

// Config configures a scheduler. It needs Group, Topic and Targets.
type Config struct {
	// Group is the consumer group. All schedulers of a topic must share it.
	Group string
	// Topic is the schedule topic, to which requests are written.
	Topic string
	// Targets are the only topics that the scheduler delivers to. Without them,
	// whoever may write a request could write wherever the scheduler may.
	Targets []string
	// DeadLetterTopic takes each request that makes no sense, or that its target
	// refuses. Without it, one that makes no sense goes round the ladder until it is
	// set, and one that is refused stays unfinished.
	DeadLetterTopic string
	// TransactionalIDPrefix makes delivery exactly-once, for read_committed readers.
	// The default is at least once.
	TransactionalIDPrefix string

	// These have the meanings and defaults that they have in parallel.Config.
	Logger         *slog.Logger
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	Propagator     propagation.TextMapPropagator
}

// New returns a member of a group of schedulers. Like [parallel.New], it starts nothing
// and dials nothing. Run returns an error that says what to change if the ladder has too
// few partitions, or if Kafka could delete requests before they are due.
//
// opts are as for parallel.New. Their partitioner places records in the targets. A new
// group starts at the first request, and reads only committed ones, whatever they say.
func New(cfg Config, opts ...kgo.Opt) (*parallel.Consumer, error) {
	others, err := partitionerIn(opts)
	if err := errors.Join(cfg.validate(), err); err != nil {
		return nil, err
	}
	log := cmp.Or(cfg.Logger, slog.Default()).With("group", cfg.Group)
	ends := newOutlets(cfg, log)
	s := scheduler{ladder: Ladder(cfg.Topic), dead: cfg.DeadLetterTopic, targets: slices.Clone(cfg.Targets), outlets: ends}
	check := &inspector{topic: cfg.Topic, outlets: ends, log: log, ready: make(chan struct{}), passed: make(chan struct{})}
	// With a route each, a flood of requests takes neither workers nor buffer from the ladder.
	route := func(topic string) parallel.Route {
		return parallel.Route{
			Topics: []string{topic}, Handler: s.step, DueAt: s.stepAt, Ordering: ordering.Unordered,
			DeadLetterTopic: cfg.DeadLetterTopic, DisableBreaker: true,
			Backoff: func(int, error) time.Duration { return witnessBackoff },
		}
	}
	return parallel.New(parallel.Config{
		Group: cfg.Group, Routes: []parallel.Route{route(cfg.Topic), route(s.ladder)},
		MaxDelay: longest + 2*shortest, MaxBufferedRecords: bufferedRecords, MaxBufferedBytes: bufferedBytes,
		TransactionalIDPrefix: cfg.TransactionalIDPrefix, OnAssigned: check.onAssigned,
		Logger: cfg.Logger, TracerProvider: cfg.TracerProvider, MeterProvider: cfg.MeterProvider, Propagator: cfg.Propagator,
	}, slices.Concat(opts, []kgo.Opt{
		kgo.WithHooks(check), kgo.RecordPartitioner(partitioner{s.ladder, others}),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	})...)
}

func (c Config) validate() error {
	var faults []error
	refuse := func(bad bool, format string, args ...any) {
		if bad {
			faults = append(faults, fmt.Errorf("schedule: Config."+format, args...))
		}
	}
	own := func(topic string) bool { return topic == c.Topic || topic == Ladder(c.Topic) }
	refuse(strings.TrimSpace(c.Group) == "", "Group is %q, want a group name", c.Group)
	refuse(c.Topic == "", "Topic is empty, want the schedule topic")
	refuse(len(c.Targets) == 0, "Targets is empty, want the topics that requests may be for")
	for _, target := range c.Targets {
		refuse(target == "" || strings.ContainsAny(target, ", \t\r\n*"), "Targets has %q, want the name of one topic", target)
		refuse(target != "" && own(target), "Targets has %q, want neither the schedule topic nor its ladder", target)
	}
	refuse(c.DeadLetterTopic != "" && own(c.DeadLetterTopic), "DeadLetterTopic is %q, want neither the schedule topic nor its ladder", c.DeadLetterTopic)
	refuse(c.DeadLetterTopic != "" && slices.Contains(c.Targets, c.DeadLetterTopic),
		"DeadLetterTopic is %q, want a topic that is not among Targets, whose readers would take a refused request for a delivery", c.DeadLetterTopic)
	return errors.Join(faults...)
}

// partitionerIn returns the partitioner that opts come to. kgo shows options only
// through a client, so this makes one that has no hooks and cannot dial.
func partitionerIn(opts []kgo.Opt) (kgo.Partitioner, error) {
	kept := []kgo.Opt{kgo.DisableClientMetrics(), kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed })}
	for _, opt := range opts {
		if _, ok := opt.(kgo.ProducerOpt); ok {
			kept = append(kept, opt)
		}
	}
	client, err := kgo.NewClient(kept...)
	if err != nil {
		return nil, fmt.Errorf("schedule: the kgo options: %w", err)
	}
	defer client.Close()
	return client.OptValue(kgo.RecordPartitioner).(kgo.Partitioner), nil
}

// scheduler moves each request one step: to a rung, or to its target. Every step is
// worked out from the time that the request asks for, so errors do not add up.
type scheduler struct {
	ladder, dead string
	targets      []string
	outlets      *outlets
}

// read returns r's request. One that makes no sense is due now, for the dead-letter topic.
func (s scheduler) read(r *kgo.Record, now time.Time) (request, error) {
	req, err := readRequest(r, s.targets, now)
	if err != nil {
		req = request{s.dead, now}
	}
	return req, err
}

// stepAt returns the time of r's next step.
func (s scheduler) stepAt(r *kgo.Record) time.Time {
	now := time.Now()
	req, _ := s.read(r, now)
	free := now
	if end := rungEnd(r, now); r.Topic == s.ladder && end.After(now) {
		free = end
	}
	if !req.due.After(now) && free.Sub(now) <= longestPutOff && s.outlets.closed(req.target) {
		return free // it was put off
	}
	return nextStep(free, req.due)
}

func (s scheduler) step(ctx context.Context, r *kgo.Record) error {
	now := time.Now()
	req, senseless := s.read(r, now)
	wait := req.due.Sub(now)
	if wait <= 0 {
		var err error
		if wait, err = s.outlets.admit(now, req.target, parallel.Attempt(ctx)); err != nil {
			return errors.Join(senseless, err)
		}
	}
	// The timestamp is fresh, since both the rung's wait and retention count from it.
	next := kgo.Record{Key: r.Key, Value: r.Value, Timestamp: now}
	switch {
	case wait > 0:
		next.Topic, next.Partition, next.Headers = s.ladder, rungFor(wait), r.Headers
	case senseless != nil:
		return parallel.Permanent(senseless)
	default:
		next.Topic, next.Headers = req.target, ownHeaders(r)
	}
	return parallel.Emit(ctx, &next)
}
