package limit

import (
	"time"

	"github.com/sluice/sluice/internal/engine/line"
)

// patientMoves is how often a request moves on from the line of a key before it keeps
// its place in each. Two busy allowances could otherwise pass it to and fro for ever.
const patientMoves = 3

// Set is all the limits of a member. T names a record. The zero value has none.
type Set[T any] struct {
	limits   []*Limit[T]
	requests int64 // made so far
	scopes   []*Scope[T]
	idle     line.Line[*bucket[T]] // unused ones of keys, by when they are as good as new
}

// Charge is what a record asks of one limit.
type Charge struct {
	Key  string
	Cost int
}

// Request is one record's way through its limits, for one call.
type Request[T any] struct {
	Value T

	scope     *Scope[T]
	seniority int64
	parts     []part[T]
	stop      *part[T] // the one that it waits for
	moves     int
	taken     bool
	aside     line.Place[*Request[T]] // in Scope.aside
}

type part[T any] struct {
	Charge
	limit *Limit[T]
	place line.Place[*Request[T]]
}

func (p *part[T]) bucket() *bucket[T] { return p.limit.find(p.Key) }

// WaitsForKey reports whether c waits for the allowance of a key, as opposed to
// one that all records share.
func (c *Request[T]) WaitsForKey() bool { return c.stop != nil && c.stop.limit.Keyed }

// Add makes limits with full buckets.
func (s *Set[T]) Add(specs []Spec) []*Limit[T] {
	var added []*Limit[T]
	for _, spec := range specs {
		l := &Limit[T]{Spec: spec, rate: spec.Rate, burst: float64(spec.Burst)}
		if spec.Keyed {
			l.buckets = map[string]*bucket[T]{}
		} else {
			l.shared = l.newBucket(0, "")
		}
		added = append(added, l)
	}
	s.limits = append(s.limits, added...)
	return added
}

// SetShare gives the member that part of a Group limit's rate and burst.
func (s *Set[T]) SetShare(now time.Duration, l *Limit[T], share float64) {
	if !l.Group || l.rate == l.Rate*share {
		return
	}
	each := func(do func(*bucket[T])) {
		if l.shared != nil {
			do(l.shared)
		}
		for _, b := range l.buckets {
			do(b)
		}
	}
	each(func(b *bucket[T]) { b.refill(now) })
	l.rate, l.burst = l.Rate*share, max(1, float64(l.Burst)*share)
	each(func(b *bucket[T]) {
		b.tokens = min(b.tokens, l.burst)
		s.schedule(b)
	})
}

// Ask reports whether all of c's limits allow it now. If so, the caller must Take
// or Release it at once. If not, c waits until Next returns it or it is released.
func (s *Set[T]) Ask(now time.Duration, c *Request[T]) bool {
	// Keys come first, so that a tenant at its limit never stands in a shared line.
	for _, keyed := range [...]bool{true, false} {
		for i := range c.parts {
			p := &c.parts[i]
			if p.limit.Keyed != keyed {
				continue
			}
			b := p.bucket()
			if b == nil {
				continue
			}
			if !b.allows(now, p.Cost) || b.hasSenior(c.scope, c.seniority) {
				s.wait(c, p)
				return false
			}
		}
	}
	return true
}

// wait puts c in the line of stop. While it waits for a shared allowance it keeps
// its places with keys: those of its scope behind it there would be behind it here too.
func (s *Set[T]) wait(c *Request[T], stop *part[T]) {
	if c.WaitsForKey() && stop != c.stop {
		c.moves++
	}
	c.stopAt(stop)
	stop.bucket().queueOf(c.scope).requests.Join(&stop.place, c.seniority)
	for i := range c.parts {
		p := &c.parts[i]
		if !p.place.Waiting() {
			continue
		}
		if keeps := p == stop || p.limit.Keyed && (!stop.limit.Keyed || c.moves >= patientMoves); !keeps {
			p.place.Leave()
		}
		s.schedule(p.bucket())
	}
}

func (c *Request[T]) stopAt(p *part[T]) {
	c.aside.Leave()
	if c.stop != nil {
		c.stop.limit.waiting--
		c.scope.waiting--
	}
	if c.stop = p; p != nil {
		p.limit.waiting++
		c.scope.waiting++
	}
}

// Take charges c to its limits, which Ask has just found to allow it.
func (s *Set[T]) Take(now time.Duration, c *Request[T]) {
	c.stopAt(nil)
	c.taken = true
	for i := range c.parts {
		p := &c.parts[i]
		b := p.bucket()
		if b == nil {
			b = p.limit.newBucket(now, p.Key)
			p.limit.buckets[p.Key] = b
		}
		p.place.Leave()
		b.take(now, p.Cost)
		for _, q := range b.queues {
			if front := q.requests.Front(); front != nil {
				b.allows(now, front.Value.costAt(front))
			}
		}
		s.schedule(b)
	}
	s.Forget(now)
}

func (c *Request[T]) costAt(place *line.Place[*Request[T]]) int {
	for i := range c.parts {
		if &c.parts[i].place == place {
			return c.parts[i].Cost
		}
	}
	return 0
}

// Release ends c's wait or its call. If it was taken and never ran, refund gives
// its tokens back.
func (s *Set[T]) Release(c *Request[T], refund bool) {
	c.stopAt(nil)
	for i := range c.parts {
		p := &c.parts[i]
		if !c.taken && !p.place.Waiting() {
			continue
		}
		b := p.bucket()
		p.place.Leave()
		if c.taken {
			if b.calls--; refund {
				b.tokens = min(b.tokens+float64(p.Cost), b.limit.burst)
			}
		}
		s.schedule(b)
	}
	c.taken = false
}

// Forget drops the buckets of keys that are as good as new.
func (s *Set[T]) Forget(now time.Duration) {
	for p := s.idle.Front(); p != nil && p.Rank() <= int64(now); p = s.idle.Front() {
		p.Leave()
		delete(p.Value.limit.buckets, p.Value.key)
	}
}

// WakeAt is the next time after now at which time alone lets a record or a call
// start, or at which Forget is worth calling.
func (s *Set[T]) WakeAt(now time.Duration) time.Duration {
	at := Never
	consider := func(t time.Duration) {
		if t > now {
			at = min(at, t)
		}
	}
	for _, scope := range s.scopes {
		if p := scope.due.Front(); p != nil {
			consider(time.Duration(p.Rank()))
		}
	}
	if p := s.idle.Front(); p != nil {
		consider(max(time.Duration(p.Rank()), now) + time.Second)
	}
	for _, l := range s.limits {
		if !l.PerRecord() {
			consider(l.shared.allowsAt(1))
		}
	}
	return at
}

// Stats is a snapshot of one limit.
type Stats struct {
	Name string
	// Rate is this member's share.
	Rate float64
	// Waiting counts the records that it stops, and Keys the allowances in use.
	Waiting, Keys int
}

// Stats describes l, with the requests that stand in its lines.
func (l *Limit[T]) Stats() Stats {
	return Stats{Name: l.Name, Rate: l.rate, Waiting: l.waiting, Keys: len(l.buckets)}
}

// Limits returns all limits, in the order in which they were added.
func (s *Set[T]) Limits() []*Limit[T] { return s.limits }
