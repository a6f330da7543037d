package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
)

// Committed looks up the group's committed offsets, whoever owns the partitions. An
// offset is -1 if there is none. That of an open transaction does not count, nor one
// that was written for another topic of the name: its partition's owner replaces that.
func (m *Member) Committed(ctx context.Context, tps []engine.TopicPartition, topics map[string]Topic) Answers {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	commits, err := m.fetchCommits(ctx, tps, topics, false)
	answers := Answers{}
	for _, tp := range tps {
		answer := answers[tp]
		answer.Offset, answer.Err = -1, err
		if stored, listed := commits[tp]; listed {
			answer.Offset, answer.Epoch, answer.Err = stored.Offset, stored.LeaderEpoch, kerr.ErrorForCode(stored.ErrorCode)
			if stored.Metadata != nil {
				if m, err := commit.Decode(*stored.Metadata); err == nil && m.Next == stored.Offset && otherTopic(m.TopicID, topics[tp.Topic].ID) {
					answer.Offset = -1
				}
			}
		}
		answers[tp] = answer
	}
	return answers
}

// otherTopic reports whether two topic ids are known, and differ.
func otherTopic(a, b [16]byte) bool { return a != b && a != [16]byte{} && b != [16]byte{} }
