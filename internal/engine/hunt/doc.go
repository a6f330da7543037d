// Package hunt finds a record that kills the process, and says when to put it aside.
//
// A death leaves no word, so all that the hunt knows is in each partition's commit, as a
// [commit.Hunt]. Every owner stores that it has the partition before its first call, and takes
// that back when it releases it. So the next owner knows whether the last one died:
//
//	death  the next owner
//	1      runs as usual, and forgets the death once its first calls have returned
//	2      runs the suspects in groups, and commits each group before it starts
//	3      runs the records of the fatal group alone, and commits each before it starts
//	4      runs the accused record alone again, at once
//	5      goes on without that record for far longer than any owner has lasted, then runs it alone
//	6      convicts it
//
// A call that returns acquits its record. A host that kills at any time is told from a record by
// the fifth step, which it does not let the process outlast. A build that dies on every record is
// told by the lack of successes: once more than three records in a row are accused, none is convicted.
//
// # Rounds
//
// Suspects run in rounds, of which a member has one at a time, and beside which nothing else starts:
//
//	free ─▶ gathering ─▶ storing ─▶ running ─▶ gathering ...
//	 ▲                      │
//	 └──────────────────────┘ if nobody has gathered
//
// A round does not wait long for a partition whose commits alone are refused, and a pause ends it.
//
// The caller asks [Partition.Verdict] about each record while the partition is [Partition.Awake],
// and passes a suspect that is refused to [Partition.Ask]. After every event it calls [Hunt.Step]
// while the hunt is [Hunt.Busy], and it calls [Hunt.Advance] at the time that it last returned.
//
// The package is passive, and not safe for concurrent use.
package hunt
