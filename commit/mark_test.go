package commit_test

import (
	"testing"

	"github.com/sluice/sluice/commit"
)

// Releases that know no marks read this string as one note, with a wait that ended in 1970.
func TestAMarkIsStoredAsANoteWhoseWaitIsLongOver(t *testing.T) {
	const stored = "~slAk2vjfkAAAAAAAAAAAAAAAAAAAAAAOgHAAAAAQAMgOLPqgbvLg"
	mark := commit.Note{Offset: 1000, Attempts: 12, Since: 1_700_000_000, Span: 5999}
	if text, _ := (commit.Metadata{Next: 1000, Notes: []commit.Note{mark}}).Encode(4096); text != stored {
		t.Errorf("the mark is stored as %q", text)
	}
	if m, err := commit.Decode(stored); err != nil || len(m.Notes) != 1 || m.Notes[0] != mark {
		t.Errorf("the notes are %v, and the error is %v", m.Notes, err)
	}
}
