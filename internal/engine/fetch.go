package engine

import "time"

// Fetch is one partition's part of a poll.
type Fetch struct {
	TopicPartition
	// Entries ascend by offset. The engine takes the slice over.
	Entries []Entry
	// LogStart is the log's first offset, and End the one after the last readable. They
	// may be a follower's, whose log can start above the leader's.
	LogStart, End int64
}

// Fetched takes records in. Those of a partition that is not active are dropped.
func (e *Engine) Fetched(now time.Duration, f Fetch) {
	e.now = now
	p := e.owned.active(f.TopicPartition)
	if p == nil || len(f.Entries) == 0 {
		return
	}
	p.ledger.SawEnd(f.End)
	p.hunt.SawEnd(f.End)
	if e.goals != nil {
		e.aim(p, f.End)
	}
	before := p.ledger.Bytes()
	for rest := p.ledger.Append(now, f.Entries, f.LogStart); rest != nil; rest = p.ledger.Append(now, rest, 0) {
		e.diverge(p, rest[0].Offset)
	}
	p.skips.stir(now, e.mail)
	p.route.turns.offer(p)
	if p.route.rules.LatestOnly {
		e.fetchedVersions(p, f.End)
	}
	e.reader.pace.Fetched(now, max(0, p.ledger.Bytes()-before))
}

// diverge follows the news that from offset up p's log is not the one that was read so far.
func (e *Engine) diverge(p *partition, offset int64) {
	if p.ledger.Auditing() {
		e.goBack(p, p.ledger.Replay)
	} else {
		e.goBack(p, func() []*node { return p.ledger.Rewind(offset) })
		p.hunt.Rewound(offset)
	}
}

// goBack has p's ledger rewind or replay, and lets go of the records that this drops.
func (e *Engine) goBack(p *partition, forget func() (dropped []*node)) {
	e.takeBackStreaks()
	p.route.batches.withdraw(p)
	for _, n := range forget() {
		e.spoilSend(n)
		e.letGo(n)
	}
	e.undoSpoiled()
	e.endSkips(p, errLogChanged, func(s *Skip) bool { return s.end > p.ledger.Position() })
	e.schedule.hurry()
}
