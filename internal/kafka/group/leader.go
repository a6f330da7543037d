package group

import (
	"context"
	"maps"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/engine"
)

// The special timestamps of ListOffsets. kgo.Offset uses the first two as well.
const (
	logEnd       = -1
	logStart     = -2
	newestRecord = -3
)

// Answer is what a leader said about one partition.
type Answer struct {
	Offset    int64
	Timestamp int64
	// Epoch is the leader epoch at Offset. It is negative if the log has none.
	Epoch int32
	Err   error
}

// Answers has an entry for every partition that was asked about.
type Answers map[engine.TopicPartition]Answer

// Starts returns the first offset of each partition.
func (m *Member) Starts(ctx context.Context, tps []engine.TopicPartition) Answers {
	return m.listEach(ctx, tps, logStart, m.knownLeader)
}

// Ends returns the offset after the last readable record of each partition.
func (m *Member) Ends(ctx context.Context, tps []engine.TopicPartition) Answers {
	return m.listEach(ctx, tps, logEnd, m.knownLeader)
}

// Watermarks returns the offset after the last acknowledged record of each partition.
// Behind an open transaction that lies beyond its end. topics may be nil, or have topics
// that were just looked up, which the client may not know yet.
func (m *Member) Watermarks(ctx context.Context, tps []engine.TopicPartition, topics map[string]Topic) Answers {
	leaderOf := func(tp engine.TopicPartition) int32 {
		if leader, known := topics[tp.Topic].Leaders[tp.Partition]; known {
			return leader.ID
		}
		return m.knownLeader(tp)
	}
	return m.askLeaders(ctx, tps, leaderOf, func(ctx context.Context, l leader, tps []engine.TopicPartition) Answers {
		return l.listAs(ctx, false, tps, always(logEnd))
	})
}

// knownLeader returns the leader that the client knows, or a negative id for none.
func (m *Member) knownLeader(tp engine.TopicPartition) int32 {
	id, _, _ := m.client.PartitionLeader(tp.Topic, tp.Partition)
	return id
}

// listEach looks up the offset that each partition has at timestamp.
func (m *Member) listEach(ctx context.Context, tps []engine.TopicPartition, timestamp int64, leaderOf func(engine.TopicPartition) int32) Answers {
	return m.askLeaders(ctx, tps, leaderOf, func(ctx context.Context, l leader, tps []engine.TopicPartition) Answers {
		return l.list(ctx, tps, always(timestamp))
	})
}

// question asks a leader about some of its partitions.
type question func(context.Context, leader, []engine.TopicPartition) Answers

// askLeaders asks the leaders, all at the same time.
func (m *Member) askLeaders(ctx context.Context, tps []engine.TopicPartition, leaderOf func(engine.TopicPartition) int32, ask question) Answers {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	led := map[int32][]engine.TopicPartition{}
	for _, tp := range tps {
		id := leaderOf(tp)
		led[id] = append(led[id], tp)
	}
	all := Answers{}
	var mu sync.Mutex
	var requests sync.WaitGroup
	for id, tps := range led {
		requests.Go(func() {
			answers := ask(ctx, leader{m, id}, tps)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(all, answers)
		})
	}
	requests.Wait()
	return all
}

func always(timestamp int64) func(engine.TopicPartition) int64 {
	return func(engine.TopicPartition) int64 { return timestamp }
}

// leader sends requests to one broker, and tries each only once. The client's own
// routing would repeat a whole request for as long as one partition in it fails,
// and would hand back no broker's answer before the last one has come.
type leader struct {
	member *Member
	id     int32 // negative for partitions that have no leader
}

func (l leader) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	if l.id < 0 {
		return nil, kerr.LeaderNotAvailable
	}
	return l.member.client.Broker(int(l.id)).Request(ctx, req)
}

// list looks up the offset that each partition has at its timestamp.
func (l leader) list(ctx context.Context, tps []engine.TopicPartition, timestamp func(engine.TopicPartition) int64) Answers {
	return l.listAs(ctx, l.member.ReadCommitted, tps, timestamp)
}

// listAs is list at either isolation level.
func (l leader) listAs(ctx context.Context, readCommitted bool, tps []engine.TopicPartition, timestamp func(engine.TopicPartition) int64) Answers {
	req := kmsg.NewPtrListOffsetsRequest()
	if readCommitted {
		req.IsolationLevel = 1
	}
	for topic, tps := range byTopic(tps) {
		t := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, tp := range tps {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = tp.Partition, timestamp(tp)
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
	}
	resp, err := req.RequestWith(ctx, l)
	if err != nil {
		return failAll(tps, err)
	}
	answers := failAll(tps, errUnanswered)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			answers[engine.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = Answer{
				Offset: p.Offset, Timestamp: p.Timestamp, Epoch: p.LeaderEpoch, Err: kerr.ErrorForCode(p.ErrorCode),
			}
		}
	}
	return answers
}

// epochEnds looks up where each partition's epoch ends. If the log does not have
// that epoch, the answer is about the one before it.
func (l leader) epochEnds(ctx context.Context, tps []engine.TopicPartition, epoch func(engine.TopicPartition) int32) Answers {
	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	req.ReplicaID = -1
	for topic, tps := range byTopic(tps) {
		t := kmsg.OffsetForLeaderEpochRequestTopic{Topic: topic}
		for _, tp := range tps {
			p := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
			p.Partition, p.LeaderEpoch = tp.Partition, epoch(tp)
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
	}
	if err := l.checkEpochSupport(ctx); err != nil {
		return failAll(tps, err)
	}
	resp, err := req.RequestWith(ctx, l)
	if err != nil {
		return failAll(tps, err)
	}
	answers := failAll(tps, errUnanswered)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			answers[engine.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = Answer{Offset: p.EndOffset, Epoch: p.LeaderEpoch, Err: kerr.ErrorForCode(p.ErrorCode)}
		}
	}
	return answers
}

// checkEpochSupport returns nil if consumers can ask the leader where an epoch ends.
func (l leader) checkEpochSupport(ctx context.Context) error {
	return l.member.checkSupport(ctx, l, 2, kmsg.OffsetForLeaderEpoch)
}

func failAll(tps []engine.TopicPartition, err error) Answers {
	answers := make(Answers, len(tps))
	for _, tp := range tps {
		answers[tp] = Answer{Err: err}
	}
	return answers
}

func byTopic(tps []engine.TopicPartition) map[string][]engine.TopicPartition {
	topics := map[string][]engine.TopicPartition{}
	for _, tp := range tps {
		topics[tp.Topic] = append(topics[tp.Topic], tp)
	}
	return topics
}
