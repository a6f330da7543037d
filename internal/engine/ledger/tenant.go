package ledger

import (
	"time"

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
}

// Troubles has the tenants of a route that are down, by name. The engine writes it, and the
// route's ledgers read it.
type Troubles map[string]Trouble
