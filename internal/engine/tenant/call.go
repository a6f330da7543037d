package tenant

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/window"
)

// Call is the tenants of one running call. It can be reused after End.
type Call[T comparable] struct {
	parts   []part[T]
	records []record
	mark    window.Mark // with its tenant's breaker, if marked
	marked  bool
	// counted says that the mark is one of a first attempt.
	counted bool
	// Probes counts those that its tenant has had, this one included. It is 0 unless it is a probe.
	Probes    int
	probed    *trouble[T] // what it is a probe of; its tenant may come back and go down again meanwhile
	slowProbe bool
	// Witness says that its failure would be the first to speak for one of its tenants.
	Witness  bool
	strained bool // it counts in Set.runningStrained
	// Bystander says that it has succeeded for a tenant that was not refused, after another was.
	// Shared says that it has succeeded for one that was, as another did before.
	Bystander, Shared bool
}

// part is one tenant's records in a call.
type part[T comparable] struct {
	tenant             *tenant[T]
	records            int
	witness, succeeded bool
}

type record struct {
	part  int
	lane  laneID
	first bool
}

type laneID struct{ source, lane uint64 }

// Mixed reports whether the call has records of several tenants.
func (c *Call[T]) Mixed() bool { return len(c.parts) > 1 }

// Down reports whether the call is that of one tenant, which is down.
func (c *Call[T]) Down() bool { return len(c.parts) == 1 && c.parts[0].tenant.isDown() }

// probes reports whether the call is a probe of t's present trouble.
func (c *Call[T]) probes(t *tenant[T]) bool { return c.probed != nil && c.probed == t.trouble }

// Telling returns the record whose failure would say most about its tenant.
func (c *Call[T]) Telling() int {
	return max(0, slices.IndexFunc(c.records, func(r record) bool { return r.first }))
}

// Add puts a record in a call that is about to start. Begin must follow the last.
func (s *Set[T]) Add(c *Call[T], h *Head[T]) {
	t := s.find(h.Tenant)
	if t == nil {
		t = s.add(h.Tenant)
	}
	if t.part == 0 {
		c.parts = append(c.parts, part[T]{tenant: t})
		t.part = len(c.parts)
	}
	p, lane := &c.parts[t.part-1], laneID{h.Source, h.Lane}
	p.records++
	first := h.First && s.cfg.Breakers && !t.trouble.hasFailed(lane)
	c.records = append(c.records, record{t.part - 1, lane, first})
	if first && t.trouble == nil && !t.witnessing {
		t.witnessing, p.witness, c.Witness = true, true, true
	}
	if t.isProbe(h) {
		if t.trouble.reserved == h.Value {
			t.trouble.reserved = *new(T)
		}
		t.trouble.offered, t.trouble.probing = *new(T), true
		c.Probes, c.probed, c.slowProbe = t.breaker.Probes()+1, t.trouble, t.trouble.slow
	}
}

// Begin counts a call that starts.
func (s *Set[T]) Begin(c *Call[T]) {
	if c.slowProbe {
		s.runningSlow++
	}
	s.beginStrained(c)
	for _, p := range c.parts {
		t := p.tenant
		// The order of starts matters only among calls that run together. A batch, or a call that
		// is its tenant's only one, counts as a first attempt from when it fails.
		if c.marked = len(c.records) == 1 && s.cfg.Breakers; c.marked {
			c.counted = c.records[0].first && t.calls > 0
			c.mark = t.breaker.Begin(c.counted)
		}
		if !c.Mixed() {
			t.alone++
		}
		t.part, t.calls, t.load, s.load = 0, t.calls+1, t.load+p.records, s.load+p.records
		s.changed(t)
	}
}

// judge tells t's breaker how one of c's records ended.
func (c *Call[T]) judge(now time.Duration, t *tenant[T], first bool, r window.Result) {
	if !c.marked || first && !c.counted {
		c.mark = t.breaker.Begin(first)
	}
	t.breaker.End(now, c.mark, &r)
	c.marked = false
}

// Succeeded notes the success of the call's record i. All successes come before the failures.
func (s *Set[T]) Succeeded(now time.Duration, c *Call[T], i int) {
	p := &c.parts[c.records[i].part]
	if p.succeeded {
		return
	}
	p.succeeded = true
	s.earn(p.tenant)
	if t := p.tenant; t.trouble == nil {
		c.Bystander = c.Bystander || s.refused.other(t.name)
	} else if t.trouble.refused && !t.trouble.down {
		s.relieve(c, t)
	}
	c.judge(now, p.tenant, false, window.Result{Succeeded: true})
	s.mend(p.tenant, c.probes(p.tenant))
}

// Failure is a failed attempt that a retry may mend.
type Failure struct {
	Text string
	// Asked says that the downstream asked for the wait, so it is no plain error.
	// Refused says that it did so for overload.
	Asked, Refused bool
	Wait           time.Duration
	// Refusals counts those that its lane has had before. Backoff says that Wait is one, and so grows with those.
	Refusals int
	Backoff  bool
	// Slow says that it took far longer than a success, or timed out.
	Slow bool
	// LaneSince is since when its lane has been failing, and TenantSince what a commit says of
	// its tenant. Each is window.Never if there is no such time.
	LaneSince, TenantSince time.Duration
}

// Failed notes the failure of the call's record i. It does not count beside a success of its tenant.
func (s *Set[T]) Failed(now time.Duration, c *Call[T], i int, f Failure) {
	r := c.records[i]
	t := c.parts[r.part].tenant
	if f.Slow || f.Refused && f.Refusals < cutting {
		t.earned = min(t.earned, t.calls) - 1
	}
	if f.Refused && s.cfg.Breakers && !t.isDown() {
		if s.refused = (latest{t.name, true}); c.parts[r.part].succeeded {
			s.relieve(c, t)
		}
	}
	if !s.cfg.Breakers || c.parts[r.part].succeeded {
		return
	}
	r.first = (r.first || f.Refused && f.Refusals < stubborn) && !t.trouble.hasFailed(r.lane)
	c.judge(now, t, r.first, window.Result{Failed: true})
	s.blame(now, t, r, c.probes(t), &f)
}

// Rejected notes that the call's record i has failed for good. If probes do so in a row, the downstream
// answers again. One alone may be a bad record that never got there, and must not restart RetryFor.
func (s *Set[T]) Rejected(now time.Duration, c *Call[T], i int) {
	t := c.parts[c.records[i].part].tenant
	if !c.probes(t) {
		return
	}
	if t.trouble.rejections++; t.trouble.rejections >= downAfter {
		s.pardon(now, t)
	}
}

// End notes that the call has returned.
func (s *Set[T]) End(now time.Duration, c *Call[T]) {
	if c.slowProbe {
		s.runningSlow--
	}
	if c.strained {
		s.runningStrained--
	}
	for _, p := range c.parts {
		t := p.tenant
		if c.marked {
			c.judge(now, t, false, window.Result{})
		}
		if !c.Mixed() {
			t.alone--
		}
		if t.calls--; p.witness {
			t.witnessing = false
		}
		if c.probes(t) {
			t.trouble.probing = false
		}
		s.changed(t)
		s.unload(p)
	}
	clear(c.parts)
	*c = Call[T]{parts: c.parts[:0], records: c.records[:0]}
}
