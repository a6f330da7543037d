package group

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/sluice/sluice/commit"
)

// Recheck tries again to check Unchecked completed sets, and updates them. Its
// error is fatal, or says why one of them is still unchecked.
func (m *Member) Recheck(ctx context.Context, resumed []Resumed, rules Rules) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	names := map[string]bool{}
	for _, r := range resumed {
		names[r.Topic] = true
	}
	topics, err := m.consumed(ctx, slices.Collect(maps.Keys(names)))
	if err != nil {
		return err
	}
	m.checkEpochs(ctx, resumed, topics)
	for _, r := range resumed {
		if r.Distrusted != nil && rules.NoRepeats {
			return m.refusal(r, r.From.Next)
		}
		err = cmp.Or(err, r.unanswered)
	}
	return err
}

// checkEpochs keeps of each completed set what the log has not lost since.
func (m *Member) checkEpochs(ctx context.Context, resumed []Resumed, topics map[string]Topic) {
	var req kadm.OffsetForLeaderEpochRequest
	for _, r := range resumed {
		if len(r.From.Finished) > 0 {
			req.Add(r.Topic, r.Partition, r.From.FinishedEpoch)
		}
	}
	if len(req) == 0 {
		return
	}
	ends, err := m.admin.OffsetForLeaderEpoch(ctx, req)
	finder := m.newStartFinder()
	for i := range resumed {
		r := &resumed[i]
		if len(r.From.Finished) == 0 {
			continue
		}
		end, ok := ends[r.Topic][r.Partition]
		if !ok {
			end.Err = cmp.Or(err, errUnanswered)
		}
		// A newer leader that has written nothing may know no end for the epoch, as
		// kfake's does. The epoch then ends where the log does.
		if end.Err == nil && end.EndOffset < 0 && topics[r.Topic].LeaderEpochs[r.Partition] > r.From.FinishedEpoch {
			last, err := finder.list(ctx, r.TopicPartition, logEnd)
			end = kadm.OffsetForLeaderEpoch{LeaderEpoch: r.From.FinishedEpoch, EndOffset: last.Offset, Err: err}
		}
		switch r.Unchecked, r.unanswered = end.Err != nil, nil; {
		case end.Err != nil:
			r.unanswered = fmt.Errorf("checking the completed set of %s against the log: %w", r.TopicPartition, end.Err)
		case end.LeaderEpoch < r.From.FinishedEpoch || end.EndOffset < 0:
			r.distrust(fmt.Errorf("the log has lost leader epoch %d, in which the completed set ends", r.From.FinishedEpoch))
		case end.EndOffset < r.From.Finished[len(r.From.Finished)-1].End:
			r.From.Finished, r.Unsaved = commit.Below(r.From.Finished, end.EndOffset), true
		}
	}
}
