package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/ledger"
)

// This file has the events of parking: when the ledgers look at their lanes, the second reads
// that they ask for, and what lookups tell of their logs.

// Read asks the caller to read a part of a log a second time, beside its polls.
type Read struct {
	TopicPartition
	// TopicID is the one by which the partition's lanes are named.
	TopicID [16]byte
	From    int64
	// MaxBytes is the most to ask for. A broker sends one producer batch at least.
	MaxBytes int32
	// Epoch is the newest that has been seen in the log. An older leader's answer must not count.
	Epoch int32

	p *partition
}

// refills reports whether a read that is under way takes the place of a poll.
func (r Read) refills() bool { return r.p.active() && r.p.ledger.ReadRefills() }

// relieve parks lanes of p, or else tenants, if they hold its other records up. It reports whether it did.
func (e *Engine) relieve(p *partition) bool {
	if p.pause.reason == PausedByUser {
		return false
	}
	pressure := ledger.Pressure{Full: p.fetch.Full(), EmptiedAt: p.route.emptiedAt, Outage: p.route.window.Open(), Idle: e.idle()}
	if p.ledger.Relieve(e.now, pressure) {
		return true
	}
	for _, s := range p.skips.orders {
		pressure.Floor = max(pressure.Floor, s.end)
	}
	parked, dropped := p.ledger.ParkTenants(e.now, pressure)
	for _, n := range dropped {
		e.letGo(n)
	}
	return parked
}

// idle reports whether a worker is free and has nothing to start. It changes nothing.
func (e *Engine) idle() bool {
	return e.gate.hasWorker(e.now) && (!e.gate.open(e.now) || !e.wouldPick())
}

// reviewParking does for each partition what no event of its own brings about:
// time makes lanes qualify, and others' needs make them give memory back.
func (e *Engine) reviewParking() {
	if e.now < e.reviewAt {
		return
	}
	e.reviewAt = e.now + ledger.ReviewInterval
	tight := e.ledgers.ParkedTight()
	for _, p := range e.owned.all {
		if p.ledger.Review(e.now, tight) || e.relieve(p) {
			e.changed(p)
		}
		if _, wanted := e.reader.need(p); wanted {
			e.mail.Raise(SignalReads)
		}
	}
	e.flow.Use(e.usage())
}

// NextRead returns a read to make now, if there is one. The caller must pass each
// to ReadDone.
func (e *Engine) NextRead(now time.Duration) (Read, bool) {
	if e.now = now; e.idle() {
		e.reader.pace.Lift(now)
	}
	return e.reader.begin(now, e.owned.all)
}

// ReadDone takes the outcome of a read. The engine takes its entries over. It
// reports whether the partition's reads keep bringing nothing of use.
func (e *Engine) ReadDone(now time.Duration, read Read, result ReadResult) (fruitless bool) {
	e.now = now
	p := read.p
	e.reader.end(now, read, result)
	p.route.totals.RereadBytes += result.WireBytes
	fetches := read.refills() && len(result.Entries) > 0
	if fetches && e.goals != nil {
		e.aim(p, result.End)
	}
	e.tellGoal(p)
	next, counted := p.ledger.Feed(now, read.From, result)
	if !counted {
		return false
	}
	if p.ledger.AuditFailed() || p.ledger.Diverged() {
		e.diverge(p, p.ledger.Position())
	}
	if fetches {
		p.ledger.SawEnd(max(p.ledger.End(), result.End))
		if p.route.rules.LatestOnly {
			e.fetchedVersions(p, result.End)
		}
	}
	e.followVersions(p)
	e.changed(p)
	return p.reads.brought(now, next > read.From)
}

// SetRetention notes what a lookup has found for a topic.
func (e *Engine) SetRetention(topic string, r Retention) { e.ledgers.SetRetention(topic, r) }

// ParkedLogs lists the partitions that have parked lanes, or whose topic's Retention
// decides whether they may.
func (e *Engine) ParkedLogs() (tps []TopicPartition) {
	for _, p := range e.owned.all {
		if p.ledger.WatchesRetention() {
			tps = append(tps, p.TopicPartition)
		}
	}
	return tps
}

// SetParkedStart notes where the log of a partition with parked lanes starts.
func (e *Engine) SetParkedStart(now time.Duration, tp TopicPartition, start int64) {
	e.now = now
	if p := e.owned.active(tp); p != nil && p.ledger.DeleteBelow(start) {
		e.changed(p)
	}
}
