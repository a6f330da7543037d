// Package reread reads parts of a log a second time, beside the polls of the
// consuming client. The engine says what to read, and makes sense of the answer.
package reread

import (
	"context"
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/client"
	"github.com/sluice/sluice/internal/kafka/group"
)

var errUnanswered = errors.New("the response leaves the partition out")

// Reader is safe for concurrent use.
type Reader struct {
	consuming *kgo.Client
	member    *group.Member
	// second has connections of its own. On the consuming client's, a fetch would
	// wait behind a long poll.
	second *kgo.Client
	parse  client.Parser
}

// New returns a reader beside the consuming client. It dials nothing until the first Read.
func New(consuming *kgo.Client, member *group.Member) (*Reader, error) {
	second, err := client.Second(consuming)
	return &Reader{consuming: consuming, member: member, second: second, parse: client.NewParser(consuming)}, err
}

// Close ends the reader's connections.
func (r *Reader) Close() { r.second.Close() }

// Read makes one fetch. It returns the records as a poll would, and the rest of the
// outcome in a result whose Entries are for the caller to fill.
func (r *Reader) Read(ctx context.Context, read engine.Read) ([]*kgo.Record, engine.ReadResult, error) {
	ctx, cancel := context.WithTimeout(ctx, group.RequestTimeout)
	defer cancel()
	raw, err := r.fetch(ctx, read)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		// That answer does not say on which side, nor where the log starts.
		start := r.member.Starts(ctx, []engine.TopicPartition{read.TopicPartition})[read.TopicPartition]
		if start.Err != nil {
			return nil, engine.ReadResult{}, start.Err
		}
		return nil, engine.ReadResult{LogStart: start.Offset, PastEnd: start.Offset <= read.From}, nil
	}
	if err != nil {
		r.consuming.ForceMetadataRefresh() // a paused partition's new leader would go unnoticed
		r.second.ForceMetadataRefresh()    // and so would a broker's new address
		return nil, engine.ReadResult{}, err
	}
	fetched, next := r.parse.Partition(read.Topic, read.From, raw)
	result := engine.ReadResult{Next: next, End: raw.HighWatermark, WireBytes: int64(len(raw.RecordBatches))}
	if r.member.ReadCommitted && raw.LastStableOffset >= 0 {
		result.End = raw.LastStableOffset
	}
	return fetched.Records, result, fetched.Err
}

func (r *Reader) fetch(ctx context.Context, read engine.Read) (*kmsg.FetchResponseTopicPartition, error) {
	leader, epoch, err := r.consuming.PartitionLeader(read.Topic, read.Partition)
	if err != nil {
		return nil, err
	}
	if leader < 0 {
		return nil, kerr.LeaderNotAvailable
	}
	// The epoch keeps a broker that has been deposed from answering out of its old log.
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.CurrentLeaderEpoch, p.PartitionMaxBytes = read.Partition, read.From, epoch, read.MaxBytes
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.MaxBytes, req.SessionEpoch = -1, math.MaxInt32, -1 // no fetch session
	req.Topics = []kmsg.FetchRequestTopic{{Topic: read.Topic, TopicID: read.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	if r.member.ReadCommitted {
		req.IsolationLevel = 1
	}
	resp, err := req.RequestWith(ctx, r.second.Broker(int(leader)))
	if err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return nil, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return nil, errUnanswered
	}
	raw := &resp.Topics[0].Partitions[0]
	return raw, kerr.ErrorForCode(raw.ErrorCode)
}
