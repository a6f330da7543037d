package ledger

import (
	"iter"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/ordering"
)

// Tenant is whoever a record is for. Many records share one value, which never changes.
type Tenant struct {
	Name string
	// ID is how the commits of the record's topic name it.
	ID ordering.Tenant
}

// Trouble is what the engine knows of a tenant that is down.
type Trouble struct {
	// Failing says that a plain error has come, the first of them at Since.
	Failing bool
	Since   time.Duration
	// Lifted says that its records run all the same, each to be given up if it fails.
	Lifted bool
}

// Troubles has the tenants of a route that are down, by name. The engine writes it, and the
// route's ledgers read it.
type Troubles map[string]Trouble

// tenants is what a ledger keeps about them. Its maps are nil under a route without tenants.
type tenants[X any] struct {
	accounts map[ordering.Tenant]*account
	last     *account // the one that was used last, or nil
	// covered has the record of each parked tenant that is in memory without a hole.
	covered map[*parking.Lane]*Record[X]
	// hastened counts the reasons for each tenant to be read at full pace, although it may be down.
	hastened map[string]int
	// inheritedTo is the top of the inherited set.
	inheritedTo int64
	// fetched counts the latest records that have come in.
	fetched int
	// pressed: at the last look the buffer was full, the set a quarter so, or a tenant's ration used up.
	pressed bool
	lookAt  time.Duration
	// swellsAt is how many failing records bring the next look forward.
	swellsAt int
	// spareEntries is how many more entries would have left a quarter of the set free at that look.
	spareEntries int
}

// account is one tenant's records in memory. It lasts only as long as there are some.
type account struct {
	tenant  *Tenant
	records int
	bytes   int64
	// high is an offset at or above every record of the tenant that has left memory since the
	// account began, or that came before, other than back to the tenant's entry.
	high int64
	// fetched is its part of tenants.fetched.
	fetched int
	// ration is how many lasting holes it may have, or 0 before the first look.
	ration int
}

func (s *tenants[X]) of(tenant *Tenant) *account {
	if s.last == nil || s.last.tenant.ID != tenant.ID {
		s.last = s.accounts[tenant.ID]
	}
	return s.last
}

// count adds a record that has a tenant to its account, or with sign -1 takes it out.
func (s *tenants[X]) count(entry *Entry, sign int) {
	tenant := entry.Record.Tenant
	a := s.of(tenant)
	if a == nil {
		a = &account{tenant: tenant, high: entry.Offset - 1}
		s.accounts[tenant.ID] = a
	}
	a.bytes += int64(sign) * entry.Record.Size()
	if a.records += sign; a.records == 0 {
		delete(s.accounts, tenant.ID)
		s.last = nil
	}
}

// countAgain counts a record that comes back to a parked lane. If its tenant has no account,
// nothing is known of that tenant's later records.
func (l *Ledger[X]) countAgain(entry *Entry) {
	unknown := entry.Record.Tenant != nil && l.tenants.of(entry.Record.Tenant) == nil
	if l.count(entry, +1); unknown {
		l.raise(entry.Record.Tenant, l.offsets.Position()-1)
	}
}

// touch notes a record that is finished, or belongs to a parked lane. An entry of its tenant must lie above it.
func (l *Ledger[X]) touch(entry *Entry) { l.raise(entry.Record.Tenant, entry.Offset) }

func (l *Ledger[X]) raise(tenant *Tenant, offset int64) {
	if tenant == nil {
		return
	}
	if a := l.tenants.of(tenant); a != nil {
		a.high = max(a.high, offset)
	}
}

// TenantStats is one tenant's unfinished records in a ledger.
type TenantStats struct {
	// Name is known only if Named. An inherited entry has none until one of its records is read.
	Name  string
	Named bool
	// InMemory and InLog count them. InLog is 0 unless it is Parked.
	InMemory, InLog int64
	Parked          bool
	// Behind says that some are only in the log, and End is an offset above all that are known.
	Behind bool
	End    int64
	// Trouble is what its entry stores, which may be an earlier owner's word.
	Trouble
}

// Tenants yields every tenant that has records in memory or is parked, in no order.
func (l *Ledger[X]) Tenants() iter.Seq[TenantStats] {
	return func(yield func(TenantStats) bool) {
		for id, a := range l.tenants.accounts {
			if l.parked.Tenant(id) == nil && !yield(TenantStats{Name: a.tenant.Name, Named: true, InMemory: int64(a.records), End: l.offsets.Position()}) {
				return
			}
		}
		for s := range l.ParkedTenants() {
			if !yield(s) {
				return
			}
		}
	}
}

// Tenant describes one tenant, which may have no records.
func (l *Ledger[X]) Tenant(name string) TenantStats {
	id := ordering.TenantOf(l.TopicID(), []byte(name))
	if t := l.parked.Tenant(id); t != nil {
		return l.parkedTenant(t)
	}
	s := TenantStats{Name: name, Named: true, End: l.offsets.Position()}
	if a := l.tenants.accounts[id]; a != nil {
		s.InMemory = int64(a.records)
	}
	return s
}

// ExpectsOf reports whether a tenant may have a record below end that is unfinished and has not joined
// a transaction. A parked lane with no record in memory may be any tenant's.
func (l *Ledger[X]) ExpectsOf(name string, end int64) bool {
	is := func(entry *Entry) bool {
		return entry.Offset < end && entry.Record.Tenant != nil && entry.Record.Tenant.Name == name
	}
	if t := l.parked.Tenant(ordering.TenantOf(l.TopicID(), []byte(name))); l.frontier() < end || t != nil && t.Behind() && t.Cursor() < end {
		return true
	}
	for r := range l.Backward() {
		if is(&r.Entry) {
			return true
		}
	}
	return slices.ContainsFunc(l.parked.Lanes(), func(lane *parking.Lane) bool {
		return lane.Behind() && lane.Cursor() < end && l.Head(lane.Name) == nil
	})
}

// Hasten adds a reason for a tenant's parked records to be read at full pace, or with -1 takes one away.
func (l *Ledger[X]) Hasten(name string, reasons int) {
	if l.tenants.hastened == nil {
		l.tenants.hastened = map[string]int{}
	}
	if l.tenants.hastened[name] += reasons; l.tenants.hastened[name] == 0 {
		delete(l.tenants.hastened, name)
	}
}

// isHeld reports whether a tenant's records wait because it is down.
func (l *Ledger[X]) isHeld(name string) bool {
	trouble, down := l.rules.Troubles[name]
	return down && !trouble.Lifted && l.tenants.hastened[name] == 0
}

// ParkedTenants yields only those that are parked.
func (l *Ledger[X]) ParkedTenants() iter.Seq[TenantStats] {
	return func(yield func(TenantStats) bool) {
		for _, t := range l.parked.Tenants() {
			if !yield(l.parkedTenant(t)) {
				return
			}
		}
	}
}

func (l *Ledger[X]) parkedTenant(t *parking.Lane) TenantStats {
	s := TenantStats{
		Name: t.Tenant.Name, Named: t.Tenant.Named, InLog: t.Count() - t.InMemory().Records,
		Parked: true, Behind: t.Behind(), End: max(l.parked.End(t), l.offsets.Position()),
	}
	if a := l.tenants.accounts[ordering.Tenant(t.Name)]; a != nil {
		s.Name, s.Named, s.InMemory = a.tenant.Name, true, int64(a.records)
	}
	if t.Tenant.Since != 0 {
		s.Trouble = Trouble{Failing: true, Since: l.notes.time(t.Tenant.Since)}
	}
	return s
}
