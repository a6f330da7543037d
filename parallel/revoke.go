package parallel

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/client"
)

// revoker gives partitions up, in a rebalance or a stop.
type revoker struct {
	*shared
	callbacks *callbacks
}

func (r *revoker) options(settings client.Settings) []kgo.Opt {
	return append(settings.OnEagerRound(r.onEagerRound), kgo.OnPartitionsRevoked(r.onRevoked), kgo.OnPartitionsLost(r.onLost))
}

// onEagerRound runs when an eager round has assigned partitions. The member owns
// some at that point only if the round before was cooperative. Other members
// have them already, although kgo revokes them only afterwards.
func (r *revoker) onEagerRound() { r.core.update(r.owned.loseAll) }

// onRevoked holds the rebalance until the partitions are drained and committed.
// Heartbeats go on meanwhile. kgo also calls it with no partitions, and may not
// send heartbeats then, so that call returns at once.
func (r *revoker) onRevoked(clientCtx context.Context, _ *kgo.Client, partitions Partitions) {
	began, tps := time.Now(), flatten(partitions)
	if len(tps) == 0 {
		return
	}
	revoked := make(map[engine.TopicPartition]bool, len(tps))
	for _, tp := range tps {
		revoked[tp] = true
	}
	r.core.update(func(e *engine.Engine, now time.Duration) { r.owned.revoke(e, now, tps) })
	r.handOver(clientCtx, began, func(tp engine.TopicPartition) bool { return revoked[tp] })
}

// onLost gives up all that the member holds, since under KIP-848 kgo's list may differ from that.
func (r *revoker) onLost(clientCtx context.Context, _ *kgo.Client, _ Partitions) {
	began, empty := time.Now(), false
	r.core.update(func(e *engine.Engine, now time.Duration) {
		r.owned.loseAll(e, now)
		r.owned.markOut(began)
		empty = r.owned.empty()
	})
	if !empty {
		r.handOver(clientCtx, began, everyPartition)
	}
}

func everyPartition(engine.TopicPartition) bool { return true }

// handOver waits until the chosen partitions are released, and tells the user.
// A stop and a rebalance may both be here for one partition: the first to get
// the turn reports it, and the other waits for that.
func (r *revoker) handOver(ctx context.Context, began time.Time, chosen func(engine.TopicPartition) bool) {
	r.core.await(ctx, func() bool { return !slices.ContainsFunc(r.core.engine.Owned(), chosen) })
	if !r.callbacks.takeTurn(ctx) {
		return
	}
	defer r.callbacks.endTurn()
	var revoked, lost []engine.TopicPartition
	r.core.locked(func() {
		revoked, lost = r.owned.remove(chosen)
		for _, tp := range slices.Concat(revoked, lost) {
			r.problems.Set(partitionSubject(tp), nil)
		}
		if r.owned.empty() {
			r.problems.Set(subjectCommit, nil) // no commit will come to clear it
		}
	})
	if len(lost) > 0 {
		r.log.Warn("partitions lost: their handlers are cancelled, and nothing more is committed", "partitions", byTopic(lost))
		r.callbacks.revoked(ctx, byTopic(lost), true)
	}
	if len(revoked) > 0 {
		r.telemetry.Drained(time.Since(began))
		r.callbacks.revoked(ctx, byTopic(revoked), false)
		r.log.Info("partitions released", "partitions", byTopic(revoked), "took", time.Since(began))
	}
}
