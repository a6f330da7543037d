package retry_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/internal/engine/retry"
)

var plain = &mail.Failure{Text: "it fails", Wait: 10 * time.Second}

func fail(p retry.Policy, now time.Duration, h *retry.History, f *mail.Failure) (retry.Verdict, time.Duration) {
	h.Blame(now, f, false)
	return p.Spend(now, h, f)
}

func TestARecordIsUsedUpAtItsLastAttemptAndFreeFailuresSpendNone(t *testing.T) {
	for most := 1; most <= 20; most++ {
		p, h := retry.Policy{MaxAttempts: most}, new(retry.History)
		for attempt := 1; attempt <= most; attempt++ {
			if verdict, wait := fail(p, 0, h, &mail.Failure{Free: true, Wait: time.Hour}); verdict != retry.Again || wait != time.Hour {
				t.Fatalf("a free failure gives %v and %v", verdict, wait)
			}
			if verdict, _ := fail(p, 0, h, plain); (verdict == retry.UsedUp) != (attempt == most) {
				t.Fatalf("attempt %d of %d gives %v", attempt, most, verdict)
			}
		}
	}
}

func TestTheLastWaitEndsWithRetryForWhichCountsFromTheFirstPlainError(t *testing.T) {
	for retryFor := time.Second; retryFor < time.Minute; retryFor += 3 * time.Second {
		p, h, now := retry.Policy{RetryFor: retryFor}, new(retry.History), time.Hour
		fail(p, 0, h, &mail.Failure{Free: true})
		for verdict, wait := fail(p, now, h, plain); verdict == retry.Again; verdict, wait = fail(p, now, h, plain) {
			now += wait
		}
		if now-time.Hour != retryFor {
			t.Errorf("a record with %v is used up after %v", retryFor, now-time.Hour)
		}
	}
}

func TestAPermanentFailureIsForGood(t *testing.T) {
	if verdict, _ := fail(retry.Policy{}, 0, new(retry.History), &mail.Failure{Permanent: true}); verdict != retry.ForGood {
		t.Errorf("the verdict is %v", verdict)
	}
}

func TestFailedBatchesAreHalvedDownToOneRecordAndSpendNoAttempt(t *testing.T) {
	for size := 2; size <= 1000; size += 37 {
		h, calls := new(retry.History), 0
		for now := size; now > 1; calls++ {
			if (retry.Policy{}).SpendInBatch(0, h, now, plain); h.BatchLimit() > 0 {
				now = h.BatchLimit()
			}
			if calls > 12 {
				t.Fatalf("a batch of %d still has %d records", size, now)
			}
		}
		if calls < 3 || h.Attempts() != 0 {
			t.Errorf("a batch of %d took %d calls and %d attempts", size, calls, h.Attempts())
		}
	}
}

func TestTheNextRecordOfAFailingLaneHasOnlyTheTimeThatIsLeft(t *testing.T) {
	p := retry.Policy{RetryFor: time.Minute}
	var head, soon, late retry.History
	fail(p, 0, &head, plain)
	if p.Bequeath(20*time.Second, head.Standing(), &soon); p.TimeLeft(20*time.Second, &soon) != 40*time.Second || soon.BatchLimit() != 0 {
		t.Errorf("it has %v, and a batch limit of %d", p.TimeLeft(20*time.Second, &soon), soon.BatchLimit())
	}
	if p.Bequeath(time.Minute, head.Standing(), &late); late.BatchLimit() != 1 {
		t.Error("a record with no time left may join a batch")
	}
	if soon.Absolve(); p.TimeLeft(time.Hour, &soon) != mail.Never {
		t.Error("a success leaves the deadline")
	}
}
