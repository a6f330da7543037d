package commit_test

import (
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/commit"
)

func TestADelayIsStoredInWholeSecondsAndTakesNothingElsesRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := commit.Metadata{Next: rapid.Int64Range(0, 1<<55).Draw(t, "next")}
		for i := range rapid.Int64Range(0, 3).Draw(t, "failing records") {
			m.Finished = append(m.Finished, commit.Range{Start: m.Next + 10*i + 1, End: m.Next + 10*i + 5})
			m.Notes = append(m.Notes, commit.Note{Offset: m.Next + 10*i, Attempts: 1, Since: 1 << 30})
		}
		without, _ := m.Encode(4096)
		m.Delay = time.Duration(rapid.Int64Range(1, int64(commit.MaxDelay)).Draw(t, "delay"))
		if tight, _ := m.Encode(len(without)); tight != without {
			t.Fatalf("with no room to spare it is %q, want %q", tight, without)
		}
		text, _ := m.Encode(4096)
		got, err := commit.Decode(text)
		if err != nil || got.Delay < m.Delay || got.Delay >= m.Delay+time.Second || !reflect.DeepEqual(got.Notes, m.Notes) || !reflect.DeepEqual(got.Finished, m.Finished) {
			t.Fatalf("%+v came back as %+v, error %v", m, got, err)
		}
	})
}

func TestAStoredDelayKeepsOpening(t *testing.T) {
	m, err := commit.Decode("~slAkcIcm0AAAAAAAAAAAAAAAAAAAAAAOgHAAAAAQAAgICAgCDYhICAAg")
	if err != nil || m.Next != 1000 || m.Delay != 10*time.Minute || len(m.Notes) > 0 {
		t.Errorf("got %+v, error %v", m, err)
	}
}
