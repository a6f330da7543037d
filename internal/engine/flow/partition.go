package flow

import (
	"time"

	"github.com/sluice/sluice/internal/engine/mail"
)

// Marks in tenths of a share or of the buffer.
const (
	urgentMark = 5
	lowMark    = 9
	highMark   = 10
	// prefetchMark is how much a partition may hold and still take its prefetch,
	// while the buffer has room.
	prefetchMark = 20
)

// Partition is what flow control keeps for one assignment.
type Partition struct {
	name  mail.TopicPartition
	route *Route
	load  Load // as last reported

	// early says that its records are not due for so long that it can be resumed before it
	// needs another. It is as of the last decision, and earlyNow as of the last report.
	early, earlyNow bool
	// full is true from its share down to its low watermark, unless it borrows.
	full    bool
	paused  bool   // in the client
	cut     bool   // it was paused by Cut, and cutUntil has not come
	seeking bool   // it stays paused until Sought
	demand  demand // as of the last decision
	// cutUntil is when a partition that was cut is resumed as any other.
	cutUntil time.Duration
	// expected is the position at which the last SawEnd saw records that a poll
	// should bring, plus one; or 0.
	expected int64
	// roundFrom is the position at which the present round of rationing began.
	roundFrom int64
	runway    runway
}

// Report gives p's present load, and says whether it awaits its time beyond the Horizon.
// Each partition's comes before Decide and Advance.
func (p *Partition) Report(load Load, early bool) { p.load, p.earlyNow = load, early }

// Horizon is how long before it needs records a partition is resumed.
func (c *Control) Horizon() time.Duration { return c.resumeTime + currentPatience }

// mayBorrow reports whether more records could give p more to run.
func (p *Partition) mayBorrow() bool { return p.load.MayRun && !p.early }

func (p *Partition) fetchesBacklog() bool { return !p.paused && p.load.End > p.load.Position }

// Full reports whether p is not being fetched.
func (p *Partition) Full() bool { return p.full }

// HeldBack reports whether that is for lack of room.
func (p *Partition) HeldBack() bool { return p.full && !p.seeking }

// HasRoom reports whether p is below its low watermark.
func (p *Partition) HasRoom(load Load) bool {
	p.load = load
	return p.below(lowMark)
}

// below reports whether p holds less than tenths/10 of its share.
func (p *Partition) below(tenths int64) bool {
	return 10*p.load.OwnRecords < tenths*p.route.shareRecords && 10*p.load.OwnBytes < tenths*p.route.shareBytes
}

// demand is how much a partition needs records.
type demand uint8

const (
	noDemand     demand = iota
	someDemand          // below its low watermark, or with room to borrow and little to run
	urgentDemand        // below half its share, or about to leave workers idle
)

func (c *Control) demandOf(p *Partition) demand {
	if !c.ration.allows(p, &c.buffer) {
		return noDemand
	}
	return c.demandByShare(p)
}

func (c *Control) demandByShare(p *Partition) demand {
	load, wanted := &p.load, p.route.appetite
	// With nothing to run it would never get down to its low watermark.
	stalled := load.Candidates == 0 && load.Running == 0 && p.mayBorrow()
	hasRoom := p.below(lowMark) || (!p.full || stalled) && p.below(highMark)
	if p.cut && p.early {
		hasRoom = p.below(urgentMark) // a fetch is not worth a tenth of a share
	}
	borrows := !c.noRoom && !p.route.spent && load.Candidates < wanted && p.mayBorrow()
	switch {
	case !hasRoom && !borrows, p.seeking:
		return noDemand
	case p.below(urgentMark), load.Candidates*p.route.partitions < wanted && p.mayBorrow():
		return urgentDemand
	}
	return someDemand
}
