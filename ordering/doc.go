// Package ordering holds the ordering modes, and decides which record of a
// partition may run next.
//
// Programs that use sluice need only [Mode] and its constants. The other
// exported names may change.
//
// A lane is a sequence of records that run one at a time, in offset order. A
// [Queue] hands out the oldest record that is first in its lane. It is passive:
// it has no goroutine, lock, clock or I/O, and is not safe for concurrent use.
// Its caller drives it in this order:
//
//	q.Append(entries) // as they are fetched
//	n := q.Take()     // nil if nothing may run
//	q.Remove(n)       // once it is finished; or q.Release(n), to run it again
package ordering
