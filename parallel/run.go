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

	"github.com/sluice/sluice/internal/kafka/client"
	"github.com/sluice/sluice/internal/kafka/group"
	"github.com/sluice/sluice/internal/kafka/output"
	"github.com/sluice/sluice/internal/kafka/reread"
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
)

// Run consumes until ctx ends, a fault needs a person, or Config.StopAtEnd is
// reached. It then starts nothing more, lets running handlers finish, commits and
// leaves the group. It returns within Config.DrainTimeout plus 5 s, whatever
// handlers or brokers do.
//
// The error is nil after a clean stop. Otherwise it has the fault with its fix,
// a RecordError for each abandoned handler, and the cause of a failed last
// commit. With Config.StopAtEnd it is nil only if the job is done, and wraps
// ctx's error if ctx ended first. A Consumer runs once: a second Run is an error.
func (c *Consumer) Run(ctx context.Context) error {
	if !c.life.begin(ctx) {
		return errors.New("parallel: Run was called twice, want a new Consumer for each run")
	}
	defer c.life.end()
	c.core.locked(func() { c.owned.markOut(time.Now()) })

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
	defer c.telemetry.Observe(c.core.stats)()
	r.start(background)
	<-c.life.stopping.Done()
	if c.cfg.StopAtEnd {
		c.life.interrupt(ctx)
	}
	return r.stop()
}

// run builds the client and the goroutines, and ends them in the right order.
type run struct {
	*Consumer
	logger          *client.Logger
	client          *kgo.Client
	producers       *client.Producers
	member          *group.Member
	reader          *reread.Reader
	assigner        *assigner
	revoker         *revoker
	sizer           *client.FetchSizer
	transactionalID string
	transactor      *output.Transactor
	sizes           *output.Sizes

	killClient, stopBackground context.CancelFunc
	goroutines                 sync.WaitGroup
	committerDone              chan struct{}
}

func (r *run) connect(ctx context.Context) error {
	start, err := group.ReadStartOffset(r.settings.StartOffset)
	if err != nil {
		return err
	}
	callbacks := newCallbacks(r.shared, r.cfg)
	r.assigner = &assigner{
		shared: r.shared, callbacks: callbacks, rules: r.rules, serverSide: r.settings.ServerSide,
		wake: newSignal(), ready: make(chan struct{}),
	}
	r.revoker = &revoker{shared: r.shared, callbacks: callbacks}
	r.sizer = client.NewFetchSizer(r.cfg.MaxBufferedBytes, r.settings)
	rebalanceTimeout := max(r.settings.RebalanceTimeout, r.cfg.DrainTimeout+releasedBy+rebalanceMargin)
	r.sizes = output.NewSizes(r.settings.BatchLimit, r.settings.Compressor, r.routes.deadLetterTopics()...)
	writing := slices.Concat([]kgo.Opt{kgo.WithLogger(r.logger)}, r.options, r.sizes.Options(r.settings.StreamingCompression), []kgo.Opt{
		kgo.WithContext(ctx),
		// The engine bounds output. At a bound of kgo's, one stalled topic would block all.
		kgo.MaxBufferedRecords(math.MaxInt32), kgo.MaxBufferedBytes(0),
	})
	if r.cfg.transactional() {
		r.transactionalID = r.cfg.TransactionalIDPrefix + "-" + rand.Text()
		writing = append(writing, kgo.TransactionalID(r.transactionalID))
	}
	r.producers = client.NewProducers(writing)
	options := slices.Concat(writing, r.sizer.Options(), r.assigner.options(), r.revoker.options(r.settings), []kgo.Opt{
		kgo.WithHooks(r.producers),
		kgo.ConsumerGroup(r.cfg.Group),
		kgo.ConsumeTopics(r.routes.topics()...),
		kgo.DisableAutoCommit(),
		kgo.KeepControlRecords(), // or lag would never reach zero behind a marker
		kgo.RebalanceTimeout(rebalanceTimeout),
	})
	if r.client, err = kgo.NewClient(options...); err != nil {
		return err
	}
	r.member = group.NewMember(r.client, group.Settings{
		Group: r.cfg.Group, InstanceID: r.settings.InstanceID,
		ReadCommitted: r.settings.ReadCommitted, AutoCreateTopics: r.settings.AutoCreateTopics,
		Start:    start,
		Consumed: r.routes.topics(), Excluded: r.settings.Excluded, Patterns: r.settings.Regex,
		Session: min(r.settings.SessionTimeout, rebalanceTimeout),
	})
	if r.reader, err = reread.New(r.client, r.member); err != nil {
		r.life.stop()
	}
	r.member.Epochs = r.reader
	if r.assigner.connected(r.client, r.member); err != nil {
		r.client.Close()
	}
	return err
}

func (r *run) rules(topic string) group.Rules {
	route := r.routes.of(topic)
	return group.Rules{
		Mode: uint8(route.ordering), KeyFunc: route.usesKeyFunc(), Tenancy: route.tenants.tenancy(),
		Spare: route.spare, NoRepeats: r.cfg.transactional(),
	}
}

func (r *run) start(background context.Context) {
	out := output.Config{
		Client: r.client, NewProducer: r.producers.New,
		Sizes: r.sizes, Group: r.cfg.Group, AutoCreateTopics: r.settings.AutoCreateTopics,
		Telemetry: r.telemetry, Problems: &r.problems.Board, Update: r.core.update, Now: r.core.now, Fail: r.life.fail, Wake: r.core.wakeSender,
		BusyFor: r.core.pool.busyFor,
	}
	if r.cfg.transactional() {
		r.transactor = output.NewTransactor(out, r.member, r.transactionalID, r.settings.TransactionTimeout)
		r.goroutines.Go(func() { r.transactor.Run(background) })
	} else {
		r.goroutines.Go(func() { output.NewWriter(out).Run(background) })
	}
	committer := &committer{shared: r.shared, member: r.member, transactor: r.transactor}
	poller := &poller{shared: r.shared, sizer: r.sizer, client: r.client, member: r.member, routes: r.routes, session: r.settings.SessionTimeout}
	watcher := &watcher{
		shared: r.shared, client: r.client, member: r.member,
		topics: r.routes.topics(), patterns: r.settings.Regex, deadLetterTopics: r.routes.deadLetterTopics(),
	}
	r.committerDone = make(chan struct{})
	r.goroutines.Go(func() {
		defer close(r.committerDone)
		committer.run(background)
	})
	r.goroutines.Go(func() { r.core.keepTime(background) })
	r.goroutines.Go(func() { r.history.keep(background, r.core.stats) })
	r.goroutines.Go(func() { newReporter(r.shared, r.cfg.Limiter).run(background) })
	r.goroutines.Go(func() { poller.run(r.life.stopping) })
	r.goroutines.Go(func() { r.assigner.run(r.life.stopping) })
	r.goroutines.Go(func() { watcher.run(r.life.stopping) })
	r.goroutines.Go(func() { (&rereader{shared: r.shared, reader: r.reader, routes: r.routes}).run(r.life.stopping) })
	r.goroutines.Go(func() { (&retentionWatcher{shared: r.shared, member: r.member, routes: r.routes}).run(r.life.stopping) })
	if r.cfg.StopAtEnd {
		r.goroutines.Go(func() { (&finisher{shared: r.shared, member: r.member, reader: r.reader}).run(r.life.stopping) })
	}
}

// stop drains, commits and leaves. Each step has a deadline of its own.
func (r *run) stop() error {
	began := time.Now()
	by := func(extra time.Duration) (context.Context, context.CancelFunc) {
		return context.WithDeadline(r.life.values, began.Add(r.cfg.DrainTimeout+extra))
	}
	r.life.stop()

	draining, cancel := by(callbacksBy)
	defer cancel()
	if !r.within(draining, func() { r.revoker.handOver(draining, began, everyPartition) }) {
		r.life.addFailure(errors.New("parallel: Config.OnAssigned or OnRevoked did not return, and was abandoned"))
	}

	ctx, cancel := by(leftBy)
	defer cancel()
	r.leave(ctx)

	ctx, cancel = by(returnedBy)
	defer cancel()
	r.core.pool.dismiss(ctx)
	waitFor(ctx, r.goroutines.Wait)
	// The reporter's goroutine may be stuck in the logger, so the last notices get a new one.
	newReporter(r.shared, r.cfg.Limiter).logNotices()
	return r.life.result()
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
			r.logger.Close() // kgo would log the refusal of its join as an error
			r.member.Leave(ctx, generation)
		})
		if r.client.Close(); !late.Stop() {
			<-left
		}
	})
}
