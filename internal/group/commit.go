package group

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/fault"
)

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

// CommitInTransaction is Commit, as part of the client's open transaction.
func (m *Member) CommitInTransaction(ctx context.Context, g Generation, transactionalID string, commits []engine.Commit) {
	m.commit(ctx, g, commits, func(ctx context.Context, topics [][]*engine.Commit, answer answerFunc) error {
		id, epoch, err := m.client.ProducerID(ctx) // under KIP-890 each transaction has its own epoch
		if err != nil {
			return err
		}
		add := kmsg.NewPtrAddOffsetsToTxnRequest()
		add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = transactionalID, id, epoch, m.Group
		added, err := add.RequestWith(ctx, m.client)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(added.ErrorCode); err != nil {
			return err
		}

		req := kmsg.NewPtrTxnOffsetCommitRequest()
		req.TransactionalID, req.ProducerID, req.ProducerEpoch = transactionalID, id, epoch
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

// answerFunc takes one partition of a response. Newer versions leave the
// topic's name empty and give its id.
type answerFunc func(topic string, id [16]byte, partition int32, code int16)

func (m *Member) commit(ctx context.Context, g Generation, commits []engine.Commit,
	request func(context.Context, [][]*engine.Commit, answerFunc) error,
) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()

	var topics [][]*engine.Commit
	index, names := map[string]int{}, map[[16]byte]string{}
	waiting := map[engine.TopicPartition]*engine.Commit{}
	for i := range commits {
		c := &commits[i]
		if c.Err = explain(m.CheckID(c.Topic, c.TopicID)); c.Err != nil {
			continue
		}
		if _, ok := index[c.Topic]; !ok {
			index[c.Topic], names[c.TopicID] = len(topics), c.Topic
			topics = append(topics, nil)
		}
		topics[index[c.Topic]] = append(topics[index[c.Topic]], c)
		waiting[c.TopicPartition] = c
	}

	// Without a generation the broker would take it as a tool's commit, unfenced.
	err := errNotJoined
	if g.memberID != "" && g.number > 0 && len(topics) > 0 {
		err = request(ctx, topics, func(topic string, id [16]byte, partition int32, code int16) {
			if topic == "" {
				topic = names[id]
			}
			tp := engine.TopicPartition{Topic: topic, Partition: partition}
			if c := waiting[tp]; c != nil {
				c.Err = explain(kerr.ErrorForCode(code))
				delete(waiting, tp)
			}
		})
	}
	if err == nil {
		err = errUnanswered
	}
	for _, c := range waiting {
		c.Err = explain(err)
	}
}

// explain marks err with what it means to the engine.
func explain(err error) error {
	switch {
	case errors.Is(err, kerr.OffsetMetadataTooLarge), errors.Is(err, kerr.InvalidCommitOffsetSize):
		return fmt.Errorf("%w: %w", engine.ErrMetadataTooLarge, err)
	case errors.Is(err, kerr.UnknownMemberID):
		return fmt.Errorf("%w: %w", engine.ErrShutOut, err)
	case fault.FatalInTransaction(err) != nil:
		return fmt.Errorf("%w: %w", engine.ErrShutOut, fault.FatalInTransaction(err))
	}
	return err
}
