package ledger

import (
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/mail"
)

// While the client is ahead of the ledger, second reads refill the ledger up to it. That is so
// when a new owner's client begins above old holes, and after a Replay. To move the client instead
// could race with a rebalance, and the records that it missed would pass for a gap.
//
// The records come in the order of the log, as polls would bring them, so none can overtake a
// hole. The refill only leaps over what the inherited set has. The parked records in there are
// left to the reads of their lanes.

// refill is how far the client is ahead.
type refill struct {
	// The client is at to, and has seen nothing newer than epoch.
	to    int64
	epoch int32
	// Below leapTo the client has vouched for the inherited set.
	leapTo int64
	// outrun: a poll has been dropped, as the next would be. astray: the last read found another
	// log, and only a poll can tell from where. diverged: the position is where they part.
	outrun, astray, diverged bool
}

// Refilling reports whether second reads bring the records.
func (l *Ledger[X]) Refilling() bool { return l.refill.to > l.offsets.Position() }

// Outrun reports whether polls are of no use until the refill has ended.
func (l *Ledger[X]) Outrun() bool { return l.refill.outrun && l.Refilling() }

// Diverged reports whether the refill has come to a log that is not the inherited one. The caller
// must then do as for a record that Append has returned.
func (l *Ledger[X]) Diverged() bool { return l.refill.diverged }

// ClientPosition is the next offset that the client should fetch.
func (l *Ledger[X]) ClientPosition() int64 { return max(l.refill.to, l.offsets.Position()) }

// SeenEpoch is the leader epoch at the ClientPosition.
func (l *Ledger[X]) SeenEpoch() int32 {
	if l.Refilling() {
		return l.refill.epoch
	}
	return l.offsets.LastEpoch()
}

// refillRead covers the holes that are near the position.
func (l *Ledger[X]) refillRead() Read {
	from := l.offsets.Position()
	return Read{From: from, Span: l.offsets.NextLeap(l.refill.to) - from, refills: true}
}

// leap moves the position over the finished offsets that follow it.
func (l *Ledger[X]) leap() {
	if l.refill.astray || !l.offsets.Leap(l.refill.leapTo) {
		return
	}
	// Any tenant may have had records among them, other than under its entry.
	for id, a := range l.tenants.accounts {
		unseen := l.offsets.Position()
		if t := l.parked.Tenant(id); t != nil {
			unseen = min(unseen, t.Cursor())
		}
		a.high = max(a.high, unseen-1)
	}
	l.commits.version++
}

// takeRefill takes in a read from the position, and returns the new one.
func (l *Ledger[X]) takeRefill(now time.Duration, result ReadResult) int64 {
	s, from := &l.refill, l.offsets.Position()
	next, entries := min(result.Next, s.to), result.Entries
	s.astray = result.PastEnd
	if i := slices.IndexFunc(entries, func(entry Entry) bool {
		return entry.Offset >= next || entry.Record.Kafka.LeaderEpoch > s.epoch
	}); i >= 0 {
		// A gap before a newer record may lie in another log too.
		afterGap := i == 0 || entries[i-1].Offset+1 < next
		if entries[i].Offset < next || afterGap && entries[i].Record.Kafka.LeaderEpoch > s.epoch {
			next, s.astray = 0, true
		}
		entries = entries[:i]
	}
	if from < min(result.LogStart, next) {
		l.notify(mail.Notice{Kind: mail.Jumped, Offset: min(result.LogStart, s.to), From: from})
	}
	l.set.mail.Raise(mail.SignalFlow)
	if s.outrun, s.diverged = s.outrun && !s.astray, l.takeIn(now, entries) != nil; s.diverged {
		return l.offsets.Position()
	}
	if gap := (commit.Range{Start: l.offsets.Position(), End: next}); gap.Start < gap.End {
		l.offsets.JumpBelow(next, s.epoch)
		l.passGap(now, gap)
	}
	l.leap()
	l.sorted()
	return l.offsets.Position()
}

// outrunsRefill reports whether a poll's records lie beyond what a refill has reached.
// The refill will then bring them too.
func (l *Ledger[X]) outrunsRefill(entries []Entry) bool {
	s, first := &l.refill, entries[0].Offset
	if !l.Refilling() {
		*s = refill{}
		return false
	}
	// The log may have been cut since the read under way was answered.
	last := &entries[len(entries)-1]
	if first < s.to || last.Record.Kafka.LeaderEpoch > s.epoch {
		l.reread.generation++
	}
	if first < s.to { // it was cut there
		s.leapTo = min(s.leapTo, first)
	}
	if first <= l.offsets.Position() {
		*s = refill{}
		return false
	}
	s.to, s.epoch, s.outrun, s.astray = last.Offset+1, last.Record.Kafka.LeaderEpoch, true, false
	return true
}

// sortedBelow is the offset below which a parked record can neither overtake a hole nor a barrier.
func (l *Ledger[X]) sortedBelow() int64 {
	if r := l.Newest(); r != nil && r.Barrier {
		return r.Offset
	}
	return l.frontier()
}
