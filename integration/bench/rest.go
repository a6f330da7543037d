package main

import (
	"context"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
)

// idle measures a consumer whose topic is empty.
func idle(ctx context.Context, l *lab) error {
	topic, err := l.cluster.NewTopic(ctx, workload.W4.Partitions)
	if err != nil {
		return err
	}
	return atRest(ctx, l, topic, func(context.Context, *parallel.Consumer) error { return nil })
}

// paused measures a consumer that is paused before a backlog arrives.
func paused(ctx context.Context, l *lab) error {
	topic, err := l.cluster.NewTopic(ctx, workload.W4.Partitions)
	if err != nil {
		return err
	}
	return atRest(ctx, l, topic, func(ctx context.Context, c *parallel.Consumer) error {
		c.Pause()
		return topic.Write(ctx, workload.W4.Shrunk(l.shrink).Plan())
	})
}

// atRest reports the CPU that a member of a group uses once prepare is done.
func atRest(ctx context.Context, l *lab, topic *workload.Topic, prepare func(context.Context, *parallel.Consumer) error) error {
	job := l.job(topic, workload.W4)
	return watch(ctx, job, job.Config(func([]byte) {}), func(ctx context.Context, c *parallel.Consumer) error {
		if err := l.cluster.AwaitGroup(ctx, job.Group); err != nil {
			return err
		}
		if err := prepare(ctx, c); err != nil {
			return err
		}
		if err := sleep(ctx, l.span(time.Second)); err != nil {
			return err
		}
		debug.FreeOSMemory() // or returning the garbage of earlier benchmarks would count
		return l.profiles.during(func() error {
			began, cpu := time.Now(), workload.CPU()
			if err := sleep(ctx, l.span(3*time.Second)); err != nil {
				return err
			}
			l.check("CPU, % of a core", 100*(workload.CPU()-cpu).Seconds()/time.Since(began).Seconds(), 2, workload.Under(2))
			return nil
		})
	})
}

// heap measures the most that stays reachable while every handler is stalled in
// front of a backlog of that many megabytes, in records of 100 KB.
func heap(megabytes int) benchmark {
	const partitions, recordSize = 8, 100_000
	return benchmark{"heap-" + strconv.Itoa(megabytes), func(ctx context.Context, l *lab) error {
		topic, err := l.cluster.NewTopic(ctx, partitions)
		if err != nil {
			return err
		}
		value := make([]byte, recordSize)
		_, _ = rand.NewChaCha8([32]byte{}).Read(value) // never fails
		err = topic.Produce(ctx, func(yield func(*kgo.Record) bool) {
			for i := range max(1, megabytes*1e6/recordSize/l.shrink) {
				if !yield(&kgo.Record{Partition: int32(i % partitions), Key: []byte(strconv.Itoa(i)), Value: value}) {
					return
				}
			}
		})
		if err != nil {
			return err
		}

		stalled := make(chan struct{})
		job := l.job(topic, workload.Spec{})
		cfg := job.Config(func([]byte) { <-stalled })
		cfg.MaxBufferedBytes = 16 << 20
		before := liveHeap()
		return l.profiles.during(func() error {
			return watch(ctx, job, cfg, func(ctx context.Context, c *parallel.Consumer) error {
				defer close(stalled)
				if err := workload.Until(ctx, "a handler to start", func() bool { return c.Stats().Running > 0 }); err != nil {
					return err
				}
				var most float64
				for range 15 {
					if err := sleep(ctx, l.span(200*time.Millisecond)); err != nil {
						return err
					}
					most = max(most, liveHeap()-before)
				}
				l.check("heap growth, MiB", most/(1<<20), 1, workload.Under(64))
				l.note("buffered, MiB", float64(c.Stats().BufferedBytes)/(1<<20), 1)
				return nil
			})
		})
	}}
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the first only moves what is pooled aside
	return float64(memory().HeapAlloc)
}
