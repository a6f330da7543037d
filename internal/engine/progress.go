package engine

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/parking"
)

// progress is what a partition would commit now, and what the group has stored.
//
// A record passes through it in two steps. A claim, before the record starts,
// keeps room for it in the completed set. Its result is then put in the commit.
// Nothing else may touch a record's offsets in the tracker.
//
// The records of a parked lane are in the set from the start, and need no room of
// their own. For them it is the lane's entry that says which results are in.
type progress struct {
	offsets *commit.Tracker
	parked  parking.Table
	notes   notebook
	scope   commit.Scope
	room    *metadataRoom
	// marksFor is the RetryFor that marks serve, or 0 if commits have none.
	marksFor time.Duration
	// full: the completed set has no room for the oldest runnable record.
	full bool
	// undone: results were taken out of the set, so those that wait may not fit it again.
	undone bool
	// With transactions, results lie below resultsTo, and those that no abort can
	// undo below lastingTo. Only that part of the set can never be cut.
	resultsTo, lastingTo int64

	// version counts changes to what would be committed. Records start only once
	// the stored version has reached the needed one.
	version, needed uint64
	stored          storedCommit
	err             error // of the last commit
	// refusedAlone lasts from an ErrRefusedAlone to the next accepted commit. A retry
	// may hold no other partition to compare with.
	refusedAlone bool
	// leaderEpoch is Assignment.LeaderEpoch.
	leaderEpoch int32
}

// storedCommit is the last commit that the broker accepted.
type storedCommit struct {
	version       uint64
	offset        int64 // -1 if there is none
	metadataBytes int
	cut           cut
}

// cut says where a commit's completed set was cut short for lack of room. The zero
// value is for one that is whole.
type cut struct {
	made bool
	at   int64
}

// cutOf finds the end of what a commit of offset next kept of its set.
func cutOf(next int64, metadata string) cut {
	if kept, err := commit.Decode(metadata); err == nil && len(kept.Finished) > 0 {
		next = kept.Finished[len(kept.Finished)-1].End
	}
	return cut{true, next}
}

// spares reports whether the commit kept all that was finished below end.
func (c cut) spares(end int64) bool { return !c.made || end <= c.at }

func (pr *progress) dirty() bool { return pr.version != pr.stored.version }

func (pr *progress) allowsStart() bool { return !pr.full && pr.stored.version >= pr.needed }

// requireCommit lets nothing start until the present state is stored.
func (pr *progress) requireCommit() {
	pr.version++
	pr.needed = pr.version
}

// limit is the room for the completed set, beside the parked lanes and some marks.
func (pr *progress) limit() int { return pr.limitBeside(pr.parked.Len()) }

func (pr *progress) limitBeside(lanes int) int {
	limit := pr.room.forWork() - commit.ParkedBytes(lanes)
	if pr.marksFor > 0 {
		limit -= pr.room.limit / markShare
	}
	return limit
}

// claim keeps room for n, and reports whether there was any. After an abort, results
// that wait to join again may fit only together with a record that has had room before,
// so that gets it again. Its result is checked when it joins.
func (pr *progress) claim(n *node) bool {
	limit := pr.limit()
	pr.undone = pr.undone && n.State.p.held.counts[WaitOutput] > 0
	if pr.undone && n.State.startedAt > 0 {
		limit = math.MaxInt32
	}
	n.State.claimed = n.State.parked != nil || pr.offsets.Claim(offsetsOf(n), limit)
	return n.State.claimed
}

// unclaim gives n's room back. Its result is not in the commit.
func (pr *progress) unclaim(n *node) {
	if n.State.claimed && n.State.parked == nil {
		pr.offsets.Unclaim(offsetsOf(n))
	}
	n.State.claimed = false
}

// finish puts the result of a claimed record in the commit.
func (pr *progress) finish(n *node) {
	if l := n.State.parked; l == nil {
		pr.offsets.Finish(offsetsOf(n))
	} else if !n.State.inCommit {
		l.Forget(n.Offset)
	}
	n.State.inCommit = true
	pr.version++
}

// unfinish takes a result out of the commit, and keeps its room.
func (pr *progress) unfinish(n *node) {
	if !n.State.claimed {
		return // it is disowned
	}
	if l := n.State.parked; l == nil {
		pr.offsets.Unfinish(offsetsOf(n))
	} else {
		l.Add(n.Offset)
	}
	n.State.inCommit, pr.undone = false, true
	pr.version++
}

// fitsWith reports whether the commit can be written with n's result, which is in
// the completed set.
func (pr *progress) fitsWith(n *node) bool {
	if n.State.parked != nil { // it adds nothing to the set
		return n.Offset < max(pr.resultsTo, pr.offsets.Next()) || pr.offsets.Fits(pr.room.limit-commit.ParkedBytes(pr.parked.Len()))
	}
	return pr.offsets.Fits(pr.limit())
}

// finishIfFits is finish for a completed set that may not be cut. The claim
// counted on results that an abort may since have taken out.
func (pr *progress) finishIfFits(n *node) bool {
	var fits bool
	if n.State.parked != nil {
		fits = pr.fitsWith(n)
	} else {
		fits = pr.offsets.FinishWithin(offsetsOf(n), pr.limit())
	}
	if fits {
		pr.finish(n)
	}
	return fits
}

// drop notes that n leaves memory. If it is unfinished, it must hold the commit
// back: a hole in the set does that, or else its parked lane's cursor.
func (pr *progress) drop(n *node) {
	if l := n.State.parked; l != nil && !n.State.inCommit {
		l.Reopen(n.Offset)
	}
}

// disown comes before a record is dropped whose offset is no longer its own.
func (pr *progress) disown(n *node) {
	if l := n.State.parked; l != nil && !n.State.inCommit {
		l.Forget(n.Offset)
	}
	n.State.claimed, n.State.inCommit = false, true // so that neither unclaim nor drop acts on it
}

// finishUnclaimed puts offsets that need no call in the completed set, if that has room.
func (pr *progress) finishUnclaimed(r commit.Range) bool {
	if !pr.offsets.Claim(r, pr.limit()) {
		return false
	}
	pr.offsets.Finish(r)
	return true
}

// parkedLaneOf returns the parked lane that an unsorted entry belongs to, or nil.
func (pr *progress) parkedLaneOf(entry *Entry) *parking.Lane {
	if pr.parked.Len() == 0 || entry.Barrier || entry.Record.Control || entry.Record.Kafka == nil {
		return nil
	}
	return pr.parked.Overrules(entry.Lane, entry.Offset)
}

// cover puts a record of a parked lane in the completed set, if that has room.
func (pr *progress) cover(l *parking.Lane, entry *Entry) bool {
	if !entry.Record.inSet {
		if !pr.finishUnclaimed(commit.Range{Start: entry.Offset, End: entry.Record.end}) {
			return false
		}
		l.Add(entry.Offset)
	}
	pr.version++
	return true
}

// coverLanes puts the records of lanes that are about to be parked in the
// completed set, if that has room for them and for the lanes' entries.
func (pr *progress) coverLanes(records []commit.Range, lanes int) bool {
	if !pr.offsets.Cover(records, pr.limitBeside(pr.parked.Len()+lanes)) {
		return false
	}
	pr.version++
	return true
}

// plan returns what to commit for p, whose progress this is. The error is for a
// completed set that does not fit and may not be cut.
func (pr *progress) plan(now time.Duration, p *partition) (Commit, error) {
	parked, lowest := pr.parked.Entries(func(l *parking.Lane) (int64, bool) {
		for n := p.lane(l.Name).Head; n != nil; n = n.Behind() {
			if n.State.parked != nil && !n.State.inCommit {
				return n.Offset, true
			}
		}
		return 0, false
	})
	s := pr.offsets.SnapshotAt(lowest)
	m := commit.Metadata{Scope: pr.scope, Next: s.Next, Finished: s.Finished, FinishedEpoch: s.FinishedEpoch, Parked: parked}
	if len(m.Finished) == 0 {
		m.FinishedEpoch = s.Epoch // a mirror keeps this one, and leaves the commit's own out
	} else if m.FinishedEpoch == commit.NoEpoch {
		m.FinishedEpoch = pr.leaderEpoch
	}
	// A noted record may have been compacted away. The head of a parked lane is in the set too.
	pr.notes.eraseUnread(func(offset int64) bool {
		return pr.offsets.Has(offset) && !slices.ContainsFunc(parked.Lanes, func(l commit.ParkedLane) bool { return l.First == offset })
	})
	// Notes need version 2, which ends the run of a transactional member that reads only version 1.
	if notes := pr.notes.stored(now, s.Next, pr.room.limit); !pr.room.neverCut || len(parked.Lanes) > 0 {
		m.Notes = pr.withMarks(p, notes, s.Next, parked)
	}
	metadata, whole := m.Encode(pr.room.limit)
	if !whole && pr.room.neverCut {
		// An abort has reopened holes below parked records and gaps, which are no results.
		m.Finished = commit.Below(m.Finished, pr.resultsTo)
		metadata, whole = m.Encode(pr.room.limit)
	}
	if !whole && pr.room.neverCut {
		return Commit{}, fmt.Errorf("the completed set of %s does not fit in %d bytes", p.TopicPartition, pr.room.limit)
	}
	var short cut
	if !whole {
		short = cutOf(s.Next, metadata)
	}
	return Commit{
		TopicPartition: p.TopicPartition, TopicID: pr.scope.TopicID,
		Offset: s.Next, Epoch: s.Epoch, Metadata: metadata,
		p: p, version: pr.version, cut: short,
	}, nil
}

// answered takes the outcome of a commit.
func (pr *progress) answered(c *Commit) {
	pr.refusedAlone = c.Err != nil && (pr.refusedAlone || errors.Is(c.Err, ErrRefusedAlone))
	if pr.err = c.Err; c.Err == nil {
		pr.stored = storedCommit{c.version, c.Offset, len(c.Metadata), c.cut}
	}
}

// metadataRoom is how many bytes of metadata one partition's commit may have.
type metadataRoom struct {
	limit int
	// neverCut: a transaction's completed set must be written whole.
	neverCut bool
}

// forWork is the size that work is admitted against. A set that is never cut
// keeps some room for the holes that an abort reopens.
func (r *metadataRoom) forWork() int {
	if r.neverCut {
		return r.limit - r.limit/16
	}
	return r.limit
}

// refused lowers the limit below a size that the broker would not take, and
// reports whether that changed it.
func (r *metadataRoom) refused(size int) bool {
	before := r.limit
	r.limit = min(r.limit, size*3/4)
	return r.limit < before
}
