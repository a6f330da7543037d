package ordering

import (
	"encoding/binary"

	"github.com/dchest/siphash"
)

// Tenant names a tenant within one topic, in 48 bits. It is never 0.
type Tenant uint64

// TenantOf returns the highest 48 bits of the SipHash-2-4 of a tenant's name, keyed by the
// topic's ID, or 1 if those are 0. Two tenants that collide are parked together.
func TenantOf(topicID [16]byte, name []byte) Tenant {
	return Tenant(max(1, siphash.Hash(binary.LittleEndian.Uint64(topicID[:]), binary.LittleEndian.Uint64(topicID[8:]), name)>>16))
}

// TenantLane is Lane for a record of a tenant, whose keys are its own.
func (m Mode) TenantLane(topicID [16]byte, tenant Tenant, key []byte, offset int64) Lane {
	if m != Key {
		return m.Lane(topicID, key, offset)
	}
	return Lane(siphash.Hash(binary.LittleEndian.Uint64(topicID[:])^uint64(tenant), binary.LittleEndian.Uint64(topicID[8:]), key))
}
