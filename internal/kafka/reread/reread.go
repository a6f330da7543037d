// Package reread reads parts of a log a second time, beside the polls of the
// consuming client. The engine says what to read, and makes sense of the answer.
//
// A second read is a raw fetch on a second client, since on the first it would queue behind a
// long poll. That client has none of the user's hooks, as some cannot serve two. sluice calls
// the record hooks itself. It is not a consumer of kgo's, which would prefetch and has one
// fetch size for all partitions. So reread/fetch.go covers what kgo's fetch loop does:
// versions, quotas and a leader that names a follower. Only the leader's answer counts, since a
// follower's log can start above it.
package reread

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/client"
	"github.com/sluice/sluice/internal/kafka/group"
)

// Reader is safe for concurrent use.
type Reader struct {
	member  *group.Member
	leaders *leaders
	parse   client.Parser
}

// New returns a reader beside the consuming client. It dials nothing until the first read.
func New(consuming *kgo.Client, member *group.Member) (*Reader, error) {
	second, err := client.Second(consuming)
	return &Reader{member: member, leaders: newLeaders(member, second), parse: client.NewParser(consuming)}, err
}

// Close ends the reader's connections.
func (r *Reader) Close() { r.leaders.second.Close() }

// Read fetches one part of a log. It returns the records as a poll would, and the rest
// of the outcome in a result whose Entries are for the caller to fill.
func (r *Reader) Read(ctx context.Context, read engine.Read) ([]*kgo.Record, engine.ReadResult, error) {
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
		return nil, engine.ReadResult{}, err
	}
	fetched, next := r.parse.Partition(read.Topic, read.From, raw)
	result := engine.ReadResult{Next: next, End: raw.HighWatermark, WireBytes: int64(len(raw.RecordBatches))}
	if r.member.ReadCommitted && raw.LastStableOffset >= 0 {
		result.End = raw.LastStableOffset
	}
	return fetched.Records, result, fetched.Err
}

// EpochAt implements group.EpochReader.
func (r *Reader) EpochAt(ctx context.Context, tp engine.TopicPartition, offset int64) (int32, error) {
	raw, err := r.fetch(ctx, engine.Read{TopicPartition: tp, From: offset, MaxBytes: 1})
	if errors.Is(err, kerr.OffsetOutOfRange) {
		return commit.NoEpoch, nil
	}
	var batch kmsg.RecordBatch
	if err != nil || batch.ReadFrom(raw.RecordBatches) != nil || batch.Magic < 2 {
		return commit.NoEpoch, err
	}
	return max(batch.PartitionLeaderEpoch, commit.NoEpoch), nil
}
