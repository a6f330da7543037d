package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/hunt"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/rebalance"
)

// partition is one assignment of a partition. When it comes back it gets a new
// one, so a stale result or commit can only reach a released value.
type partition struct {
	TopicPartition
	serial    uint64 // of the assignment
	route     *route
	ownership rebalance.Ownership
	ledger    *ledger.Ledger[state]
	fetch     *flow.Partition
	hunt      *hunt.Partition

	// What the other parts of the engine keep for each partition.
	place   place
	pause   pauseState
	stall   stall
	output  int64 // what its sends count for in the buffer
	commits answers
	reads   reads
	skips   skips
	ahead   readAhead
	blocked blocked
	drain   drain
	// unsharedUntil is when its records may wait for their tenants' shares again.
	unsharedUntil time.Duration
	// stoodAside says that some of its lanes wait for the end of the hunt's rounds.
	stoodAside bool
}

func (p *partition) active() bool { return p.ownership.Phase() == rebalance.Active }
