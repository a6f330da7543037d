package engine

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/engine/parking"
)

// Leaks names what the engine keeps for records or partitions that it no longer has.
func (e *Engine) Leaks() (leaks []string) {
	for _, p := range e.owned.all {
		leaks = append(leaks, p.leaks()...)
	}
	if len(e.owned.all) > 0 || len(e.calls.running) > 0 {
		return leaks
	}
	counts := map[string]int64{
		"records": int64(e.buffer.records), "bytes": e.buffer.bytes, "timers": int64(len(e.timers.heap)),
		"closed lanes": int64(len(e.calls.closed)), "streaks": int64(len(e.streaks)), "parked lanes": e.parker.budget.Lanes(),
	}
	for _, l := range e.limits.Limits() {
		counts["claims that wait"] += int64(l.Stats().Waiting)
	}
	for _, r := range e.routes.all {
		counts["batches"] += int64(len(r.batches.filling))
		counts["calls of routes"] += int64(r.share.Running())
	}
	for name, n := range counts {
		if n != 0 {
			leaks = append(leaks, fmt.Sprintf("%d %s with no partition", n, name))
		}
	}
	return leaks
}

func (p *partition) leaks() (leaks []string) {
	table := &p.progress.parked
	for offset, n := range p.progress.notes.notes {
		if !n.unread && offset >= p.progress.offsets.Next() && p.progress.offsets.Has(offset) && table.Len() == 0 {
			leaks = append(leaks, fmt.Sprintf("%s has a note for offset %d, which is finished", p.TopicPartition, offset))
		}
	}
	for l := range p.park.legacies {
		if !slices.Contains(table.Lanes(), l) {
			leaks = append(leaks, fmt.Sprintf("%s has a legacy for a lane that is not parked", p.TopicPartition))
		}
	}
	if p.queue.Len() == 0 && (p.held.bytes != 0 || p.held.keyless != 0 || p.park.memory != (parking.Amount{}) || p.held.versions != nil && len(p.held.versions.keys) > 0) {
		leaks = append(leaks, fmt.Sprintf("%s has no record, and holds %+v and %+v", p.TopicPartition, p.held, p.park.memory))
	}
	return leaks
}
