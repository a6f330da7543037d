package mail

import (
	"context"
	"fmt"
	"time"
)

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

func (tp TopicPartition) String() string { return fmt.Sprintf("%s/%d", tp.Topic, tp.Partition) }

// Failure is a failed attempt, or a refused send.
type Failure struct {
	// Text is the error's message.
	Text string
	Err  error
	// Permanent failures are not retried.
	Permanent bool
	// Free failures spend no attempt.
	Free bool
	// Overloaded failures are free, and shrink the window.
	Overloaded bool
	// TimedOut says that a plain error is a timeout.
	TimedOut bool
	// Final says that a plain error uses up all attempts. Unlike a permanent failure,
	// it is spared in an outage.
	Final bool
	// Wait is the time until the retry.
	Wait time.Duration
	// Backoff is the step of the backoff that gave that wait, from 1, or 0 if it was asked for.
	Backoff int
	// AtOnce counts the record's failures in a row, this one included, that asked for a
	// retry with no wait.
	AtOnce int
	// Trace is the context of the attempt, for a dead letter to carry on.
	Trace context.Context
}

// Plain reports whether f is an ordinary error: one that spends an attempt, and
// that a retry may mend.
func (f *Failure) Plain() bool { return !f.Free && !f.Permanent }
