package window

import "time"

const (
	// A success makes up for successWorth failures, so the downstream counts as
	// working while more than a quarter of the records succeed.
	successWorth = 3
	// proof is the lead that failures need to begin an outage, and successes to end
	// one. If a tenth of the records succeed, or half, chance gives the wrong side such
	// a lead about once in 10^10 records.
	proof     = 40
	mostStuck = 10 * proof
	// An outage cannot be told from a run of bad records. So freeGiveUps records may
	// go without evidence, and then one for each giveUpGap.
	freeGiveUps = 64
	giveUpGap   = time.Minute
)

// Evidence decides whether the downstream works, and so whether a record that is
// out of attempts or time may be given up. The zero value takes it that it works.
type Evidence struct {
	// A block's score is what it has yet to tell, if its running calls succeed.
	blocks blocks
	doubt  int  // from 0 to proof
	outage bool // too few of the latest records have succeeded
	// stuck counts the records that have come to wait behind others in this outage.
	// They are not tried, so the few lanes that need no downstream would otherwise
	// seem to be all. Successes must make up for them first, unless a lane recovers.
	stuck int
	since uint64 // the first call of the block that last changed outage

	// Each give-up since there was last no doubt puts paidAt off by giveUpGap.
	paidAt time.Duration
}

// Begin notes that a call of so many records starts.
func (e *Evidence) Begin(records int) Mark {
	m := e.blocks.enter(records, blockSize)
	m.block.score += successWorth
	return m
}

// End takes the result of a call. Bad news counts as soon as the running calls of
// its block cannot outweigh it, and good news once they have all returned.
func (e *Evidence) End(m Mark, r *Result) {
	k := m.block
	if k.score += r.first - successWorth; e.outage {
		k.score += r.second
		if e.stuck = min(e.stuck+r.Joined, mostStuck); r.Recovered {
			e.stuck = 0
		}
	}
	if e.blocks.leave(k); k.score == 0 || k.score > 0 && k.running > 0 {
		return
	}
	if k.first >= e.since {
		offset := min(e.stuck, max(0, k.score))
		e.stuck, e.doubt = e.stuck-offset, min(max(e.doubt-k.score+offset, 0), proof)
	}
	if k.score = 0; e.doubt == 0 {
		e.paidAt = 0
	}
	if e.doubt == 0 && e.outage || e.doubt == proof && !e.outage {
		e.outage, e.since = !e.outage, k.first
	}
}

// GiveUp reports whether a record may be given up now, and counts it if so. down
// says that the caller knows of an outage itself. untried says that other records
// wait, whose calls may yet tell more.
func (e *Evidence) GiveUp(now time.Duration, down, untried bool) bool {
	paidAt, limit := max(e.paidAt, now)+giveUpGap, now+freeGiveUps*giveUpGap
	if (e.outage || down) && (untried || paidAt > limit) {
		return false
	}
	e.paidAt = min(paidAt, limit)
	return true
}
