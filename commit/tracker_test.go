package commit_test

import (
	"math"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/sluice/sluice/commit"
)

// ranges takes pairs of a start and an end.
func ranges(bounds ...int64) (list []commit.Range) {
	for i := 0; i < len(bounds); i += 2 {
		list = append(list, commit.Range{Start: bounds[i], End: bounds[i+1]})
	}
	return list
}

func one(offset int64) commit.Range { return commit.Range{Start: offset, End: offset + 1} }

func wantSnapshot(t *testing.T, tracker *commit.Tracker, want commit.Snapshot) {
	t.Helper()
	if got := tracker.SnapshotAt(math.MaxInt64); !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func inheritor() (*commit.Tracker, commit.Snapshot) {
	from := commit.Snapshot{Next: 10, Epoch: 2, Finished: ranges(11, 13, 15, 20), FinishedEpoch: 3}
	return commit.NewTracker(from), from
}

func TestOnlyTheHolesOfAnInheritedSetRun(t *testing.T) {
	tracker, _ := inheritor()
	var holes []int64
	for offset := int64(10); offset < 22; offset++ {
		if !tracker.Fetched(offset, 3) {
			holes = append(holes, offset)
		}
	}
	if want := []int64{10, 13, 14, 20, 21}; !reflect.DeepEqual(holes, want) {
		t.Fatalf("the holes are %v, want %v", holes, want)
	}
}

func TestInheritedOffsetsAreCarriedAndCommittedOnlyOnceFetched(t *testing.T) {
	tracker, from := inheritor()
	wantSnapshot(t, tracker, from)

	tracker.Fetched(10, 2)
	tracker.Finish(one(10))
	wantSnapshot(t, tracker, commit.Snapshot{Next: 11, Epoch: 2, Finished: from.Finished, FinishedEpoch: 3})

	tracker.Fetched(11, 2)
	tracker.Fetched(12, 3)
	wantSnapshot(t, tracker, commit.Snapshot{Next: 13, Epoch: 3, Finished: ranges(15, 20), FinishedEpoch: 3})
}

func TestANewerRecordUnderTheInheritedSetVoidsTheRestOfIt(t *testing.T) {
	tracker, _ := inheritor()
	tracker.Fetched(10, 2)
	tracker.Fetched(11, 2)
	if tracker.Diverges(12, 3) || !tracker.Diverges(12, 4) {
		t.Fatal("want only an epoch after the set's to diverge")
	}
	tracker.Rewind(12)
	if tracker.Fetched(12, 4) || tracker.Diverges(13, 4) {
		t.Fatal("the old set still counts")
	}
	wantSnapshot(t, tracker, commit.Snapshot{Next: 10, Epoch: 2, Finished: ranges(11, 12), FinishedEpoch: 2})
}

func TestANewLeaderAboveTheInheritedSetIsNoDivergence(t *testing.T) {
	tracker, _ := inheritor()
	for offset := int64(10); offset < 20; offset++ {
		tracker.Fetched(offset, 3)
	}
	if tracker.Diverges(20, 9) {
		t.Fatal("the first offset after the set diverges")
	}
}

func TestCommitCarriesTheEpochOfTheRecordBeforeIt(t *testing.T) {
	tracker := commit.NewTracker(commit.Snapshot{Epoch: commit.NoEpoch})
	epochs := []int32{0, 0, 4, 5, 5}
	for offset, epoch := range epochs {
		tracker.Fetched(int64(offset), epoch)
	}
	for offset, epoch := range epochs {
		tracker.Finish(one(int64(offset)))
		wantSnapshot(t, tracker, commit.Snapshot{Next: int64(offset) + 1, Epoch: epoch, FinishedEpoch: commit.NoEpoch})
	}
}

// Without an epoch the next owner could not tell that the log was cut below the commit.
func TestCommitKeepsAnEpochWhereTheRecordBeforeItIsUnknown(t *testing.T) {
	t.Run("in a gap between two epochs", func(t *testing.T) {
		tracker := commit.NewTracker(commit.Snapshot{Next: 5, Epoch: 1})
		tracker.Fetched(8, 2)
		tracker.Finish(commit.Range{Start: 5, End: 8})
		wantSnapshot(t, tracker, commit.Snapshot{Next: 8, Epoch: 2, FinishedEpoch: commit.NoEpoch})
	})
	t.Run("after a rewind below the commit", func(t *testing.T) {
		tracker := commit.NewTracker(commit.Snapshot{Next: 5, Epoch: 1})
		tracker.Rewind(3)
		tracker.Fetched(3, 2)
		wantSnapshot(t, tracker, commit.Snapshot{Next: 3, Epoch: 2, FinishedEpoch: commit.NoEpoch})
	})
}

// admit finishes the ranges that next yields until one is refused, and returns
// how many were taken and where they end. They must be stored whole.
func admit(t *testing.T, next func(after int64) commit.Range) (count int, span int64) {
	t.Helper()
	const start, epoch, limit = 1 << 60, 1 << 30, 4096 - commit.HuntBytes
	tracker := commit.NewTracker(commit.Snapshot{Next: start})
	end := int64(start)
	for r := next(end); tracker.Claim(r, limit); r = next(end) {
		tracker.Fetched(r.End-1, epoch)
		tracker.Finish(r)
		if count, end = count+1, r.End; count > 8*limit {
			t.Fatal("Claim never refuses")
		}
	}
	s := tracker.SnapshotAt(math.MaxInt64)
	if _, whole := (commit.Metadata{Next: s.Next, Finished: s.Finished, FinishedEpoch: s.FinishedEpoch}).Encode(limit); !whole {
		t.Fatal("what was admitted does not fit")
	}
	return count, end - start
}

func TestTheStatedCapacityHolds(t *testing.T) {
	t.Run("every other offset", func(t *testing.T) {
		if _, span := admit(t, func(after int64) commit.Range { return one(after + 1) }); span != 23_656 {
			t.Fatalf("%d offsets fit, want 23,656", span)
		}
	})
	t.Run("random offsets", func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		if _, span := admit(t, func(after int64) commit.Range { return one(after + random.Int64N(4) + 1) }); span < 23_652 {
			t.Fatalf("%d offsets fit, want about 23,656", span)
		}
	})
	for between, want := range map[int64]int{127: 1478, 16_383: 985, 2_097_151: 739, 268_435_455: 591} {
		holes, _ := admit(t, func(after int64) commit.Range { return commit.Range{Start: after + 1, End: after + 1 + between} })
		if holes != want {
			t.Errorf("%d holes fit with %d finished offsets between them, want %d", holes, between, want)
		}
	}
}

func TestARecordFromAnotherEpochDoesNotMatchTheOneThatWasRead(t *testing.T) {
	tracker := commit.NewTracker(commit.Snapshot{Next: 10, Epoch: 2})
	tracker.Fetched(10, 3)
	for epoch, want := range map[int32]bool{2: false, 3: true, 4: false} {
		if got := tracker.Matches(10, epoch); got != want {
			t.Errorf("offset 10 was read in epoch 3; in epoch %d it matches: %t", epoch, got)
		}
	}
}

func TestAnOpenClaimTakesTheRoomOfOneNumber(t *testing.T) {
	for length, want := range map[int64]int{1: 3030, 100: 3030, 1000: 1514} {
		tracker, count := commit.NewTracker(commit.Snapshot{Finished: ranges(1, 100_000)}), 0
		for at := int64(100_000); tracker.Claim(commit.Range{Start: at, End: at + length}, 4096); at += length {
			count++
		}
		if count < want-2 || count > want+2 {
			t.Errorf("%d claims of %d offsets fit far above a hole, want about %d", count, length, want)
		}
	}
}

func TestAFullSetLetsARecordAtTheEdgeOfAHoleRetry(t *testing.T) {
	tracker := commit.NewTracker(commit.Snapshot{})
	const exactly = 3 + (36+1515*2)*4/3 // the room of 1,515 holes
	for at := int64(100); at <= 1515*100; at += 100 {
		tracker.Claim(one(at), 4096)
		tracker.Finish(one(at))
	}
	if tracker.Claim(one(150), exactly) || !tracker.Claim(one(101), exactly) {
		t.Error("want room only for the offset that splits no hole")
	}
}

func TestAGapUnderTheInheritedSetMakesNoRoom(t *testing.T) {
	tracker := commit.NewTracker(commit.Snapshot{Finished: ranges(1, 10, 11, 100_000)})
	if !tracker.Claim(commit.Range{Start: 2, End: 5}, 0) || !tracker.Has(3) {
		t.Error("a gap that is finished already needs room")
	}
	tracker.Claim(commit.Range{Start: 10, End: 90_000}, 4096)
	if tracker.ClaimEach(commit.Range{Start: 100_000, End: 104_000}, 4096) {
		t.Error("4,000 claims fit")
	}
}

func TestAGapUnderTheInheritedSetMakesNoRoomAfterARewindAboveIt(t *testing.T) {
	tracker := commit.NewTracker(commit.Snapshot{Finished: ranges(1, 10, 11, 100_000)})
	tracker.Fetched(100_005, 0)
	tracker.Rewind(100_000)
	tracker.Claim(commit.Range{Start: 10, End: 90_000}, 4096)
	if tracker.ClaimEach(commit.Range{Start: 100_000, End: 104_000}, 4096) {
		t.Error("4,000 claims fit")
	}
}
