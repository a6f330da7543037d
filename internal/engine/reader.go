package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/parking"
)

const (
	// maxReads is how many reads may be under way. Each partition has one at most.
	maxReads = 4
	// A read that takes slowRead gives up its place to the other partitions. Its own
	// then shares maxReads further places with the slow ones, until a read is quick.
	slowRead = time.Second
	// A read that failed or brought nothing is tried again after a wait that doubles.
	firstReadRetry = 50 * time.Millisecond
	lastReadRetry  = 5 * time.Second
)

// reader shares out the second reads among the partitions.
type reader struct {
	mail   *mailbox
	pace   parking.Pace
	flying []*rereadState
	turns  uint64        // counts the reads
	readAt time.Duration // when a read that must wait is due, or Never
}

// roomAt is when there is a place for a slow or a quick partition's read, unless
// one ends before.
func (r *reader) roomAt(now time.Duration, slow bool) time.Duration {
	taken, at := 0, Never
	for _, s := range r.flying {
		if s.slow = s.slow || now-s.startedAt >= slowRead; s.slow != slow {
			continue
		}
		if taken++; !slow {
			at = min(at, s.startedAt+slowRead)
		}
	}
	if taken < maxReads {
		return now
	}
	return at
}

// begin starts the read of the partition that has waited longest, if one may start now.
func (r *reader) begin(now time.Duration, partitions []*partition) (Read, bool) {
	quickAt, slowAt := r.roomAt(now, false), r.roomAt(now, true)
	var first *partition
	var need readNeed
	for _, p := range partitions {
		s := &p.reread
		if first != nil && first.reread.turn <= s.turn {
			continue
		}
		roomAt := quickAt
		if s.slow {
			roomAt = slowAt
		}
		switch own, at := s.next(p, &r.pace), max(roomAt, r.pace.ReadAt(), s.retryAt); {
		case !own.wanted:
		case at > now:
			r.readAt = min(r.readAt, at)
			r.mail.advanceBy(at)
		default:
			first, need = p, own
		}
	}
	if first == nil {
		return Read{}, false
	}
	s := &first.reread
	r.turns, r.flying = r.turns+1, append(r.flying, s)
	s.flying, s.turn, s.startedAt = true, r.turns, now
	read := Read{TopicPartition: first.TopicPartition, TopicID: first.progress.scope.TopicID, From: need.from, MaxBytes: 1, p: first, generation: s.generation}
	if need.wide {
		read.MaxBytes, _ = r.pace.Size()
	}
	return read, true
}

// end frees the place of a partition's read.
func (r *reader) end(now time.Duration, s *rereadState) {
	r.flying = slices.DeleteFunc(r.flying, func(other *rereadState) bool { return other == s })
	s.flying, s.slow = false, now-s.startedAt >= slowRead
	r.mail.raise(SignalReads)
}

// advance wakes the caller if a read is due. Otherwise it returns when one will be.
func (r *reader) advance(now time.Duration) time.Duration {
	if r.readAt <= now {
		r.readAt = Never
		r.mail.raise(SignalReads)
	}
	return r.readAt
}
