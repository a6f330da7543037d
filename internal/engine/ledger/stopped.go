package ledger

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/ordering"
)

// A commit can list only so many holes. So a parked tenant stops catching up once its stuck
// records use up its ration of them, and the operator must hear of that.

// stoppedAfter is how long a tenant must have stood still for that.
const stoppedAfter = 5 * time.Second

// StoppedTenants describes the parked tenants that are not down, and that their own failing records hold up.
type StoppedTenants struct {
	Tenants int
	// For is how long one of them has stood still, and LastError is of its oldest failing record.
	For       time.Duration
	LastError string
}

// crampedByLanes reports whether a parked tenant is stuck, and could go on if its failing lanes were parked.
func (l *Ledger[X]) crampedByLanes(t *parking.Lane) bool {
	return t != nil && l.parked.Stuck(t) && t.Tenant.Lanes < max(1, t.Tenant.Ration)
}

func (l *Ledger[X]) cramped() bool { return slices.ContainsFunc(l.parked.Tenants(), l.crampedByLanes) }

func (l *Ledger[X]) stoppedTenants(now time.Duration) (s StoppedTenants) {
	still := map[ordering.Tenant]time.Duration{}
	for _, t := range l.parked.Tenants() {
		if lasted := t.StuckFor(now); lasted >= stoppedAfter {
			still[ordering.Tenant(t.Name)] = lasted
		}
	}
	for r := l.Oldest(); r != nil && len(still) > 0; r = r.Newer() {
		if r.History().Failure() == nil || r.Record.Tenant == nil {
			continue
		}
		if lasted, ok := still[r.Record.Tenant.ID]; ok {
			delete(still, r.Record.Tenant.ID)
			if s.Tenants++; lasted > s.For {
				s.For, s.LastError = lasted, r.History().LastError()
			}
		}
	}
	return s
}
