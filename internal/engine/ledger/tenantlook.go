package ledger

// This file says when a look at the tenants is worth its cost.

// failing is about how many records have failed, or will have to wait in the set behind one that has.
func (l *Ledger[X]) failing() int {
	failing := l.counts[WaitBackoff] + l.counts[WaitTenant] + l.counts[Failed]
	if failing > 0 && 2*failing > l.laneRoom()+len(l.parked.Lanes()) {
		failing += l.queue.Blocked() // their lanes may soon be too many to park
	}
	return failing
}

// fills reports whether the completed set takes one of so many parts of its room, or will once it has left its
// failing records far behind. Until then it may be a bitset, in which any number of holes seem to cost nothing.
func (l *Ledger[X]) fills(parts int) bool {
	return !l.offsets.Fits(l.room()/parts) || parts*l.failing() >= l.holeRoom()
}

// Swells reports, once, that so many more records are failing that ParkTenants cannot wait for its time.
// Thousands of calls at once can fill the set between two reviews, and then no entry would fit.
func (l *Ledger[X]) Swells() bool {
	if l.tenants.accounts == nil || l.failing() < l.tenants.swellsAt {
		return false
	}
	l.tenants.swellsAt, l.tenants.lookAt = l.nextSwell(), 0
	return true
}

// nextSwell is nearer the less room is left. A look walks through the records, so far beyond that room they are few again.
func (l *Ledger[X]) nextSwell() int {
	const least = 4
	failing, room := l.failing(), l.holeRoom()
	return failing + max(least, (room-failing)/16, (failing-room)/8)
}
