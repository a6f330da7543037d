package commit_test

import (
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/commit"
)

func drawHunt(t *rapid.T, next int64) commit.Hunt {
	offsets := rapid.Int64Range(next, next+1<<34)
	some := func(label string) commit.Range {
		if width := rapid.Int64Range(0, commit.MaxWidth).Draw(t, label); width > 0 {
			start := offsets.Draw(t, "start")
			return commit.Range{Start: start, End: start + width}
		}
		return commit.Range{}
	}
	h := commit.Hunt{
		Owned: rapid.Bool().Draw(t, "owned"), Deaths: rapid.IntRange(1, commit.MaxDeaths).Draw(t, "deaths"),
		Since: rapid.Int64Range(0, 1<<34).Draw(t, "since"), Lived: rapid.Int64Range(0, commit.MaxLived).Draw(t, "lived"),
		InARow:  rapid.IntRange(0, commit.MaxInARow).Draw(t, "in a row"),
		Running: some("running"), Alone: rapid.Bool().Draw(t, "alone"), Fatal: some("fatal"),
	}
	for range rapid.IntRange(0, 4).Draw(t, "accused") {
		h.Accused = append(h.Accused, commit.Accused{Offset: offsets.Draw(t, "offset"), Strikes: rapid.IntRange(1, commit.Convicted).Draw(t, "strikes")})
	}
	return h
}

func TestAHuntSurvivesTheRoundTripInTheRoomKeptForIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := commit.Metadata{Next: rapid.Int64Range(0, 1<<55).Draw(t, "next")}
		m.Finished = []commit.Range{{Start: m.Next + 1, End: m.Next + 5}}
		plain, _ := m.Encode(4096)
		m.Hunt = drawHunt(t, m.Next)
		for range 50 { // other notes give way
			m.Notes = append(m.Notes, commit.Note{Offset: m.Next, Attempts: 1, Since: 1 << 30})
		}
		text, whole := m.Encode(len(plain) + commit.HuntBytes + max(0, len(m.Hunt.Accused)-1)*commit.AccusedBytes)
		got, err := commit.Decode(text)
		if err != nil || !whole || !reflect.DeepEqual(got.Hunt, m.Hunt) || !reflect.DeepEqual(got.Finished, m.Finished) {
			t.Fatalf("%+v came back as %+v, whole %t, error %v", m.Hunt, got, whole, err)
		}
		for _, n := range got.Notes {
			if n != m.Notes[0] {
				t.Fatalf("a note came back as %+v", n)
			}
		}
	})
}

// Stored strings must keep opening.
func TestTheStoredFormsOfAHunt(t *testing.T) {
	for stored, h := range map[string]commit.Hunt{
		"~slAenqkg4AAAAAAAAAAAAAAAAAAAAAAOiHAAA": {Owned: true},
		"~slAkLLj0oAAAAAAAAAAAAAAAAAAAAAAOiHAAAAAAQAAIDiz6oGzYOAgAEDAIDiz6oGgYCAoAEAAIDiz6oGiYCAwAEDAIDiz6oGgYCA4AE": {
			Owned: true, Deaths: 2, Since: 1_700_000_000, Lived: 7, InARow: 1, Alone: true,
			Running: commit.Range{Start: 1003, End: 1004}, Fatal: commit.Range{Start: 1000, End: 1009}, Accused: []commit.Accused{{Offset: 1003, Strikes: 1}},
		},
	} {
		if text, _ := (commit.Metadata{Next: 1000, Hunt: h}).Encode(4096); text != stored {
			t.Errorf("%+v is written as %s", h, text)
		}
		if m, err := commit.Decode(stored); err != nil || !reflect.DeepEqual(m.Hunt, h) || m.Next != 1000 || len(m.Notes) > 0 {
			t.Errorf("%s is read as %+v, with error %v", stored, m, err)
		}
	}
}
