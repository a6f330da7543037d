// Package ledger owns the records of one assignment, and what its commit says of them.
//
// A [Ledger] has the queue, the tracker of finished offsets, the table of parked lanes
// and the notes. They change together, so all are private, and each transition keeps
// them, the counts and the commit's version in step. The ledger decides nothing about
// calls and never calls the engine: a transition returns what happened. It is passive,
// and not safe for concurrent use. The ledgers of one member form a [Set].
//
// # A record's path
//
// A fetch is queued as it came. A record is sorted into its lane only when it is needed,
// so the lanes cover what runs or is blocked, not the whole buffer. From then on it is a
// [Record], whose state is a phase and what the commit has of its offset. state.go has the
// table of legal moves for both.
//
//	Queued ─▶ Taken ─▶ Batched ─▶ Running ─▶ Output ─▶ Joined ─▶ Finished
//	   ▲        │                    │
//	   └──── Waiting ◀───────────────┘          any ─▶ Dropped
//
//	in       Append, Jump, Rewind, Replay                    intake.go, rewind.go, refill.go
//	run      Take, Claim, Wait, Release, Begin, Returned     run.go
//	leave    Finish, Drop, Drain, Close                      leave.go
//	txn      Fit, Join, Withdraw, Last                       join.go
//	streak   Upcoming, Lend, TakeBack                        streak.go
//	parking  Relieve, Review, NextRead, Feed, DeleteBelow    relieve.go, park.go, reread.go
//	tenants  ParkTenants, Tenants                           tenant*.go, ration.go, catchup.go, stopped.go
//	commit   Plan, Stored, RequireCommit                     commit.go, notes.go, marks.go
//	views    Load, Head, Oldest, Parked, Troubled            views.go, lane.go, troubled.go, backlog.go
//
// # Claims
//
// Before a record starts, it is claimed: the completed set keeps room for its result. If
// there is none, the partition does not run ahead, though its lowest record always may.
// Offsets without a record join the record before them, so that gaps and transaction
// markers do not fragment the set.
//
// # Parking
//
// A parked lane is finished up to its head, in memory from there to its cursor, and only
// in the log from the cursor on. Its records are in the completed set from the start, and
// its entry in the commit says where it really goes on. Each of these rules keeps a record
// from being lost, and has a planted bug that breaks it:
//
//   - The lane's entry is consulted before the completed set.
//   - The entry stays until the lane is empty and sorting has passed the top of the inherited set.
//   - A read feeds a lane only if it began at or below the lane's cursor, and only with
//     records of the leader epochs that the polls saw.
//   - Under a key function, inherited entries count only after an audit against the log.
//
// # Tenants
//
// A parked tenant has one entry for all its keys, which says that its records from some offset up
// are unfinished. Its lanes finish out of order, so its records below that offset are ordinary
// holes. To catch up, each record that is read becomes a hole, and the entry moves past it. These
// further rules each have a planted bug too:
//
//   - The entry lies above every record of the tenant that is running, or that any owner has finished.
//   - The entry covers a barrier too.
//   - Catching up starts only once sorting has passed the entry, so that no record overtakes a hole.
//   - Only holes that fit are made. The record at the entry may always run without one.
//   - A parked lane of a parked tenant runs nothing from the tenant's entry up, and takes over the
//     records that this entry passes.
//
// A hole below a finished record of its tenant stays for as long as it fails. So each tenant has a ration of
// such holes, which ration.go explains.
//
// # Names
//
// Every lane is named by the stored hash, parked or not. A faster hash for the others would
// save a few nanoseconds a record, but the key is gone by the time that a lane is parked,
// and the key function may not run under the engine's lock.
package ledger
