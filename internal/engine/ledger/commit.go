package ledger

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
)

// Version counts the changes to what a ledger would commit.
type Version uint64

// commits is how far the group's stored commit is behind the ledger.
type commits struct {
	scope       commit.Scope
	leaderEpoch int32
	// Records start only once the stored version has reached the needed one.
	version, needed Version
	stored          Receipt
	hunt            commit.Hunt
}

// Commit is what to store for a partition.
type Commit struct {
	Offset   int64
	Epoch    int32
	Metadata string
	Receipt  Receipt
}

// Receipt stands for one Commit, and goes back to the ledger once the broker has accepted that.
type Receipt struct {
	version       Version
	offset        int64 // -1 if there is no commit
	metadataBytes int
	// cut says that the completed set was cut short for lack of room, at cutAt.
	cut   bool
	cutAt int64
}

// Stored takes the receipt of a commit that the broker has accepted.
func (l *Ledger[X]) Stored(r Receipt) { l.commits.stored = r }

// Committed is the stored commit's offset, or -1, and the size of its metadata.
func (l *Ledger[X]) Committed() (offset int64, metadataBytes int) {
	return l.commits.stored.offset, l.commits.stored.metadataBytes
}

// Version stands for all that has happened so far.
func (l *Ledger[X]) Version() Version { return l.commits.version }

// Dirty reports whether a commit would store anything new.
func (l *Ledger[X]) Dirty() bool { return l.commits.version != l.commits.stored.version }

// Has reports whether the stored commit is as new as v.
func (l *Ledger[X]) Has(v Version) bool { return l.commits.stored.version >= v }

// Kept reports whether the stored commit had room for all that was finished below end.
func (l *Ledger[X]) Kept(end int64) bool {
	return !l.commits.stored.cut || end <= l.commits.stored.cutAt
}

// AwaitsCommit reports whether nothing may start or be finished until a commit is stored.
func (l *Ledger[X]) AwaitsCommit() bool { return l.commits.stored.version < l.commits.needed }

// requireCommit lets nothing start until the present state is stored.
func (l *Ledger[X]) requireCommit() {
	l.commits.version++
	l.commits.needed = l.commits.version
}

// Plan returns what to commit now. The error is for a completed set that does not fit and may
// not be cut.
func (l *Ledger[X]) Plan(now time.Duration) (Commit, error) {
	room := &l.set.room
	retention, known := l.set.retention[l.name.Topic]
	parked, lowest := l.parked.Entries(retention.Compacted, known && !retention.Unanswered, func(lane *parking.Lane) (int64, bool) {
		if r := l.tenants.covered[lane]; r != nil {
			return r.Offset, r.owed()
		}
		for r := l.Head(lane.Name); r != nil && lane.Tenant == nil; r = r.Behind() {
			if r.State.parked != nil && r.owed() {
				return r.Offset, true
			}
		}
		return 0, false
	})
	s := l.offsets.SnapshotAt(lowest)
	m := commit.Metadata{Scope: l.commits.scope, Next: s.Next, Finished: s.Finished, FinishedEpoch: s.FinishedEpoch, Parked: parked, Hunt: l.commits.hunt}
	if m.Delay = l.toldDelay(); len(m.Finished) == 0 {
		m.FinishedEpoch = s.Epoch // a mirror keeps this one, and leaves the commit's own out
	} else if m.FinishedEpoch == commit.NoEpoch {
		m.FinishedEpoch = l.commits.leaderEpoch
	}
	// A noted record may have been compacted away. The head of a parked lane is in the set too, and so
	// are the records behind that, whose waits are kept.
	l.notes.eraseUnread(func(offset int64, n note) bool {
		return l.offsets.Has(offset) && !slices.ContainsFunc(parked.Lanes, func(lane commit.ParkedLane) bool {
			return lane.First == offset || lane.First < offset && n.owed(now)
		})
	})
	// Notes need version 2, which ends the run of a transactional member that reads only version 1.
	// So with transactions they are left out unless parking or RetryFor needs that version.
	if notes := l.notes.stored(now, s.Next, room.limit); !room.neverCut || len(parked.Lanes) > 0 || l.rules.RetryFor > 0 {
		m.Notes = l.withMarks(notes, s.Next, parked)
	}
	metadata, whole := m.Encode(room.limit)
	if !whole && room.neverCut {
		// An abort has reopened holes below parked records and gaps, which are no results.
		m.Finished = commit.Below(m.Finished, l.results.to)
		metadata, whole = m.Encode(room.limit)
	}
	if !whole && room.neverCut {
		return Commit{}, fmt.Errorf("the completed set of %s does not fit in %d bytes", l.name, room.limit)
	}
	receipt := Receipt{version: l.commits.version, offset: s.Next, metadataBytes: len(metadata), cut: !whole}
	if !whole {
		receipt.cutAt = endOfKept(s.Next, metadata)
	}
	return Commit{Offset: s.Next, Epoch: s.Epoch, Metadata: metadata, Receipt: receipt}, nil
}

// endOfKept finds the end of what a commit of offset next kept of its set.
func endOfKept(next int64, metadata string) int64 {
	if kept, err := commit.Decode(metadata); err == nil && len(kept.Finished) > 0 {
		return kept.Finished[len(kept.Finished)-1].End
	}
	return next
}
