package schedule

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestNoDelayOfUpToThreeDaysOvershootsOrTakesOverTwentyWrites(t *testing.T) {
	began := time.Unix(0, 0)
	for delay := time.Duration(0); delay <= 72*time.Hour; delay += 7001 * time.Millisecond {
		due, writes := began.Add(delay), 2 // the request and the delivery
		for now := nextStep(began, due); now.Before(due); writes++ {
			end := rungEnd(&kgo.Record{Partition: rungFor(due.Sub(now)), Timestamp: now}, now)
			if end.After(due) {
				t.Fatalf("a delay of %v overshoots by %v", delay, end.Sub(due))
			}
			now = nextStep(end, due)
		}
		if writes > 20 {
			t.Fatalf("a delay of %v takes %d writes", delay, writes)
		}
	}
}

func TestATimestampFromTheFutureMakesNoRungLonger(t *testing.T) {
	now := time.Unix(0, 0)
	if got := rungEnd(&kgo.Record{Partition: rungs - 1, Timestamp: now.Add(time.Hour)}, now).Sub(now); got != longest {
		t.Errorf("the wait is %v, want %v", got, longest)
	}
}
