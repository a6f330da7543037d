package ledger

import (
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

// SawEnd notes the offset after the log's last readable record.
func (l *Ledger[X]) SawEnd(end int64) { l.end = end }

// MeasuredEnd is SawEnd for the answer to a lookup.
func (l *Ledger[X]) MeasuredEnd(end int64) {
	l.end, l.measuredEnd, l.reread.logEnd = end, end, min(l.reread.logEnd, end)
}

// shownEnd is the log's end for Stats. A fetch that has waited in the client brings an old one,
// which would make the lag seem to fall.
func (l *Ledger[X]) shownEnd() int64 { return max(l.end, l.measuredEnd) }

// Append queues the records of a poll, which ascend, and takes the slice over. logStart is
// the log's first offset.
//
// It stops at a record which shows that the log is not the one that was read so far, and
// returns the entries from there. The caller must Replay if the ledger is Auditing, or else
// Rewind to that record, and then append them again.
func (l *Ledger[X]) Append(now time.Duration, entries []Entry, logStart int64) (rest []Entry) {
	if l.outrunsRefill(entries) {
		l.set.mail.Raise(mail.SignalReads)
		return nil
	}
	if from, to := l.offsets.Position(), entries[0].Offset; from < to && from < logStart {
		l.notify(mail.Notice{Kind: mail.Jumped, Offset: to, From: from})
	}
	return l.takeIn(now, entries)
}

// takeIn queues the records that follow the position, and moves that past them.
func (l *Ledger[X]) takeIn(now time.Duration, entries []Entry) (rest []Entry) {
	// Nearly every entry is kept, so runs of them are queued in place.
	runStart := 0
	endRun := func(at int) {
		l.queue.Append(entries[runStart:at:at])
		runStart = at
	}
	for i := range entries {
		entry := &entries[i]
		epoch := entry.Record.Kafka.LeaderEpoch
		if l.offsets.Diverges(entry.Offset, epoch) {
			endRun(i)
			return entries[i:]
		}
		empty := commit.Range{Start: l.offsets.Position(), End: entry.Offset}
		finished := l.offsets.Fetched(entry.Offset, epoch)
		var under *parking.Lane
		if finished {
			finished, under = l.overrule(entry)
		}
		if entry.Record.Control && !finished {
			empty.End++
		}
		if empty.Start < empty.End {
			endRun(i)
			l.passGap(now, empty)
		}
		if finished || entry.Record.Control {
			if l.versions != nil {
				l.versions.sawFinished(entry)
			}
			endRun(i)
			*entry = Entry{}
			runStart++
			continue
		}
		arrive(now, entry)
		l.count(entry, +1)
		l.tenants.countFetched(entry)
		if under != nil && under.Tenant == nil {
			l.touch(entry)
		}
		if l.notes.marks != nil && (under == nil || under.Tenant == nil) {
			l.notes.fetched(now, entry)
		}
	}
	endRun(len(entries))

	l.commits.version++
	l.sorted()
	l.copyOvertaken(now)
	return nil
}

// overrule is for a record that is in the inherited set. It reports whether that is finished, and
// otherwise returns the parked lane or tenant whose entry says that it is not.
func (l *Ledger[X]) overrule(entry *Entry) (finished bool, under *parking.Lane) {
	if under = l.parkedLaneOf(entry); under == nil {
		l.touch(entry)
		return true, nil
	}
	// A record that a changed key function has made a barrier was passed over in its lane.
	entry.Record.inSet, entry.Barrier = true, false
	return false, under
}

// passGap deals with offsets that hold no record. They join the record before
// them while it waits, so that gaps do not fragment the completed set.
func (l *Ledger[X]) passGap(now time.Duration, r commit.Range) {
	if last := l.queue.Last(); last != nil && last.Record.end == r.Start && !last.Record.inSet {
		if n := l.queue.Newest(); n == nil || &n.Entry != last || n.State.booked == unclaimed {
			last.Record.end = r.End
			return
		}
	}
	if l.finishUnclaimed(r) {
		return
	}
	gap := []Entry{{Offset: r.Start, Lane: ^ordering.Lane(r.Start), Record: Description{end: r.End, fetchedAt: now}}}
	l.count(&gap[0], +1)
	l.queue.Append(gap)
}

// Jump notes that the log starts at start, in that leader epoch, and reports whether records
// were deleted unread. The caller has no older fetch in hand.
func (l *Ledger[X]) Jump(now time.Duration, start int64, epoch int32) bool {
	deleted := commit.Range{Start: l.offsets.Position(), End: start}
	if l.Refilling() || deleted.Start >= deleted.End {
		return false
	}
	l.notify(mail.Notice{Kind: mail.Jumped, Offset: start, From: deleted.Start})
	l.offsets.Fetched(start-1, epoch) // so that the commit has an epoch
	l.passGap(now, deleted)
	l.sorted()
	l.commits.version++
	return true
}
