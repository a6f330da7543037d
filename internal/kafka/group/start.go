package group

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/report/fault"
)

// EpochReader reads leader epochs from a log itself.
type EpochReader interface {
	// EpochAt returns the epoch of the first producer batch that reaches offset. That is
	// commit.NoEpoch if the log has no such batch, or the batch no epoch.
	EpochAt(ctx context.Context, tp engine.TopicPartition, offset int64) (int32, error)
}

// logs answers questions about the partitions of one leader. It sends a request
// when its answer is first needed, and then asks about all of the partitions.
type logs struct {
	starts, ends, byTime, epochEnds func(engine.TopicPartition) Answer
	checkEpochSupport               func() error
	// epochAt asks about one partition at a time.
	epochAt func(tp engine.TopicPartition, offset int64) (int32, error)
}

// newLogs returns the logs of tps. setEpochs has the epochs in which their completed sets end.
func (l leader) newLogs(ctx context.Context, tps []engine.TopicPartition, setEpochs map[engine.TopicPartition]int32) logs {
	return logs{
		starts: lazily(func() Answers { return l.list(ctx, tps, always(logStart)) }),
		ends:   lazily(func() Answers { return l.list(ctx, tps, always(logEnd)) }),
		byTime: lazily(func() Answers { return l.listTimes(ctx, tps, l.member.Start) }),
		epochEnds: lazily(func() Answers {
			return l.epochEnds(ctx, slices.Collect(maps.Keys(setEpochs)), func(tp engine.TopicPartition) int32 { return setEpochs[tp] })
		}),
		checkEpochSupport: sync.OnceValue(func() error { return l.checkEpochSupport(ctx) }),
		epochAt: func(tp engine.TopicPartition, offset int64) (int32, error) {
			return l.member.Epochs.EpochAt(ctx, tp, offset)
		},
	}
}

func lazily(ask func() Answers) func(engine.TopicPartition) Answer {
	answers := sync.OnceValue(ask)
	return func(tp engine.TopicPartition) Answer { return answers()[tp] }
}

// listTimes looks up a start offset that is given as a time.
func (l leader) listTimes(ctx context.Context, tps []engine.TopicPartition, start StartOffset) Answers {
	if start.kind == fromTime {
		return l.list(ctx, tps, always(max(1, start.at))) // lower timestamps have special meanings
	}
	// A broker before Kafka 3.0 takes newestRecord for a time, and answers with its
	// oldest record. The lookback then counts from now, as it does in kgo.
	var newest Answers
	if err := l.member.checkSupport(ctx, l, 7, kmsg.ListOffsets); err == nil {
		newest = l.list(ctx, tps, always(newestRecord))
	} else if !Unsupported(err) {
		return failAll(tps, err)
	}
	answers := l.list(ctx, tps, func(tp engine.TopicPartition) int64 {
		from := time.Now().UnixMilli()
		if record, ok := newest[tp]; ok && record.Timestamp >= 0 {
			from = record.Timestamp
		}
		return max(1, from-start.lookback.Milliseconds())
	})
	for tp, record := range newest {
		if record.Err != nil {
			answers[tp] = record
		}
	}
	return answers
}

// find turns a start offset into a number, as kgo would, so that it can be
// committed before anything is fetched.
func (l logs) find(tp engine.TopicPartition, start StartOffset) (int64, error) {
	if start.kind == fromCommit {
		return 0, &fault.Error{
			Err: errors.New("the group has no commit, and the start offset is AtCommitted"),
			Fix: "commit offsets for the group first, or choose another kgo.ConsumeStartOffset",
		}
	}
	first, end := l.starts(tp), l.ends(tp)
	if err := cmp.Or(first.Err, end.Err); err != nil {
		return 0, err
	}
	at := Answer{Offset: start.at}
	switch start.kind {
	case fromStart:
		at = first
	case fromEnd:
		at = end
	case fromTime, fromLookback:
		if at = l.byTime(tp); at.Err == nil && at.Offset < 0 { // no record is that new
			at = end
		}
	}
	return max(first.Offset, min(at.Offset+start.relative, end.Offset)), at.Err
}
