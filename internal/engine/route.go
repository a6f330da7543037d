package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/engine/retry"
	"github.com/sluice/sluice/internal/engine/share"
	"github.com/sluice/sluice/internal/engine/tenant"
	"github.com/sluice/sluice/internal/engine/window"
	"github.com/sluice/sluice/ordering"
)

// route is the partitions that share a handler: how their records are ordered,
// batched and retried, and whose turn it is among them.
type route struct {
	index int
	name  string
	rules ledger.Rules
	// deadLetterTopic is empty if records that fail for good stay.
	deadLetterTopic string

	watchlist    *watchlist
	watched      bool
	share        *share.Route
	fetch        *flow.Route
	totals       Totals
	turns        turns
	batches      batcher
	credit       credit
	toldKeyless  bool
	toldLongCall bool

	recovery  recovery
	ownLimits []*limit.Limit[*ledger.Record[state]] // those that no other route shares
	limits    *limit.Scope[*ledger.Record[state]]
	window    *window.Window[*ledger.Record[state]]
	// tenants is nil if the route has none. trends has those that are parked.
	tenants *tenant.Set[*ledger.Record[state]]
	trends  map[string]trend
	// stalled says that a partition may wait for the lines of tenants to move.
	stalled bool
	// outageFrom is lastSuccess as it was when the breaker last opened.
	outageFrom time.Duration
	// The latest plain error, and when the breaker last opened.
	lastFailure *Failure
	openedAt    time.Duration
	// emptiedAt is just after the start of the latest call that succeeded and left its
	// lane empty. In an outage there is none.
	emptiedAt time.Duration
	// These are kept only for RouteStats.
	lastSuccess    time.Duration
	lastDeadLetter string
}

func newRoute(cfg RouteConfig) *route {
	return &route{
		name: cfg.Name, deadLetterTopic: cfg.DeadLetterTopic,
		rules: ledger.Rules{
			Ordering: cfg.Ordering, KeyFunc: cfg.KeyFunc, LatestOnly: cfg.LatestOnly, FixedDelay: cfg.FixedDelay,
			Tenancy: cfg.Tenancy, Troubles: ledger.Troubles{},
			Policy: retry.Policy{MaxAttempts: cfg.MaxAttempts, RetryFor: cfg.RetryFor},
		},
		window:   window.New[*node](cfg.Concurrency, !cfg.DisableBreaker),
		batches:  batcher{size: cfg.BatchSize, wait: cfg.BatchWait},
		recovery: recovery{off: cfg.DisableBreaker},
	}
}

func (r *route) batched() bool { return r.batches.size > 0 }

// hasTurns reports whether it is worth taking records from the partitions.
func (r *route) hasTurns() bool { return r.turns.any() && r.limits.Blocked() == nil }

// hasWork reports whether a lane may be ready for a call.
func (r *route) hasWork(now time.Duration) bool {
	return r.hasTurns() || r.batches.due(now) != nil || r.hasWaited(now)
}

// hasRoom reports whether the window and the limits on calls allow one more.
func (r *route) hasRoom(now time.Duration) bool {
	return r.window.HasRoom(now) && r.limits.StopsCall(now) == nil
}

// ready reports whether r has a call that it may start, given a worker.
func (r *route) ready(now time.Duration) bool { return r.hasWork(now) && r.hasRoom(now) }

// manyKeyless is how many keyless records must wait before that is reported.
const manyKeyless = 32

// starvedByKeyless reports, once, that records without a key are why a free
// worker found nothing in p.
func (r *route) starvedByKeyless(p *partition) bool {
	if r.toldKeyless || r.rules.Ordering != ordering.Key || r.batched() {
		return false
	}
	r.toldKeyless = p.ledger.Keyless() >= manyKeyless && 2*p.ledger.Keyless() > p.ledger.Len()
	return r.toldKeyless
}
