package engine

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// censusInterval is how often the tenants in trouble are compared with the ledgers. That holds up
// every worker, so if they are very many, censusPerTenant for each spaces it out further.
const (
	censusInterval  = time.Second
	censusPerTenant = 100 * time.Microsecond
)

// census is when that is next done.
type census struct{ at time.Duration }

// TenantState says why a tenant is worth showing.
type TenantState uint8

// The states, of which the last that applies counts.
const (
	TenantCatchingUp TenantState = iota // it is parked, and has fewer records than a moment ago
	TenantBehind                        // it is parked
	TenantIsDown
)

func (s TenantState) String() string { return [...]string{"catching_up", "behind", "down"}[s] }

// TenantStats describes a tenant that is down or parked, over all routes and partitions.
type TenantStats struct {
	Name    string
	State   TenantState
	Records int64
	Running int
	Since   time.Duration
	// NextAttempt is Never unless it is down and a probe is planned.
	NextAttempt time.Duration
	LastError   string
	// Ends has an entry for each partition whose records are counted.
	Ends []TenantEnd
}

// TenantEnd is an offset above all the records that a tenant was known to have in a partition.
type TenantEnd struct {
	TopicPartition
	Offset int64
}

// holding is what one tenant has unfinished in the partitions of a route.
type holding struct {
	records        int64
	parked, behind bool
	ends           []TenantEnd
}

// trend is what the last census found of a parked tenant.
type trend struct {
	records int64
	since   time.Duration
	gaining bool
}

// holdings asks r's ledgers about the tenants that are parked, and about the wanted ones.
func (e *Engine) holdings(r *route, wanted []string) map[string]holding {
	all := make(map[string]holding, len(wanted))
	for _, name := range wanted {
		all[name] = holding{}
	}
	partitions := slices.DeleteFunc(slices.Clone(e.owned.all), func(p *partition) bool { return p.route != r })
	for _, p := range partitions {
		for t := range p.ledger.ParkedTenants() {
			if t.Named {
				all[t.Name] = holding{}
			}
		}
	}
	if len(all) == 0 {
		return nil
	}
	for _, p := range partitions {
		for t := range p.ledger.Tenants() {
			if h, ok := all[t.Name]; ok && t.Named {
				all[t.Name] = holding{h.records + t.InMemory + t.InLog, h.parked || t.Parked, h.behind || t.Behind, append(h.ends, TenantEnd{p.TopicPartition, t.End})}
			}
		}
	}
	return all
}

// takeCensus forgets the failures of tenants that have no records left, and notes which way the
// parked ones are going. It returns when to call it next.
func (e *Engine) takeCensus() time.Duration {
	if e.now >= e.census.at {
		seen := 0
		for _, r := range e.routes.withTenants {
			seen += e.sweepTenants(r)
		}
		e.census.at = e.now + max(censusInterval, time.Duration(seen)*censusPerTenant)
	}
	if slices.ContainsFunc(e.routes.withTenants, func(r *route) bool { return r.tenants.Unswept() || len(r.trends) > 0 }) {
		return e.census.at
	}
	return Never
}

// sweepTenants returns how many it has looked at.
func (e *Engine) sweepTenants(r *route) int {
	all, before := e.holdings(r, r.tenants.Names()), r.trends
	r.tenants.Sweep(e.now, func(name string) (some, parked bool) {
		h := all[name]
		return h.records > 0 || h.parked, h.behind
	})
	e.applyTenantChanges(r, TopicPartition{})
	r.trends = map[string]trend{}
	for name, h := range all {
		if t, known := before[name]; h.parked && known {
			r.trends[name] = trend{h.records, t.since, h.records < t.records}
		} else if h.parked {
			r.trends[name] = trend{records: h.records, since: e.now}
		}
	}
	return len(all)
}

// countTenants counts those that are down, and those that are parked on some partition. An inherited
// entry counts from when its name is known.
func (e *Engine) countTenants() (down, parked int) {
	if len(e.routes.withTenants) == 0 {
		return 0, 0
	}
	isDown, isParked := map[string]bool{}, map[string]bool{}
	for _, r := range e.routes.withTenants {
		for name := range r.rules.Troubles {
			isDown[name] = true
		}
	}
	for _, p := range e.owned.all {
		for t := range p.ledger.ParkedTenants() {
			if t.Named {
				isParked[t.Name] = true
			}
		}
	}
	return len(isDown), len(isParked)
}

// Tenants returns up to limit tenants that are down or parked, those with the most records first.
func (e *Engine) Tenants(now time.Duration, limit int) []TenantStats {
	byName := map[string]TenantStats{}
	for _, r := range e.routes.withTenants {
		for name, h := range e.holdings(r, slices.Collect(maps.Keys(r.rules.Troubles))) {
			status := r.tenants.Status(name)
			s := TenantStats{Name: name, State: TenantBehind, Records: h.records, Running: status.Running, Since: now, NextAttempt: Never, Ends: h.ends}
			switch t, known := r.trends[name]; {
			case status.Down:
				s.State, s.Since, s.NextAttempt, s.LastError = TenantIsDown, status.Since, status.ProbeAt, status.LastError
			case known && t.gaining:
				s.State, s.Since = TenantCatchingUp, t.since
			case known:
				s.Since = t.since
			}
			if other, ok := byName[name]; ok {
				s.add(other)
			}
			byName[name] = s
		}
	}
	list := make([]TenantStats, 0, len(byName))
	for _, s := range byName {
		list = append(list, s)
	}
	slices.SortFunc(list, func(a, b TenantStats) int {
		return cmp.Or(cmp.Compare(b.Records, a.Records), cmp.Compare(a.Name, b.Name))
	})
	return list[:min(len(list), max(0, limit))]
}

// add adds what another route knows of the tenant.
func (s *TenantStats) add(other TenantStats) {
	s.State, s.Records, s.Running = max(s.State, other.State), s.Records+other.Records, s.Running+other.Running
	s.Since, s.NextAttempt, s.LastError = min(s.Since, other.Since), min(s.NextAttempt, other.NextAttempt), cmp.Or(s.LastError, other.LastError)
	s.Ends = append(s.Ends, other.Ends...)
}
