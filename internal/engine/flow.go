package engine

import (
	"slices"
	"time"
)

// How long a hungry partition waits for full ones, while those keep the workers
// busy. One with a backlog is late anyway.
const (
	currentPatience = 100 * time.Millisecond
	behindPatience  = 2 * time.Second
)

type flowState struct {
	records int   // unfinished, over all partitions
	bytes   int64 // of those
	// noRoom is true from the high watermark down to the low one.
	noRoom bool

	shareRecords, shareBytes int64 // of each active partition
	resume                   []TopicPartition
	waiting                  bool          // the last Flow said not to poll
	pauseAt                  time.Duration // when that wait ends, or 0
}

type partitionFlow struct {
	// full is true from its share down to its low watermark, unless it borrows.
	full        bool
	fetchPaused bool
	unchecked   bool     // see Assignment.Unchecked
	appetite    appetite // as of the last Flow
	// expected is the position at which the last SetEnd saw records that a poll
	// should bring, plus one; or 0.
	expected int64
}

// appetite is how much a partition needs records.
type appetite uint8

const (
	sated   appetite = iota
	willing          // below its low watermark, or with room to borrow and little to run
	hungry           // below half its share, or willing and about to leave workers idle
)

// Flow tells the poller what to do: resume, then pause, then poll or wait for
// SignalFlow.
type Flow struct {
	Resume, Pause []TopicPartition
	Poll          bool
}

// below reports whether p holds less than tenths/10 of its share.
func (e *Engine) below(p *partition, tenths int64) bool {
	return 10*int64(p.queue.Len()) < tenths*e.shareRecords && 10*p.bytes < tenths*e.shareBytes
}

// mayBorrow reports whether more records could give p more to run.
func (p *partition) mayBorrow() bool {
	return p.mayRun() && p.reason != PausedByUser && !p.refused
}

func (e *Engine) appetiteOf(p *partition) appetite {
	candidates, calls := p.queue.Candidates(), e.cfg.Concurrency*max(1, e.cfg.BatchSize)
	// With nothing to run it would never get down to its low watermark.
	stalled := candidates == 0 && p.counts[Running] == 0 && p.mayBorrow()
	hasRoom := e.below(p, 9) || (!p.full || stalled) && e.below(p, 10)
	borrows := !e.noRoom && candidates < calls && p.mayBorrow()
	switch {
	case !hasRoom && !borrows, p.unchecked:
		return sated
	case e.below(p, 5), candidates*len(e.owned) < calls && p.mayBorrow():
		return hungry
	}
	return willing
}

// Flow decides on the next poll.
//
// A poll throws away what the client has prefetched for paused partitions, so
// pausing comes last: first the engine does not poll, and it pauses full
// partitions only when another is hungry.
func (e *Engine) Flow(now time.Duration) Flow {
	e.now = now
	f := Flow{Resume: take(&e.resume)}
	e.noRoom = e.noRoom || !e.totalBelow(10)
	e.checkRoom()
	active := int64(max(1, len(e.owned)-len(e.draining)))
	e.shareRecords = max(1, int64(e.cfg.MaxBufferedRecords)/active)
	e.shareBytes = max(1, min(e.cfg.MaxBufferedBytes, 1<<50)/active)

	var most appetite
	patience := behindPatience
	var toPause []*partition
	for _, p := range e.owned {
		if !p.active() {
			continue
		}
		p.appetite = e.appetiteOf(p)
		p.full = p.appetite == sated
		e.updatePause(p)
		most = max(most, p.appetite)
		if p.appetite == hungry && p.end <= p.offsets.Position() {
			patience = currentPatience
		}
		switch {
		case !p.full && p.fetchPaused:
			p.fetchPaused = false
			f.Resume = append(f.Resume, p.TopicPartition)
		case p.unchecked && !p.fetchPaused:
			p.fetchPaused = true
			f.Pause = append(f.Pause, p.TopicPartition)
		case p.full && !p.fetchPaused:
			toPause = append(toPause, p)
		}
	}

	// One that is nearly due may take its prefetch.
	toPause = slices.DeleteFunc(toPause, func(p *partition) bool {
		return most > sated && (e.below(p, 10) || e.totalBelow(10) && e.below(p, 20) && p.mayBorrow())
	})
	f.Poll = len(toPause) == 0 || most == hungry && !e.worthWaiting(toPause, patience)
	e.waiting = !f.Poll
	e.signals &^= SignalFlow
	if f.Poll || most < hungry {
		e.pauseAt = 0
	}
	if f.Poll {
		for _, p := range toPause {
			p.fetchPaused = true
			f.Pause = append(f.Pause, p.TopicPartition)
		}
	}
	return f
}

// worthWaiting reports whether to give full partitions a moment to catch up with
// a hungry one, which is so while they can keep the workers busy.
func (e *Engine) worthWaiting(full []*partition, patience time.Duration) bool {
	candidates := 0
	for _, p := range full {
		if p.mayBorrow() {
			candidates += p.queue.Candidates()
		}
	}
	if e.pauseAt == 0 || e.pauseAt > e.now+patience {
		e.pauseAt = e.now + patience
		e.advanceBy(e.pauseAt)
	}
	return candidates >= e.cfg.Concurrency && e.now < e.pauseAt
}

func (e *Engine) totalBelow(tenths int64) bool {
	return 10*int64(e.records) < tenths*int64(e.cfg.MaxBufferedRecords) &&
		10*(e.bytes+e.outputBytes) < tenths*min(e.cfg.MaxBufferedBytes, 1<<50)
}

func (e *Engine) checkRoom() {
	if e.noRoom && e.totalBelow(9) {
		e.noRoom = false
		e.signals |= SignalFlow
	}
}

// checkFlow raises SignalFlow if Flow would now decide otherwise for p.
func (e *Engine) checkFlow(p *partition) {
	e.checkRoom()
	if e.pauseAt != 0 && (e.firstTurn == nil || p.queue.Candidates() == 0) {
		e.signals |= SignalFlow // the full partitions may no longer keep the workers busy
	}
	if (p.full || e.waiting) && p.active() {
		if a := e.appetiteOf(p); a > p.appetite {
			p.appetite = a
			e.signals |= SignalFlow
		}
	}
}

// leaveFlow undoes p's pause, which the client would keep past a rebalance.
func (e *Engine) leaveFlow(p *partition) {
	if p.fetchPaused {
		e.resume = append(e.resume, p.TopicPartition)
	}
	p.partitionFlow = partitionFlow{}
	e.updatePause(p)
	e.signals |= SignalFlow
}
