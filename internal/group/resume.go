package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/fault"
)

// Rules say how to read a stored commit.
type Rules struct {
	// Mode is the ordering mode's number.
	Mode uint8
	// NoRepeats makes it a fatal error that stored progress cannot be used.
	NoRepeats bool
}

// Resumed says where a partition goes on.
type Resumed struct {
	engine.Assignment
	// Distrusted says why stored progress is not used, so that records repeat.
	Distrusted error
	unanswered error // why it is Unchecked: its leader did not answer
}

// Resume works out where the partitions tps go on, from the group's response
// and kgo's reading of it. On success it corrects offsets to match. An error
// that is not fatal may pass, and the caller tries again.
func (m *Member) Resume(ctx context.Context, resp *kmsg.OffsetFetchResponse, offsets map[string]map[int32]kgo.Offset,
	tps []engine.TopicPartition, rules Rules,
) ([]Resumed, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	topics, err := m.consumed(ctx, slices.Collect(maps.Keys(offsets)))
	if err != nil {
		return nil, err
	}
	commits := storedCommits(resp, topics)

	starts := m.newStartFinder()
	resumed := make([]Resumed, len(tps))
	for i, tp := range tps {
		r := &resumed[i]
		r.TopicPartition, r.TopicID = tp, topics[tp.Topic].ID
		start := offsets[tp.Topic][tp.Partition]
		stored, known := commits[tp]
		if !known {
			return nil, &fault.Error{Err: fmt.Errorf("topic %q %w", tp.Topic, errRecreated), Fix: fixRecreated}
		}
		if stored.Offset >= 0 {
			r.read(start.EpochOffset(), stored.Metadata, commit.Scope{TopicID: r.TopicID, Mode: rules.Mode, ReadCommitted: m.ReadCommitted})
			if !errors.Is(r.Distrusted, errOtherTopic) {
				continue
			}
			start = kgo.NewOffset().AtStart()
		}
		next, err := starts.find(ctx, tp, start)
		if err != nil {
			return nil, fmt.Errorf("finding the start of %s: %w", tp, err)
		}
		r.From, r.Unsaved = commit.Snapshot{Next: next, Epoch: commit.NoEpoch}, true
	}
	m.checkEpochs(ctx, resumed, topics)

	for _, r := range resumed {
		if r.Distrusted != nil && rules.NoRepeats {
			return nil, m.refusal(r, commits[r.TopicPartition].Offset)
		}
		partitions := offsets[r.Topic]
		partitions[r.Partition] = partitions[r.Partition].At(r.From.Next).Relative(0).WithEpoch(r.From.Epoch)
	}
	return resumed, nil
}

// consumed looks up topics that must exist, and be the ones seen before.
func (m *Member) consumed(ctx context.Context, names []string) (map[string]Topic, error) {
	topics, err := m.Topics(ctx, names)
	for name, t := range topics {
		if err := cmp.Or(t.Err, m.CheckID(name, t.ID)); err != nil {
			return nil, fmt.Errorf("topic %q: %w", name, err)
		}
	}
	return topics, err
}

// storedCommits indexes a response, whose newer versions give topics only by id.
func storedCommits(resp *kmsg.OffsetFetchResponse, topics map[string]Topic) map[engine.TopicPartition]kmsg.OffsetFetchResponseGroupTopicPartition {
	names := map[[16]byte]string{}
	for name, t := range topics {
		names[t.ID] = name
	}
	commits := map[engine.TopicPartition]kmsg.OffsetFetchResponseGroupTopicPartition{}
	for _, t := range resp.Groups[0].Topics {
		for _, p := range t.Partitions {
			commits[engine.TopicPartition{Topic: cmp.Or(t.Topic, names[t.TopicID]), Partition: p.Partition}] = p
		}
	}
	return commits
}

var errOtherTopic = errors.New("the commit belongs to another topic of this name")

// read takes the commit, and its completed set if that was written for it.
func (r *Resumed) read(at kgo.EpochOffset, metadata *string, scope commit.Scope) {
	r.From = commit.Snapshot{Next: at.Offset, Epoch: at.Epoch}
	if metadata == nil {
		return
	}
	stored, err := commit.Decode(*metadata)
	var noID [16]byte
	switch {
	case errors.Is(err, commit.ErrForeign):
	case err != nil:
		r.distrust(err)
	case stored.Next != at.Offset:
		r.Unsaved = true // an operator moved the offset, and asks for what follows it
	case stored.TopicID != scope.TopicID && stored.TopicID != noID && scope.TopicID != noID:
		r.distrust(errOtherTopic)
	case len(stored.Finished) == 0:
	case stored.Scope != scope:
		r.distrust(errors.New("the completed set was written under another ordering mode or isolation level"))
	case stored.FinishedEpoch == commit.NoEpoch:
		r.distrust(errors.New("the completed set has no leader epoch to check"))
	default:
		r.From.Finished, r.From.FinishedEpoch = stored.Finished, stored.FinishedEpoch
	}
}

func (r *Resumed) distrust(why error) {
	r.From.Finished, r.Unsaved, r.Distrusted = nil, true, why
}

// refusal is the fatal error for a distrusted commit where nothing may repeat.
func (m *Member) refusal(r Resumed, committed int64) error {
	return &fault.Error{
		Err: fmt.Errorf("exactly-once output cannot go on at %s: %w", r.TopicPartition, r.Distrusted),
		Fix: fmt.Sprintf("undo the change; or accept repeats, stop the group and clear the set with "+
			"kafka-consumer-groups.sh --group %q --topic %s:%d --reset-offsets --to-offset %d --execute",
			m.Group, r.Topic, r.Partition, committed),
	}
}
