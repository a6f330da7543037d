package group

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestATopicAppearedLaterIfItWasMissingOrAnotherAtTheStart(t *testing.T) {
	id := [16]byte{1}
	m := NewMember(nil, Settings{Start: StartOffset{kind: fromEnd}})
	if m.appearedLater("unlisted", id) {
		t.Error("a topic counts as later although the member has not looked")
	}
	m.atStart = map[string]Topic{
		"same": {ID: id}, "replaced": {ID: [16]byte{2}},
		"missing": {Err: kerr.UnknownTopicOrPartition}, "denied": {Err: kerr.TopicAuthorizationFailed},
	}
	for name, want := range map[string]bool{"same": false, "denied": false, "replaced": true, "missing": true, "unlisted": true} {
		if got := m.appearedLater(name, id); got != want {
			t.Errorf("the %s topic appeared later: %v, want %v", name, got, want)
		}
	}
}
