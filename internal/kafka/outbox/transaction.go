package outbox

import (
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// StepKind is one of the requests of a transaction.
type StepKind uint8

// The steps. A transaction with output is Begin, writes, SendOffsets and Commit.
// One without has no Begin. Abort may follow any of them.
const (
	NoStep StepKind = iota
	Begin
	// SendOffsets adds Step.Commits to the transaction, and sets each one's Err.
	SendOffsets
	// Commit and Abort are over only when the outcome is known. An error from
	// Commit means that the transaction is not committed. Abort first recalls the
	// writes that have not left the client.
	Commit
	Abort
)

// Step is a request for the driver, which answers it with ExactlyOnce.Done.
type Step struct {
	Kind    StepKind
	Commits []engine.Commit
	// OffsetsOnly is set for a transaction that has no Begin.
	OffsetsOnly bool
}

// Outcome is how a commit ended.
type Outcome struct {
	// Plan has each commit's Err set, for the engine's Committed.
	Plan engine.Plan
	// Fatal is set if nothing can be committed any more.
	Fatal error
}

// transaction is the state of one transaction. The zero value has not begun.
type transaction struct {
	// jobs are its results, whose offsets are in the completed set. unsent is
	// the end of that list that is not yet given to the client in full.
	jobs, unsent []*job
	flying       int // writes without an answer
	written      int // acknowledged records
	// trial is a job that is written with nothing beside it.
	trial *job
	// topicTrial is the job that began the transaction to try a topic, at topicTrialAt.
	topicTrial   *job
	topicTrialAt time.Duration

	step             StepKind // under way
	begun            bool
	begunAt, heardAt time.Duration

	// plan is set at the cut, after which no job is added.
	plan        *engine.Plan
	releases    int // the engine's count at the cut
	offsetsSent bool

	// doom is why it must abort.
	doom    error
	aborted bool
}

func (t *transaction) add(list ...*job) {
	t.jobs, t.unsent = append(t.jobs, list...), append(t.unsent, list...)
}

// fail dooms the transaction, unless that has happened already.
func (t *transaction) fail(cause error) {
	if t.doom == nil {
		t.doom = cause
	}
}

func (t *transaction) start(kind StepKind) Step {
	t.step = kind
	step := Step{Kind: kind, OffsetsOnly: !t.begun && kind != Begin}
	if kind == SendOffsets {
		t.offsetsSent, step.Commits = true, t.plan.Commits
	}
	return step
}

// flushed reports whether every job is written.
func (t *transaction) flushed() bool { return len(t.unsent) == 0 && t.flying == 0 }

// partitions returns those that have a result in the transaction.
func (t *transaction) partitions() map[engine.TopicPartition]bool {
	found := map[engine.TopicPartition]bool{}
	for _, j := range t.jobs {
		for tp := range j.send.Partitions() {
			found[tp] = true
		}
	}
	return found
}

func sendsOf(list []*job) []*engine.Send {
	sends := make([]*engine.Send, len(list))
	for i, j := range list {
		sends[i] = j.send
	}
	return sends
}
