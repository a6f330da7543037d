package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/window"
	"github.com/sluice/sluice/ordering"
)

// PeekNotices returns the notices that TakeNotices would.
func (e *Engine) PeekNotices() []Notice { return e.mail.Notices() }

// IsParked reports whether a lane of an owned partition is parked.
func (e *Engine) IsParked(tp TopicPartition, lane ordering.Lane) bool {
	return e.owned.byName[tp].ledger.IsParked(lane)
}

// LowestHole is the lowest offset of an owned partition that is not in its completed set.
func (e *Engine) LowestHole(tp TopicPartition) int64 { return e.owned.byName[tp].ledger.LowestHole() }

// IsUnderTenant reports whether a record of an owned partition is under the entry of its tenant.
func (e *Engine) IsUnderTenant(tp TopicPartition, entry *Entry) bool {
	return e.owned.byName[tp].ledger.IsUnderTenant(entry)
}

// IsDown reports whether the ledgers of a partition's route know a tenant to be.
func (e *Engine) IsDown(tp TopicPartition, name string) bool {
	_, down := e.routes.of(tp.Topic).rules.Troubles[name]
	return down
}

// TripBreakers tells each window of enough failed calls to open its breaker, which
// takes more records than most simulated histories have.
func (e *Engine) TripBreakers(now time.Duration) {
	for _, r := range e.routes.all {
		r.lastFailure = &Failure{}
		failed := window.Result{Failed: true}
		failed.Count(1, 0, 1)
		for range 40 {
			r.window.End(now, r.window.Begin(now, window.Call{Records: 1, First: true}), &failed)
		}
	}
}

// AllowStreaks makes every route count as quick, which no call is on fake time.
func (e *Engine) AllowStreaks() {
	for _, r := range e.routes.all {
		r.credit = mostCredit
	}
}

// InStreak reports whether the call has a streak that is not taken back.
func (c *Call) InStreak() bool { return c.streak.out }

// StreakEnds is when that streak's time is up.
func (c *Call) StreakEnds() time.Duration { return c.streak.until }
