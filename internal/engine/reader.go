package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/internal/records"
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

// reads is what the reader keeps for one partition.
type reads struct {
	// Of its latest read:
	turn      uint64
	startedAt time.Duration
	slow      bool

	retryAt, retryWait time.Duration
}

// brought notes whether a read was of use, and reports whether that has not been so for long.
func (s *reads) brought(now time.Duration, progress bool) (fruitless bool) {
	if progress {
		s.retryWait = 0
	} else {
		s.retryWait = clock.Doubled(s.retryWait, firstReadRetry, lastReadRetry)
		s.retryAt = now + s.retryWait
	}
	return s.retryWait >= lastReadRetry/2
}

// reader shares out the second reads among the partitions.
type reader struct {
	mail   *mail.Box
	pace   parking.Pace
	flying []*reads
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

// need says what p needs read, whether or not it is time yet.
func (r *reader) need(p *partition) (_ ledger.Read, wanted bool) {
	_, span := r.pace.Size()
	return p.ledger.NextRead(span, p.fetch.Full())
}

// begin starts the read of the partition that has waited longest, if one may start now.
func (r *reader) begin(now time.Duration, partitions []*partition) (Read, bool) {
	quickAt, slowAt := r.roomAt(now, false), r.roomAt(now, true)
	var first *partition
	var need ledger.Read
	for _, p := range partitions {
		s := &p.reads
		if first != nil && first.reads.turn <= s.turn {
			continue
		}
		roomAt := quickAt
		if s.slow {
			roomAt = slowAt
		}
		own, wanted := r.need(p)
		switch at := max(roomAt, r.pace.ReadAt(), s.retryAt, own.At); {
		case !wanted:
		case at > now:
			r.readAt = min(r.readAt, at)
			r.mail.AdvanceBy(at)
		default:
			first, need = p, own
		}
	}
	if first == nil {
		return Read{}, false
	}
	s := &first.reads
	r.turns, r.flying = r.turns+1, append(r.flying, s)
	s.turn, s.startedAt = r.turns, now
	first.ledger.BeginRead(need)
	return Read{
		TopicPartition: first.TopicPartition, TopicID: first.ledger.TopicID(), Epoch: first.ledger.SeenEpoch(),
		From: need.From, MaxBytes: r.pace.Bytes(need.Span), p: first,
	}, true
}

// end frees the place of a read, and charges the pace for what it brought.
func (r *reader) end(now time.Duration, read Read, result ReadResult) {
	s := &read.p.reads
	r.flying = slices.DeleteFunc(r.flying, func(other *reads) bool { return other == s })
	s.slow = now-s.startedAt >= slowRead
	var unpacked int64
	for i := range result.Entries {
		unpacked += int64(records.Size(result.Entries[i].Record.Kafka)) + records.Overhead
	}
	r.pace.Spend(now, result.WireBytes, unpacked, result.Next-read.From)
	r.mail.Raise(SignalReads)
}

// advance wakes the caller if a read is due. Otherwise it returns when one will be.
func (r *reader) advance(now time.Duration) time.Duration {
	if r.readAt <= now {
		r.readAt = Never
		r.mail.Raise(SignalReads)
	}
	return r.readAt
}
