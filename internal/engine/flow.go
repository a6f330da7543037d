package engine

import (
	"slices"
	"time"
)

// How long a partition that needs records urgently waits for full ones, while
// those keep the workers busy. One with a backlog is late anyway.
const (
	currentPatience = 100 * time.Millisecond
	behindPatience  = 2 * time.Second
)

// Flow tells the poller what to do: resume, then pause, then poll or wait for
// SignalFlow.
type Flow struct {
	Resume, Pause []TopicPartition
	Poll          bool
	// Limit is the most records that the poll may take, or 0 for whole fetches.
	// The caller copies the records of a limited poll.
	Limit int
	// Backlogs is how many partitions may have more to fetch.
	Backlogs int
}

// Flow decides on the next poll.
func (e *Engine) Flow(now time.Duration) Flow {
	e.now = now
	return e.flow.decide(now)
}

// flowControl decides which partitions are fetched. Each is sure of its share of
// the buffer, and one with too little to run may borrow what is unused.
//
// A poll throws away what the client has prefetched for paused partitions, so
// pausing comes last: first there is no poll, and full partitions are paused only
// when another needs records urgently.
type flowControl struct {
	owned  *assignments
	buffer *buffer
	routes []*route
	gate   *gate
	mail   *mailbox
	// resumeTime is how long a resumed partition may go without records, since a
	// resume does not interrupt the long poll of its broker's other partitions.
	resumeTime time.Duration
	runwaysAt  time.Duration // when to look for paused partitions that run out soon

	ration ration
	// noRoom is true from the buffer's high watermark down to its low one.
	noRoom  bool
	resume  []TopicPartition
	waiting bool          // the last decision was not to poll
	pauseAt time.Duration // when that wait ends, or 0
	// prolonged is true once that wait has been made longer.
	prolonged bool
}

// fetchState is what flow control keeps for one partition.
type fetchState struct {
	end int64 // of the log, or -1
	// full is true from its share down to its low watermark, unless it borrows.
	full    bool
	paused  bool   // in the client
	seeking bool   // see Assignment.Seeking
	early   bool   // see isEarly; as of the last decision
	demand  demand // as of the last decision
	// expected is the position at which the last SetEnd saw records that a poll
	// should bring, plus one; or 0.
	expected int64
	// roundFrom is the position at which the present round of rationing began.
	roundFrom int64
	runway    runway
}

// demand is how much a partition needs records.
type demand uint8

const (
	noDemand     demand = iota
	someDemand          // below its low watermark, or with room to borrow and little to run
	urgentDemand        // below half its share, or about to leave workers idle
)

// below reports whether p holds less than tenths/10 of its share.
func (f *flowControl) below(p *partition, tenths int64) bool {
	a := &p.route.buffer
	return 10*p.ownRecords() < tenths*a.shareRecords && 10*p.ownBytes() < tenths*a.shareBytes
}

// mayBorrow reports whether more records could give p more to run.
func mayBorrow(p *partition) bool {
	return p.mayRun() && p.pause.reason != PausedByUser && !p.pause.setFull && !p.fetch.early
}

// isEarly reports whether p awaits its time for so long that it can be resumed before
// it needs another record.
func (f *flowControl) isEarly(now time.Duration, p *partition) bool {
	return p.awaitsTime(now + f.resumeTime + currentPatience)
}

// runsOutSoon reports whether a full partition would leave workers idle if it
// were paused now. It may then borrow.
func (f *flowControl) runsOutSoon(now time.Duration, p *partition) bool {
	return !f.noRoom && !p.route.buffer.spent && !f.ration.inRound && mayBorrow(p) && p.fetch.runway.endsWithin(now, p.queue.Len(), f.resumeTime)
}

func (f *flowControl) demandOf(p *partition) demand {
	if !f.ration.allows(p, f.buffer) {
		return noDemand
	}
	return f.demandByShare(p)
}

func (f *flowControl) demandByShare(p *partition) demand {
	candidates, wanted := p.queue.Candidates(), p.route.appetite()
	// With nothing to run it would never get down to its low watermark.
	stalled := candidates == 0 && p.held.counts[Running] == 0 && mayBorrow(p)
	hasRoom := f.below(p, 9) || (!p.fetch.full || stalled) && f.below(p, 10)
	borrows := !f.noRoom && !p.route.buffer.spent && candidates < wanted && mayBorrow(p)
	switch {
	case !hasRoom && !borrows, p.fetch.seeking:
		return noDemand
	case f.below(p, 5), candidates*p.route.buffer.partitions < wanted && mayBorrow(p):
		return urgentDemand
	}
	return someDemand
}

func (f *flowControl) decide(now time.Duration) Flow {
	flow := Flow{Resume: take(&f.resume)}
	for _, p := range f.owned.all {
		p.fetch.early = f.isEarly(now, p)
	}
	allot(f.buffer, f.routes, f.owned.all)
	f.noRoom = f.noRoom || !f.buffer.below(10)
	f.checkRoom()
	f.ration.update(now, f)
	flow.Limit = f.ration.limit()

	var most demand
	patience := behindPatience
	var toPause []*partition
	for _, p := range f.owned.all {
		if !p.active() {
			continue
		}
		s := &p.fetch
		s.demand = f.demandOf(p)
		s.full = s.demand == noDemand
		p.updatePause(now, &f.gate.pauses)
		most = max(most, s.demand)
		p.route.buffer.urgent = p.route.buffer.urgent || s.demand == urgentDemand
		s.runway.note(now, p.progress.offsets.Position(), p.queue.Len())
		if s.end < 0 || s.end > p.progress.offsets.Position() {
			flow.Backlogs++
		}
		if s.demand == urgentDemand && s.end <= p.progress.offsets.Position() {
			patience = currentPatience
		}
		if !s.full && p.reread.refilling(p) {
			f.mail.raise(SignalReads)
		}
		switch {
		case s.paused && (!s.full || f.runsOutSoon(now, p)):
			s.paused = false
			flow.Resume = append(flow.Resume, p.TopicPartition)
		case !s.paused && (s.seeking || s.full && s.early):
			s.paused = true
			flow.Pause = append(flow.Pause, p.TopicPartition)
		case s.full && !s.paused:
			toPause = append(toPause, p)
		}
	}

	// A partition that will soon have room again may take its prefetch.
	toPause = slices.DeleteFunc(toPause, func(p *partition) bool {
		return most > noDemand && f.ration.allows(p, f.buffer) && (f.below(p, 10) || f.buffer.below(10) && !p.route.buffer.spent && f.below(p, 20) && mayBorrow(p))
	})
	flow.Poll = len(toPause) == 0 || most == urgentDemand && !f.worthWaiting(now, toPause, patience)
	f.waiting = !flow.Poll
	f.mail.signals &^= SignalFlow
	if flow.Poll || most < urgentDemand {
		f.pauseAt, f.prolonged = 0, false
	}
	if flow.Poll {
		for _, p := range slices.DeleteFunc(toPause, func(p *partition) bool { return f.runsOutSoon(now, p) }) {
			p.fetch.paused = true
			flow.Pause = append(flow.Pause, p.TopicPartition)
		}
	}
	return flow
}

// worthWaiting reports whether to give full partitions a moment to come down
// before they are paused, which is so while they can keep the workers busy. Another
// route's records are of no use to a route that needs its own.
func (f *flowControl) worthWaiting(now time.Duration, full []*partition, patience time.Duration) bool {
	countCandidates(f.routes, full)
	starved := slices.ContainsFunc(f.routes, func(r *route) bool { return r.buffer.urgent && r.buffer.candidates < r.workers })
	switch {
	case f.prolonged:
	case f.pauseAt == 0 || f.pauseAt > now+patience:
		f.pauseAt = now + patience
		f.mail.advanceBy(f.pauseAt)
	case now >= f.pauseAt && patience == currentPatience && f.pauseWouldIdle(now, full):
		f.pauseAt, f.prolonged = now+min(f.resumeTime, behindPatience), true
		f.mail.advanceBy(f.pauseAt)
	}
	return !starved && now < f.pauseAt
}

// pauseWouldIdle reports whether to pause the full partitions would leave workers
// idle for nothing. They would run out during a long poll, which is likely to last,
// since those that want it have had no record for as long. And the buffer has no
// room for them to borrow.
func (f *flowControl) pauseWouldIdle(now time.Duration, full []*partition) bool {
	lasts := func(p *partition) bool { return !p.fetch.runway.endsWithin(now, p.queue.Len(), f.resumeTime) }
	lively := func(p *partition) bool {
		return p.fetch.demand == urgentDemand && now-p.fetch.runway.since < f.resumeTime
	}
	return f.noRoom && !slices.ContainsFunc(full, lasts) && !slices.ContainsFunc(f.owned.all, lively)
}

// advance wakes the poller if a decision no longer holds. It returns when to
// look again, or Never.
func (f *flowControl) advance(now time.Duration) time.Duration {
	next := Never
	for _, at := range [...]time.Duration{f.pauseAt, f.ration.nextAt} {
		if at > now {
			next = min(next, at)
		} else if at != 0 {
			f.mail.raise(SignalFlow)
		}
	}
	if f.buffer.records == 0 {
		return next
	}
	if now >= f.runwaysAt {
		f.runwaysAt = now + currentPatience
		for _, p := range f.owned.all {
			if p.fetch.paused && f.runsOutSoon(now, p) || p.fetch.full && p.fetch.early != f.isEarly(now, p) {
				f.mail.raise(SignalFlow)
			}
			p.updatePause(now, &f.gate.pauses) // its newest record may have come due
		}
	}
	return min(next, f.runwaysAt)
}

// checkRoom wakes the poller when the buffer is down to its low watermark.
func (f *flowControl) checkRoom() {
	if f.noRoom && f.buffer.below(9) {
		f.noRoom = false
		f.mail.raise(SignalFlow)
	}
}

// recheck wakes the poller if decide would now treat p otherwise.
func (f *flowControl) recheck(p *partition) {
	f.checkRoom()
	if f.ration.outdated(p, f.buffer) {
		f.mail.raise(SignalFlow)
	}
	if f.pauseAt != 0 && (!p.route.turns.any() || p.queue.Candidates() == 0) {
		f.mail.raise(SignalFlow) // the full partitions may no longer keep the workers busy
	}
	if (p.fetch.full || f.waiting) && p.active() {
		if d := f.demandOf(p); d > p.fetch.demand {
			p.fetch.demand = d
			f.mail.raise(SignalFlow)
		}
	}
}

// awaitsFetch reports whether a poll would bring p's records, if it had any.
func (f *flowControl) awaitsFetch(p *partition) bool {
	return p.active() && !p.fetch.full && !f.waiting
}

// leave undoes p's pause, which the client would keep past a rebalance.
func (f *flowControl) leave(now time.Duration, p *partition) {
	if p.fetch.paused {
		f.resume = append(f.resume, p.TopicPartition)
	}
	p.fetch = fetchState{end: p.fetch.end}
	p.updatePause(now, &f.gate.pauses)
	f.mail.raise(SignalFlow)
}
