package engine

import "time"

// Totals are counts since the engine was made.
type Totals struct {
	Finished, FailedAttempts, DeadLetters int64
}

// Stats is a snapshot of the engine.
type Stats struct {
	Totals
	Running, Concurrency int
	Records              int
	Bytes                int64
	Counts               [Statuses]int
	LeaseExpired         bool
	Partitions           []PartitionStats
}

// PartitionStats is a snapshot of one partition.
type PartitionStats struct {
	TopicPartition
	Committed, End int64 // -1 while unknown
	Counts         [Statuses]int
	Records        int
	Bytes          int64
	MetadataBytes  int
	Draining       bool
	Pause          PauseReason
	PausedFor      time.Duration
	// PausedTotal covers the assignment, the present pause included.
	PausedTotal [PauseReasons]time.Duration
	Oldest      *Oldest
}

// Lag is how far the commit is behind the log, or 0 while that is unknown.
func (s *PartitionStats) Lag() int64 {
	if s.Committed < 0 {
		return 0
	}
	return max(0, s.End-s.Committed)
}

// Oldest is a partition's lowest unfinished record.
type Oldest struct {
	Offset int64
	Status Status
	Age    time.Duration
	// SinceStart is the time since its call began, while that or its output is under way.
	SinceStart time.Duration
	Attempts   int
	LastError  string
	Behind     int
}

// Stats takes a snapshot, in one pass over the buffer at most.
func (e *Engine) Stats(now time.Duration) Stats {
	s := Stats{
		Totals: e.totals, Running: len(e.calls), Concurrency: e.cfg.Concurrency,
		Records: e.records, Bytes: e.bytes + e.outputBytes,
		LeaseExpired: len(e.owned) > 0 && !e.lease.Valid(now),
		Partitions:   make([]PartitionStats, 0, len(e.owned)),
	}
	runnable := WaitWorker
	if e.tokenAt > 0 && len(e.calls) < e.cfg.Concurrency && !e.allPaused && !s.LeaseExpired {
		runnable = WaitToken
	}
	for _, p := range e.owned {
		ps := p.stats(now, runnable)
		for status, n := range ps.Counts {
			s.Counts[status] += n
		}
		s.Partitions = append(s.Partitions, ps)
	}
	return s
}

// stats counts the records that could run under the status runnable.
func (p *partition) stats(now time.Duration, runnable Status) PartitionStats {
	if !p.mayRun() {
		runnable = WaitWorker
	}
	s := PartitionStats{
		TopicPartition: p.TopicPartition, Committed: p.committed, End: p.end,
		Counts: p.counts, Records: p.queue.Len(), Bytes: p.bytes, MetadataBytes: p.metadataBytes,
		Draining: !p.active(), Pause: p.reason, PausedTotal: p.pausedFor, Oldest: p.oldest(now, runnable),
	}
	s.Counts[queued] = 0
	s.Counts[WaitLane] += p.queue.Blocked()
	s.Counts[runnable] += p.queue.Candidates()
	if p.reason != NotPaused {
		s.PausedFor = now - p.reasonSince
		s.PausedTotal[p.reason] += s.PausedFor
	}
	return s
}

func (p *partition) oldest(now time.Duration, runnable Status) *Oldest {
	var first *Entry
	o := Oldest{Status: runnable}
	if n := p.queue.Oldest(); n != nil {
		first, o.Attempts = &n.Entry, n.State.attempts
		if n.State.status != queued {
			o.Status = n.State.status
		}
		if o.Status == Running || o.Status == WaitOutput {
			o.SinceStart = now - max(n.State.startedAt, runnableSince(n))
		}
		if n.State.failure != nil {
			o.LastError = n.State.failure.Text
		}
		for n = n.Behind(); n != nil; n = n.Behind() {
			o.Behind++
		}
	}
	for entry := range p.queue.Unsorted(0) {
		if first == nil {
			first = entry
		} else if entry.Lane == first.Lane || first.Barrier {
			o.Behind++
		}
	}
	if first == nil {
		return nil
	}
	o.Offset, o.Age = first.Offset, now-first.Record.fetchedAt
	return &o
}
