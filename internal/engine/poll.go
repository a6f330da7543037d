package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/flow"
)

// This file tells flow control what the partitions hold, and takes in what lookups tell of a log
// while no fetch does.

// Flow decides on the next poll.
func (e *Engine) Flow(now time.Duration) Flow {
	e.now = now
	e.report()
	decision := e.flow.Decide(now, e.usage())
	for _, p := range e.owned.all {
		if e.updatePause(p); p.active() && p.ledger.Refilling() && !p.fetch.Full() {
			e.mail.Raise(SignalReads)
		}
	}
	return decision
}

// Memory is about how many bytes the buffered records and their output take.
func (e *Engine) Memory() int64 { return e.usage().Cost() }

func (e *Engine) usage() flow.Usage {
	records, bytes := e.ledgers.Held()
	return flow.Usage{Records: int64(records), Bytes: bytes + e.output.bytes}
}

func (p *partition) load() flow.Load {
	l := p.ledger
	records, bytes := l.Own()
	candidates := l.Candidates()
	if p.route.sharing() {
		candidates += l.Count(WaitShare)
	}
	return flow.Load{
		Active: p.active(), MayRun: p.mayRun() && p.pause.reason != PausedByUser && !l.Crowded(), Outrun: l.Outrun(),
		Held: l.Len(), OwnRecords: records, OwnBytes: bytes, Candidates: candidates, Running: l.Count(Running),
		Position: l.Position(), End: l.End(),
	}
}

func (e *Engine) report() {
	for _, p := range e.owned.all {
		p.fetch.Report(p.load(), p.ledger.AwaitsTime(e.horizon(p)))
	}
}

// dueDisorder is how much sooner than an earlier record DueAt may make one due, without
// its partition's share being a limit.
const dueDisorder = 2 * time.Second

// horizon is the time up to which p should have its records in memory.
func (e *Engine) horizon(p *partition) time.Duration {
	if p.route.rules.FixedDelay > 0 {
		return e.now + e.flow.Horizon()
	}
	return e.now + e.flow.Horizon() + dueDisorder
}

// Cut follows Fetched, for a part of a fetch in which nothing is due before soonest. It reports
// whether to pause the partition now, which throws the rest away. Flow resumes it.
func (e *Engine) Cut(now time.Duration, tp TopicPartition, soonest time.Duration) bool {
	e.now = now
	p := e.owned.active(tp)
	if p == nil {
		return false
	}
	patientUntil := now + dueDisorder // the rest may be due sooner than what is in memory
	if p.route.rules.FixedDelay > 0 {
		patientUntil = Never
	}
	return e.flow.Cut(p.fetch, p.load(), e.usage(), soonest-e.horizon(p), patientUntil)
}

// recheck wakes the poller if p's load has outdated its last decision.
func (e *Engine) recheck(p *partition) {
	if e.flow.Use(e.usage()); e.flow.Watches(p.fetch) {
		e.flow.Recheck(p.fetch, p.load(), p.route.turns.any() || p.route.sharing())
	}
}

// advanceFlow returns when flow control next needs the time.
func (e *Engine) advanceFlow() time.Duration {
	usage := e.usage()
	if usage.Records > 0 && e.flow.NeedsReports(e.now) {
		e.report()
		for _, p := range e.owned.all {
			e.updatePause(p) // its newest record may have come due
		}
	}
	return e.flow.Advance(e.now, usage)
}

// Topics lists the topics with owned partitions, and those among them whose log
// ends no fetch keeps up to date.
func (e *Engine) Topics() (owned, stale []string) {
	for _, p := range e.owned.all {
		owned = append(owned, p.Topic)
		if p.ledger.End() < 0 || !e.flow.Polls(p.fetch) {
			stale = append(stale, p.Topic)
		}
	}
	slices.Sort(owned)
	slices.Sort(stale)
	return slices.Compact(owned), slices.Compact(stale)
}

// SetStart notes where a partition's log starts, and in which leader epoch. If records
// were deleted unread and none follows them, no fetch would show it. The caller has
// no older fetch in hand.
func (e *Engine) SetStart(now time.Duration, tp TopicPartition, start int64, epoch int32) {
	e.now = now
	if p := e.owned.active(tp); p != nil && e.flow.Polls(p.fetch) && p.ledger.Jump(now, start, epoch) {
		p.route.turns.offer(p)
	}
}

// SetEnd notes where a partition's log ends, for lag while nothing is fetched.
// It reports whether records were there at the last call too, and were wanted,
// and no fetch has brought them.
func (e *Engine) SetEnd(tp TopicPartition, end int64) (unfetched bool) {
	p := e.owned.byName[tp]
	if p == nil {
		return false
	}
	p.ledger.MeasuredEnd(max(end, p.ledger.Position()))
	return e.flow.SawEnd(p.fetch, p.load())
}
