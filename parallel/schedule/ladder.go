package schedule

import (
	"math/bits"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The ladder is a stored format. Partition p holds rung p mod 16, and a record waits
// in rung n for 2 s × 2ⁿ from its timestamp. So each partition comes due in the order
// of its log, and only its head need be in memory.
const (
	ladderSuffix = ".ladder"
	rungs        = 16
	// shortest outlasts the commit of a transaction, so that steps add no lateness.
	shortest = 2 * time.Second
	longest  = shortest << (rungs - 1)
)

// Ladder returns the name of the topic in which a schedule topic's requests wait.
func Ladder(topic string) string { return topic + ladderSuffix }

// rungFor returns the longest rung that does not overshoot, or else the shortest.
func rungFor(left time.Duration) int32 {
	return int32(min(rungs, bits.Len64(uint64(max(1, left/shortest)))) - 1)
}

// rungEnd returns when a record of the ladder has waited for as long as its rung says.
func rungEnd(r *kgo.Record, now time.Time) time.Time {
	entered := r.Timestamp
	if entered.After(now) {
		entered = now // the member that wrote it has a clock that is ahead
	}
	return entered.Add(shortest << (r.Partition % rungs))
}

// nextStep returns when a request that is free from some time on is to be handled.
// What is left of its delay is waited in memory if no rung is short enough.
func nextStep(free, due time.Time) time.Time {
	if due.Sub(free) < shortest {
		return due
	}
	return free
}

// partitioner places the ladder's records by their rungs, and all others as the user's
// partitioner does. A ladder with several partitions for each rung uses them in turn.
type partitioner struct {
	ladder string
	others kgo.Partitioner
}

func (p partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	if topic != p.ladder {
		return p.others.ForTopic(topic)
	}
	return byRung{}
}

type byRung struct{}

func (byRung) RequiresConsistency(*kgo.Record) bool { return true }

func (byRung) Partition(r *kgo.Record, partitions int) int {
	turn := r.Timestamp.UnixMilli() % int64(max(1, partitions/rungs))
	return int(turn)*rungs + int(r.Partition%rungs)
}
