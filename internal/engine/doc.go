// Package engine makes every decision of a consumer: which record runs, what is
// fetched, what is committed and when a partition is released. It joins the
// packages ordering, commit and rebalance.
//
// The engine is passive. It has no goroutine, lock, clock or I/O, and is not
// safe for concurrent use, so a simulation can drive it as the real consumer
// does. Times are durations since an origin that the caller picks, and never go
// back. The caller has five duties, and after each call it reads
// [Engine.Signals] to learn which of them need attention:
//
//	poll:   Flow, then Fetched for what the poll returned
//	work:   while Runnable: Start, the handler, Return; cancel what TakeCancels lists
//	send:   TakeSends, then Acked or Refused, then Forget
//	commit: at CommitAt: PlanCommit, the request, Committed; one at a time
//	clock:  Advance, at the time that it last returned
//
// Activate, Revoke and Lose follow the group. No fetch from before an Activate
// may be passed to Fetched after it.
package engine
