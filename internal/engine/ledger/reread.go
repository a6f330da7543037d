package ledger

import (
	"math"
	"sort"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

// A second read serves one of three ends. It feeds parked lanes. It audits inherited lanes that
// were named through a key function. Or it refills the ledger, as refill.go describes.

// rereadState is what a ledger knows of its second reads.
type rereadState struct {
	flying bool
	// generation counts the signs that the log has changed, and askedIn is that of the read
	// under way. What was asked for before such a sign may come from the old log.
	generation, askedIn int
	// cut: the last read showed that the log has lost what the lanes wait for. Only a
	// poll can tell from where, and the partition may be too full for one.
	cut bool
	// logEnd is where the log ended at the last read that brought something, unless a lookup has found it shorter since.
	logEnd int64
	// refills: the read under way is for the refill.
	refills bool
}

// Read is a second read that a ledger needs.
type Read struct {
	From int64
	// Span is how many offsets are worth reading. With 0, one producer batch will do.
	Span int64
	// At is the earliest time for it. It may be wanted sooner if something changes.
	At time.Duration

	refills bool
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
	// All lanes wait for the refill, so it goes first for as long as it gets on.
	refills := l.Refilling() && !full
	if refills && !l.refill.astray {
		return l.refillRead(), true
	}
	if audit := l.parked.Audit(); audit != nil {
		return Read{From: audit.Next(), Span: math.MaxInt64}, true
	}
	switch from, wide, ok := l.parked.Sweep(l.standsStill, span); {
	case wide:
		return Read{From: from, Span: l.parked.Span(), At: l.parked.SweepAt(l.standsStill)}, true
	case ok:
		return Read{From: from, At: l.parked.SweepAt(l.standsStill)}, true
	case refills:
		return l.refillRead(), true
	}
	return Read{}, false
}

// BeginRead notes that what NextRead returned is under way. Feed must follow.
func (l *Ledger[X]) BeginRead(read Read) {
	l.reread.flying, l.reread.askedIn, l.reread.refills = true, l.reread.generation, read.refills
}

// ReadRefills reports whether the read that is under way may bring records as a poll would.
func (l *Ledger[X]) ReadRefills() bool { return l.reread.refills }

// Feed takes the outcome of a read from that offset, and its entries. It returns how far the read
// was of use, and whether it counted at all. The caller then asks whether the AuditFailed or the log Diverged.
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
	case l.reread.refills:
		if l.Refilling() && from == l.offsets.Position() {
			next = l.takeRefill(now, result)
		}
	case l.Auditing():
		next = l.audit(result)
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
	l.parked.Answer(from, result.Next, func(offset int64, lane ordering.Lane) bool {
		i, found := findEntry(entries, offset)
		return found && entries[i].Lane == lane
	})
	next = min(result.Next, l.offsets.Position(), l.parked.Reach())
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

	l.parked.SetRoom(l.setRoom())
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
	met := 0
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
		if lane != nil && lane.HasMoved() {
			met++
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
	l.parked.Met(met, next-from)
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
