package contender

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// loop is the poll loop under both hand-written contenders. It is the careful
// kind: it commits only offsets below which everything is handled, and on a
// revoke it drops what is queued, waits for running handlers and commits.
type loop struct {
	job    Job
	handle Handler
	client *kgo.Client // set before the first dispatch

	mu     sync.Mutex // guards claims, and the batches of each
	claims map[int32]*claim
}

// claim is one assignment of a partition.
type claim struct {
	gate    sync.RWMutex // held shared by running handlers; guards revoked
	revoked bool
	batches []*batch // not yet wholly marked for commit, oldest first
}

// batch is what one poll returned for one partition.
type batch struct {
	claim   *claim
	records []*kgo.Record
	done    []atomic.Bool
	marked  int // how many records, from the first, are marked for commit
}

func newLoop(job Job, handle Handler) *loop {
	return &loop{job: job, handle: handle, claims: map[int32]*claim{}}
}

// work handles record i of b, unless its partition has been revoked. It is false
// if ctx ended with the record unfinished, and then no later one may be worked.
func (l *loop) work(ctx context.Context, b *batch, i int) bool {
	b.claim.gate.RLock()
	defer b.claim.gate.RUnlock()
	if b.claim.revoked {
		return true
	}
	if r := b.records[i]; l.job.Trouble == nil {
		_ = l.handle(ctx, r.Value) // fails only in trouble
	} else if !retry(ctx, l.job.Trouble, r, l.handle, l.deadLetter) {
		return false
	}
	b.done[i].Store(true)
	return true
}

func (l *loop) deadLetter(ctx context.Context, r *kgo.Record) error {
	return l.client.ProduceSync(ctx, &kgo.Record{Topic: l.job.DeadLetters, Key: r.Key, Value: r.Value}).FirstErr()
}

// run gives each poll's batches to dispatch, which may block until ctx ends.
func (l *loop) run(ctx context.Context, dispatch func([]*batch)) error {
	client, err := kgo.NewClient(append(groupOptions(l.job),
		kgo.AutoCommitMarks(),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsLost(l.release),
		kgo.OnPartitionsRevoked(func(ctx context.Context, c *kgo.Client, revoked map[string][]int32) {
			l.release(ctx, c, revoked)
			// A refused commit shows in the results, as repeats.
			_ = c.CommitMarkedOffsets(ctx)
		}),
	)...)
	if err != nil {
		return err
	}
	l.client = client
	ctx, cancel := context.WithCancel(ctx)
	var marker sync.WaitGroup
	marker.Go(func() { l.keepMarking(ctx, client) })
	defer client.CloseAllowingRebalance()
	defer marker.Wait()
	defer cancel()

	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		batches := l.track(fetches)
		client.AllowRebalance()
		dispatch(batches)
	}
}

func (l *loop) track(fetches kgo.Fetches) []*batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	var batches []*batch
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if len(p.Records) == 0 {
			return
		}
		c := l.claims[p.Partition]
		if c == nil {
			c = &claim{}
			l.claims[p.Partition] = c
		}
		b := &batch{claim: c, records: p.Records, done: make([]atomic.Bool, len(p.Records))}
		c.batches = append(c.batches, b)
		batches = append(batches, b)
	})
	return batches
}

// keepMarking runs far more often than commits, since marking frees batches.
func (l *loop) keepMarking(ctx context.Context, client *kgo.Client) {
	for tick := time.Tick(20 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		l.mu.Lock()
		for _, c := range l.claims {
			c.mark(client)
		}
		l.mu.Unlock()
	}
}

func (l *loop) release(_ context.Context, client *kgo.Client, topics map[string][]int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, partitions := range topics {
		for _, p := range partitions {
			if c := l.claims[p]; c != nil {
				c.gate.Lock()
				c.revoked = true
				c.gate.Unlock()
				c.mark(client)
				delete(l.claims, p)
			}
		}
	}
}

// mark marks the claim's handled prefix for commit.
func (c *claim) mark(client *kgo.Client) {
	for len(c.batches) > 0 {
		b := c.batches[0]
		for b.marked < len(b.records) && b.done[b.marked].Load() {
			b.marked++
		}
		if b.marked > 0 {
			client.MarkCommitRecords(b.records[b.marked-1])
		}
		if b.marked < len(b.records) {
			return
		}
		c.batches[0] = nil
		c.batches = c.batches[1:]
	}
}

// groupOptions give a plain client sluice's commit interval and fetch wait.
func groupOptions(job Job) []kgo.Opt {
	return append(job.ClientOptions(),
		kgo.ConsumerGroup(job.Group),
		kgo.ConsumeTopics(job.Topic),
		kgo.AutoCommitInterval(time.Second),
		kgo.FetchMaxWait(100*time.Millisecond),
	)
}
