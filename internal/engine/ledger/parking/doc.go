// Package parking decides which lanes of a partition are parked, and keeps track
// of their records while those are out of memory.
//
// A lane whose records pile up is parked: its later records are passed over as
// they are fetched, and read from the log again when the lane can move. All of its
// records count as finished in the completed set, and its entry in the commit
// says where it really goes on.
//
// The package is passive. It has no goroutine, lock, clock or I/O, and is not safe
// for concurrent use.
//
//	Choose  which lanes to park
//	Table   one partition's parked lanes, each a Lane with its cursor
//	Tenant  what is different for a parked tenant
//	Audit   the check that inherited lanes still mean the same records
//	Budget  the memory that all parked lanes share
//	Pace    how fast the log is read again
package parking
