// Package extent finds where the logs of topics start and end, for tools that look
// at a cluster from outside. A broker that is down costs only the partitions that it leads.
package extent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

var errLeftOut = errors.New("it left the partition out")

// Topic is a topic as it was at one moment. It has no partitions if Err is set.
type Topic struct {
	ID         kadm.TopicID
	Err        error
	Partitions map[int32]Log
}

// Log is the offsets that one partition holds, unless Err says why they are not known.
type Log struct {
	Start, End int64
	// Epoch is the leader epoch at End.
	Epoch int32
	Err   error
}

// Measure has an entry for each of the topics, of which there must be one at least.
// It gives leaders half of the time that ctx has left. The error is for a cluster
// that does not name the leaders, or that denies a topic.
func Measure(ctx context.Context, admin *kadm.Client, topics ...string) (map[string]Topic, error) {
	details, err := admin.ListTopics(ctx, topics...)
	if err != nil {
		return nil, err
	}
	listing, cancel := halfOf(ctx)
	defer cancel()
	// Each request lasts as long as its slowest leader, so neither can wait for the other.
	var starts kadm.ListedOffsets
	var startsErr error
	var asking sync.WaitGroup
	asking.Go(func() { starts, startsErr = admin.ListStartOffsets(listing, topics...) })
	ends, endsErr := admin.ListEndOffsets(listing, topics...)
	asking.Wait()
	if denial, ok := errors.AsType[*kadm.AuthError](errors.Join(startsErr, endsErr)); ok {
		return nil, denial
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	measured := map[string]Topic{}
	for name, detail := range details {
		topic := Topic{ID: detail.ID, Err: detail.Err, Partitions: map[int32]Log{}}
		for n, p := range detail.Partitions {
			start, startErr := answer(p, starts, startsErr)
			end, endErr := answer(p, ends, endsErr)
			topic.Partitions[n] = Log{min(start.Offset, end.Offset), end.Offset, end.LeaderEpoch, cmp.Or(startErr, endErr)}
		}
		measured[name] = topic
	}
	return measured, nil
}

// halfOf returns a context that has half of the time that ctx has left.
func halfOf(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithTimeout(ctx, time.Until(deadline)/2)
	}
	return context.WithCancel(ctx)
}

// Past is where logs ended at an earlier time.
type Past struct {
	ends kadm.ListedOffsets
	err  error
}

// At looks up where the logs of some topics ended at a time. It gives leaders half of the time that ctx has left.
func At(ctx context.Context, admin *kadm.Client, at time.Time, topics ...string) Past {
	ctx, cancel := halfOf(ctx)
	defer cancel()
	ends, err := admin.ListOffsetsAfterMilli(ctx, max(0, at.UnixMilli()), topics...)
	return Past{ends, err}
}

// End returns where one partition's log ended then. now is that log as it is.
func (p Past) End(topic string, partition int32, now Log) (int64, error) {
	end, ok := p.ends.Lookup(topic, partition)
	switch {
	case !ok:
		return 0, cmp.Or(p.err, errLeftOut)
	case end.Offset < 0: // nothing has been written since
		return now.End, end.Err
	}
	return min(end.Offset, now.End), end.Err
}

// answer picks one partition from the result of a request.
func answer(p kadm.PartitionDetail, listed kadm.ListedOffsets, err error) (kadm.ListedOffset, error) {
	offset, ok := listed.Lookup(p.Topic, p.Partition)
	if ok {
		return offset, offset.Err
	}
	if p.Leader < 0 {
		return offset, errors.New("it has no leader")
	}
	if shards, ok := errors.AsType[*kadm.ShardErrors](err); ok {
		err = shards.Errs[0].Err
		for _, shard := range shards.Errs {
			if shard.Broker.NodeID == p.Leader {
				err = shard.Err
			}
		}
	}
	return offset, fmt.Errorf("its leader, broker %d, did not answer: %w", p.Leader, cmp.Or(err, errLeftOut))
}
