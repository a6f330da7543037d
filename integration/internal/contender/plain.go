package contender

import (
	"context"
	"hash/fnv"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The queues are deep, so that one slow goroutine seldom blocks the poll loop
// and starves the others: these are the two designs at their best.
const (
	partitionQueue = 4    // fetches
	laneQueue      = 1024 // records
	// allLaneQueues bounds them together, or 100,000 lanes would take gigabytes.
	allLaneQueues = 1 << 22
)

// Poll calls the handler from a plain PollFetches loop. With an empty handler,
// it shows the most that the client can deliver. It retries nothing.
func Poll(ctx context.Context, job Job, handle Handler) error {
	client, err := kgo.NewClient(groupOptions(job)...)
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) { _ = handle(ctx, r.Value) })
	}
}

// PerPartition gives each partition a goroutine, whatever the concurrency.
func PerPartition(ctx context.Context, job Job, handle Handler) error {
	l := newLoop(job, handle)
	queues := map[int32]chan *batch{}
	var workers sync.WaitGroup
	err := l.run(ctx, func(batches []*batch) {
		for _, b := range batches {
			partition := b.records[0].Partition
			queue := queues[partition]
			if queue == nil {
				queue = make(chan *batch, partitionQueue)
				queues[partition] = queue
				workers.Go(func() {
					for b := range queue {
						for i := range b.records {
							if !l.work(ctx, b, i) {
								return
							}
						}
					}
				})
			}
			if !send(ctx, queue, b) {
				return
			}
		}
	})
	for _, queue := range queues {
		close(queue)
	}
	workers.Wait()
	return err
}

// HashLanes sends each record to goroutine hash(key) % concurrency, taking a
// record from each partition in turn.
func HashLanes(ctx context.Context, job Job, handle Handler) error {
	type item struct {
		batch *batch
		index int
	}
	l := newLoop(job, handle)
	lanes := make([]chan item, job.Concurrency)
	var workers sync.WaitGroup
	for i := range lanes {
		lanes[i] = make(chan item, min(laneQueue, allLaneQueues/len(lanes)))
		workers.Go(func() {
			for it := range lanes[i] {
				if !l.work(ctx, it.batch, it.index) {
					return
				}
			}
		})
	}
	err := l.run(ctx, func(batches []*batch) {
		for i, more := 0, true; more; i++ {
			more = false
			for _, b := range batches {
				if i >= len(b.records) {
					continue
				}
				more = true
				if !send(ctx, lanes[hash(b.records[i].Key)%uint32(len(lanes))], item{b, i}) {
					return
				}
			}
		}
	})
	for _, lane := range lanes {
		close(lane)
	}
	workers.Wait()
	return err
}

func hash(key []byte) uint32 {
	h := fnv.New32a()
	_, _ = h.Write(key) // never fails
	return h.Sum32()
}

// send is false if ctx ended first.
func send[T any](ctx context.Context, queue chan<- T, v T) bool {
	select {
	case queue <- v: // much cheaper than the select below
		return true
	default:
	}
	select {
	case queue <- v:
		return true
	case <-ctx.Done():
		return false
	}
}
