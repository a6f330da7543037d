package parallel

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/group"
	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/rebalance"
)

// The steps of a stop end by these times after DrainTimeout.
const (
	releasedBy  = rebalance.Grace + rebalance.CommitTime
	callbacksBy = releasedBy + 800*time.Millisecond
	leftBy      = callbacksBy + 800*time.Millisecond
	returnedBy  = leftBy + 300*time.Millisecond

	// leaveTime bounds leaving the group when the drain was quick.
	leaveTime = 2 * time.Second
	// leavePatience is how long kgo gets to leave by itself.
	leavePatience = 200 * time.Millisecond
	// rebalanceMargin is what the rebalance timeout leaves for OnRevoked and the join.
	rebalanceMargin = 10 * time.Second
	// maxNamed is how many abandoned handlers Run's error names.
	maxNamed = 20
)

var errAbandoned = errors.New("its handler ignored the cancelled context and was abandoned; the record will run again")

// Run consumes until ctx ends or a fault needs a person. It then starts nothing
// more, lets running handlers finish, commits and leaves the group. It returns
// within Config.DrainTimeout plus 5 s, whatever handlers or brokers do.
//
// The error is nil after a clean stop. Otherwise it has the fault with its fix,
// a RecordError for each abandoned handler, and the cause of a failed last
// commit. A Consumer runs once: a second Run is an error.
func (c *Consumer) Run(ctx context.Context) error {
	var first bool
	c.update(func(*engine.Engine, time.Duration) {
		if first = c.state == stateNew; first {
			c.state, c.outSince = stateRunning, time.Now()
			c.values = context.WithoutCancel(ctx)
			c.stopping, c.beginStop = context.WithCancel(ctx)
		}
	})
	if !first {
		return errors.New("parallel: Run was called twice, want a new Consumer for each run")
	}
	defer c.update(func(*engine.Engine, time.Duration) { c.state = stateStopped })
	defer c.beginStop()

	// Neither ends with ctx: the drain and the last commit come after it.
	clientCtx, killClient := context.WithCancel(context.Background())
	defer killClient()
	background, stopBackground := context.WithCancel(context.Background())
	defer stopBackground()

	r := &run{Consumer: c, logger: client.NewLogger(c.log), killClient: killClient, stopBackground: stopBackground}
	defer r.logger.Close()
	if err := r.connect(clientCtx); err != nil {
		return fmt.Errorf("parallel: %w", err)
	}
	defer c.telemetry.Observe(c.engineStats)()
	r.start(background)
	<-c.stopping.Done()
	return r.stop()
}

// run is what only Run's goroutine needs.
type run struct {
	*Consumer
	logger          *client.Logger
	transactionalID string
	transactor      *output.Transactor

	killClient, stopBackground context.CancelFunc
	goroutines                 sync.WaitGroup
	committerDone              chan struct{}
}

func (r *run) connect(ctx context.Context) (err error) {
	sizer := client.NewFetchSizer(r.cfg.MaxBufferedBytes, r.settings)
	rebalanceTimeout := max(r.settings.RebalanceTimeout, r.cfg.DrainTimeout+releasedBy+rebalanceMargin)
	options := slices.Concat([]kgo.Opt{kgo.WithLogger(r.logger)}, r.options, sizer.Options(), r.groupCallbacks(), []kgo.Opt{
		kgo.WithContext(ctx),
		kgo.ConsumerGroup(r.cfg.Group),
		kgo.ConsumeTopics(r.cfg.Topics...),
		kgo.DisableAutoCommit(),
		kgo.KeepControlRecords(), // or lag would never reach zero behind a marker
		kgo.RebalanceTimeout(rebalanceTimeout),
		// The engine bounds output. At a bound of kgo's, one stalled topic would block all.
		kgo.MaxBufferedRecords(math.MaxInt32), kgo.MaxBufferedBytes(0),
	})
	if r.transactional() {
		r.transactionalID = r.cfg.TransactionalIDPrefix + "-" + rand.Text()
		options = append(options, kgo.TransactionalID(r.transactionalID))
	}
	if r.client, err = kgo.NewClient(options...); err != nil {
		return err
	}
	r.member = group.NewMember(r.client, group.Settings{
		Group: r.cfg.Group, InstanceID: r.settings.InstanceID,
		ReadCommitted: r.settings.ReadCommitted, AutoCreateTopics: r.settings.AutoCreateTopics,
		Session: min(r.settings.SessionTimeout, rebalanceTimeout),
	})
	close(r.ready)
	return nil
}

func (r *run) start(background context.Context) {
	out := output.Config{
		Client: r.client, Group: r.cfg.Group, DeadLetterTopic: r.cfg.DeadLetterTopic,
		Telemetry: r.telemetry, Problems: &r.problems, Update: r.update, Fail: r.fail, Wake: r.wakeSender,
	}
	if r.transactional() {
		r.transactor = output.NewTransactor(out, r.member, r.transactionalID, r.settings.TransactionTimeout)
	} else {
		r.goroutines.Go(func() { output.NewWriter(out).Run(background) })
	}
	r.committerDone = make(chan struct{})
	r.goroutines.Go(func() {
		defer close(r.committerDone)
		r.commit(background, r.transactor)
	})
	r.goroutines.Go(func() { r.keepTime(background) })
	r.goroutines.Go(func() { r.report(background) })
	r.goroutines.Go(func() { r.poll(r.stopping) })
	r.goroutines.Go(func() { r.watch(r.stopping) })
}

// fail ends the run because of err.
func (c *Consumer) fail(err error) {
	c.update(func(_ *engine.Engine, now time.Duration) {
		if len(c.failures) == 0 {
			c.failures = append(c.failures, fmt.Errorf("parallel: %w", err))
		}
		c.drainAll(now)
	})
}

// drainAll begins the stop, if it has not begun. mu is held.
func (c *Consumer) drainAll(now time.Duration) {
	if c.state == stateRunning {
		c.state = stateStopping
		c.engine.Revoke(now, c.engine.Owned(), ErrStopped)
		c.beginStop()
	}
}

func (r *run) stop() error {
	began := time.Now()
	by := func(extra time.Duration) (context.Context, context.CancelFunc) {
		return context.WithDeadline(r.values, began.Add(r.cfg.DrainTimeout+extra))
	}
	r.update(func(_ *engine.Engine, now time.Duration) { r.drainAll(now) })

	draining, cancel := by(callbacksBy)
	defer cancel()
	if !r.within(draining, func() { r.handOver(draining, began, everyPartition) }) {
		r.addFailure(errors.New("parallel: Config.OnAssigned or OnRevoked did not return, and was abandoned"))
	}

	ctx, cancel := by(leftBy)
	defer cancel()
	r.leave(ctx)

	ctx, cancel = by(returnedBy)
	defer cancel()
	r.dismissWorkers(ctx)
	waitFor(ctx, r.goroutines.Wait)
	r.logNotices(newLogLimits())
	return r.result()
}

// within runs f on a goroutine of the run, and reports whether it returned in time.
func (r *run) within(ctx context.Context, f func()) bool {
	done := make(chan struct{})
	r.goroutines.Go(func() {
		defer close(done)
		f()
	})
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// waitFor calls wait, and gives up on it when ctx ends. Only user code that
// never returns can cause that.
func waitFor(ctx context.Context, wait func()) {
	ctx, done := context.WithCancel(ctx)
	go func() {
		defer done()
		wait()
	}()
	<-ctx.Done()
}

// leave ends the open transaction, leaves the group and closes the client.
// Cancelling the client's context cuts all of that short.
func (r *run) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, leaveTime)
	defer cancel()
	context.AfterFunc(ctx, r.killClient)
	r.stopBackground()
	r.within(ctx, func() {
		<-r.committerDone
		if r.transactor != nil {
			r.transactor.Close(ctx)
		}
		// kgo leaves only after a join that is under way, which may outlast the
		// stop. The group would then wait a whole session for this member.
		generation := r.member.Generation()
		left := make(chan struct{})
		late := time.AfterFunc(leavePatience, func() {
			defer close(left)
			r.member.Leave(ctx, generation)
		})
		if r.client.Close(); !late.Stop() {
			<-left
		}
	})
}

func (c *Consumer) addFailure(err error) {
	c.update(func(*engine.Engine, time.Duration) { c.failures = append(c.failures, err) })
}

func (c *Consumer) result() error {
	c.mu.Lock()
	defer c.unlock()
	failures := slices.Clone(c.failures)
	abandoned := c.engine.Abandoned()
	for _, a := range abandoned[:min(len(abandoned), maxNamed)] {
		failures = append(failures, fmt.Errorf("parallel: %w", &RecordError{a.Topic, a.Partition, a.Offset, errAbandoned}))
	}
	if more := len(abandoned) - maxNamed; more > 0 {
		failures = append(failures, fmt.Errorf("parallel: %d more handlers were abandoned", more))
	}
	return errors.Join(failures...)
}
