package parallel_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/parallel"
)

func TestMarksOnErrorsSurviveWrappingAndKeepTheCause(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		err              error
		permanent, asked bool
		delay            time.Duration
	}{
		"plain":             {err: errDeclined},
		"permanent":         {err: parallel.Permanent(errDeclined), permanent: true},
		"wrapped permanent": {err: fmt.Errorf("charging: %w", parallel.Permanent(errDeclined)), permanent: true},
		"joined permanent":  {err: errors.Join(errors.New("other"), parallel.Permanent(errDeclined)), permanent: true},
		"retry":             {err: parallel.RetryAfter(time.Minute, errDeclined), asked: true, delay: time.Minute},
		"wrapped retry":     {err: fmt.Errorf("charging: %w", parallel.RetryAfter(time.Second, errDeclined)), asked: true, delay: time.Second},
		"retry in the past": {err: parallel.RetryAfter(-time.Second, errDeclined), asked: true},
	} {
		delay, asked := parallel.RetryDelay(c.err)
		wantIs(t, name+": IsPermanent", parallel.IsPermanent(c.err), c.permanent)
		wantIs(t, name+": has a delay", asked, c.asked)
		wantIs(t, name+": delay", delay, c.delay)
		wantIs(t, name+": wraps its cause", errors.Is(c.err, errDeclined), true)
		wantMentions(t, c.err.Error(), errDeclined.Error())
	}
}

func TestMarkingNilStillFails(t *testing.T) {
	t.Parallel()
	if err := parallel.Permanent(nil); !parallel.IsPermanent(err) || err.Error() == "" {
		t.Errorf("Permanent(nil) is %v, want a permanent error with a message", err)
	}
	err := parallel.RetryAfter(time.Second, nil)
	if delay, _ := parallel.RetryDelay(err); delay != time.Second || err.Error() == "" {
		t.Errorf("RetryAfter(1s, nil) is %v, want an error with that delay and a message", err)
	}
	if _, asked := parallel.RetryDelay(nil); asked || parallel.IsPermanent(nil) {
		t.Error("nil itself is marked")
	}
}

func TestARecordErrorNamesItsRecordAndIsFoundInEitherForm(t *testing.T) {
	t.Parallel()
	want := parallel.RecordError{Topic: topic, Partition: 2, Offset: 41, Err: errDeclined}
	err := fmt.Errorf("run: %w", &want)
	wantMentions(t, err.Error(), `"orders"`, "partition 2", "offset 41", errDeclined.Error())
	wantIs(t, "wraps its cause", errors.Is(err, errDeclined), true)
	value, _ := errors.AsType[parallel.RecordError](err)
	wantIs(t, "as a value", value, want)
	pointer, _ := errors.AsType[*parallel.RecordError](err)
	wantIs(t, "as a pointer", pointer, &want)
}

func TestBatchErrorsDescribeTheirFirstFailure(t *testing.T) {
	t.Parallel()
	wantMentions(t, parallel.BatchErrors{0: nil, 7: errors.New("other"), 3: errDeclined}.Error(), "2 of", "index 3", errDeclined.Error())
	wantMentions(t, parallel.BatchErrors(nil).Error(), "no record")
}

func TestAttemptIsOneOutsideAHandler(t *testing.T) {
	t.Parallel()
	wantIs(t, "Attempt", parallel.Attempt(t.Context()), 1)
}
