package engine

import "fmt"

// Overlooked names a route that the engine does not watch, although it may have a call to start.
func (e *Engine) Overlooked() (name string, found bool) {
	for _, r := range e.routes.all {
		waits := r.hasWaited(Never-1) || r.window.WakeAt(e.now) != Never || len(r.batches.filling) > 0
		if !r.watched && (waits || r.ready(Never-1) && !r.share.Wanting()) {
			return r.name, true
		}
	}
	return "", false
}

// Leaks names what the engine keeps for records or partitions that it no longer has.
func (e *Engine) Leaks() (leaks []string) {
	for _, p := range e.owned.all {
		leaks = append(leaks, p.ledger.Faults()...)
	}
	if len(e.owned.all) > 0 || len(e.calls.running) > 0 {
		return leaks
	}
	counts := map[string]int64{
		"records": e.usage().Records, "bytes": e.usage().Bytes - e.output.bytes, "timers": int64(e.timers.line.Len()),
		"closed lanes": int64(len(e.calls.closed)), "streaks": int64(len(e.streaks)), "parked lanes": e.ledgers.ParkedLanes(),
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
