package commit

import (
	"hash/fnv"
	"strings"
)

// Tenancy says how a route names its tenants. Lanes and tenants that were parked under one
// mean other records under another.
type Tenancy uint64

const (
	// NoTenants is for a route without tenants.
	NoTenants Tenancy = iota
	// TenantsByFunc is for tenants that a function of the user's names.
	TenantsByFunc
)

// TenantsByHeader is for tenants that a header names: the 64-bit FNV-1a hash of its name in
// lower case, with bit 1 set.
func TenantsByHeader(name string) Tenancy {
	h := fnv.New64a()
	h.Write([]byte(strings.ToLower(name)))
	return Tenancy(h.Sum64() | 2)
}

// room is what version 2 or 3 takes before its entries, and for each.
func (t Tenancy) room() (header, entry int) {
	if t == NoTenants {
		return parkedHeaderBytes, laneBytes
	}
	return parkedHeaderBytes + 8 + 2, tenantBytes
}

// ParkedBytes is how much of a limit on metadata that many entries take from the completed set.
func (t Tenancy) ParkedBytes(entries int) int {
	if entries == 0 {
		return 0
	}
	header, entry := t.room()
	return ((header+entries*entry)*4 + 2) / 3
}

// MaxParked is how many entries there can be within limit bytes of metadata. A fifth of the
// room stays with the completed set.
func (t Tenancy) MaxParked(limit int) int {
	header, entry := t.room()
	return max(0, SetBytes(limit)-header) * 4 / 5 / entry
}
