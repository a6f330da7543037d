package commit_test

import (
	"testing"

	"github.com/sluice/sluice/commit"
)

// A new group starts with the epoch of the present leader, which may never write a record.
func TestASetNamesTheEpochOfItsLastRecordAndNotALaterLeaders(t *testing.T) {
	tracker := commit.NewTracker(commit.Snapshot{Epoch: 5, FinishedEpoch: commit.NoEpoch})
	tracker.Fetched(0, 3)
	tracker.Fetched(1, 3)
	tracker.Claim(one(1), 4096)
	tracker.Finish(one(1))
	wantSnapshot(t, tracker, commit.Snapshot{Epoch: 5, Finished: ranges(1, 2), FinishedEpoch: 3})
}
