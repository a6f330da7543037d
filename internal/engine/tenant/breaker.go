package tenant

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/line"
	"github.com/sluice/sluice/internal/engine/window"
)

const (
	// downAfter is on how many lanes first attempts must fail in a row.
	downAfter = 5
	// freeRounds are the calls of a record, its first included, within which it is retried as usual.
	freeRounds = 3
	// Each refusal of a lane counts as a first attempt that fails, until so many suggest that the lane is the cause.
	stubborn = 6
	// Only so many cut what its tenant has earned, or a few such lanes would undo each slow success.
	cutting = 2
	// offerAgain is how long a lane that was picked for a probe may take to start, before another is.
	offerAgain = time.Second
	// The probes of tenants that hang share one part in hangShare of the workers.
	hangShare = 4
	// vouchFor is how long another tenant's success shows that the downstream works.
	vouchFor = 10 * time.Second
)

// health is how a tenant's calls have fared.
type health[T comparable] struct {
	breaker window.Breaker
	// flaky says that a retry, and no probe, has brought it back. Its breaker is then kept,
	// which has learnt patience from that.
	flaky      bool
	witnessing bool // one of its running calls is a witness
	suspect    bool // it is in Set.suspects
	failedLate bool // since the last Sweep
	// refusedLate lasts from a refusal until it is no longer a suspect.
	refusedLate bool
	trouble     *trouble[T]
}

// trouble lasts from a tenant's failure until its next success.
type trouble[T comparable] struct {
	lanes      []laneID      // on which first attempts have failed, up to downAfter
	lanesSince time.Duration // the latest time from which one of them has been failing
	firstAt    time.Duration
	plainSince time.Duration // the time of the first plain error, or window.Never
	lastError  string
	slow       bool // the latest failure was
	refused    bool // the latest failure was a refusal
	askedUntil time.Duration
	rejections int // the probes since the latest failure that have failed for good

	down   bool
	fellAt time.Duration
	// lifted says that RetryFor has passed and other tenants succeed, so its lanes are not held.
	lifted   bool
	deadline line.Place[*tenant[T]]
	budget   window.Evidence // for its give-ups
	parked   bool            // it may have records that are only in the log; Sweep tells

	failing, untried line.Line[T] // the lanes that are held
	timer            line.Place[*tenant[T]]
	probeAt          time.Duration
	probing          bool
	hurried          bool // an operator has asked for the next probe
	// offered is the lane that may start as the next probe, and passed the last one that could not.
	offered, passed T
	offers          int
	reserved        T // the lane that Offer has named; it may start as a probe whichever is offered
}

// Change says that a tenant has gone down or come back, or that its standing while down has changed.
type Change[T any] struct {
	Status
	// Released are the lanes whose wait that has ended.
	Released []T
}

// Status is a snapshot of one tenant.
type Status struct {
	Name    string
	Running int
	// The rest is set only while it is Down. Lifted says that its lanes are not held all the same.
	Down, Lifted bool
	// Since is when it began to fail, and PlainSince when with a plain error, or window.Never.
	Since, PlainSince time.Duration
	// ProbeAt is when the next probe may start, or window.Never while none is planned.
	ProbeAt   time.Duration
	LastError string
}

func (t *tenant[T]) isDown() bool { return t.trouble != nil && t.trouble.down }

func (t *tenant[T]) isProbe(h *Head[T]) bool {
	return t.isDown() && (t.trouble.offered == h.Value || t.trouble.reserved == h.Value)
}

// breaks reports whether t's being down holds a head that is no probe.
func (t *tenant[T]) breaks(now time.Duration, h *Head[T]) bool {
	return t.isDown() && !t.trouble.lifted && (h.Round == 1 || h.Round > freeRounds || now < t.trouble.askedUntil)
}

func (k *trouble[T]) hasFailed(lane laneID) bool { return k != nil && slices.Contains(k.lanes, lane) }

// hold puts a lane among those from which probes are picked. The newest clean one is the likeliest
// to be past a run of bad records. But a call that hangs there would keep all before it from being parked.
func (k *trouble[T]) hold(p *line.Place[T], h *Head[T]) {
	switch {
	case !h.Clean, h.Value == k.passed:
		k.failing.Join(p, 0)
	case k.slow:
		k.untried.Join(p, h.age())
	default:
		k.untried.Join(p, -h.age())
	}
}

// schedule follows any change to a tenant that is down.
func (s *Set[T]) schedule(t *tenant[T]) {
	switch k := t.trouble; {
	case k.probing || k.failing.Len()+k.untried.Len() == 0:
		k.timer.Leave()
	case k.slow && !k.hurried:
		s.slowProbes.Join(&k.timer, int64(k.probeAt))
	default:
		s.probes.Join(&k.timer, int64(k.probeAt))
	}
}

// probeDue returns a tenant whose next probe may start, or nil.
func (s *Set[T]) probeDue(now time.Duration) *tenant[T] {
	if p := s.probes.Front(); p != nil && time.Duration(p.Rank()) <= now {
		return p.Value
	}
	if p := s.slowProbes.Front(); p != nil && time.Duration(p.Rank()) <= now && s.runningSlow < max(1, s.workers/hangShare) {
		return p.Value
	}
	return nil
}

// pickProbe offers the next probe to a lane. Clean and failing ones take turns.
func (t *tenant[T]) pickProbe(now time.Duration) *line.Place[T] {
	k := t.trouble
	p := k.untried.Front()
	if k.offers++; p == nil || k.offers%2 == 0 && k.failing.Len() > 0 {
		p = k.failing.Front()
	}
	k.passed, k.offered, k.probeAt, k.hurried = k.offered, p.Value, now+offerAgain, false
	return p
}

// blame follows a failure that t's breaker has heard of.
func (s *Set[T]) blame(now time.Duration, t *tenant[T], r record, probe bool, f *Failure) {
	if t.failedLate = true; !t.suspect {
		t.suspect, s.suspects = true, append(s.suspects, t)
	}
	if t.refusedLate = t.refusedLate || f.Refused; t.trouble == nil {
		t.trouble = &trouble[T]{firstAt: now, plainSince: window.Never, lanesSince: -window.Never}
		t.trouble.timer.Value, t.trouble.deadline.Value = t, t
	}
	if f.Refused && f.Backoff && f.Refusals > 0 { // those refusals may be from before the tenant's last success
		f.Wait = min(f.Wait, now-t.trouble.firstAt)
	}
	k, next := t.trouble, now+min(max(f.Wait, 0), window.Never-now)
	before := t.status()
	k.rejections, k.refused = 0, f.Refused
	if k.lastError, k.slow = f.Text, f.Slow; f.Asked {
		k.askedUntil = max(k.askedUntil, next)
	} else {
		k.plainSince = min(k.plainSince, now, f.TenantSince)
	}
	if r.first && len(k.lanes) < downAfter {
		k.lanes, k.lanesSince = append(k.lanes, r.lane), max(k.lanesSince, f.LaneSince)
	}

	// Where a commit says that it was down, one failure will do. Five calls that hang, for each
	// of many tenants, would take every worker after each deploy.
	switch wasDown := f.TenantSince != window.Never; {
	case !k.down && !wasDown && (len(k.lanes) < downAfter || !t.breaker.Open()):
		return
	case !k.down:
		// Lanes that were all failing under an earlier owner tell since when the tenant was.
		if k.down, k.fellAt, k.probeAt = true, now, next; len(k.lanes) == downAfter {
			k.plainSince = min(k.plainSince, k.lanesSince)
		}
		s.down, k.parked = s.down+1, true
	case probe:
		t.breaker.Probed(next)
		k.probeAt = next
	}
	k.probeAt = max(k.probeAt, k.askedUntil)
	k.lifted = k.lifted && !f.Asked && now-s.succeededAt < vouchFor
	if s.cfg.RetryFor > 0 && k.plainSince != window.Never && !k.lifted {
		s.deadlines.Join(&k.deadline, int64(max(s.deadline(k), k.askedUntil)))
	}
	if !before.Down {
		s.tell(t, &t.waiting)
	} else if before.Lifted != k.lifted || before.PlainSince != k.plainSince {
		s.tell(t)
	}
}

func (s *Set[T]) deadline(k *trouble[T]) time.Duration {
	return k.plainSince + min(s.cfg.RetryFor, window.Never-max(0, k.plainSince))
}

// mend follows a success that t's breaker has heard of. One from before the failures leaves it open.
func (s *Set[T]) mend(t *tenant[T], probe bool) {
	if t.breaker.Open() {
		return
	}
	if t.isDown() {
		t.flaky = !probe
	}
	if s.forgive(t); t.calls == 1 && !t.flaky {
		t.breaker = window.NewBreaker(downAfter) // so that its next block begins with the next call
	}
}

// forgive ends t's trouble, if it has any.
func (s *Set[T]) forgive(t *tenant[T]) {
	k := t.trouble
	if t.trouble = nil; k != nil && k.down {
		k.timer.Leave()
		k.deadline.Leave()
		s.down--
		s.tell(t, &k.failing, &k.untried)
	}
}

// tell notes a change of t, which releases the lanes in some lines.
func (s *Set[T]) tell(t *tenant[T], lines ...*line.Line[T]) {
	c := Change[T]{Status: t.status()}
	for _, l := range lines {
		for p := l.Front(); p != nil; p = l.Front() {
			p.Leave()
			c.Released = append(c.Released, p.Value)
		}
	}
	s.changes = append(s.changes, c)
}

// TakeChanges returns those since it was last called, in order.
func (s *Set[T]) TakeChanges() (changes []Change[T]) {
	changes, s.changes = s.changes, nil
	return changes
}

// Vouch notes a success while the route's downstream is seen to work. It lifts the hold of
// each tenant whose time is up.
func (s *Set[T]) Vouch(now time.Duration) {
	s.succeededAt = now
	for p := s.deadlines.Front(); p != nil && time.Duration(p.Rank()) <= now; p = s.deadlines.Front() {
		p.Leave()
		t := p.Value
		t.trouble.lifted = true
		s.tell(t, &t.trouble.failing, &t.trouble.untried)
		s.changed(t)
	}
}

// Doubt notes that the route's downstream is not seen to work. A hold that was lifted comes back
// with its tenant's next failure.
func (s *Set[T]) Doubt(now time.Duration) { s.succeededAt = now - vouchFor }

// Pardon brings back the tenants that have gone down at since or later.
func (s *Set[T]) Pardon(now, since time.Duration) {
	for _, t := range s.suspects {
		if t.isDown() && t.trouble.fellAt >= since {
			s.pardon(now, t)
		}
	}
}

// pardon ends t's trouble without a success.
func (s *Set[T]) pardon(now time.Duration, t *tenant[T]) {
	t.breaker.End(now, t.breaker.Begin(false), &window.Result{Succeeded: true})
	s.forgive(t)
}

// Retry lets the next probe of a tenant that is down start now, beside one that runs.
func (s *Set[T]) Retry(now time.Duration, name string) {
	if t := s.find(name); t != nil && t.isDown() {
		t.trouble.probeAt, t.trouble.askedUntil, t.trouble.probing, t.trouble.hurried = now, 0, false, true
		s.changed(t)
	}
}

// Offer lets a lane of a tenant that is down start now, as its probe. It keeps that right however long
// it waits in another line.
func (s *Set[T]) Offer(now time.Duration, name string, lane T) {
	t := s.find(name)
	k := t.trouble
	k.passed, k.offered, k.probeAt, k.reserved = k.offered, *new(T), max(k.probeAt, now+offerAgain), lane
	s.changed(t)
}

// Redeem gives a probe that has been offered, and has not started, to a head that has waited in
// another line. That wait may outlast offerAgain, and no offer would then ever be taken.
func (s *Set[T]) Redeem(now time.Duration, h *Head[T]) {
	if t := s.find(h.Tenant); t != nil && t.breaks(now, h) && t.trouble.offered != *new(T) {
		t.trouble.offered = h.Value
	}
}

// Verdict is what a tenant's standing means for a record of it that has had a plain error.
type Verdict uint8

const (
	// Usual leaves it to the record's own bounds and its route.
	Usual Verdict = iota
	// Expired says that its tenant's time is up, so it is used up whatever its own bounds say.
	Expired
	// Abandoned says that it is given up, since its tenant's hold is lifted.
	Abandoned
)

// Judge returns the verdict on a record of that tenant.
func (s *Set[T]) Judge(now time.Duration, name string) Verdict {
	switch t := s.find(name); {
	case t == nil || !t.isDown() || s.cfg.RetryFor == 0 || t.trouble.plainSince == window.Never || now < s.deadline(t.trouble):
		return Usual
	case t.trouble.lifted:
		return Abandoned
	}
	return Expired
}

// GiveUp is window.Window.GiveUp for one tenant, whose being down is an outage of its own.
func (s *Set[T]) GiveUp(now time.Duration, name string, unseen bool) bool {
	t := s.find(name)
	if t == nil || !t.isDown() {
		return true
	}
	k := t.trouble
	return k.budget.GiveUp(now, true, unseen || k.parked || k.untried.Len() > 0)
}

// Down counts the tenants that are.
func (s *Set[T]) Down() int { return s.down }

// IsDown reports whether a tenant is.
func (s *Set[T]) IsDown(name string) bool {
	if s.down == 0 {
		return false
	}
	t := s.find(name)
	return t != nil && t.isDown()
}

// Status describes a tenant, known or not.
func (s *Set[T]) Status(name string) Status {
	if t := s.find(name); t != nil {
		return t.status()
	}
	return Status{Name: name}
}

func (t *tenant[T]) status() Status {
	s := Status{Name: t.name, Running: t.calls}
	if k := t.trouble; t.isDown() {
		s.Down, s.Lifted, s.LastError, s.ProbeAt = true, k.lifted, k.lastError, k.probeAt
		if s.Since, s.PlainSince = min(k.firstAt, k.plainSince), k.plainSince; k.probing || k.lifted {
			s.ProbeAt = window.Never
		}
	}
	return s
}

// Names lists the tenants that Sweep will ask about. Those that are down are among them.
func (s *Set[T]) Names() (names []string) {
	for _, t := range s.suspects {
		names = append(names, t.name)
	}
	for _, p := range s.returned {
		names = append(names, p.tenant.name)
	}
	return names
}

// Unswept reports whether Sweep may find something to forget.
func (s *Set[T]) Unswept() bool { return len(s.suspects)+len(s.returned) > 0 }

// Sweep forgets the failures of tenants that have no records left. records says whether a tenant
// has any, and whether some of those are only in the log.
func (s *Set[T]) Sweep(now time.Duration, records func(name string) (some, parked bool)) {
	s.suspects = slices.DeleteFunc(s.suspects, func(t *tenant[T]) bool {
		some, parked := records(t.name)
		if t.trouble != nil && (some || t.calls > 0) {
			t.trouble.parked = parked
		} else if t.trouble != nil {
			s.pardon(now, t)
		}
		stays := t.trouble != nil || t.failedLate && some
		t.suspect, t.failedLate, t.flaky, t.refusedLate = stays, false, t.flaky && stays, t.refusedLate && stays
		s.changed(t)
		return !stays
	})
	if !slices.ContainsFunc(s.returned, func(p part[T]) bool { some, _ := records(p.tenant.name); return some }) {
		for _, p := range s.returned {
			s.shed(p)
		}
		s.returned, s.oldest = nil, 0
	}
}
