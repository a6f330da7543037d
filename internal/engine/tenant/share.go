package tenant

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/engine/line"
)

const (
	// Records start in the order of the log until they have waited for patience. Overtaking
	// leaves holes in the completed set, and would gain the overtaker less than that.
	patience = 200 * time.Millisecond
	// A tenant with under one part in smallShare of all that runs is in nobody's way.
	smallShare = 32
	// The tenant that has waited longest goes first, unless it has more calls than another by
	// over one part in evenWithin. Equal tenants would otherwise drift apart in the log.
	evenWithin = 4
	// pacedCalls is how many calls that have returned still count under Config.Paced.
	pacedCalls = 64
)

// shares is how a route's calls are divided.
type shares[T comparable] struct {
	workers int
	load    int // of all tenants
	actives int
	// unearned sums the stakes of the tenants.
	unearned int
	strain[T]
	// Those with lanes that wait are in the first two lines, or else in the third, or among the strained.
	byLoad, byAge, atCeiling line.Line[*tenant[T]]
	returned                 []part[T] // the latest, under Config.Paced
	oldest                   int       // in returned
}

// share is one tenant's part of that.
type share[T comparable] struct {
	calls int
	alone int // those of its calls that have no other tenant
	// stake is alone while it has all the calls that it has earned, and otherwise 0. Nothing shows that those will return.
	stake int
	// load counts its records in calls, so that a batch of many tenants weighs little on each.
	load int
	// earned is how many calls its successes allow it.
	earned        int
	active        bool // it has a load, or lanes that wait
	leftover      bool // see Head.Leftover; it lasts until its lanes no longer wait, or it succeeds
	starts        int  // its calls since it has been strained
	waiting       line.Line[T]
	byLoad, byAge line.Place[*tenant[T]]
}

func (s *shares[T]) half() int { return max(1, s.workers/2) }

// credit is how many calls a tenant may have without a success: as many as all stakes leave free, up to
// half of the workers. So each tenant that hangs leaves about as much as it takes.
func (s *shares[T]) credit() int {
	return max(1, s.workers/smallShare, min(s.half(), s.workers-s.unearned))
}

// full reports whether t has all the calls that it may. One that has lately been refused has no credit.
func (s *shares[T]) full(t *tenant[T]) bool {
	return t.calls >= max(1, t.earned) && (t.refusedLate || t.calls >= s.credit())
}

// within reports whether one more call leaves t within an equal share, if one more tenant came.
func (s *shares[T]) within(t *tenant[T]) bool {
	return t.load < max(1, (s.load+1)/smallShare) || (t.load+1)*(s.actives+1) <= s.load+1
}

// Resize says how many calls the route can have now.
func (s *Set[T]) Resize(workers int) {
	if s.workers != workers {
		s.workers = workers
		s.followCredit()
	}
}

// followCredit moves tenants to and from their ceiling, until the first of each line belongs there.
func (s *shares[T]) followCredit() {
	for p := s.atCeiling.Front(); p != nil && !s.full(p.Value); p = s.atCeiling.Front() {
		s.rank(p.Value)
	}
	for _, l := range [...]*line.Line[*tenant[T]]{&s.byLoad, &s.byAge, &s.onlyRefused, &s.mayHang} {
		for p := l.Front(); p != nil && s.full(p.Value); p = l.Front() {
			s.rank(p.Value)
		}
	}
}

// Yields reports whether a head should let the records behind it be looked at first. None overtakes
// its own tenant's line: what lies below a record that has run could no longer be parked.
func (s *Set[T]) Yields(now time.Duration, h *Head[T]) bool {
	t := s.find(h.Tenant)
	if t == nil {
		return h.Leftover
	}
	return !t.isProbe(h) && (t.waiting.Len() > 0 || now-h.Since >= patience && (h.Leftover || !s.within(t) || t.isStrained()))
}

// Overtakes reports whether a head would start before an older one in its tenant's line. It is
// what is left of Yields where records must run in the order of the log.
func (s *Set[T]) Overtakes(h *Head[T]) bool {
	t := s.find(h.Tenant)
	return t != nil && !t.isProbe(h) && t.waiting.Len() > 0 && t.waiting.Front().Rank() < h.age()
}

// Exceeds reports whether a tenant has more than its share.
func (s *Set[T]) Exceeds(name string) bool {
	t := s.find(name)
	return t != nil && !s.within(t)
}

// Waiting reports whether a lane waits for nothing but its share.
func (s *Set[T]) Waiting() bool {
	return s.byAge.Len()+s.onlyRefused.Len() > 0 || s.mayHang.Len() > 0 && !s.hangingAreFull()
}

// rank puts t in the lines that it belongs in.
func (s *shares[T]) rank(t *tenant[T]) {
	front := t.waiting.Front()
	if active := t.load > 0 || front != nil; active != t.active {
		if t.active = active; active {
			s.actives++
		} else {
			s.actives--
		}
	}
	s.unearned -= t.stake
	if t.stake = 0; t.calls >= t.earned {
		t.stake = t.alone
	}
	s.unearned += t.stake
	switch {
	case front == nil:
		t.leftover = false
		t.byLoad.Leave()
		t.byAge.Leave()
	case s.full(t):
		needs := int64(t.calls) // of credit
		if t.refusedLate {
			needs = math.MaxInt64
		}
		s.atCeiling.Join(&t.byLoad, needs)
		t.byAge.Leave()
	case t.isStrained():
		l := &s.mayHang
		if t.isOnlyRefused() {
			l = &s.onlyRefused
		}
		l.Join(&t.byLoad, int64(t.starts))
		t.byAge.Leave()
	case !t.byAge.Waiting() || !t.byLoad.Waiting() || t.byLoad.Rank() != int64(t.load) || t.byAge.Rank() != front.Rank():
		s.byLoad.Join(&t.byLoad, int64(t.load))
		s.byAge.Join(&t.byAge, front.Rank())
	}
}

// nextShare returns the tenant whose line is served next, or nil if others should be looked at first.
func (s *shares[T]) nextShare(now time.Duration, others bool) *tenant[T] {
	if t := s.nextStrained(others || s.byAge.Len() > 0); t != nil || s.byAge.Len() == 0 {
		return t
	}
	eldest, fewest := s.byAge.Front().Value, s.byLoad.Front().Value
	switch {
	case now-time.Duration(eldest.byAge.Rank()) < patience:
		return eldest
	case others && !s.within(fewest):
		return nil
	case eldest.load <= fewest.load+fewest.load/evenWithin:
		return eldest
	}
	return fewest
}

// earn follows a success of t, whose call still counts. What it has earned and does not use lapses.
func (s *shares[T]) earn(t *tenant[T]) {
	t.leftover, t.starts = false, 0
	if t.earned = min(max(t.earned, min(t.calls, s.half()))+1, s.workers); t.waiting.Len() == 0 {
		t.earned = min(t.earned, 2*t.calls)
	}
}

// unload ends what a call weighs on one of its tenants.
func (s *Set[T]) unload(p part[T]) {
	if s.cfg.Paced {
		if len(s.returned) < pacedCalls {
			s.returned = append(s.returned, p)
			return
		}
		p, s.returned[s.oldest] = s.returned[s.oldest], p
		s.oldest = (s.oldest + 1) % pacedCalls
	}
	s.shed(p)
}

func (s *Set[T]) shed(p part[T]) {
	p.tenant.load -= p.records
	s.load -= p.records
	s.changed(p.tenant)
}
