package engine

import (
	"time"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/rebalance"
)

// Never is a time that does not come.
const Never = rebalance.Never

// Config holds valid settings with their defaults filled in. The fields mean
// what they do in parallel.Config.
type Config struct {
	Ordering           ordering.Mode
	ReadCommitted      bool
	Concurrency        int
	MaxBufferedRecords int
	MaxBufferedBytes   int64
	CommitInterval     time.Duration
	DrainTimeout       time.Duration
	MaxMetadataBytes   int
	MaxAttempts        int
	DeadLetters        bool
	Transactional      bool
	// BatchSize is 0 when records run one by one.
	BatchSize int
	BatchWait time.Duration
	// TakeToken, if set, spends a token for one call or says how long to wait.
	TakeToken func(now time.Duration) (ok bool, wait time.Duration)
}

// Signals says which of the caller's duties need attention.
type Signals uint8

// The signals, each named after the method to call.
const (
	SignalFlow Signals = 1 << iota
	SignalCancels
	SignalSends
	SignalCommitAt
	SignalAdvance
	SignalNotices
	SignalOwns
)

// Engine is the state of one group member.
type Engine struct {
	cfg     Config
	now     time.Duration
	signals Signals
	notices []Notice
	totals  Totals

	partitions map[TopicPartition]*partition
	owned      []*partition // the same, in the order of their assignment
	releases   int
	lease      rebalance.Lease

	dispatchState
	clockState
	flowState
	commitState
	sendState
	pauseState
}

// New returns an engine that owns nothing.
func New(cfg Config) *Engine {
	e := &Engine{cfg: cfg, partitions: map[TopicPartition]*partition{}}
	e.closedLanes = map[laneID]*closedLane{}
	e.userPaused = map[TopicPartition]bool{}
	e.advanceAt = Never
	e.metadataLimit = cfg.MaxMetadataBytes
	return e
}

// Signals returns the signals raised since it was last called.
func (e *Engine) Signals() Signals {
	s := e.signals
	e.signals = 0
	return s
}

// take empties a list and returns what it held.
func take[T any](list *[]T) []T {
	taken := *list
	*list = nil
	return taken
}
