package group

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/fault"
)

// Stored is what the group holds for a newly assigned partition.
type Stored struct {
	engine.TopicPartition
	// Offset is the commit, or else the client's start offset.
	Offset    kgo.Offset
	Committed bool
	Metadata  string
}

// Resumed says where a partition goes on.
type Resumed struct {
	engine.Assignment
	// Distrusted says why stored progress is not used, so that records repeat.
	Distrusted error
}

// Resume works out where partitions go on. mode is the ordering mode's number.
// An error that is not fatal may pass, and the caller tries again.
func (m *Member) Resume(ctx context.Context, stored []Stored, mode uint8) ([]Resumed, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	names := map[string]bool{}
	for _, s := range stored {
		names[s.Topic] = true
	}
	topics, err := m.Topics(ctx, slices.Collect(maps.Keys(names)))
	if err != nil {
		return nil, err
	}
	for name, t := range topics {
		if err := errors.Join(t.Err, m.CheckID(name, t.ID)); err != nil {
			return nil, fmt.Errorf("topic %q: %w", name, err)
		}
	}

	starts := startFinder{member: m, listed: map[listing]listed{}}
	resumed := make([]Resumed, len(stored))
	var epochs kadm.OffsetForLeaderEpochRequest
	for i, s := range stored {
		r := &resumed[i]
		r.TopicPartition, r.TopicID = s.TopicPartition, topics[s.Topic].ID
		start := s.Offset
		if s.Committed {
			r.read(s, commit.Scope{TopicID: r.TopicID, Mode: mode, ReadCommitted: m.ReadCommitted})
			if len(r.From.Finished) > 0 {
				epochs.Add(r.Topic, r.Partition, r.From.FinishedEpoch)
			}
			if !errors.Is(r.Distrusted, errOtherTopic) {
				continue
			}
			start = kgo.NewOffset().AtStart()
		}
		next, err := starts.find(ctx, s.TopicPartition, start)
		if err != nil {
			return nil, fmt.Errorf("finding the start of %s: %w", s.TopicPartition, err)
		}
		r.From, r.Unsaved = commit.Snapshot{Next: next, Epoch: commit.NoEpoch}, true
	}
	return resumed, m.checkEpochs(ctx, epochs, resumed)
}

var errOtherTopic = errors.New("the commit belongs to another topic of this name")

// read takes the commit, and its completed set if that was written for it.
func (r *Resumed) read(s Stored, scope commit.Scope) {
	at := s.Offset.EpochOffset()
	r.From = commit.Snapshot{Next: at.Offset, Epoch: at.Epoch}
	stored, err := commit.Decode(s.Metadata)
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

// checkEpochs keeps of each completed set what the log has not lost since.
func (m *Member) checkEpochs(ctx context.Context, req kadm.OffsetForLeaderEpochRequest, resumed []Resumed) error {
	if len(req) == 0 {
		return nil
	}
	ends, err := m.admin.OffsetForLeaderEpoch(ctx, req)
	if err != nil {
		return fmt.Errorf("checking completed sets against the log: %w", err)
	}
	for i := range resumed {
		r := &resumed[i]
		if len(r.From.Finished) == 0 {
			continue
		}
		end, ok := ends[r.Topic][r.Partition]
		if !ok {
			end.Err = errUnanswered
		}
		switch {
		case end.Err != nil:
			return fmt.Errorf("checking the completed set of %s against the log: %w", r.TopicPartition, end.Err)
		case end.LeaderEpoch < r.From.FinishedEpoch || end.EndOffset < 0:
			r.distrust(fmt.Errorf("the log has lost leader epoch %d, in which the completed set ends", r.From.FinishedEpoch))
		case end.EndOffset < r.From.Finished[len(r.From.Finished)-1].End:
			r.From.Finished, r.Unsaved = commit.Below(r.From.Finished, end.EndOffset), true
		}
	}
	return nil
}

// Refusal is the fatal error for a distrusted commit where nothing may repeat.
func (m *Member) Refusal(r Resumed, committed int64) error {
	return &fault.Error{
		Err: fmt.Errorf("exactly-once output cannot go on at %s: %w", r.TopicPartition, r.Distrusted),
		Fix: fmt.Sprintf("undo the change; or accept repeats, stop the group and clear the set with "+
			"kafka-consumer-groups.sh --group %q --topic %s:%d --reset-offsets --to-offset %d --execute",
			m.Group, r.Topic, r.Partition, committed),
	}
}
