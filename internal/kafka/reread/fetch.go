package reread

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/group"
)

const (
	// maxWait is how long a broker may take to find the records. Kafka 3.7 gives a read
	// from tiered storage no more than that. A read asks for no least number of bytes,
	// so a broker never waits for new records.
	maxWait     = 10 * time.Second
	readTimeout = maxWait + group.RequestTimeout

	// The newest versions of Fetch that name a topic by its name, and that a leader
	// must serve itself.
	lastByName     = 12
	lastLeaderOnly = 10
)

var (
	errUnanswered = errors.New("the response leaves the partition out")
	errDeposed    = errors.New("the cluster names a leader that is older than records which were already read")
	errThrottled  = errors.New("the broker holds the read back, because this client is over its fetch quota")
)

// fetch returns the leader's answer to a read, or the error in it.
func (r *Reader) fetch(ctx context.Context, read engine.Read) (*kmsg.FetchResponseTopicPartition, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	for {
		l, remembered, err := r.leaders.find(ctx, read.TopicPartition)
		if err != nil {
			return nil, err
		}
		raw, err := r.fetchFrom(ctx, l, read)
		if err == nil || errors.Is(err, kerr.OffsetOutOfRange) {
			return raw, err
		}
		if r.leaders.forget(read.Topic); !remembered || ctx.Err() != nil {
			return nil, err
		}
	}
}

// fetchFrom asks a leader until it gives an answer of its own. A follower's would
// not do, since its log can start above the leader's and end below it.
func (r *Reader) fetchFrom(ctx context.Context, l leader, read engine.Read) (*kmsg.FetchResponseTopicPartition, error) {
	if 0 <= l.epoch && l.epoch < read.Epoch {
		return nil, errDeposed // it may not know that yet, and would answer out of its old log
	}
	req, throttled := r.request(l, read), false
	for {
		answer, err := l.broker.Request(ctx, req)
		if err != nil && throttled {
			return nil, fmt.Errorf("%w: %w", errThrottled, err)
		} else if err != nil {
			return nil, err
		}
		resp := answer.(*kmsg.FetchResponse)
		var raw *kmsg.FetchResponseTopicPartition
		if len(resp.Topics) == 1 && len(resp.Topics[0].Partitions) == 1 {
			raw = &resp.Topics[0].Partitions[0]
		}
		switch {
		case resp.ErrorCode != 0:
			return nil, kerr.ErrorForCode(resp.ErrorCode)
		case raw == nil && resp.ThrottleMillis > 0:
			throttled = true // the client waits that long before it sends again
		case raw == nil:
			return nil, errUnanswered
		case raw.PreferredReadReplica >= 0 && resp.Version > lastLeaderOnly:
			req.newest = lastLeaderOnly
		default:
			return raw, kerr.ErrorForCode(raw.ErrorCode)
		}
	}
}

func (r *Reader) request(l leader, read engine.Read) *request {
	// The epoch keeps a broker that knows it has been deposed from answering out of its old log.
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.CurrentLeaderEpoch, p.PartitionMaxBytes = read.Partition, read.From, l.epoch, read.MaxBytes
	req := &request{FetchRequest: kmsg.NewFetchRequest()}
	req.ReplicaID, req.MaxBytes, req.SessionEpoch = -1, math.MaxInt32, -1 // no fetch session
	req.MaxWaitMillis = int32(maxWait.Milliseconds())
	// The read's own id keeps out a topic that was created again.
	id := cmp.Or(read.TopicID, l.topicID)
	req.Topics = []kmsg.FetchRequestTopic{{Topic: read.Topic, TopicID: id, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	if r.member.ReadCommitted {
		req.IsolationLevel = 1
	}
	if req.newest = req.FetchRequest.MaxVersion(); l.topicID == [16]byte{} {
		req.newest = lastByName // a broker may offer newer ones, and yet give no ids
	}
	return req
}

// request is a fetch with a limit on its version. It is a kmsg.TimeoutRequest, so
// that the client allows for its wait.
type request struct {
	kmsg.FetchRequest
	newest int16
}

func (r *request) MaxVersion() int16       { return r.newest }
func (r *request) Timeout() int32          { return r.MaxWaitMillis }
func (r *request) SetTimeout(millis int32) { r.MaxWaitMillis = millis }
