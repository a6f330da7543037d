package hunt

import (
	"time"

	"github.com/sluice/sluice/commit"
)

// This file has what the hunt says of single records, and what it hears of them.

// Verdict is what becomes of a record that wants to start.
type Verdict uint8

// The verdicts.
const (
	Run    Verdict = iota
	Refuse         // its partition's turn ends, until a Retry
	Aside          // its lane waits for a Resume, since suspects lie behind it
	Delay          // its lane waits until TrialAt
	Guilty         // it fails for good, without a call
)

// Record is a record that wants to start.
type Record struct {
	Offset int64
	// Failed says that a call of it has returned an error to this owner, so it does not kill.
	Failed bool
}

// Awake reports whether the verdict on some record may be other than Run.
func (p *Partition) Awake() bool {
	return p.hunt.phase != free || p.searching() || len(p.cases.list) > 0
}

// Verdict says what becomes of r. It changes nothing.
func (p *Partition) Verdict(now time.Duration, r Record) Verdict {
	strikes, suspect, h := p.cases.strikes(r.Offset), p.suspects(r), p.hunt
	switch {
	case strikes == commit.Convicted:
		return Guilty
	case (strikes == commit.Convicted-1 || strikes == 0 && p.crowded()) && now < p.TrialAt(r.Offset):
		return Delay
	case strikes == 0 && !suspect:
		if h.phase == free {
			return Run
		}
		if r.Failed && (p.searching() || p.cases.pending() > 0) {
			return Aside
		}
	case h.phase == running && within(p.running, r.Offset) && (p.alone || strikes == 0 && !within(p.fatal, r.Offset)) && (!h.round.last || h.hasCourt()):
		return Run
	}
	return Refuse
}

// crowded reports whether other records must wait for the last trials, since they might kill the
// process before it came to any. They need not while a conviction lacks a success.
func (p *Partition) crowded() bool {
	return p.cases.pending() >= mostPending && p.hunt.inARow <= mostInARow
}

func within(r commit.Range, offset int64) bool { return r.Start <= offset && offset < r.End }

func (p *Partition) suspects(r Record) bool { return p.searching() && !r.Failed && r.Offset < p.end }

// Ask takes a record that was refused in its partition's turn. If it is a suspect, it or
// another runs in the next round. c is what the member can run at once. It reports whether
// the verdict has become Delay, since another member of the process holds a last trial.
func (p *Partition) Ask(now time.Duration, r Record, c Capacity) (delayed bool) {
	strikes, h := p.cases.strikes(r.Offset), p.hunt
	if strikes == 0 && !p.suspects(r) {
		return false
	}
	if strikes == commit.Convicted-1 && !h.enterCourt(now) {
		p.cases.trialAt = now + lookEvery
		return true
	}
	if h.phase == free {
		h.phase, h.gatheringSince = gathering, now
	}
	switch p.askedAt = now; {
	case h.phase != gathering:
	case strikes > 0 || within(p.fatal, r.Offset):
		h.gather(p, r.Offset, true, strikes == commit.Convicted-1)
	case r.Offset >= max(p.top, p.fatal.End) && h.searched.covers(c):
		p.endSearch(now)
	default:
		h.gather(p, r.Offset, false, false)
	}
	return false
}

// SawEnd notes where a fetch says that the log ends.
func (p *Partition) SawEnd(end int64) { p.end = min(p.end, end) }

// Called notes that a call with one of the partition's records has returned.
func (p *Partition) Called() { p.called = true }

// Survived notes that a call of the record has run its course, which acquits it.
func (p *Partition) Survived(offset int64) {
	if s := &p.hunt.searched; p.hunt.phase == running {
		if s.records++; offset >= p.top {
			s.fresh++
		}
	}
	if p.cases.strikes(offset) < commit.Convicted {
		p.Finished(offset)
	}
	if p.alone && within(p.running, offset) { // or a death before the next round would accuse it
		p.endRound()
	}
}

// endRound takes the running range out of the mark.
func (p *Partition) endRound() {
	p.running, p.alone = commit.Range{}, false
	p.version++
	p.needed = p.version
}

// Finished notes that the record has left its lane.
func (p *Partition) Finished(offset int64) {
	if len(p.cases.list) > 0 && p.cases.forget(func(other int64) bool { return other == offset }) {
		p.version++
	}
}

// Rewound notes that the log has other records from offset up.
func (p *Partition) Rewound(offset int64) {
	if p.cases.forget(func(other int64) bool { return other >= offset }) {
		p.version++
	}
	if p.running.End > offset { // or the new record would start beside the call of the old one
		p.endRound()
	}
}

// Distrust notes that the log may have other records above those that earlier owners finished.
func (p *Partition) Distrust() { p.Rewound(p.top) }

// Retry gives a convicted record its last trial again, at once. It reports whether the record was one.
func (p *Partition) Retry(now time.Duration, offset int64) bool {
	if p.cases.strikes(offset) != commit.Convicted {
		return false
	}
	if p.cases.pending() == 0 { // or else it waits with the others
		p.cases.trialAt, p.hunt.tried = now, nil
	}
	p.cases.list[p.cases.find(offset)].Strikes--
	p.version++
	p.hunt.watch(now)
	return true
}
