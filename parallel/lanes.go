package parallel

import (
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// Lane is a lane that someone on call may want to look at. It marshals to JSON
// without its key and tenant.
type Lane struct {
	// Position is that of its head: its first unfinished record.
	Position
	// ID names the lane within its partition, and stays the same when its head moves.
	ID ordering.Lane `json:"id,string"`
	// Key is a copy of that record's own key, also under Config.KeyFunc. It is nil
	// while a parked lane's head has yet to be read from the log.
	Key []byte `json:"-"`
	// Tenant names that record's tenant, if the route has them and the record is in memory.
	Tenant string `json:"-"`
	// State is as in OldestRecord.
	State string `json:"state"`
	// Attempts counts the head's failed attempts, and LastError is its latest failure.
	Attempts  int    `json:"attempts"`
	LastError string `json:"last_error"`
	// Since is when the head first failed. If it has not, it is when its call began,
	// or else when it was read.
	Since time.Time `json:"since"`
	// NextAttempt is the zero time unless the head waits for a time.
	NextAttempt time.Time `json:"next_attempt"`
	// Overloaded says that the latest failure was the downstream's having too much to do.
	Overloaded bool `json:"overloaded"`
	// CallStarted is when the head's call began, while that or its output is under way.
	// If the head waits for an abandoned call, it is since when. Otherwise it is the zero time.
	CallStarted time.Time `json:"call_started"`
	// Behind counts the records that are known to wait for the head: those in
	// memory and those that are parked.
	Behind int64 `json:"behind"`
	// End is an offset above all of those. The lane's later records are at End or above.
	End    int64 `json:"end"`
	Parked bool  `json:"parked"`
}

// Lanes returns up to n of this member's lanes that are failing, parked, or held by
// a call that has run for a second or more. Those with the earliest Since come
// first. It asks no broker, and is cheap enough to call every second.
func (c *Consumer) Lanes(n int) []Lane {
	var from []engine.LaneStats
	c.core.update(func(e *engine.Engine, now time.Duration) { from = e.Lanes(now, n) })
	lanes := make([]Lane, len(from))
	for i, l := range from {
		lanes[i] = Lane{
			Position: Position{l.Topic, l.Partition, l.Offset}, ID: l.Lane, End: l.End, Overloaded: l.Overloaded, Key: l.Key, Tenant: l.Tenant, State: l.Status.String(),
			Attempts: l.Attempts, LastError: l.LastError, Since: c.core.origin.Add(l.Since), Behind: l.Behind, Parked: l.Parked,
		}
		if l.CallStarted != engine.Never {
			lanes[i].CallStarted = c.core.origin.Add(l.CallStarted)
		}
		if l.NextAttempt != engine.Never {
			lanes[i].NextAttempt = c.core.origin.Add(l.NextAttempt)
		}
	}
	return lanes
}
