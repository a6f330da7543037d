package fault

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestOnlyADenialThatGoesOnLasts(t *testing.T) {
	type outcome struct {
		second int
		err    error
	}
	denied, down := kerr.TopicAuthorizationFailed, kerr.BrokerNotAvailable
	for name, c := range map[string]struct {
		served   bool
		outcomes []outcome
		lasting  bool
	}{
		"once at the start":       {false, []outcome{{0, denied}}, false},
		"again at the start":      {false, []outcome{{0, denied}, {2, denied}}, true},
		"on a long idle topic":    {false, []outcome{{0, nil}, {600, denied}, {610, denied}}, false},
		"for twenty seconds":      {true, []outcome{{0, denied}, {10, denied}, {20, denied}}, true},
		"with a success between":  {true, []outcome{{0, denied}, {10, denied}, {11, nil}, {20, denied}}, false},
		"with a silence between":  {true, []outcome{{0, denied}, {60, denied}}, false},
		"after a broker was down": {true, []outcome{{0, down}, {10, down}, {20, down}, {21, denied}}, false},
	} {
		d, lasting := denials{served: c.served}, false
		for _, o := range c.outcomes {
			lasting = d.note(time.Unix(int64(o.second), 0), "fetch", o.err)
		}
		if lasting != c.lasting {
			t.Errorf("%s: lasting is %v, want %v", name, lasting, c.lasting)
		}
	}
}

func TestAPassingFaultDoesNotHideADenial(t *testing.T) {
	denied, passing := error(kerr.GroupAuthorizationFailed), error(kerr.UnknownTopicID)
	if !errors.Is(Graver(passing, denied), denied) || !errors.Is(Graver(denied, passing), denied) || Graver(nil, passing) == nil {
		t.Error("the graver error was not chosen")
	}
}
