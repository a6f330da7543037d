package parallel

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/attempt"
	"github.com/sluice/sluice/internal/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/group"
	"github.com/sluice/sluice/internal/telemetry"
	"github.com/sluice/sluice/internal/throttle"
)

// The values of Stats.State.
const (
	stateNew      = "new"
	stateRunning  = "running"
	stateStopping = "stopping"
	stateStopped  = "stopped"
)

// Consumer is one member of a consumer group. Its methods are safe for
// concurrent use, also from a handler.
type Consumer struct {
	// Fixed by New.
	cfg       Config
	options   []kgo.Opt
	settings  client.Settings
	emit      attempt.Settings
	log       *slog.Logger
	telemetry *telemetry.Telemetry
	origin    time.Time // of the engine's times
	problems  fault.Board

	// Each of these has room for one, and wakes the goroutine of its name.
	wakeClock, wakeCommitter, wakeSender, wakeReporter, wakeWatcher chan struct{}
	// callbackTurn is held across OnAssigned and OnRevoked. It comes before mu.
	callbackTurn chan struct{}

	// Fixed by Run before it closes ready. The client's callbacks wait for that,
	// since it may make them before NewClient has returned.
	ready    chan struct{}
	values   context.Context // Run's, without its cancellation
	stopping context.Context // ends when the stop begins
	client   *kgo.Client
	member   *group.Member

	// mu guards the rest. Release it with unlock, which acts on the engine's
	// signals. No user code or blocking call runs under it.
	mu        sync.Mutex
	engine    *engine.Engine
	state     string
	beginStop context.CancelFunc
	failures  []error       // for Run to return
	changed   chan struct{} // closed and replaced when a partition is released or a worker ends
	pool
	pollState
	membership
}

// New checks cfg and opts, and reports all that is wrong with them at once. It
// starts nothing and dials nothing.
//
// opts must have kgo.SeedBrokers, and may have any other option except those
// that take over commits, rebalances or the topics. Defaults that differ from
// kgo's are read_committed, a FetchMaxWait of 100 ms, fetch sizes fitted to
// Config.MaxBufferedBytes, a MetadataMinAge of 100 ms, no producer linger, and a
// TransactionTimeout of 15 s plus twice Config.CommitInterval.
func New(cfg Config, opts ...kgo.Opt) (*Consumer, error) {
	cfg = cfg.withDefaults()
	options := slices.Concat(client.Defaults(cfg.CommitInterval), opts)
	settings, clashes := client.Check(cfg.Group, options)
	if err := errors.Join(append(cfg.validate(settings), clashes...)...); err != nil {
		return nil, err
	}

	signal := func() chan struct{} { return make(chan struct{}, 1) }
	c := &Consumer{
		cfg: cfg, options: options, settings: settings,
		emit: attempt.Settings{Propagator: cfg.Propagator, DefaultTopic: settings.DefaultTopic},
		log:  cfg.Logger.With("group", cfg.Group),
		telemetry: telemetry.New(telemetry.Config{
			Group: cfg.Group, ClientID: settings.ClientID,
			TracerProvider: cfg.TracerProvider, MeterProvider: cfg.MeterProvider, Propagator: cfg.Propagator,
		}),
		origin:    time.Now(),
		wakeClock: signal(), wakeCommitter: signal(), wakeSender: signal(), wakeReporter: signal(), wakeWatcher: signal(),
		callbackTurn: signal(),
		ready:        make(chan struct{}),
		state:        stateNew,
		changed:      make(chan struct{}),
	}
	c.workers = map[*engine.Call]*worker{}
	c.announced = map[engine.TopicPartition]bool{}
	c.unchecked = map[engine.TopicPartition]*group.Resumed{}
	c.engine = engine.New(c.engineConfig())
	return c, nil
}

func (c *Consumer) engineConfig() engine.Config {
	cfg := engine.Config{
		Ordering:           c.cfg.Ordering,
		ReadCommitted:      c.settings.ReadCommitted,
		Concurrency:        c.cfg.Concurrency,
		MaxBufferedRecords: c.cfg.MaxBufferedRecords,
		MaxBufferedBytes:   c.cfg.MaxBufferedBytes,
		CommitInterval:     c.cfg.CommitInterval,
		DrainTimeout:       c.cfg.DrainTimeout,
		MaxMetadataBytes:   c.cfg.MaxMetadataBytes,
		MaxAttempts:        c.cfg.MaxAttempts,
		DeadLetters:        c.cfg.DeadLetterTopic != "",
		Transactional:      c.transactional(),
	}
	if c.cfg.BatchHandler != nil {
		cfg.BatchSize, cfg.BatchWait = c.cfg.BatchSize, c.cfg.BatchWait
	}
	if c.cfg.Limiter != nil {
		tokens := throttle.New(c.cfg.Limiter)
		cfg.TakeToken = func(now time.Duration) (bool, time.Duration) { return tokens.Take(c.origin.Add(now)) }
	}
	return cfg
}

func (c *Consumer) transactional() bool { return c.cfg.TransactionalIDPrefix != "" }

// now is the engine's time. Read it with mu held, so that it never goes back.
func (c *Consumer) now() time.Duration { return time.Since(c.origin) }

// update runs f with mu held.
func (c *Consumer) update(f func(e *engine.Engine, now time.Duration)) {
	c.mu.Lock()
	defer c.unlock()
	f(c.engine, c.now())
}

// unlock wakes whoever the engine has work for, and releases mu.
func (c *Consumer) unlock() {
	if signals := c.engine.Signals(); signals != 0 {
		c.deliver(signals)
	}
	next := c.recruit()
	c.mu.Unlock()
	if next != nil {
		next.wake <- struct{}{}
	}
}

func (c *Consumer) deliver(signals engine.Signals) {
	if signals&engine.SignalCancels != 0 {
		for _, cancel := range c.engine.TakeCancels() {
			c.workers[cancel.Call].cancelCall(cancel.Cause)
		}
	}
	if signals&engine.SignalFlow != 0 {
		c.interruptPoll()
	}
	if signals&engine.SignalOwns != 0 {
		c.broadcast()
	}
	if signals&engine.SignalSends != 0 {
		wake(c.wakeSender)
	}
	if signals&engine.SignalCommitAt != 0 {
		wake(c.wakeCommitter)
	}
	if signals&engine.SignalAdvance != 0 {
		wake(c.wakeClock)
	}
	if signals&engine.SignalNotices != 0 {
		wake(c.wakeReporter)
	}
}

func wake(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (c *Consumer) broadcast() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// await returns once done, which runs with mu held, is true, or ctx ends.
func (c *Consumer) await(ctx context.Context, done func() bool) {
	for ctx.Err() == nil {
		c.mu.Lock()
		ok, changed := done(), c.changed
		c.unlock()
		if ok {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// keepTime is the clock goroutine: one timer serves every wait of the engine.
func (c *Consumer) keepTime(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-c.wakeClock:
		}
		c.update(func(e *engine.Engine, now time.Duration) { timer.Reset(e.Advance(now) - now) })
	}
}
