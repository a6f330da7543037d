package tenant

import "github.com/sluice/sluice/internal/engine/line"

// A tenant is strained from when a first attempt of it is refused or hangs, until it succeeds or is
// down. So is one with a Head.Leftover in its line. Shares alone do not contain many such tenants: each
// has few calls, and their records are the oldest. Their retries would take all of a narrow window,
// so that no success could widen it, and no first attempt could show that they are down.

// While others want a worker, strained tenants together get one in strainShare of the starts.
// Those that may hang also get no more than that part of the workers.
const strainShare = 4

// strain is what a route knows of its strained tenants.
type strain[T comparable] struct {
	// Those with lanes that wait are in one of these lines, fewest starts first.
	onlyRefused, mayHang line.Line[*tenant[T]]
	runningStrained      int // the calls of those that may hang, but for retries, which the window bounds
	passedStrained       int // the calls of others since one of a strained tenant began
	// The tenants that were last refused, and that last succeeded after a refusal.
	refused, relieved latest
}

func (t *tenant[T]) isStrained() bool {
	k := t.trouble
	return !t.isDown() && (t.leftover || k != nil && len(k.lanes) > 0 && (k.slow || k.refused))
}

// Hangs reports whether a tenant is strained because a call of it has hung.
func (s *Set[T]) Hangs(name string) bool {
	if len(s.suspects) == 0 {
		return false
	}
	t := s.find(name)
	return t != nil && t.trouble != nil && t.trouble.slow && t.isStrained()
}

// isOnlyRefused reports whether the calls of a strained tenant are known to return soon.
func (t *tenant[T]) isOnlyRefused() bool {
	return t.trouble != nil && t.trouble.refused && !t.trouble.slow
}

// nextStrained returns the strained tenant whose line is served next, or nil. others says that
// any other tenant may want the worker.
func (s *shares[T]) nextStrained(others bool) *tenant[T] {
	if others && s.passedStrained < strainShare-1 {
		return nil
	}
	quick, slow := s.onlyRefused.Front(), s.mayHang.Front()
	if (others || quick != nil) && s.hangingHaveTheirPart() || s.hangingAreFull() {
		slow = nil
	}
	switch {
	case slow != nil && (quick == nil || slow.Rank() < quick.Rank()):
		return slow.Value
	case quick != nil:
		return quick.Value
	}
	return nil
}

func (s *shares[T]) hangingHaveTheirPart() bool {
	return s.runningStrained >= max(1, s.workers/strainShare)
}

// hangingAreFull reports whether those that may hang have, all together, the credit of one tenant. Very many
// are not held to that: their records would fill the completed set before they were found down.
func (s *shares[T]) hangingAreFull() bool {
	return s.hangingHaveTheirPart() && s.runningStrained >= s.credit() && s.mayHang.Len() <= s.half()
}

// beginStrained counts a call that starts. It is a start of the strained tenants if it has a record of any,
// since their line fills a whole batch once its turn has come.
func (s *shares[T]) beginStrained(c *Call[T]) {
	s.passedStrained = min(s.passedStrained+1, strainShare)
	for _, p := range c.parts {
		if t := p.tenant; t.isStrained() {
			t.starts++
			s.passedStrained, c.strained = 0, !c.Mixed() && c.records[0].first && !t.isOnlyRefused()
		}
	}
	if c.strained {
		s.runningStrained++
	}
}

// relieve notes that t has succeeded after a refusal. One tenant alone may be at a limit of its own.
func (s *shares[T]) relieve(c *Call[T], t *tenant[T]) {
	c.Shared = c.Shared || s.relieved.other(t.name)
	s.relieved = latest{t.name, true}
}

// latest names the tenant to which something last happened, if it has.
type latest struct {
	name  string
	known bool
}

func (l latest) other(name string) bool { return l.known && l.name != name }
