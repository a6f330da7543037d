package engine_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/rebalance"
)

// Dead tenants have many keys, so their breakers open and close through calls alone.
func TestSimulatedTenantsGoDownByTheirOwnFailures(t *testing.T) {
	for _, v := range variants(4) {
		simulate(t, v.String(), func(w *world) bool { return w.falls.some }, func(t *rapid.T) settings {
			s := drawSettings(t, pick(t, "mode", ordering.Key, ordering.Key, ordering.Unordered), v)
			s.tenants, s.deadTenants, s.keys, s.backlog = pick(t, "some tenants", 2, 3), pick(t, "deadTenants", 1, 2), 60, 40
			s.members, s.partitions, s.MaxBufferedRecords, s.MaxBufferedBytes = min(s.members, 2), min(s.partitions, 2), pick(t, "buffer", 24, 1000), 1<<20
			s.Concurrency, s.steady, s.brisk, s.tokenGap = pick(t, "workers", 12, 4), pick(t, "steady", true, false), true, 0
			s.falls = &falls{lanes: map[string]map[ownedLane]bool{}}
			s.withBreakers()
			return s
		})
	}
}

// sharesFeature has the rules of docs/tenants.md other than parking: fair shares, a breaker for
// each tenant, and what an operator may do to one.
func sharesFeature() feature {
	return feature{
		draw: func(t *rapid.T, s *settings) {
			if s.tenants > 0 && pick(t, "tenants can be down", true, false) {
				s.withBreakers()
			}
		},
		events: func(w *world) []event {
			if w.tenants == 0 {
				return nil
			}
			events := []event{{6, awake((*member).outwaitDownCall)}}
			if w.falls == nil {
				events = slices.Insert(events, 0, event{6, ofTenant((*member).tripTenant)})
			}
			if w.operated {
				events = append(events, event{4, ofTenant((*member).retryTenant)}, event{anyOf(w, 1, 4), ofTenant((*member).skipTenant)})
			}
			return events
		},
		holdsBack: func(m *member, t *ownership, _ *engine.Stats, p *engine.PartitionStats) bool {
			return p.Counts[engine.WaitTenant] > 0 || m.engine.StoppedByShares(t.log.tp)
		},
		atStart: (*member).checkTenantMayStart,
		always: func(m *member, s *engine.Stats) {
			m.followProbes()
			m.checkTenantsShown(s)
			m.checkWhyTenantsAreDown(s)
		},
		atEnd: (*member).checkTenantsAreForgotten,
	}
}

func (s *settings) withBreakers() {
	s.windowed = true
	for i := range s.Routes {
		s.Routes[i].DisableBreaker = false
	}
}

// tenantBook is what a member has seen of each tenant, by name.
type tenantBook struct {
	successes map[string]int
	// earnedUnder is the highest concurrency at which a call has succeeded. What that earned outlasts a change.
	earnedUnder int
	// retried says that an operator has asked for a probe beside the usual ones.
	retried bool
}

func (b *tenantBook) succeeded(it *item, concurrency int) {
	b.earnedUnder = max(b.earnedUnder, concurrency)
	if b.successes == nil {
		b.successes = map[string]int{}
	}
	if it.tenant != nil {
		b.successes[it.tenant.Name]++
	}
}

// falls is what a history has seen of tenants going down.
type falls struct {
	some bool
	// lanes has each tenant's lanes on which a call has failed, once for each ownership.
	lanes map[string]map[ownedLane]bool
}

type ownedLane struct {
	*ownership
	lane ordering.Lane
}

func (f *falls) failedOn(it *item) {
	if f == nil || it.tenant == nil {
		return
	}
	if f.lanes[it.tenant.Name] == nil {
		f.lanes[it.tenant.Name] = map[ownedLane]bool{}
	}
	f.lanes[it.tenant.Name][ownedLane{it.ownership, it.entry().Lane}] = true
}

func (m *member) checkWhyTenantsAreDown(s *engine.Stats) {
	if m.w.falls == nil || s.DownTenants == 0 {
		return
	}
	m.w.falls.some = true
	for _, t := range m.engine.Tenants(m.w.now, 1000) {
		if lanes := len(m.w.falls.lanes[t.Name]); t.State == engine.TenantIsDown && lanes < 5 {
			m.failf("tenant %s is down, after failures on %d lanes", t.Name, lanes)
		}
	}
}

// blameTenant notes a plain error of a tenant, under any owner.
func (w *world) blameTenant(number int) {
	if _, known := w.firstErrors[number]; !known {
		w.firstErrors[number] = w.now
	}
}

// tenantOutOfTime reports whether an item's tenant is down, and its RetryFor may have passed.
// A commit stores times in whole seconds.
func (m *member) tenantOutOfTime(it *item) bool {
	if it.tenant == nil || it.log.route.RetryFor == 0 || !m.engine.IsDown(it.log.tp, it.tenant.Name) {
		return false
	}
	since, failed := m.w.firstErrors[m.w.tenantNumber(it.record)]
	return failed && m.w.now+time.Second-since >= it.log.route.RetryFor
}

// ofTenant picks a record whose tenant an event is about.
func ofTenant(act func(*member, *item)) func(*world, *member, *partitionLog) {
	return awake(func(m *member, l *partitionLog) {
		if t := m.ownerships[l.id]; t != nil && len(t.items) > 0 {
			if it := anyOf(m.w, t.items...); it.tenant != nil {
				act(m, it)
			}
		}
	})
}

func (m *member) tripTenant(it *item) {
	m.logf("finds tenant %s down", it.tenant.Name)
	m.w.blameTenant(m.w.tenantNumber(it.record))
	m.update(func(e *engine.Engine, now time.Duration) {
		e.TripTenant(now, it.log.tp, it.tenant.Name, anyOf(m.w, 10*ms, 2500*ms))
		m.followStreaks(m.calls...)
	})
}

func (m *member) callsOfTenant(it *item) (calls []*call) {
	for _, c := range m.calls {
		if slices.ContainsFunc(c.items, func(other *item) bool {
			return other.log.route == it.log.route && other.tenant != nil && other.tenant.Name == it.tenant.Name
		}) {
			calls = append(calls, c)
		}
	}
	return calls
}

// checkTenantMayStart leaves out batches, whose records were let in when they began to fill.
func (m *member) checkTenantMayStart(c *call) {
	it := c.items[0]
	if it.tenant == nil || it.log.route.BatchSize > 0 {
		return
	}
	others, name := m.callsOfTenant(it), it.tenant.Name
	switch held := m.engine.IsHeld(it.log.tp, name); {
	case c.Probes > 0 && !m.retried && held && slices.ContainsFunc(others, func(other *call) bool { return other.Probes > 0 && !other.outdated && !m.w.streaks }):
		m.failf("%s starts as a probe beside another", it)
	case c.Probes > 0:
	case held && c.Round != 2 && c.Round != 3:
		m.failf("%s starts in round %d, and its tenant is down", it, c.Round)
	case len(others) >= max(1, m.concurrency/2, m.earnedUnder/2)+m.successes[name] && !m.w.streaks:
		m.failf("%s starts beside %d calls of its tenant, which has had %d successes", it, len(others), m.successes[name])
	}
}

// followProbes notes the probes that no longer stand in the way of another.
func (m *member) followProbes() {
	for _, c := range m.calls {
		if it := c.items[0]; c.Probes > 0 && !m.engine.IsDown(it.log.tp, it.tenant.Name) {
			c.outdated = true
		}
	}
}

// isDownInDrain reports whether a drain need not wait for c.
func (m *member) isDownInDrain(c *call) bool {
	return !slices.ContainsFunc(c.items, func(it *item) bool {
		return !it.ownership.draining || it.tenant == nil || !m.engine.IsDown(it.log.tp, it.tenant.Name)
	})
}

// outwaitDownCall lets the time pass in which such a call should return.
func (m *member) outwaitDownCall(*partitionLog) {
	for _, c := range m.calls {
		if c.cancelled && m.isDownInDrain(c) {
			m.w.sleepUntil(max(m.w.now, c.cancelledAt+rebalance.Grace))
		}
	}
}

// openItemsOf lists a tenant's unfinished items in a partition that is active.
func (t *ownership) openItemsOf(name string) (items []*item) {
	if t == nil || t.draining {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(t.items), func(it *item) bool { return !it.open() || it.tenant == nil || it.tenant.Name != name })
}

func (m *member) retryTenant(of *item) {
	m.update(func(e *engine.Engine, now time.Duration) {
		lanes := e.Lanes(now, 1000)
		err := e.RetryTenant(now, of.tenant.Name)
		m.logf("retries tenant %s: %v", of.tenant.Name, err)
		m.followStreaks(m.calls...)
		m.retried = true
		for _, row := range lanes {
			if t := m.ownerships[row.Partition]; row.Tenant == of.tenant.Name && !t.draining {
				if it := t.at(row.Offset); it != nil && it.open() {
					m.followRetry(it, row)
				}
			}
		}
	})
}

// skipTenant takes all that the tenant has, or else what was listed when of was its last record.
func (m *member) skipTenant(of *item) {
	name, listed := of.tenant.Name, m.w.oneIn(3)
	m.update(func(e *engine.Engine, now time.Duration) {
		skip := e.SkipTenant
		if listed {
			skip = func(now time.Duration, name string) ([]*engine.Skip, error) {
				return e.SkipListedTenant(now, name, []engine.TenantEnd{{TopicPartition: of.ownership.log.tp, Offset: of.offset + 1}})
			}
		}
		orders, err := skip(now, name)
		m.logf("skips tenant %s in %d partitions, only up to %s: %t: %v", name, len(orders), of, listed, err)
		m.followStreaks(m.calls...)
		if err != nil && !errors.Is(err, engine.ErrNotHead) {
			m.failf("the skip of a tenant gives %v", err)
		}
		for _, s := range orders {
			t := m.ownerships[s.Partition]
			o := &skipOrder{Skip: s, ownership: t, tenant: name, items: t.openItemsOf(name), end: max(t.fetchedTo, t.inheritedTo)}
			if listed && t != of.ownership {
				m.failf("the skip of a listed tenant takes partition %d, which was not listed", s.Partition)
			} else if listed {
				o.end = of.offset + 1
				o.items = slices.DeleteFunc(o.items, func(it *item) bool { return !o.mayTake(it) })
			}
			for _, it := range o.items {
				it.mayHurry = true
			}
			m.w.skipped, t.orders, m.orders = true, append(t.orders, o), append(m.orders, o)
		}
	})
}

// checkTenantsShown checks that Tenants and Stats agree.
func (m *member) checkTenantsShown(s *engine.Stats) {
	if s.DownTenants+s.ParkedTenants+s.Counts[engine.WaitTenant] == 0 {
		return
	}
	shown := m.engine.Tenants(m.w.now, 1000)
	down := len(slices.DeleteFunc(slices.Clone(shown), func(t engine.TenantStats) bool { return t.State != engine.TenantIsDown }))
	if down != s.DownTenants || len(shown) < s.ParkedTenants || down == 0 && s.Counts[engine.WaitTenant] > 0 {
		m.failf("Stats has %d tenants down and %d parked, and %d records that wait for one; Tenants has %+v",
			s.DownTenants, s.ParkedTenants, s.Counts[engine.WaitTenant], shown)
	}
}

func (m *member) checkTenantsAreForgotten() {
	if len(m.calls) > 0 || m.engine.Stats(m.w.now).Records > 0 {
		return
	}
	m.engine.Advance(m.w.now + time.Second)
	if known := m.engine.KnownTenants(); known > 0 {
		m.failf("all is finished, and %d tenants are remembered", known)
	}
}
