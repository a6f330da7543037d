package ledger

import (
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

// A second read serves one of three ends. It feeds parked lanes. It audits inherited lanes that
// were named through a key function. And after an audit has failed, it refills the ledger up to
// where the client is: to move the client instead could race with a rebalance, and the records
// that it missed would pass for a gap.

// rereadState is what a ledger knows of its second reads.
type rereadState struct {
	flying bool
	// generation counts the signs that the log has changed, and askedIn is that of the read
	// under way. What was asked for before such a sign may come from the old log.
	generation, askedIn int
	// cut: the last read showed that the log has lost what the lanes wait for. Only a
	// poll can tell from where, and the partition may be too full for one.
	cut bool
	// logEnd is where the log ended at the last read that brought something.
	logEnd int64
	// During a refill the client is at refillTo, and has seen nothing newer than refillEpoch.
	refillTo    int64
	refillEpoch int32
}

// Read is a second read that a ledger needs.
type Read struct {
	From int64
	// Wide is false if one producer batch will do.
	Wide bool
}

// ReadResult is what a Read brought. The zero value stands for one that failed.
type ReadResult struct {
	// Entries are all records from the read's From up to Next, as a poll would bring them.
	Entries []Entry
	Next    int64
	// LogStart is the log's first offset, if that is known to be above From.
	LogStart int64
	// End is the offset after the log's last readable record.
	End int64
	// PastEnd says that the log ends at or below From.
	PastEnd   bool
	WireBytes int64
}

// NextRead says what the ledger needs read, if anything. span is how many offsets a wide read
// covers, and full says that the partition has all of the buffer that it may.
func (l *Ledger[X]) NextRead(span int64, full bool) (_ Read, wanted bool) {
	if l.reread.flying || l.draining {
		return Read{}, false
	}
	if audit := l.parked.Audit(); audit != nil {
		return Read{audit.Next(), true}, true
	}
	from, wide, ok := l.parked.Sweep(l.standsStill, span)
	if !ok && l.Refilling() && !full {
		return Read{l.offsets.Position(), true}, true
	}
	return Read{from, wide}, ok
}

// BeginRead notes that the NextRead is under way. Feed must follow.
func (l *Ledger[X]) BeginRead() { l.reread.flying, l.reread.askedIn = true, l.reread.generation }

// Feed takes the outcome of a read from that offset, and its entries. It returns how far the read
// was of use, and whether it counted at all. If the AuditFailed, the caller must Replay.
func (l *Ledger[X]) Feed(now time.Duration, from int64, result ReadResult) (next int64, counted bool) {
	if l.reread.flying = false; l.draining || l.reread.askedIn != l.reread.generation {
		return 0, false
	}
	for i := range result.Entries {
		arrive(now, &result.Entries[i])
	}
	// Deleted offsets hold no record, so the read has covered them too.
	l.deleteParked(result.LogStart)
	if l.reread.cut = result.PastEnd; result.Next > from {
		l.reread.logEnd = result.End
	}
	result.Next = max(result.Next, result.LogStart)
	switch {
	case l.Auditing():
		next = l.audit(result)
	case l.Refilling() && from == l.offsets.Position():
		next = l.refill(now, result)
	default:
		next = l.feedLanes(now, from, result)
	}
	l.commits.version++
	l.unparkEmpty()
	return next, true
}

// wakeReader has the caller ask for a read if a lane has come to need one.
func (l *Ledger[X]) wakeReader(lane *parking.Lane) {
	if !l.reread.flying && lane.Behind() && l.parked.Hungry(lane, l.standsStill(lane)) {
		l.set.mail.Raise(mail.SignalReads)
	}
}

// awaitsParked reports whether a barrier must wait for parked records. If those were cut from
// the log, so was the barrier, and waiting could keep the partition full for ever.
func (l *Ledger[X]) awaitsParked() bool { return !l.reread.cut && l.parked.Behind() }

// feedLanes gives the parked lanes their records from a read. From a record of another log on,
// the read is of no use. The polls will show where the two logs part.
func (l *Ledger[X]) feedLanes(now time.Duration, from int64, result ReadResult) (next int64) {
	entries := result.Entries
	l.parked.Answer(from, result.Next, func(offset int64) bool {
		_, found := findEntry(entries, offset)
		return found
	})
	next = min(result.Next, l.offsets.Position())
	for i := range entries {
		if entries[i].Offset >= next {
			entries = entries[:i]
			break
		}
		if !l.offsets.Matches(entries[i].Offset, entries[i].Record.Kafka.LeaderEpoch) {
			l.reread.cut = i == 0 && entries[i].Record.Kafka.LeaderEpoch > l.offsets.LastEpoch()
			entries, next = entries[:i], entries[i].Offset
			break
		}
	}

	swept, fed := l.parked.Swept(from, next), map[*parking.Lane]bool{}
	for _, lane := range swept {
		if fed[lane] = true; lane.Tenant != nil {
			lane.Tenant.Rested, lane.Tenant.FedAt = false, now
		}
		// A key function that now answers otherwise must not cost a listed record.
		for _, offset := range lane.Listed(next) {
			if i, found := findEntry(entries, offset); found {
				entries[i].Lane, entries[i].Barrier = lane.Name, false
			}
		}
	}
	whole := !l.set.budget.Tight()
	var near *Record[X]
	for i := range entries {
		entry := &entries[i]
		lane := l.parked.Lane(entry.Lane)
		switch tenant := l.parkedTenantOf(entry); {
		case tenant == nil || entry.Record.Control:
		case fed[tenant] && tenant.Awaits(entry.Offset) && l.parked.Admits(tenant, false, whole):
			entry.Barrier = false // it was passed over in its lane, before the key function changed
			near, lane = l.draw(tenant, entry, near)
			if lane != nil && !lane.Awaits(entry.Offset) {
				l.place(lane, entry) // if that leaves it in the log, this read may still bring it below
			}
		default:
			if fed[tenant] {
				tenant.ReadTo(entry.Offset)
				delete(fed, tenant)
			}
			// A parked lane runs nothing that is under its tenant's entry.
			if lane != nil && fed[lane] && !entry.Barrier && lane.Awaits(entry.Offset) {
				lane.EndAt(entry.Offset)
			}
			continue
		}
		if lane == nil || !fed[lane] || entry.Record.Control || entry.Barrier || !lane.Awaits(entry.Offset) {
			continue
		}
		if l.parked.Admits(lane, l.standsStill(lane), whole) {
			l.restore(lane, entry)
		} else {
			lane.ReadTo(entry.Offset)
			delete(fed, lane)
		}
	}
	for _, lane := range swept {
		if fed[lane] {
			lane.ReadTo(next)
		}
	}
	return next
}

// findEntry returns the index of the entry at offset.
func findEntry(entries []Entry, offset int64) (i int, found bool) {
	i = sort.Search(len(entries), func(i int) bool { return entries[i].Offset >= offset })
	return i, i < len(entries) && entries[i].Offset == offset
}

// Auditing reports whether the inherited lanes have yet to pass their audit.
func (l *Ledger[X]) Auditing() bool { return l.parked.Audit() != nil }

// AuditFailed reports whether they never will.
func (l *Ledger[X]) AuditFailed() bool {
	if !l.Auditing() {
		return false
	}
	over, passed := l.parked.Audit().Result()
	return over && !passed
}

// audit passes a read to the check of the inherited lanes.
func (l *Ledger[X]) audit(result ReadResult) (next int64) {
	audit := l.parked.Audit()
	for i := range result.Entries {
		entry := &result.Entries[i]
		var tenant ordering.Tenant
		if entry.Record.Tenant != nil && !entry.Record.Control {
			tenant = entry.Record.Tenant.ID
		}
		audit.See(entry.Offset, entry.Record.Kafka.LeaderEpoch, tenant, entry.Lane, !entry.Record.Control && !entry.Barrier)
	}
	if audit.ReadTo(result.Next); result.PastEnd {
		audit.Spoil()
	}
	l.passAudit()
	return result.Next
}

// passAudit lets the inherited lanes go on, if their audit has ended well.
func (l *Ledger[X]) passAudit() {
	if l.Auditing() {
		if over, passed := l.parked.Audit().Result(); over && passed {
			l.parked.PassAudit()
		}
	}
}

// Refilling reports whether second reads bring the records, as after a Replay.
func (l *Ledger[X]) Refilling() bool { return l.reread.refillTo > l.offsets.Position() }

// refill takes in the records that the client had passed before a replay, and
// returns the new position.
func (l *Ledger[X]) refill(now time.Duration, result ReadResult) int64 {
	next, entries := min(result.Next, l.reread.refillTo), result.Entries
	if i := slices.IndexFunc(entries, func(entry Entry) bool {
		return entry.Offset >= next || entry.Record.Kafka.LeaderEpoch > l.reread.refillEpoch
	}); i >= 0 {
		if entries[i].Offset < next {
			next = 0 // the log has changed, and only the client can tell from where
		}
		entries = entries[:i]
	}
	l.takeIn(now, entries) // nothing is inherited after a replay, so none can diverge
	if gap := (commit.Range{Start: l.offsets.Position(), End: next}); gap.Start < gap.End {
		l.offsets.Jump(next)
		l.passGap(now, gap)
	}
	l.set.mail.Raise(mail.SignalFlow)
	return l.offsets.Position()
}

// outrunsRefill reports whether a poll's records lie beyond what a refill has reached.
// The refill will then bring them too.
func (l *Ledger[X]) outrunsRefill(entries []Entry) bool {
	s := &l.reread
	if !l.Refilling() {
		s.refillTo = 0
		return false
	}
	if entries[0].Offset < s.refillTo {
		s.generation++
	}
	if entries[0].Offset <= l.offsets.Position() {
		s.refillTo = 0
		return false
	}
	last := &entries[len(entries)-1]
	s.refillTo, s.refillEpoch = last.Offset+1, last.Record.Kafka.LeaderEpoch
	return true
}
