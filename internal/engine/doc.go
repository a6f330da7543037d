// Package engine makes every decision of a consumer: which record runs, what is
// fetched, what is committed and when a partition is released.
//
// The engine is passive. It has no goroutine, lock, clock or I/O, and is not
// safe for concurrent use, so a simulation can drive it as the real consumer
// does. Times are durations since an origin that the caller picks, and never go
// back. The caller has six duties, and after each call it reads
// [Engine.Signals] to learn which of them need attention:
//
//	poll:   Flow, then Fetched for what the poll returned
//	work:   while Runnable: Start, the handler, Return; cancel what TakeCancels lists
//	send:   TakeSends, then Acked or Refused; with transactions, Join in between
//	commit: at CommitAt: PlanCommit, the request, Committed; one at a time
//	read:   NextRead, a fetch beside the polls, ReadDone; several at a time
//	clock:  Advance, at the time that it last returned
//
// One step stands outside all that: between Start and Return a worker may call
// [Call.Next], beside the engine and without its caller's lock.
//
// Activate, Revoke and Lose follow the group. No fetch from before an Activate
// may be passed to Fetched after it.
//
// # Parts
//
// Each package below this one owns its state, and none calls the engine:
//
//	ledger  one assignment's records, and what its commit says
//	flow    what to fetch
//	retry   a record's failures, and what each costs
//	window  how many calls a route may have while its downstream is in trouble
//	limit   rates and caps, with package line for those that wait
//	tenant  each tenant's share of a route, and its breaker
//	hunt    which record kills the process
//	share   which route gets a free worker
//	mail    signals, notices and the few types that all share
//
// # Where a rule goes
//
// This package has what concerns several of them: the events, and which call starts next.
//
//	why a record may not start           admit.go, and nowhere else
//	how a lane or a partition waits      wait.go, lines.go
//	which route and partition go next    dispatch.go, routes.go, turns.go, batch.go
//	what is running                      calls.go, streak.go
//	what a call's result leads to        result.go, evidence.go, spared.go, recovery.go, finish.go
//	what that means for a tenant         tenants.go, census.go
//	which results count                  send.go, join.go, spoil.go, outputroom.go
//	what is fetched, and read again      fetch.go, poll.go, reread.go, reader.go
//	when a commit goes                   commit.go, schedule.go
//	who owns a partition, and how long   assignments.go, handover.go, goal.go
//	what a drain throws away             drainloss.go
//	what follows a death of the process  crashes.go
//	which records a later one replaces   latest.go
//	what an operator may do              pause.go, action.go, skip.go
//	what an operator sees                stats.go, routestats.go, troubled.go
//	what ends every event                settle.go
package engine
