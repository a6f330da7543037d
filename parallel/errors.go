package parallel

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// The causes, as context.Cause gives them, for which a handler is cancelled.
// A call that then fails spends no attempt.
var (
	// ErrRevoked: the partition moves to another member, and its drain ran out of time.
	ErrRevoked = errors.New("parallel: the partition was revoked")
	// ErrLost: this member is out of the group, and another may have the partition already.
	ErrLost = errors.New("parallel: the partition was lost")
	// ErrStopped: Run is ending, and its drain ran out of time.
	ErrStopped = errors.New("parallel: the consumer stopped")
)

// Permanent marks err as a failure that no retry will mend. The record goes to
// Config.DeadLetterTopic or, without one, stays unfinished. The result is never
// nil, and may be wrapped.
func Permanent(err error) error { return &permanentError{marked{err, "permanent failure"}} }

// RetryAfter asks for the next call after d instead of Config.Backoff, and
// spends no attempt. Only the record's lane waits. If d is zero or less several
// times in a row, all but the first wait for Config.Backoff. The result is never
// nil, and may be wrapped.
func RetryAfter(d time.Duration, err error) error {
	return &retryError{marked{err, "retry requested"}, max(d, 0)}
}

// Overloaded says that the downstream as a whole has more than it can take. It
// spends no attempt. The record runs again after Config.Backoff, or after a
// RetryAfter in the same error, and fewer calls run at once until the refusals
// stop. For one tenant's quota use RetryAfter alone, or a Limit with a Key. The
// result is never nil, and may be wrapped.
func Overloaded(err error) error { return &overloadedError{marked{err, "overloaded"}} }

// IsPermanent reports whether err wraps a result of Permanent. That outranks a
// RetryAfter in the same error. An entry of a BatchErrors marks only its own
// record, so it does not count here, nor for RetryDelay.
func IsPermanent(err error) bool {
	_, ok := markOf[*permanentError](err)
	return ok
}

// RetryDelay returns the delay of the RetryAfter that err wraps, if any.
func RetryDelay(err error) (time.Duration, bool) {
	if retry, ok := markOf[*retryError](err); ok {
		return retry.delay, true
	}
	return 0, false
}

// IsOverloaded reports whether err wraps a result of Overloaded. A Permanent in
// the same error outranks that.
func IsOverloaded(err error) bool {
	_, ok := markOf[*overloadedError](err)
	return ok
}

// markOf is errors.AsType, except that it does not look into a BatchErrors.
func markOf[T error](err error) (mark T, ok bool) {
	if e, has := err.(interface{ As(any) bool }); has {
		if target := new(T); e.As(target) { // &mark would cost every error an allocation
			return *target, true
		}
	}
	if mark, ok = err.(T); ok { //nolint:errorlint // it walks the tree itself
		return mark, true
	}
	switch e := err.(type) { //nolint:errorlint // as above
	case BatchErrors:
		return mark, false
	case interface{ Unwrap() error }:
		return markOf[T](e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			if mark, ok = markOf[T](inner); ok {
				break
			}
		}
	}
	return mark, ok
}

// marked is an error that may be nil, with the text to use then.
type marked struct {
	err      error
	fallback string
}

func (m marked) Unwrap() error { return m.err }

func (m marked) Error() string {
	if m.err == nil {
		return m.fallback
	}
	return m.err.Error()
}

type permanentError struct{ marked }

type overloadedError struct{ marked }

type retryError struct {
	marked
	delay time.Duration
}

// BatchErrors fails single records of a batch, by their index in it. The others
// are finished, except the later records of a failed record's lane: the handler
// must leave those alone, and they run again after it.
//
// Entries may use Permanent and RetryAfter. Nil entries count as success, so a
// handler can return its BatchErrors even when that is empty.
type BatchErrors map[int]error

func (e BatchErrors) Error() string {
	failed := e.failed()
	if len(failed) == 0 {
		return "no record of the batch failed"
	}
	return fmt.Sprintf("%d of the batch's records failed, first at index %d: %v", len(failed), failed[0], e[failed[0]])
}

// Unwrap returns the entries that are not nil, by ascending index, so that
// errors.Is and errors.As look at each.
func (e BatchErrors) Unwrap() []error {
	var errs []error
	for _, i := range e.failed() {
		errs = append(errs, e[i])
	}
	return errs
}

func (e BatchErrors) failed() []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(e)), func(i int) bool { return e[i] == nil })
}

// RecordError is a failure of one record. sluice logs one, as the attribute
// "error", for a record that has failed for good and holds its lane. Run's error
// has one for each handler that it abandoned.
type RecordError struct {
	Topic     string
	Partition int32
	Offset    int64
	Err       error
}

func (e RecordError) Error() string {
	return fmt.Sprintf("topic %q partition %d offset %d: %v", e.Topic, e.Partition, e.Offset, e.Err)
}

func (e RecordError) Unwrap() error { return e.Err }

// As lets errors.As find a RecordError as a value or as a pointer.
func (e RecordError) As(target any) bool {
	value, ok := target.(*RecordError)
	if ok {
		*value = e
	}
	return ok
}
