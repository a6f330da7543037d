package ledger

import (
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/mail"
)

// Config is what all ledgers of a member have in common.
type Config struct {
	// Origin is the time from which the engine's times count.
	Origin time.Time
	// MaxRecords and MaxBytes are the buffer's watermarks.
	MaxRecords, MaxBytes int64
	MaxMetadataBytes     int
	ReadCommitted        bool
	// Transactional says that a completed set may never be cut short.
	Transactional bool
	// Hunts says that commits need room for a commit.Hunt.
	Hunts bool
}

// Set is the ledgers of one member, and what they share. X is what the engine keeps
// with each record.
type Set[X any] struct {
	cfg  Config
	mail *mail.Box
	open []*Ledger[X]

	records int   // unfinished, in memory
	bytes   int64 // of those
	room    metadataRoom
	sweepAt time.Duration // when records are next copied

	budget    *parking.Budget
	retention map[string]Retention // of the topics that have been looked up
	lost      int64                // parked records that left the log before they ran
	unstored  bool                 // the broker does not keep what a commit says of parked lanes
}

// NewSet returns a set with no ledger.
func NewSet[X any](cfg Config, box *mail.Box) *Set[X] {
	return &Set[X]{
		cfg: cfg, mail: box, room: metadataRoom{limit: cfg.MaxMetadataBytes, neverCut: cfg.Transactional},
		budget: parking.NewBudget(parking.Amount{Records: cfg.MaxRecords, Bytes: cfg.MaxBytes}), retention: map[string]Retention{},
	}
}

// Held is how much all ledgers have in memory.
func (s *Set[X]) Held() (records int, bytes int64) { return s.records, s.bytes }

// ParkedLanes counts the parked lanes of all ledgers.
func (s *Set[X]) ParkedLanes() int64 { return s.budget.Lanes() }

// ParkedLost counts the parked records that left the log before they ran.
func (s *Set[X]) ParkedLost() int64 { return s.lost }

// ParkedTight reports whether the records of parked lanes have used up their memory.
func (s *Set[X]) ParkedTight() bool { return s.budget.Tight() }

// MetadataDropped notes that the broker accepts commit metadata and does not keep it.
func (s *Set[X]) MetadataDropped() { s.unstored = true }

// Refused lowers the limit on metadata below a size that the broker would not take. It
// returns the limit, and whether it is lower than before.
func (s *Set[X]) Refused(size int) (limit int, lowered bool) {
	before := s.room.limit
	s.room.limit = min(before, size*3/4)
	return s.room.limit, s.room.limit < before
}

// metadataRoom is how many bytes of metadata one partition's commit may have.
type metadataRoom struct {
	limit int
	// neverCut: a transaction's completed set must be written whole.
	neverCut bool
}

// forWork is the size that work is admitted against. A set that is never cut
// keeps some room for the holes that an abort reopens.
func (r *metadataRoom) forWork() int {
	if r.neverCut {
		return r.limit - r.limit/16
	}
	return r.limit
}
