package ledger

import (
	"math"

	"github.com/sluice/sluice/commit"
)

// This file keeps a record's booking and the tracker in step. The records of a parked lane
// are in the set from the start, and need no room of their own. For them it is the lane's
// entry that says which results are in.

// room is the metadata that the completed set may take, beside the parked lanes, the hunt and some marks.
func (l *Ledger[X]) room() int { return l.roomBeside(l.parked.Len()) }

func (l *Ledger[X]) roomBeside(lanes int) int {
	room := l.set.room.forWork() - l.rules.Tenancy.ParkedBytes(lanes) - l.forHunt()
	if l.rules.RetryFor > 0 {
		room -= l.set.room.limit / markShare
	}
	return room
}

// Claim keeps room in the completed set for the result of a record that the caller holds, and
// reports whether there was any. After an abort, results that wait to join again may fit only
// together with a record that has had room before, so that gets it again. Its result is checked
// when it joins.
func (r *Record[X]) Claim() bool {
	l := r.State.ledger
	room := l.room()
	if l.results.undone = l.results.undone && l.counts[WaitOutput] > 0; l.results.undone && r.State.startedAt > 0 {
		room = math.MaxInt32
	}
	granted := r.entry() != nil || l.offsets.Claim(offsetsOf(&r.Entry), room)
	if l.noteClaim(r.Offset, granted); granted {
		r.book(claimed)
	}
	return granted
}

func (l *Ledger[X]) noteClaim(offset int64, granted bool) {
	if !granted {
		l.crowded, l.refusedAt = true, offset
	} else if offset >= l.refusedAt {
		l.crowded = false
	}
}

// Unclaim gives a record's room back, if it has any.
func (r *Record[X]) Unclaim() {
	if r.State.booked == unclaimed {
		return
	}
	if r.book(unclaimed); r.entry() == nil {
		r.State.ledger.offsets.Unclaim(offsetsOf(&r.Entry))
	}
}

// enter puts the result of a claimed record in the commit.
func (r *Record[X]) enter() {
	l := r.State.ledger
	if l.commits.version++; r.State.booked == inCommit {
		return
	}
	if r.book(inCommit); r.entry() == nil {
		l.offsets.Finish(offsetsOf(&r.Entry))
	} else {
		r.entry().Forget(r.Offset)
	}
}

// takeOut undoes enter, and keeps the record's room.
func (r *Record[X]) takeOut() {
	if r.State.booked == disowned {
		return
	}
	l := r.State.ledger
	if r.book(claimed); r.entry() == nil {
		l.offsets.Unfinish(offsetsOf(&r.Entry))
	} else {
		r.entry().Add(r.Offset)
	}
	l.results.undone = true
	l.commits.version++
}

// fits reports whether the commit can be written with the record's result, which has entered it.
func (r *Record[X]) fits() bool {
	l := r.State.ledger
	if r.entry() != nil { // it adds nothing to the set
		return r.Offset < max(l.results.to, l.offsets.Next()) || l.offsets.Fits(l.set.room.limit-l.rules.Tenancy.ParkedBytes(l.parked.Len()))
	}
	return l.offsets.Fits(l.room())
}

// enterIfFits is enter for a completed set that may not be cut. The claim counted on results
// that an abort may since have taken out.
func (r *Record[X]) enterIfFits() (fits bool) {
	if l := r.State.ledger; r.entry() != nil {
		fits = r.fits()
	} else {
		fits = l.offsets.FinishWithin(offsetsOf(&r.Entry), l.room())
	}
	if fits {
		r.enter()
	}
	return fits
}

// owed reports whether the record's offset has yet to be finished in the commit.
func (r *Record[X]) owed() bool { return r.State.booked < inCommit }

// disown comes before a record is dropped whose offset is no longer its own.
func (r *Record[X]) disown() {
	if r.entry() != nil && r.owed() {
		r.entry().Forget(r.Offset)
	}
	if r.State.booked != disowned {
		r.book(disowned)
	}
}

// finishUnclaimed puts offsets that need no call in the completed set, if that has room.
func (l *Ledger[X]) finishUnclaimed(r commit.Range) bool {
	if !l.offsets.Claim(r, l.room()) {
		return false
	}
	l.offsets.Finish(r)
	return true
}
