// Package contender holds the Go consumers that are benchmarked, sluice and the
// loops that people write by hand, and runs one of them over a workload.
package contender

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/workload"
)

// settle is how long a group works undisturbed between two restarts.
const settle = 200 * time.Millisecond

// Job is one run. The Java driver reads it as JSON.
type Job struct {
	Brokers     []string `json:"brokers"`
	Topic       string   `json:"topic"`
	Group       string   `json:"group"`
	Records     int      `json:"records"`
	Concurrency int      `json:"concurrency"`
	Restarts    int      `json:"restarts"`
	// Heartbeat replaces the client's default interval, unless it is zero.
	Heartbeat time.Duration `json:"heartbeatNanos"`
	// Limit is when a slow run is cut off; see workload.Probe.Wait.
	Limit time.Duration `json:"limitNanos"`
	// Buffer is Parallel Consumer's messageBufferSize, or 0 to let it choose.
	Buffer int `json:"buffer"`
	// Virtual has Parallel Consumer run its handlers on virtual threads.
	Virtual bool `json:"virtual"`
	// Tenants says that each record names its tenant in workload.TenantHeader.
	Tenants bool `json:"tenants"`
	// Trouble is what goes wrong, or nil.
	Trouble *workload.Trouble `json:"trouble"`
	// DeadLetters is the topic for records that reach Trouble.MaxAttempts.
	DeadLetters string `json:"deadLetters"`
}

// NewJob returns a run of spec over topic, in a fresh group.
func NewJob(c *workload.Cluster, topic *workload.Topic, spec workload.Spec, limit time.Duration) Job {
	job := Job{
		Brokers: c.Brokers, Topic: topic.Name, Group: c.NewGroup(),
		Records: spec.Records, Concurrency: spec.Concurrency, Restarts: spec.Restarts, Limit: limit,
		Tenants: spec.Tenants > 0, Trouble: spec.Trouble,
	}
	if spec.Restarts > 0 {
		// Members learn of a rebalance by heartbeat. At the usual 3 s, the
		// records would run out before the second restart.
		job.Heartbeat = 100 * time.Millisecond
	}
	return job
}

// ClientOptions are those that every Go contender uses.
func (j Job) ClientOptions() []kgo.Opt {
	opts := []kgo.Opt{kgo.SeedBrokers(j.Brokers...)}
	if j.Heartbeat > 0 {
		opts = append(opts, kgo.HeartbeatInterval(j.Heartbeat))
	}
	return opts
}

// Handler makes one attempt at the record with this value. It fails only in a job
// with trouble.
type Handler func(ctx context.Context, value []byte) error

// Member consumes as one member of the job's group, passing each value to
// handle, until ctx ends. Then it stops cleanly and returns nil.
type Member func(ctx context.Context, job Job, handle Handler) error

// Drive runs member until the job's records are handled or the run is cut off.
// Driver.java does the same for Java.
func Drive(ctx context.Context, member Member, job Job) (workload.Trace, error) {
	probe := workload.NewProbe(job.Records)
	cpu := workload.CPU()
	ctx, fail := context.WithTimeoutCause(ctx, job.Limit+time.Minute, errors.New("the consumer is stuck"))
	defer fail()
	ctx, end := context.WithCancelCause(ctx)
	g := &group{member: member, job: job, handle: job.handler(probe), end: end}

	switch {
	case job.Restarts > 0:
		g.rolling.Store(true)
		g.running.Go(func() { g.roll(ctx) })
	case job.Trouble != nil && job.Trouble.Deploy > 0:
		g.running.Go(func() { g.deploy(ctx) })
	default:
		g.start(ctx, g.handle)
	}
	err := probe.Wait(ctx, job.Limit, &g.rolling)
	cpu = workload.CPU() - cpu
	restarts := g.restarts.Load()
	end(nil)
	g.running.Wait()

	if failure := g.failure.Load(); failure != nil {
		err = *failure
	}
	trace := probe.Trace()
	trace.CPU, trace.Restarts = cpu, int(restarts)
	return trace, err
}

func (j Job) handler(probe *workload.Probe) Handler {
	if j.Trouble != nil {
		return workload.NewDownstream(probe, j.Trouble).Call
	}
	return func(_ context.Context, value []byte) error {
		probe.Handle(value)
		return nil
	}
}

// group runs the members of one job.
type group struct {
	member Member
	job    Job
	handle Handler
	end    context.CancelCauseFunc

	running  sync.WaitGroup
	failure  atomic.Pointer[error] // the first
	rolling  atomic.Bool
	restarts atomic.Int32
}

// start adds a member, and returns a function that stops it and waits for it.
func (g *group) start(ctx context.Context, handle Handler) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	g.running.Go(func() {
		defer close(stopped)
		if err := g.member(ctx, g.job, handle); err != nil {
			err = fmt.Errorf("a member of %s: %w", g.job.Group, err)
			g.failure.CompareAndSwap(nil, &err)
			g.end(err)
		}
	})
	return func() { cancel(); <-stopped }
}

// roll runs two members that share the concurrency, and replaces them in turn
// as a deployment would: the next goes only once the new one is at work.
func (g *group) roll(ctx context.Context) {
	defer g.rolling.Store(false)
	g.job.Concurrency = max(1, g.job.Concurrency/2)
	var stops [2]func()
	for i := range len(stops) + g.job.Restarts {
		if stop := stops[i%2]; stop != nil {
			time.Sleep(settle)
			stop()
		}
		if stops[i%2] = g.startWorking(ctx); ctx.Err() != nil {
			return
		}
		g.restarts.Store(int32(max(0, i-1)))
	}
}

// deploy runs one member, and at the trouble's time starts another and stops the first.
func (g *group) deploy(ctx context.Context) {
	stop := g.startWorking(ctx)
	select {
	case <-ctx.Done():
	case <-time.After(g.job.Trouble.Deploy):
		g.start(ctx, g.handle)
		stop()
	}
}

// startWorking is start, and returns once the member has begun a call or ctx has ended.
func (g *group) startWorking(ctx context.Context) (stop func()) {
	working := make(chan struct{})
	signal := sync.OnceFunc(func() { close(working) })
	stop = g.start(ctx, func(ctx context.Context, value []byte) error {
		signal()
		return g.handle(ctx, value)
	})
	select {
	case <-ctx.Done():
	case <-working:
	}
	return stop
}
