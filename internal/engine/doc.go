// Package engine makes every decision of a consumer: which record runs, what is
// fetched, what is committed and when a partition is released. It joins the
// packages ordering, commit and rebalance.
//
// The engine is passive. It has no goroutine, lock, clock or I/O, and is not
// safe for concurrent use, so a simulation can drive it as the real consumer
// does. Times are durations since an origin that the caller picks, and never go
// back. The caller has six duties, and after each call it reads
// [Engine.Signals] to learn which of them need attention:
//
//	poll:   Flow, then Fetched for what the poll returned
//	work:   while Runnable: Start, the handler, Return; cancel what TakeCancels lists
//	send:   TakeSends, then Acked or Refused, then Forget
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
// # Where a rule goes
//
// [Engine] lists its parts. Each is a small type in a file of its own, and owns its
// state. What a part keeps for each partition is one field of partition.
//
//	may a lane start, and at what cost     gate.go; a lane that may not calls wait
//	what the window and the limits allow   admission.go, evidence.go, shares.go
//	what a failure costs a record or lane  retries.go, standing.go
//	which route and partition go next      routes.go, route.go, turns.go, batch.go
//	what is fetched                        flow.go, allotment.go, ration.go, runway.go, due.go
//	what is held                           buffer.go, outputroom.go, copy.go
//	what a commit says, and when it goes   progress.go, notes.go, schedule.go
//	which lanes leave memory               relieve.go, park.go, retention.go
//	how their records return               reader.go, reread.go, replay.go
//	which results count                    send.go, join.go, spoil.go
//	what an operator may do                pause.go, action.go, skip.go
//	what an operator sees                  stats.go, routestats.go, parkstats.go, troubled.go
//	which records a later one replaces     latest.go
//	quick calls without a trip each        streak.go
//	who owns a partition, and until when   assignments.go, goal.go
//
// The engine's own methods carry one event through those parts: fetch.go, logends.go,
// dispatch.go, result.go, finish.go, commit.go and handover.go.
package engine
