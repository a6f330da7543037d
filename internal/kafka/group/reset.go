package group

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
)

var errNoReset = errors.New("kgo.NoResetOffset forbids a reset")

// Resets works out where kgo goes on from commits that lie past the ends of their logs,
// since it tells of that only by the records that it brings. It goes to where the commit's
// epoch ends or, if the log cannot say, to kgo.ConsumeResetOffset.
func (m *Member) Resets(ctx context.Context, tps []engine.TopicPartition, topics map[string]Topic) Answers {
	commits := m.Committed(ctx, tps, topics)
	setting, _ := m.client.OptValue(kgo.ConsumeResetOffset).(kgo.Offset)
	if plain(setting) == plain(kgo.NoResetOffset()) {
		return failAll(tps, errNoReset)
	}
	to, err := ReadStartOffset(setting)
	if err != nil {
		to = StartOffset{} // a rewind goes to the start while nothing has been consumed
	}
	return m.askLeaders(ctx, tps, m.knownLeader, func(ctx context.Context, l leader, tps []engine.TopicPartition) Answers {
		epochs := map[engine.TopicPartition]int32{}
		for _, tp := range tps {
			if commit := commits[tp]; commit.Err == nil && commit.Epoch >= 0 {
				epochs[tp] = commit.Epoch
			}
		}
		logs, answers := l.newLogs(ctx, tps, epochs), Answers{}
		logs.byTime = lazily(func() Answers { return l.listTimes(ctx, tps, to) })
		for _, tp := range tps {
			answers[tp] = logs.reset(tp, commits[tp], to)
		}
		return answers
	})
}

// plain leaves of o only whether it allows a reset.
func plain(o kgo.Offset) kgo.Offset { return o.AtStart().Relative(0).WithEpoch(-1) }

func (l logs) reset(tp engine.TopicPartition, commit Answer, to StartOffset) Answer {
	if commit.Err != nil {
		return commit
	}
	if commit.Epoch >= 0 {
		if cut := l.epochEnds(tp); !Unsupported(cut.Err) && (cut.Err != nil || cut.Offset >= 0) {
			return cut
		}
	}
	at, err := l.find(tp, to)
	return Answer{Offset: at, Err: err}
}
