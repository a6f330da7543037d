package engine_test

import (
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine"
)

// feature is one feature's part in the simulation. Any field may be nil. State that it
// needs goes into a struct of its own, which member, ownership or item embeds.
type feature struct {
	// draw picks its settings, after the features before it have picked theirs.
	draw func(*rapid.T, *settings)
	// events lists what can happen to it in one history.
	events func(*world) []event
	// holdsBack reports whether it is a reason for a partition's records to wait beside an idle worker.
	holdsBack func(*member, *ownership, *engine.Stats, *engine.PartitionStats) bool

	// Its checks: as a call starts, after every step, and once all is committed.
	atStart func(*member, *call)
	always  func(*member, *engine.Stats)
	atEnd   func(*member)
}

func features() []feature {
	return []feature{
		routesFeature(), limitsFeature(), retriesFeature(), latestFeature(), jobFeature(), operatorFeature(), skipFeature(),
		backlogFeature(), tenantsFeature(), sharesFeature(), delayFeature(), holesFeature(), crashesFeature(),
	}
}
