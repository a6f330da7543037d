package hunt

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/mail"
)

// While no record can be convicted, last trials take turns across the member's partitions. Or the
// same record would kill each owner before a sound one could succeed. The order is that of
// partitions and offsets, and goes round from the record that has killed the last owner.

// turnGap is the time between two turns. A trial that has begun keeps the later ones waiting.
const turnGap = time.Second

// spot is where an accused record lies.
type spot struct {
	mail.TopicPartition
	offset int64
}

func (s spot) before(other spot) bool {
	return cmp.Or(cmp.Compare(s.Topic, other.Topic), cmp.Compare(s.Partition, other.Partition), cmp.Compare(s.offset, other.offset)) < 0
}

// TrialAt is when the Delay of the record at offset ends.
func (p *Partition) TrialAt(offset int64) time.Duration {
	h, at := p.hunt, p.cases.trialAt
	if h.tried == nil || h.inARow <= mostInARow {
		return at
	}
	own, ahead := spot{p.name, offset}, 0
	for _, other := range h.partitions {
		for _, a := range other.cases.list {
			if a.Strikes != commit.Convicted-1 {
				continue
			}
			if at = max(at, other.cases.trialAt); h.goesFirst(spot{other.name, a.Offset}, own) {
				ahead++
			}
		}
	}
	return at + time.Duration(ahead)*turnGap
}

// goesFirst reports whether a has its turn before b.
func (h *Hunt) goesFirst(a, b spot) bool {
	if untried := h.tried.before(a); untried != h.tried.before(b) {
		return untried
	}
	return a.before(b)
}
