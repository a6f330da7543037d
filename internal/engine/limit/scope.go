package limit

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/engine/line"
)

// Scope is the limits that apply to the records of one route.
type Scope[T any] struct {
	*Set[T]
	perCall, perRecord []*Limit[T]
	due                line.Line[*queue[T]]   // by when their first request can go on
	aside              line.Line[*Request[T]] // those that were due when the route could not start them
	waiting            int                    // requests
}

// Scope returns a scope of some of s's limits.
func (s *Set[T]) Scope(limits []*Limit[T]) *Scope[T] {
	scope := &Scope[T]{Set: s}
	for _, l := range limits {
		if l.PerRecord() {
			scope.perRecord = append(scope.perRecord, l)
		} else {
			scope.perCall = append(scope.perCall, l)
		}
	}
	s.scopes = append(s.scopes, scope)
	return scope
}

// Any reports whether the scope has a limit.
func (s *Scope[T]) Any() bool { return len(s.perCall)+len(s.perRecord) > 0 }

// Calm reports whether no request of the scope waits, and nothing could stop a call that is wanted.
func (s *Scope[T]) Calm(wanted bool) bool {
	return s.waiting == 0 && (!wanted || len(s.perCall) == 0 && s.Blocked() == nil)
}

// NewRequest returns a request that is junior to all others. It has a charge for each
// of the scope's PerRecord limits, in their order.
func (s *Scope[T]) NewRequest(record T, charges []Charge) *Request[T] {
	s.requests++
	c := &Request[T]{Value: record, scope: s, seniority: s.requests, parts: make([]part[T], len(charges))}
	c.aside.Value = c
	for i, charge := range charges {
		p := &c.parts[i]
		p.Charge, p.limit, p.place.Value = charge, s.perRecord[i], c
	}
	return c
}

// Next returns a request whose wait is over, or nil. It keeps its place, and so
// comes again, until the caller asks for it anew or releases it.
func (s *Scope[T]) Next(now time.Duration) *Request[T] {
	switch {
	case s.aside.Len() > 0:
		return s.aside.Front().Value
	case s.InTheWay(now):
		return s.due.Front().Value.requests.Front().Value
	}
	return nil
}

// InTheWay reports whether a request's wait is over, and it has not stepped aside.
func (s *Scope[T]) InTheWay(now time.Duration) bool {
	return s.due.Len() > 0 && s.due.Front().Rank() <= int64(now)
}

// StepAside lets other scopes pass the requests whose wait is over, until those are
// asked for anew. They keep their places in their own scope.
func (s *Scope[T]) StepAside(now time.Duration) {
	for s.InTheWay(now) {
		c := s.due.Front().Value.requests.Front().Value
		s.aside.Join(&c.aside, c.seniority)
		for i := range c.parts {
			if p := &c.parts[i]; p.place.Waiting() {
				s.schedule(p.bucket())
			}
		}
	}
}

// Blocked returns a limit without keys that a request waits for, or nil. Any new
// request would stand behind that one, so there is no use in making it yet.
func (s *Scope[T]) Blocked() *Limit[T] {
	for _, l := range s.perRecord {
		if l.shared != nil && l.waiting > 0 && l.shared.hasSenior(s, math.MaxInt64) {
			return l
		}
	}
	return nil
}

// StopsCall returns a limit on calls that allows none now, or nil.
func (s *Scope[T]) StopsCall(now time.Duration) *Limit[T] {
	for _, l := range s.perCall {
		if l.shared.allowsAt(1) > now {
			return l
		}
	}
	return nil
}

// Want notes that a call is waiting, so that the limits on calls lose no tokens
// to a late timer.
func (s *Scope[T]) Want(now time.Duration) {
	for _, l := range s.perCall {
		l.shared.allows(now, 1)
	}
}

// BeginCall charges a call to the limits on calls.
func (s *Scope[T]) BeginCall(now time.Duration) {
	for _, l := range s.perCall {
		l.shared.take(now, 1)
	}
}

// EndCall follows the return of a call.
func (s *Scope[T]) EndCall() {
	for _, l := range s.perCall {
		l.shared.calls--
	}
}
