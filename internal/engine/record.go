package engine

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/engine/parking"
	"github.com/sluice/sluice/ordering"
)

// Entry is a fetched record with its offset and lane.
type Entry = ordering.Entry[Record]

// Record is what the caller knows of a fetched record.
type Record struct {
	// Kafka is nil only in an entry that stands for a gap: offsets without a
	// record, which the completed set had no room for.
	Kafka *kgo.Record
	// Due is the earliest time to run.
	Due time.Duration
	// Invalid, if set, fails the record for good without a handler call.
	Invalid *Failure
	// Charges has one for each limit that charges records, or is nil if none does.
	Charges *[]limit.Charge
	// Control marks a transaction marker, which is finished unseen.
	Control bool

	// inSet: it belongs to a parked lane, and came in the inherited completed set.
	inSet     bool
	copied    bool // Kafka shares no memory with a fetch
	size      int32
	end       int64 // finishing it finishes the offsets up to here: a gap may follow it
	fetchedAt time.Duration
	version   *version // of its key, under LatestOnly
}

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
	// AtOnce counts the record's failures in a row, this one included, that asked for a
	// retry with no wait.
	AtOnce int
	// Trace is the context of the attempt, for a dead letter to carry on.
	Trace context.Context
}

// plain reports whether f is an ordinary error: one that spends an attempt, and
// that a retry may mend.
func (f *Failure) plain() bool { return !f.Free && !f.Permanent }

// Status is what an unfinished record is doing or waiting for.
type Status uint8

// The statuses. Records that the queue has not handed out have none of their
// own: they are WaitLane or WaitWorker by their place in it.
const (
	queued Status = iota
	Running
	WaitLane
	WaitBackoff
	WaitDelay
	WaitToken // for Config.Limiter, or a limit that all records share
	WaitLimit // for the allowance of its own key under a limit
	WaitWindow
	WaitWorker
	WaitOutput
	Failed
	// Statuses is the length of an array indexed by Status.
	Statuses
)

var statusNames = [Statuses]string{"", "running", "lane", "backoff", "delay", "token", "limit", "window", "worker", "output", "failed"}

func (s Status) String() string { return statusNames[s] }

type node = ordering.Node[Record, state]

// state is what the engine knows of a sorted record.
type state struct {
	p      *partition    // set when it is first taken
	parked *parking.Lane // its lane, if that is parked
	status Status
	// claimed: the completed set keeps room for it. See progress.
	claimed bool
	// replaced: it is finished without a call, for the sake of a later one.
	replaced bool
	// inCommit: its result is in the next commit.
	inCommit bool
	// dropped: it left the queue unfinished, so a late result must not count.
	// Only finished nodes are recycled, which keeps this flag readable.
	dropped bool
	// stray: it was dropped during its call, which a drain still waits for.
	stray bool
	// spoiled: an earlier record of its lane must run again, so its call must not count.
	spoiled bool
	skipped bool  // an operator's skip has taken it
	counted bool  // as finished
	timer   int32 // its place among the timers, from 1; or 0

	send      *Send         // its result, until that is safe
	readyAt   time.Duration // when it last became runnable, or will
	startedAt time.Duration // of its latest call
	admission *admission
	retries
}

func offsetsOf(n *node) commit.Range { return commit.Range{Start: n.Offset, End: n.Record.end} }

func needsHandler(n *node) bool { return n.Record.Kafka != nil && n.Record.Invalid == nil }

func runnableSince(n *node) time.Duration { return max(n.Record.fetchedAt, n.State.readyAt) }

func setStatus(n *node, s Status) {
	counts := &n.State.p.held.counts
	counts[n.State.status]--
	counts[s]++
	n.State.status = s
}
