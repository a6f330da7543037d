package hunt

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/mail"
)

const (
	// leastPatience is the least time for which a call may keep a round from beginning or ending.
	leastPatience = 5 * time.Minute
	// linger is how long a round waits for output: a group's, behind which its lanes may have
	// more, or a convicted record's dead letter, which the next death would have written twice.
	linger = time.Second
	// refusalTime is how long rounds wait for a partition whose commits alone are refused.
	refusalTime = 2 * time.Second
	// lookEvery is how often partitions are looked at that have a death on record.
	lookEvery = time.Second

	// A search is over once it has run twice what a dead owner can have begun since its
	// last commit: so many calls for each worker, and so much of each worker's time. Very
	// quick calls would take too long over that, so mostSearched records are enough.
	searchedWaves = 2
	searchedTime  = 2 * time.Second
	mostSearched  = 1 << 20
)

// Config is the member's settings.
type Config struct {
	// Origin is the time from which the engine's times count.
	Origin         time.Time
	CommitInterval time.Duration
	// Court is shared by the members of one process, or is nil.
	Court *Court
}

type phase uint8

const (
	free      phase = iota // records start as usual, but for suspects
	gathering              // suspects join the next round, while the calls under way return
	storing                // the commit that tells of it is on its way
	running                // its records start, and no others
)

// Hunt is one member's part in finding records that kill the process.
type Hunt struct {
	cfg        Config
	mail       *mail.Box
	partitions []*Partition
	// lookAt is when the partitions are next looked at, and stepAt when the round stops waiting.
	lookAt, stepAt time.Duration

	phase phase
	round round
	seat  seat
	// lastCall is when a call last began, or one of a round returned.
	lastCall       time.Duration
	gatheringSince time.Duration
	searched       searched
	// inARow counts the records accused since a call last succeeded, as far as this member knows.
	inARow int
	// tried is the record that has killed the last owner and could not be convicted, or nil.
	tried *spot
}

// round is the suspects that run together.
type round struct {
	members []*Partition
	records int
	// single: it is for one record that must run alone. last: its death would convict that.
	single, last bool
}

// searched is what has run in rounds since the member last got a partition to search.
type searched struct {
	records int
	fresh   int // those above all that earlier owners finished
	took    time.Duration
}

// New returns a hunt with no partition.
func New(cfg Config, box *mail.Box) *Hunt { return &Hunt{cfg: cfg, mail: box, lookAt: mail.Never} }

// Busy reports whether a round is under way, or being prepared.
func (h *Hunt) Busy() bool { return h.phase != free }

func (r *round) alone() bool { return r.records == 1 }

// groupSize grows with the search, so that however far the culprit lies, it takes about as
// many rounds to reach its group as to go through that one by one.
func (h *Hunt) groupSize() int { return 1 + 2*int(math.Sqrt(float64(h.searched.records))) }

// gather puts a suspect of p in the next round, with some that follow it, if there is room.
func (h *Hunt) gather(p *Partition, offset int64, single, last bool) {
	r := &h.round
	if r.single || !single && slices.Contains(r.members, p) {
		return
	}
	want := 1
	if single {
		*r = round{single: true, last: last} // it is likelier to be the culprit than any group
	} else {
		size := h.groupSize()
		if want = min(size-r.records, max(1, size/h.searching())); want <= 0 {
			return
		}
	}
	end, count := p.records.Reach(offset, want)
	p.gathered = commit.Range{Start: offset, End: min(end, offset+commit.MaxWidth)}
	r.members, r.records = append(r.members, p), r.records+count
}

func (h *Hunt) searching() (count int) {
	for _, p := range h.partitions {
		if p.searching() {
			count++
		}
	}
	return count
}

// Load is what the member's workers are doing.
type Load struct {
	// Startable says that a free worker would find a record to ask about.
	Startable bool
	// CallUntil is when one of the running calls will have used up the hunt's Patience, or 0 if all have.
	CallUntil time.Duration
	// Filling says that batches wait for more records.
	Filling bool
}

// Move is what the caller must do after a Step.
type Move uint8

// The moves.
const (
	Stay   Move = iota
	Commit      // commit at once
	Retry       // ask again about the records that were refused
	Resume      // the same, and about those that stood aside
)

// Step moves the round on. The caller repeats it until it says Stay.
func (h *Hunt) Step(now time.Duration, load Load) Move {
	switch {
	case h.phase == free:
	case h.phase == storing:
		if h.awaitsMarks(now) {
			break
		}
		for _, p := range h.partitions {
			if !p.AwaitsCommit() {
				p.onTrial = p.alone && h.round.last
			}
		}
		if !h.round.last || len(h.round.members) == 0 {
			h.adjourn()
		}
		if h.lastCall = now; len(h.round.members) > 0 {
			h.phase = running
			return Retry
		}
		h.phase, h.round = free, round{} // its members may have left
		for _, p := range h.partitions {
			p.askedAt = now
		}
		return Resume
	case load.Startable:
	case now < load.CallUntil:
		h.waitUntil(load.CallUntil)
	case load.Filling && now < h.lastCall+h.Patience():
		h.waitUntil(h.lastCall + h.Patience())
	case h.phase == gathering && now < h.gatheringSince+linger && slices.ContainsFunc(h.partitions, (*Partition).burying):
		h.waitUntil(h.gatheringSince + linger)
	case h.phase == gathering:
		h.seal(now)
		return Commit
	case !h.round.alone() && now < h.lastCall+linger && slices.ContainsFunc(h.round.members, (*Partition).writing):
		h.waitUntil(h.lastCall + linger)
	default:
		h.phase, h.round, h.gatheringSince = gathering, round{}, now
		return Retry
	}
	return Stay
}

// awaitsMarks reports whether the round must wait for a commit. In the end it goes on without a
// partition that is refused alone, of which nothing can start. That one's stored mark may be out
// of date, which does lasting harm only if it names a last trial. So that is waited for longer.
func (h *Hunt) awaitsMarks(now time.Duration) (awaits bool) {
	for _, p := range h.partitions {
		if !p.AwaitsCommit() {
			continue
		}
		wait := refusalTime
		if p.onTrial {
			wait = h.Patience()
		}
		p.awaitedSince = min(p.awaitedSince, now)
		awaits = awaits || now-p.awaitedSince < wait || !p.records.Refused()
	}
	return awaits
}

// Patience is how long rounds wait for a call, which may hang. One that has outlasted every
// dead owner is not what killed them.
func (h *Hunt) Patience() time.Duration {
	most := leastPatience
	for _, p := range h.partitions {
		most = max(most, p.longest)
	}
	return most
}

func (h *Hunt) waitUntil(at time.Duration) {
	h.stepAt = at
	h.mail.AdvanceBy(at)
}

// seal puts the gathered round in every partition's mark, in place of the one before.
func (h *Hunt) seal(now time.Duration) {
	h.phase = storing
	for _, p := range h.partitions {
		var mine commit.Range
		if slices.Contains(h.round.members, p) {
			mine = p.gathered
		}
		p.enter(now, mine)
	}
}

// Begin notes the start of a call, and reports whether it is a suspect's with no other beside it.
func (h *Hunt) Begin(now time.Duration) (alone bool) {
	if h.lastCall = now; h.phase == running && h.round.last {
		h.renewCourt()
	}
	return h.phase == running && h.round.alone()
}

// Returned notes the end of a call that took so long.
func (h *Hunt) Returned(now, took time.Duration, succeeded bool) {
	if succeeded {
		h.inARow = 0
	}
	if h.phase == running {
		h.lastCall, h.searched.took = now, h.searched.took+took
	}
}

// Capacity is how much a member can run at once.
type Capacity struct{ Calls, Records int }

func (s searched) covers(c Capacity) bool {
	return s.fresh >= searchedWaves*c.Records && (s.took/time.Duration(c.Calls) >= searchedTime || s.records >= mostSearched)
}

// Advance acts on the passing of time. It returns when to call it next, and whether to commit at once.
func (h *Hunt) Advance(now time.Duration) (next time.Duration, commit bool) {
	if now >= h.lookAt {
		commit = h.look(now)
	}
	if h.Busy() && h.stepAt > now {
		return min(h.lookAt, h.stepAt), commit
	}
	return h.lookAt, commit
}

// look reports whether it has changed a mark.
func (h *Hunt) look(now time.Duration) (changed bool) {
	h.lookAt = mail.Never
	for _, p := range h.partitions {
		if p.hasRecord() {
			before := p.version
			p.look(now)
			h.lookAt, changed = now+lookEvery, changed || p.version != before
		}
	}
	return changed
}

// watch has the partitions looked at from now on.
func (h *Hunt) watch(now time.Duration) {
	h.lookAt = min(h.lookAt, now+lookEvery)
	h.mail.AdvanceBy(h.lookAt)
}
