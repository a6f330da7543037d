package ledger

import "github.com/sluice/sluice/commit"

// This file has what the hunt for a record that kills the process needs of a ledger.

// leastHuntLimit is the least metadata of which the completed set gives some up to the hunt.
const leastHuntLimit = 512

// SetHunt says what commits tell of the hunt from now on. It does not make the ledger Dirty,
// since no record repeats if that is lost.
func (l *Ledger[X]) SetHunt(h commit.Hunt) { l.commits.hunt = h }

// forHunt is the room that the completed set leaves to the hunt.
func (l *Ledger[X]) forHunt() int {
	limit := l.set.room.limit
	if !l.set.cfg.Hunts || limit < leastHuntLimit {
		return 0
	}
	return commit.HuntBytes + min(len(l.commits.hunt.Accused)*commit.AccusedBytes, limit/2)
}

// Reach returns an offset below which there are up to want records in memory, from the head at
// offset on, and how many those are. Of parked records it counts only that head.
func (l *Ledger[X]) Reach(offset int64, want int) (end int64, count int) {
	end, count = offset+1, 1
	for r := l.Oldest(); r != nil && count < want; r = r.Newer() {
		if r.Offset > offset {
			end, count = r.Offset+1, count+1
		}
	}
	for entry := range l.queue.Unsorted(end) {
		if count >= want {
			break
		}
		end, count = entry.Offset+1, count+1
	}
	return end, count
}

// SortedTo is the offset below which every record has been sorted into its lane.
func (l *Ledger[X]) SortedTo() int64 { return l.frontier() }
