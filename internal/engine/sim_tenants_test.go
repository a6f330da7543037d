package engine_test

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// Tenants are parked early and often: one is dead or in a burst, and soon fills the buffer or the set.
func TestSimulatedTenantsKeepThePromises(t *testing.T) {
	for _, v := range variants(8) {
		simulate(t, v.String(), func(w *world) bool { return w.parkedTenants }, func(t *rapid.T) settings {
			s := drawSettings(t, pick(t, "mode", ordering.Key, ordering.Key, ordering.Unordered), variant{v.batches, v.transactional, false})
			s.MaxBufferedRecords, s.MaxBufferedBytes = pick(t, "buffer", 12, 6, 24), pick[int64](t, "bytes", 1<<20, 400)
			s.tenants, s.deadTenants, s.keys = pick(t, "some tenants", 3, 2), pick(t, "deadTenants", 1, 0, 2), pick(t, "many keys", 24, 6, 60)
			s.stuckKeys, s.backlog = pick(t, "stuckKeys", 0, 1, 3), pick(t, "long backlog", 40, 60)
			s.partitions, s.Routes[0].MaxAttempts, s.invalid, s.brisk = min(s.partitions, 2), 0, 3*s.invalid, true
			s.keyFuncs = !v.transactional && pick(t, "keyFuncs", false, true)
			s.tenantFunc = s.keyFuncs && pick(t, "tenantFunc", false, true)
			if pick(t, "breakers", true, true, false) {
				s.withBreakers()
			}
			if v.tight { // room for one, two or three entries
				s.huge, s.MaxMetadataBytes = pick(t, "huge", true, false), pick(t, "MaxMetadataBytes", 160, 126, 196)
			}
			return s
		})
	}
}

// tenantsFeature divides the keys among tenants, some of which fail until faults stop.
func tenantsFeature() feature {
	return feature{
		draw:   func(t *rapid.T, s *settings) { s.tenants = pick(t, "tenants", 0, 0, 2, 3) },
		always: (*member).followShedding,
	}
}

// tenancies is the settings' part.
type tenancies struct {
	tenants, deadTenants int
	// tenantFunc: a process with a key function names the tenants by one too, and one without has none.
	tenantFunc bool
	// falls is set where tenants go down only by their own calls.
	falls *falls
}

func (w *world) tenancy(naming int) commit.Tenancy {
	switch {
	case w.tenants == 0, w.tenantFunc && naming == 0:
		return commit.NoTenants
	case w.tenantFunc:
		return commit.TenantsByFunc
	}
	return commit.TenantsByHeader("tenant")
}

// tenantNumber goes by the key, so that each lane has one tenant.
func (w *world) tenantNumber(r *record) int {
	if len(r.key) == 0 {
		return 0
	}
	return int(r.key[0]) % w.tenants
}

func (w *world) tenantOf(r *record, naming int) *engine.Tenant {
	if r.control || w.tenancy(naming) == commit.NoTenants {
		return nil
	}
	number := w.tenantNumber(r)
	if w.tenantFunc {
		number += 100 * naming
	}
	name := fmt.Sprint(number)
	return &engine.Tenant{Name: name, ID: ordering.TenantOf([16]byte{}, []byte(name))}
}

// isUnder reports whether an entry is that of r's tenant or lane, under that naming.
func (w *world) isUnder(entry commit.ParkedLane, r *record, naming int) bool {
	if !entry.Tenant {
		return entry.Lane == uint64(w.laneName(r, naming))
	}
	t := w.tenantOf(r, naming)
	return t != nil && entry.Lane == uint64(t.ID)
}

func (w *world) ofDeadTenant(r *record) bool {
	return w.tenants > 0 && w.tenantNumber(r) >= w.tenants-w.deadTenants
}

// isInLog reports whether an item is under the entry of its tenant.
func (m *member) isInLog(it *item) bool {
	return it.ownership.parks && m.engine.IsUnderTenant(it.log.tp, it.entry())
}

// followShedding forgets the failures of the items that have gone back to the log. Only a tenant that
// is down may lose them.
func (m *member) followShedding(*engine.Stats) {
	for _, t := range m.ownerships {
		if t == nil || t.draining || !t.parks {
			continue
		}
		for _, it := range t.items {
			if it.state != waiting || it.attempts == 0 && it.notBefore <= it.due || !m.isInLog(it) {
				continue
			}
			if it.attempts > 0 && !m.engine.IsDown(t.log.tp, it.tenant.Name) {
				m.failf("%s has gone back to the log after %d attempts, and its tenant is not down", it, it.attempts)
			}
			// An inherited wait stays if the record has not come up yet.
			it.attempts, it.notBefore, it.mayHurry = 0, max(it.due, t.retryAt[it.offset]), it.mayHurry || t.retryAt[it.offset] > it.due
		}
	}
}
