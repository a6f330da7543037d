package commit_test

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/commit"
)

func drawParked(t *rapid.T) commit.Metadata {
	m := drawMetadata(t)
	offset := rapid.Int64Range(m.Next, m.Next+1<<34)
	for _, lane := range rapid.SliceOfNDistinct(rapid.Uint64(), 0, 8*min(1, len(m.Finished)), rapid.ID).Draw(t, "lanes") {
		m.Parked.Lanes = append(m.Parked.Lanes, commit.ParkedLane{Lane: lane, First: offset.Draw(t, "first"), Count: rapid.Int64Range(0, 1<<27).Draw(t, "count")})
	}
	for _, tenant := range rapid.SliceOfNDistinct(rapid.Uint64Range(1, 1<<48-1), 0, 3*min(1, len(m.Finished)), rapid.ID).Draw(t, "tenants") {
		m.Parked.Tenancy = commit.TenantsByHeader("tenant")
		m.Parked.Lanes = append(m.Parked.Lanes, commit.ParkedLane{
			Lane: tenant, First: offset.Draw(t, "first"), Count: rapid.Int64Range(0, 1<<27).Draw(t, "count"), Tenant: true, Since: rapid.Int64Range(0, 1<<33).Draw(t, "since"),
		})
	}
	if len(m.Parked.Lanes) > 0 && rapid.Bool().Draw(t, "key function") {
		m.Parked.KeyFunc, m.Parked.Sum = true, rapid.Uint64().Draw(t, "sum")
	}
	for range rapid.IntRange(0, 5).Draw(t, "notes") {
		seconds := rapid.Int64Range(1<<29, 1<<33) // earlier times stand for marks and hunts
		n := commit.Note{
			Offset: offset.Draw(t, "offset"), Attempts: rapid.IntRange(0, 1000).Draw(t, "attempts"),
			Since: seconds.Draw(t, "since"), Until: seconds.Draw(t, "until"),
		}
		if rapid.Bool().Draw(t, "no wait") {
			n.Until, n.Span = 0, rapid.Int64Range(0, commit.MaxSpan).Draw(t, "span")
		}
		m.Notes = append(m.Notes, n)
	}
	return m
}

func TestParkedLanesAndNotesSurviveTheRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawParked(t)
		text, whole := m.Encode(4096)
		if got, err := commit.Decode(text); !whole || err != nil || !reflect.DeepEqual(got, m) {
			t.Fatalf("%q, whole %t, gives %+v, %v; want %+v", text, whole, got, err, m)
		}
		if plain := strings.HasPrefix(text, "~slA") && text[4] >= 'Q' && text[4] <= 'f'; plain != (len(m.Parked.Lanes)+len(m.Notes) == 0) {
			t.Fatalf("%q is version 1: %t", text, plain)
		}
	})
}

func TestNotesGoFirstThenTheTopOfTheSetAndALaneOnlyWithAllOfIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawParked(t)
		full, _ := m.Encode(4096)
		limit := rapid.IntRange(52, max(52, len(full))).Draw(t, "limit")
		text, whole := m.Encode(limit)
		got, err := commit.Decode(text)
		if err != nil || len(text) > limit {
			t.Fatalf("%q within %d bytes: %v", text, limit, err)
		}
		top := m.Next
		if len(got.Finished) > 0 {
			top = got.Finished[len(got.Finished)-1].End
		}
		switch {
		case !slices.Equal(got.Finished, commit.Below(m.Finished, top)), whole != slices.Equal(got.Finished, m.Finished):
			t.Fatalf("the set %v comes back as %v, whole %t", m.Finished, got.Finished, whole)
		case len(got.Finished) > 0 && !reflect.DeepEqual(got.Parked, m.Parked):
			t.Fatalf("a set is written with the lanes %+v, want %+v", got.Parked, m.Parked)
		case !whole && len(got.Notes) > 0, !slices.Equal(got.Notes, m.Notes[:len(got.Notes)]):
			t.Fatalf("the notes are %v of %v, and the set is whole: %t", got.Notes, m.Notes, whole)
		}
	})
}

func TestWhatIsAdmittedBesideTheMostLanesFits(t *testing.T) {
	const next, limit = 1 << 60, 4096
	lanes := commit.NoTenants.MaxParked(limit)
	if lanes < 128 || commit.NoTenants.MaxParked(limit-limit/16) < 128 {
		t.Fatalf("%d lanes can be parked, want 128 also with transactions", lanes)
	}
	tracker := commit.NewTracker(commit.Snapshot{Next: next})
	base := int64(next + 1<<34)
	tracker.Fetched(base+1<<20, math.MaxInt32)
	tracker.Cover(ranges(next, base), limit)
	offset := base + 1
	for ; tracker.Claim(one(offset), limit-commit.NoTenants.ParkedBytes(lanes)); offset += 2 {
		tracker.Finish(one(offset))
	}
	s := tracker.SnapshotAt(next)
	m := commit.Metadata{Next: s.Next, Finished: s.Finished, FinishedEpoch: s.FinishedEpoch, Parked: commit.Parked{KeyFunc: true}}
	for lane := range uint64(lanes) {
		m.Parked.Lanes = append(m.Parked.Lanes, commit.ParkedLane{Lane: lane, First: base, Count: math.MaxInt64})
	}
	if _, whole := m.Encode(limit); !whole || lanes != 141 || offset-base < 4900 {
		t.Errorf("%d lanes and %d offsets fit whole: %t", lanes, offset-base, whole)
	}
}

func TestCoverTakesAllRecordsOrNone(t *testing.T) {
	tracker := commit.NewTracker(commit.Snapshot{})
	tracker.Fetched(10_000, 0)
	tracker.Claim(one(3), 4096)
	scattered := ranges(3, 4, 1000, 1001, 3000, 3001, 9000, 9001)
	if tracker.Cover(scattered, 55) || len(tracker.SnapshotAt(math.MaxInt64).Finished) > 0 {
		t.Fatalf("what does not fit leaves %v", tracker.SnapshotAt(math.MaxInt64).Finished)
	}
	if !tracker.Cover(scattered, 4096) || !slices.Equal(tracker.SnapshotAt(math.MaxInt64).Finished, scattered) {
		t.Fatalf("what fits leaves %v", tracker.SnapshotAt(math.MaxInt64).Finished)
	}
}

func TestNonsenseInVersionTwoIsRefused(t *testing.T) {
	lane := func(raw []byte, first uint64) []byte {
		return append(append(raw, 1, 2, 3, 4, 5, 6, 7, 8), byte(first), 1)
	}
	oneLane := func(flags byte) []byte { return lane(fields(flags, 5, 0, 9, 1), 0) }
	if _, err := commit.Decode(seal(2, append(oneLane(0), 0))); err != nil {
		t.Fatalf("the sound case: %v", err)
	}
	for name, checked := range map[string][]byte{
		"no leading run":                fields(0, 5, 0),
		"leading run past the maximum":  fields(0, 5, 0, math.MaxInt64, 0, 0),
		"fewer lanes than it says":      fields(0, 5, 0, 9, 30_000),
		"one lane twice":                append(lane(lane(fields(0, 5, 0, 9, 2), 0), 1), 0),
		"no sum":                        append(oneLane(0x10), 0),
		"a sum without lanes":           append(fields(0x10, 5, 0, 9, 0), make([]byte, 9)...),
		"no number of notes":            oneLane(0),
		"half a note":                   append(oneLane(0), 1, 0, 0),
		"a run that touches the leader": append(oneLane(0), 0, 0, 1),
		"reserved flag":                 append(oneLane(0x20), 0),
	} {
		t.Run(name, func(t *testing.T) { wantDamaged(t, seal(2, checked)) })
	}
}

// These are stored in clusters, or follow from what is.
func TestTheHashOfAnOffsetNeverChanges(t *testing.T) {
	if got := [2]uint64{commit.OffsetHash(0), commit.OffsetHash(1000)}; got != [2]uint64{0x5692161d100b05e5, 0x7139bb2427627383} {
		t.Errorf("got %#x", got)
	}
}
