package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/report/fault"
)

// lookupPatience bounds a lookup that holds up the next commit.
const lookupPatience = 500 * time.Millisecond

var (
	errNotJoined  = errors.New("the member has no generation")
	errUnanswered = errors.New("the response leaves the partition out")
)

// Generation is the member's identity in one round of the group.
type Generation struct {
	memberID string
	number   int32
}

// Generation returns the present one. Read it before the offsets are chosen:
// the broker fences by generation, and does not check who owns a partition.
func (m *Member) Generation() Generation {
	id, number := m.client.GroupMetadata()
	return Generation{id, number}
}

// Leave takes the member out of its group, unless it is a static one. If that
// fails, its session runs out instead.
func (m *Member) Leave(ctx context.Context, g Generation) {
	if m.InstanceID != nil || g.memberID == "" {
		return
	}
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group, req.MemberID, req.Members = m.Group, g.memberID, []kmsg.LeaveGroupRequestMember{{MemberID: g.memberID}}
	_, _ = req.RequestWith(ctx, m.client)
}

// Commit sends commits and sets each one's Err. It is a raw request, since
// kgo's own commits wait out a join, which lasts as long as the slowest drain
// in the group.
func (m *Member) Commit(ctx context.Context, g Generation, commits []engine.Commit) {
	m.commit(ctx, g, commits, func(ctx context.Context, topics [][]*engine.Commit, answer answerFunc) error {
		req := kmsg.NewPtrOffsetCommitRequest()
		req.Group, req.MemberID, req.Generation, req.InstanceID = m.Group, g.memberID, g.number, m.InstanceID
		for _, commits := range topics {
			t := kmsg.OffsetCommitRequestTopic{Topic: commits[0].Topic, TopicID: commits[0].TopicID}
			for _, c := range commits {
				p := kmsg.NewOffsetCommitRequestTopicPartition()
				p.Partition, p.Offset, p.LeaderEpoch, p.Metadata = c.Partition, c.Offset, c.Epoch, &c.Metadata
				t.Partitions = append(t.Partitions, p)
			}
			req.Topics = append(req.Topics, t)
		}
		resp, err := req.RequestWith(ctx, m.client)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				answer(t.Topic, t.TopicID, p.Partition, p.ErrorCode)
			}
		}
		return nil
	})
}

// Producer is a transactional producer. Under KIP-890 each transaction has its own epoch.
type Producer struct {
	TransactionalID string
	ID              int64
	Epoch           int16
}

// CommitInTransaction is Commit, as part of the producer's transaction.
func (m *Member) CommitInTransaction(ctx context.Context, g Generation, producer Producer, commits []engine.Commit) {
	added := false
	m.commit(ctx, g, commits, func(ctx context.Context, topics [][]*engine.Commit, answer answerFunc) error {
		if !added {
			if err := m.addOffsets(ctx, producer); err != nil {
				return err
			}
			added = true
		}
		req := kmsg.NewPtrTxnOffsetCommitRequest()
		req.TransactionalID, req.ProducerID, req.ProducerEpoch = producer.TransactionalID, producer.ID, producer.Epoch
		req.Group, req.MemberID, req.Generation, req.InstanceID = m.Group, g.memberID, g.number, m.InstanceID
		for _, commits := range topics {
			t := kmsg.TxnOffsetCommitRequestTopic{Topic: commits[0].Topic, TopicID: commits[0].TopicID}
			for _, c := range commits {
				t.Partitions = append(t.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
					Partition: c.Partition, Offset: c.Offset, LeaderEpoch: c.Epoch, Metadata: &c.Metadata,
				})
			}
			req.Topics = append(req.Topics, t)
		}
		resp, err := req.RequestWith(ctx, m.client)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				answer(t.Topic, t.TopicID, p.Partition, p.ErrorCode)
			}
		}
		return nil
	})
}

// addOffsets makes the group's offsets a part of the producer's transaction.
func (m *Member) addOffsets(ctx context.Context, producer Producer) error {
	req := kmsg.NewPtrAddOffsetsToTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Group = producer.TransactionalID, producer.ID, producer.Epoch, m.Group
	resp, err := req.RequestWith(ctx, m.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

// answerFunc takes one partition of a response. Newer versions leave the
// topic's name empty and give its id.
type answerFunc func(topic string, id [16]byte, partition int32, code int16)

// requestFunc sends one request with commits that are grouped by topic.
type requestFunc func(context.Context, [][]*engine.Commit, answerFunc) error

// commit sends commits in as many requests as their size needs.
func (m *Member) commit(ctx context.Context, g Generation, commits []engine.Commit, request requestFunc) {
	var sendable []*engine.Commit
	for i := range commits {
		c := &commits[i]
		// Without a generation the broker would take it as a tool's commit, unfenced.
		if c.Err = m.CheckID(c.Topic, c.TopicID); c.Err == nil && (g.memberID == "" || g.number <= 0) {
			c.Err = errNotJoined
		}
		if c.Err == nil {
			sendable = append(sendable, c)
		}
	}
	m.split.send(time.Now(), sendable, func(part []*engine.Commit) error { return sendPart(ctx, part, request) })
	m.markDeleted(ctx, sendable)
	for i := range commits {
		commits[i].Err = explain(commits[i].Err)
	}
}

// sendPart makes one request, and sets each commit's Err to the broker's answer.
func sendPart(ctx context.Context, commits []*engine.Commit, request requestFunc) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	var topics [][]*engine.Commit
	index, names := map[string]int{}, map[[16]byte]string{}
	sent := map[engine.TopicPartition]*engine.Commit{}
	for _, c := range commits {
		if _, ok := index[c.Topic]; !ok {
			index[c.Topic], names[c.TopicID] = len(topics), c.Topic
			topics = append(topics, nil)
		}
		topics[index[c.Topic]] = append(topics[index[c.Topic]], c)
		sent[c.TopicPartition], c.Err = c, errUnanswered
	}
	err := request(ctx, topics, func(topic string, id [16]byte, partition int32, code int16) {
		if c := sent[engine.TopicPartition{Topic: cmp.Or(topic, names[id]), Partition: partition}]; c != nil {
			c.Err = kerr.ErrorForCode(code)
		}
	})
	if slices.ContainsFunc(commits, func(c *engine.Commit) bool { return c.Err == nil }) {
		for _, c := range commits {
			if c.Err != nil && !errors.Is(c.Err, kerr.OffsetMetadataTooLarge) { // that mends with a smaller set
				c.Err = fmt.Errorf("%w: %w", engine.ErrRefusedAlone, c.Err)
			}
		}
	}
	return err
}

// markDeleted adds engine.ErrTopicGone where the coordinator does not know a topic and a
// lookup agrees. The coordinator alone may only be behind.
func (m *Member) markDeleted(ctx context.Context, commits []*engine.Commit) {
	unknown := map[string][]*engine.Commit{}
	for _, c := range commits {
		if errors.Is(c.Err, kerr.UnknownTopicOrPartition) || errors.Is(c.Err, kerr.UnknownTopicID) {
			unknown[c.Topic] = append(unknown[c.Topic], c)
		}
	}
	if len(unknown) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	topics, _ := m.Topics(ctx, slices.Collect(maps.Keys(unknown))) // without an answer the commits are tried again
	for name, topic := range topics {
		for _, c := range unknown[name] {
			if errors.Is(topic.Err, kerr.UnknownTopicOrPartition) {
				c.Err = fmt.Errorf("%w: %w", engine.ErrTopicGone, c.Err)
			}
		}
	}
}

// explain marks err with what it means to the engine.
func explain(err error) error {
	switch {
	case errors.Is(err, kerr.OffsetMetadataTooLarge), errors.Is(err, kerr.InvalidCommitOffsetSize):
		return fmt.Errorf("%w: %w", engine.ErrMetadataTooLarge, err)
	case fault.Denied(err):
		return fmt.Errorf("%w: %w", engine.ErrRefusedAlone, err)
	case errors.Is(err, kerr.UnknownMemberID):
		return fmt.Errorf("%w: %w", engine.ErrShutOut, err)
	case fault.FatalInTransaction(err) != nil:
		return fmt.Errorf("%w: %w", engine.ErrShutOut, fault.FatalInTransaction(err))
	}
	return err
}
