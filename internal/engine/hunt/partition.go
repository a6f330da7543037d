package hunt

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/mail"
)

const (
	// leastProbation is how long an owner must have worked, at least, for a death to be forgotten.
	leastProbation = 10 * time.Second
	// longestLife is the most that a mark can tell of. A record that takes longer to kill is not found.
	longestLife = commit.MaxLived * time.Second
	// lull is how long a partition must have had no suspect to run for its search to be over.
	lull = 5 * time.Second
)

// Records is what the hunt may ask about one partition's records.
type Records interface {
	// Reach returns an offset below which there are up to want unfinished records from the
	// one at offset on, and how many those are.
	Reach(offset int64, want int) (end int64, count int)
	Progress() Progress
	// Refused reports whether the coordinator refuses this partition's commits, though it works.
	Refused() bool
}

// Progress is how far a partition's records have come.
type Progress struct {
	// End is where the log ends, or -1 while that is unknown.
	End int64
	// Committed is the stored commit's offset.
	Committed int64
	// Reached is the offset below which every record has had its turn, or waits for its lane.
	Reached int64
	// Held says that records might run but for a pause, a limit, a batch that fills or a fetch that has yet to come.
	Held bool
	// Paused says that the user holds them all.
	Paused bool
	// Writing says that results wait for their output.
	Writing bool
	// OldestCall is when the first of the running calls began, or mail.Never.
	OldestCall time.Duration
}

// Partition is the hunt in one assignment of a partition.
type Partition struct {
	hunt    *Hunt
	name    mail.TopicPartition
	records Records

	openedAt time.Duration
	// top is the end of what earlier owners have finished. A dead one cannot have run a record
	// from end up, which is where the log ended when this one first saw it.
	top, end int64

	// These are as in commit.Hunt, where Lived is the larger of longest and lived.
	deaths         int
	since          int64
	running, fatal commit.Range
	alone          bool
	longest, lived time.Duration
	inARow         int
	cases          cases
	left           bool
	// called says that a call of this owner has returned.
	called bool

	gathered commit.Range
	// askedAt is when a suspect last wanted to run, and heldAt when one may have been kept from
	// that. workingSince is when the probation began.
	askedAt, heldAt, workingSince time.Duration

	// Records start only once the stored version of the mark has reached the needed one.
	version, needed, stored Version
	// awaitedSince is when a round first waited for a mark since one was stored, or mail.Never.
	awaitedSince time.Duration
	// onTrial says that the stored mark named a last trial when a round last found it up to date.
	onTrial bool
}

// Version counts the changes to a partition's mark.
type Version uint64

// Open begins an assignment that resumes from a commit.
func (h *Hunt) Open(now time.Duration, name mail.TopicPartition, from commit.Snapshot, records Records) *Partition {
	m := from.Hunt
	p := &Partition{
		hunt: h, name: name, records: records, openedAt: now, top: from.Next, end: math.MaxInt64,
		deaths: m.Deaths, since: m.Since, fatal: m.Fatal, longest: time.Duration(m.Lived) * time.Second, inARow: m.InARow,
		askedAt: now, workingSince: now, version: 1, needed: 1, awaitedSince: mail.Never,
	}
	if n := len(from.Finished); n > 0 {
		p.top = from.Finished[n-1].End
	}
	p.cases = cases{list: slices.Clone(m.Accused), trialAt: now + controlTime(p.longest)}
	if !p.troubled() {
		p.since, p.longest = h.cfg.Origin.Add(now).Unix(), 0
	}
	if m.Owned {
		p.mourn(m)
	}
	h.partitions, h.inARow = append(h.partitions, p), max(h.inARow, p.inARow)
	if p.troubled() {
		p.lived = promise(0)
	}
	if p.hasRecord() {
		h.watch(now)
	}
	if p.searching() {
		h.searched = searched{}
		h.mail.Notify(mail.Notice{Kind: mail.HuntBegan, TopicPartition: name})
	}
	return p
}

// mourn draws the conclusions from the mark of an owner that has died.
func (p *Partition) mourn(m commit.Hunt) {
	p.deaths = min(p.deaths+1, commit.MaxDeaths)
	switch {
	case m.Running.Start >= m.Running.End:
	case !m.Alone:
		p.fatal = m.Running
	case m.InARow > mostInARow && p.cases.strikes(m.Running.Start) == commit.Convicted-1:
		p.hunt.tried = &spot{p.name, m.Running.Start}
	case p.cases.strike(m.Running.Start) == 1:
		p.inARow = min(p.inARow+1, commit.MaxInARow)
	}
}

// Leave takes the partition out of the hunt. Its calls are over, and its next mark says that it is released.
func (p *Partition) Leave() {
	if p.left {
		return
	}
	// A job that is run again and again may never last until a search or a probation is over.
	if p.deaths > 0 && p.pastSuspects() {
		p.deaths, p.fatal = 0, commit.Range{}
	}
	p.version++
	isP := func(other *Partition) bool { return other == p }
	h := p.hunt
	h.partitions, h.round.members = slices.DeleteFunc(h.partitions, isP), slices.DeleteFunc(h.round.members, isP)
	p.left, p.running, p.alone, p.lived = true, commit.Range{}, false, 0
	if len(h.partitions) == 0 { // the member may be stopping, and take no further Step
		h.adjourn()
	}
}

// pastSuspects reports whether all that a dead owner can have run is finished and committed.
func (p *Partition) pastSuspects() bool {
	at := p.records.Progress()
	return at.End >= 0 && at.Committed >= min(p.end, at.End)
}

func (p *Partition) searching() bool { return p.deaths == commit.MaxDeaths }

// troubled reports whether a death is on record that has not been explained.
func (p *Partition) troubled() bool { return p.deaths > 0 || p.cases.pending() > 0 }

// hasRecord is troubled, and counts a conviction too, until the record has left and a call has succeeded.
func (p *Partition) hasRecord() bool { return p.deaths > 0 || len(p.cases.list) > 0 || p.inARow > 0 }

func (p *Partition) writing() bool { return p.records.Progress().Writing }

func (p *Partition) burying() bool { return len(p.cases.list) > p.cases.pending() && p.writing() }

// Mark returns what to commit, and the version to pass to Stored.
func (p *Partition) Mark() (commit.Hunt, Version) {
	m := commit.Hunt{
		Owned: !p.left, Deaths: p.deaths, Since: p.since, Running: p.running, Alone: p.alone, Fatal: p.fatal,
		Accused: slices.Clone(p.cases.list),
		InARow:  min(p.inARow, p.hunt.inARow), // it outlasts the trouble, since the next record may be long in coming
	}
	if p.troubled() {
		m.Lived = int64(p.longest / time.Second)
		// A life that was made long on purpose must not make the next wait longer still.
		if !p.hunt.round.last {
			m.Lived = max(m.Lived, int64(p.lived/time.Second))
		}
	}
	return m, p.version
}

// Stored notes that a mark has been committed.
func (p *Partition) Stored(v Version) { p.stored, p.awaitedSince = max(p.stored, v), mail.Never }

// Unsaved reports whether the mark has changed since it was stored.
func (p *Partition) Unsaved() bool { return p.stored < p.version }

// AwaitsCommit reports whether nothing may start until the mark is stored.
func (p *Partition) AwaitsCommit() bool { return p.stored < p.needed }

// enter makes the partition's part in a round, which may be empty, that of its mark.
func (p *Partition) enter(now time.Duration, mine commit.Range) {
	h, member := p.hunt, mine.Start < mine.End
	if !member && p.running == mine && !p.troubled() && p.inARow <= h.inARow {
		return
	}
	p.running, p.alone, p.inARow = mine, member && h.round.alone(), h.inARow
	p.version++
	if p.needed = p.version; !member {
		return
	}
	if p.askedAt = now; !p.alone {
		h.mail.Notify(mail.Notice{Kind: mail.HuntGroup, TopicPartition: p.name, From: mine.Start, Offset: mine.End - 1})
	}
}

// promise returns a length of life that lasts a while longer than one that has lasted so long.
func promise(lasted time.Duration) time.Duration {
	return min((lasted+lasted/4).Truncate(time.Second)+2*lookEvery, longestLife)
}

// look keeps the mark's length of life true, and ends a search or a probation that has found nothing.
func (p *Partition) look(now time.Duration) {
	if lasted := now - p.openedAt; p.troubled() && lasted+lookEvery > p.lived && promise(lasted) > p.lived {
		p.lived = promise(lasted)
		p.version++
	}
	if p.inARow > p.hunt.inARow {
		p.inARow = p.hunt.inARow
		p.version++
	}
	at := p.records.Progress()
	if p.cases.forgetBelow(at.Committed) {
		p.version++
	}
	// Under a steady load some record is always held, so that counts only for a while once all suspects have come up.
	if at.Paused || at.Held && (at.Reached < p.end || now-p.askedAt < leastPatience) {
		p.heldAt = now
	}
	if at.End < 0 || at.Reached < p.top || at.Held && !p.called && at.OldestCall == mail.Never {
		p.workingSince = now
	}
	switch probation := p.workingSince + max(leastProbation, 2*p.hunt.cfg.CommitInterval); {
	case p.hunt.Busy():
		p.workingSince = now
	case p.searching():
		if now-max(p.askedAt, p.heldAt) >= lull {
			p.endSearch(now)
		}
	case p.deaths > 0 && now >= probation && (at.OldestCall > probation || now >= probation+longestLife):
		p.deaths = 0
		p.version++
	}
}

// endSearch goes back to probation, so that one more death takes the search up again.
func (p *Partition) endSearch(now time.Duration) {
	p.deaths, p.fatal, p.workingSince = 1, commit.Range{}, now
	p.version++
	p.hunt.mail.Notify(mail.Notice{Kind: mail.HuntEnded, TopicPartition: p.name})
}

// Status is what an operator is told of a partition.
type Status struct {
	// Searching says that suspects run apart. Since is when the first death was noticed.
	Searching bool
	Since     time.Time
	// Accused has the offsets of the records that await another trial, and Convicted of those
	// that have had their last.
	Accused, Convicted []int64
	// AllKill says that so many records have killed the process since a call succeeded that none is convicted.
	AllKill bool
}

// Status describes the hunt in the partition.
func (p *Partition) Status() Status {
	s := Status{Searching: p.searching(), Since: time.Unix(p.since, 0), AllKill: p.hunt.inARow > mostInARow}
	for _, a := range p.cases.list {
		if a.Strikes < commit.Convicted {
			s.Accused = append(s.Accused, a.Offset)
		} else {
			s.Convicted = append(s.Convicted, a.Offset)
		}
	}
	return s
}
