package engine

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/ordering"
)

// lookPerRecord spaces out the looks of a tenant's skip, each of which walks through the sorted records.
const lookPerRecord = 200 * time.Nanosecond

// errNoTenant is what ErrNotHead is for a lane.
var errNoTenant error = noTenantError{}

type noTenantError struct{}

func (noTenantError) Error() string {
	return "this member has no unfinished record of that tenant, or is skipping them already"
}

func (noTenantError) Unwrap() error { return ErrNotHead }

func isOf(entry *Entry, name string) bool {
	return entry.Record.Tenant != nil && entry.Record.Tenant.Name == name
}

// partitionsOf lists the active partitions in which a tenant has unfinished records.
func (e *Engine) partitionsOf(name string) (list []*partition) {
	e.takeBackStreaks()
	for _, p := range e.owned.all {
		if t := p.ledger.Tenant(name); p.active() && p.route.tenants != nil && (t.InMemory > 0 || t.Behind) {
			list = append(list, p)
		}
	}
	return list
}

// headsOf lists the heads that are a tenant's, oldest first.
func headsOf(p *partition, name string) (heads []*node) {
	for n := range p.ledger.Heads() {
		if isOf(&n.Entry, name) {
			heads = append(heads, n)
		}
	}
	slices.SortFunc(heads, func(a, b *node) int { return cmp.Compare(a.Offset, b.Offset) })
	return heads
}

// RetryTenant is RetryNow for each of a tenant's lanes. If the tenant is down, its next probe starts now.
func (e *Engine) RetryTenant(now time.Duration, name string) error {
	e.now = now
	partitions := e.partitionsOf(name)
	if len(partitions) == 0 {
		return errNoTenant
	}
	for _, p := range partitions {
		p.route.tenants.Retry(now, name)
		for _, n := range headsOf(p, name) {
			e.retry(n)
		}
	}
	return nil
}

// SkipTenant orders skipped the records of a tenant that are known now, in memory or parked. There
// is an order for each partition that has some. Its lanes go side by side.
func (e *Engine) SkipTenant(now time.Duration, name string) ([]*Skip, error) {
	return e.skipTenantBelow(now, name, func(TopicPartition) int64 { return math.MaxInt64 })
}

// SkipListedTenant is SkipTenant for what is left of the records that TenantStats counted.
func (e *Engine) SkipListedTenant(now time.Duration, name string, ends []TenantEnd) ([]*Skip, error) {
	offsets := make(map[TopicPartition]int64, len(ends))
	for _, end := range ends {
		offsets[end.TopicPartition] = end.Offset
	}
	return e.skipTenantBelow(now, name, func(tp TopicPartition) int64 { return offsets[tp] })
}

func (e *Engine) skipTenantBelow(now time.Duration, name string, end func(TopicPartition) int64) (orders []*Skip, _ error) {
	e.now = now
	for _, p := range e.partitionsOf(name) {
		s := &Skip{tenant: &name, end: min(end(p.TopicPartition), p.ledger.Tenant(name).End), whole: true}
		if s.end <= 0 || slices.ContainsFunc(p.skips.orders, func(other *Skip) bool { return other.tenant != nil && *other.tenant == name && other.end >= s.end }) {
			continue
		}
		p.ledger.Hasten(name, +1)
		e.mail.Raise(SignalReads)
		orders = append(orders, e.place(p, s))
	}
	if len(orders) == 0 {
		return nil, errNoTenant
	}
	return orders, nil
}

// stepTenantSkip takes each of the tenant's lanes as far as it can go now.
func (e *Engine) stepTenantSkip(p *partition, s *Skip, stirred bool) {
	s.looksAgain = (s.looksAgain || stirred || s.wakeAt() <= e.now) && p.active() && !s.complete && !s.Over
	if !s.looksAgain {
		return
	}
	if e.now < s.lookAt {
		e.mail.AdvanceBy(s.lookAt)
		return
	}
	s.looksAgain, s.lookAt = false, e.now+time.Duration(p.ledger.Sorted())*lookPerRecord
	for goOn := true; goOn && !s.Over; {
		if goOn = p.ledger.SortBelow(s.end); goOn {
			e.changed(p)
		}
		var lanes []ordering.Lane // a record that is finished is recycled
		for _, n := range headsOf(p, *s.tenant) {
			lanes = append(lanes, n.Lane)
		}
		for _, lane := range lanes {
			for n := p.ledger.Head(lane); n != nil && s.covers(&n.Entry) && !s.Over && e.skipHead(p, s, n); n = p.ledger.Head(lane) {
				goOn = true // it may have been a barrier, or have made room in the completed set
			}
		}
	}
	if s.abandonAt <= e.now {
		s.abandonAt = 0
	}
	s.complete, s.version = !p.ledger.ExpectsOf(*s.tenant, s.end), p.ledger.Version()
}
