package mail_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine/mail"
)

func TestOnlyAnEarlierAdvanceWakesTheClock(t *testing.T) {
	box := mail.NewBox()
	box.Advanced(time.Second)
	if box.AdvanceBy(time.Second); box.TakeSignals() != 0 {
		t.Error("the clock is woken for the time that it has")
	}
	if box.AdvanceBy(time.Second - 1); box.TakeSignals() != mail.SignalAdvance || box.TakeSignals() != 0 {
		t.Error("want one signal for an earlier time")
	}
}

func TestAFloodOfNoticesAboutRecordsIsCutShortAndHidesNoOther(t *testing.T) {
	box := mail.NewBox()
	for range 100_000 {
		box.NotifyRecord(mail.Notice{Kind: mail.FirstFailure})
	}
	box.Notify(mail.Notice{Kind: mail.Rewound})
	if notices := box.TakeNotices(); len(notices) > 2000 || notices[len(notices)-1].Kind != mail.Rewound {
		t.Errorf("%d notices, of which the last is %v", len(notices), notices[len(notices)-1].Kind)
	}
}
