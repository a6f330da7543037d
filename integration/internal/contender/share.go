package contender

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// shareFetch is how many records a member of a share group asks for at once.
const shareFetch = 20_000

// ShareGroup consumes as a member of one of Kafka's share groups, and so keeps no
// order. A poll accepts all records of the one before it, so the handlers finish
// each poll's records before the next. It retries nothing.
func ShareGroup(ctx context.Context, job Job, handle Handler) error {
	if err := shareFromStart(ctx, job); err != nil {
		return fmt.Errorf("setting share.auto.offset.reset: %w", err)
	}
	client, err := kgo.NewClient(append(job.ClientOptions(),
		kgo.ShareGroup(job.Group),
		kgo.ConsumeTopics(job.Topic),
		kgo.ShareMaxRecords(shareFetch),
		kgo.FetchMaxWait(100*time.Millisecond),
	)...)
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
		records := fetches.Records()
		var taken atomic.Int64
		var workers sync.WaitGroup
		for range min(job.Concurrency, len(records)) {
			workers.Go(func() {
				for i := taken.Add(1) - 1; i < int64(len(records)); i = taken.Add(1) - 1 {
					_ = handle(ctx, records[i].Value) // fails only in trouble
				}
			})
		}
		workers.Wait()
		client.MarkAcks(kgo.AckAccept)
	}
}

// shareFromStart makes the job's group read the backlog. For a share group that is
// a setting on the broker.
func shareFromStart(ctx context.Context, job Job) error {
	client, err := kgo.NewClient(job.ClientOptions()...)
	if err != nil {
		return err
	}
	defer client.Close()
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: job.Group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, r := range resp.Resources {
		if err := kerr.ErrorForCode(r.ErrorCode); err != nil {
			return err
		}
	}
	return nil
}
