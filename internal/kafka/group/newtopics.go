package group

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/engine"
)

// The client's start offset is meant for a topic that is new to the group. A
// partition that was added to a topic later is read from its start, or what was
// written to it before the group noticed it would be skipped.
//
// A topic is new while none of its partitions has a commit. That ends as soon as
// one member commits one start, so each member notes which topics were new, and
// how many partitions they had, when it first looked. A topic that is created while
// the member runs is like an added partition.

// NoteNewTopics looks for topics that are new to the group. Call it when the client
// starts, so that it sees the group before the members that start with this one
// have committed. If it fails, Resume looks later, and may then read more.
func (m *Member) NoteNewTopics(ctx context.Context) {
	if !m.Start.movesWithLog() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	names := m.Consumed
	if m.Patterns {
		var err error
		if names, err = m.MatchingTopics(ctx); err != nil {
			return
		}
	}
	if topics, err := m.Topics(ctx, names); err == nil {
		m.mu.Lock()
		m.atStart = topics
		m.mu.Unlock()
		m.noteNewTopics(ctx, topics)
	}
}

// appearedLater reports whether the topic is known to have been created, or created
// again, since the member started. Under AtCommitted it must still be given a commit.
func (m *Member) appearedLater(name string, id [16]byte) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.atStart == nil || m.Start.kind == fromCommit {
		return false
	}
	then, listed := m.atStart[name]
	return !listed || errors.Is(then.Err, kerr.UnknownTopicOrPartition) || then.ID != [16]byte{} && then.ID != id
}

// noteNewTopics returns an error for each topic of which it cannot tell whether it is new.
// The topics were looked up before their commits are read, so no partition that was added
// after the group's first commit can count as an original one.
func (m *Member) noteNewTopics(ctx context.Context, topics map[string]Topic) map[string]error {
	var tps []engine.TopicPartition
	for name, topic := range topics {
		if m.originalPartitions(name) == 0 {
			for partition := range topic.Leaders {
				tps = append(tps, engine.TopicPartition{Topic: name, Partition: partition})
			}
		}
	}
	if len(tps) == 0 {
		return nil
	}
	commits, err := m.fetchCommits(ctx, tps, topics, false)
	unknown := map[string]error{}
	for name, tps := range byTopic(tps) {
		committed, failed := false, err
		for _, tp := range tps {
			switch c, listed := commits[tp]; {
			case c.ErrorCode != 0:
				failed = fmt.Errorf("reading the commit of %s: %w", tp, kerr.ErrorForCode(c.ErrorCode))
			case listed && c.Offset >= 0:
				committed = true
			}
		}
		switch {
		case committed:
		case failed != nil:
			unknown[name] = failed
		default:
			m.mu.Lock()
			if m.original[name] == 0 {
				m.original[name] = int32(len(tps))
			}
			m.mu.Unlock()
		}
	}
	return unknown
}

// originalPartitions is how many partitions a topic had when it was new to the
// group, or 0 if this member never saw it so. It is -1 if the topic was deleted since.
func (m *Member) originalPartitions(topic string) int32 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.original[topic]
}
