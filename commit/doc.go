// Package commit decides what may be committed for one partition: the
// contiguous finished prefix, and the completed set that lists what is finished
// above it. It also holds the codec that stores that set in commit metadata.
//
// Programs that use sluice do not need this package, and its exported names may
// change. The stored format does not: see docs/metadata.md.
//
// The package is passive. It has no goroutine, lock, clock or I/O, and is not
// safe for concurrent use. Its caller drives a [Tracker] in this order:
//
//	t.Fetched(offset, epoch) // each offset, ascending; Rewind first if they go back
//	t.Claim(r)               // before a handler starts; false means not yet
//	t.Finish(r)              // or t.Unclaim(r), if it failed
//	t.SnapshotAt(offset)     // at any time, to commit
package commit
