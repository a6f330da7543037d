// Package limit keeps records to several limits at once: rates, costs and calls
// at a time, for all records or for each key. Waiting for one holds no worker.
//
// A record takes from all of its limits or from none. One that must wait stands
// in the line of the allowance that stops it, and no later record passes it
// there, so cheap records cannot starve a costly one. A request that only its own
// scope holds back is passed by those of other scopes.
//
// Nothing here has a goroutine, lock, clock or I/O, or is safe for concurrent
// use. The caller starts a record like this:
//
//	request := scope.Next(now)
//	if request == nil && scope.Blocked() == nil {
//		request = scope.NewRequest(the next runnable record)
//	}
//	if scope.StopsCall(now) == nil && set.Ask(now, request) {
//		set.Take(now, request)
//		scope.BeginCall(now)
//	}
//
// When the call ends it calls Release and EndCall. It tries again then, and at
// WakeAt.
//
// An allowance is the tokens and calls that a limit has for one key, or for all records. It
// serves its line by seniority, the order in which records began to wait. A record stands in
// one line, except that it keeps its place with its keys while it waits for a shared limit, or
// once it has moved on from a key three times. While a shared limit has a line, no more records
// are taken, so partitions still take turns.
package limit
