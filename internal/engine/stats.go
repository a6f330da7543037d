package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/limit"
)

// Totals are counts since the engine was made.
type Totals struct {
	Finished, FailedAttempts, DeadLetters int64
	Skipped                               int64
	Replaced                              int64
	RereadBytes                           int64
}

func (t *Totals) add(more Totals) {
	t.Finished += more.Finished
	t.FailedAttempts += more.FailedAttempts
	t.DeadLetters += more.DeadLetters
	t.Skipped += more.Skipped
	t.Replaced += more.Replaced
	t.RereadBytes += more.RereadBytes
}

// Stats is a snapshot of the engine.
type Stats struct {
	Totals
	Running, Concurrency int
	Records              int
	Bytes                int64
	Counts               [Statuses]int
	ParkedLanes          int
	ParkedRecords        int64
	ParkedLost           int64 // parked records that were deleted before they ran
	LeaseExpired         bool
	Window               int
	Breakers             []Breaker
	Limits               []LimitStats
	Routes               []RouteStats
	Partitions           []PartitionStats
}

// PartitionStats is a snapshot of one partition.
type PartitionStats struct {
	TopicPartition
	Committed, End int64 // -1 while unknown
	Counts         [Statuses]int
	Records        int
	Bytes          int64
	// Remaining is the unfinished records, parked or not, and the offsets still to fetch.
	Remaining int64
	// NotDue is those of them that wait for their time.
	NotDue        int64
	MetadataBytes int
	Draining      bool
	Pause         PauseReason
	PausedFor     time.Duration
	// PausedTotal covers the assignment, the present pause included.
	PausedTotal [PauseReasons]time.Duration
	Oldest      *Oldest
	Parked      ParkedStats
	Spared      Spared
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
	Age    time.Duration // since it was fetched, or came due if that was later
	// SinceStart is the time since its call began, while that or its output is under way.
	SinceStart time.Duration
	Attempts   int
	LastError  string
	Behind     int
}

// A snapshot looks at about maxScanned unsorted records in all, to count those
// behind each partition's oldest, and at up to minScanned of any partition.
const (
	maxScanned = 20_000
	minScanned = 32
)

// Stats takes a snapshot. Its cost goes by the partitions, not by the records.
func (e *Engine) Stats(now time.Duration) Stats {
	s := Stats{
		Running: len(e.calls.running), Concurrency: e.calls.limit,
		Records: e.buffer.records, Bytes: e.buffer.bytes + e.buffer.output.bytes,
		ParkedLost:   e.parker.lost,
		LeaseExpired: len(e.owned.all) > 0 && !e.gate.lease.Valid(now),
		Partitions:   make([]PartitionStats, 0, len(e.owned.all)),
	}
	runnable, stops := make([]Status, len(e.routes.all)), make([]*limit.Limit[*node], len(e.routes.all))
	for i, r := range e.routes.all {
		runnable[i], stops[i] = r.addStats(now, &s, e.gate.hasWorker(now), e.gate.runnableStatus(now))
	}
	stopped := map[*limit.Limit[*node]]int{}
	for _, p := range e.owned.all {
		ps := e.partitionStats(now, p, runnable[p.route.index], max(minScanned, maxScanned/len(e.owned.all)))
		ps.Spared = p.sparedStats(now)
		s.Routes[p.route.index].add(&ps)
		for status, n := range ps.Counts {
			s.Counts[status] += n
		}
		s.ParkedLanes, s.ParkedRecords = s.ParkedLanes+ps.Parked.Lanes, s.ParkedRecords+ps.Parked.Records
		if stop := stops[p.route.index]; stop != nil {
			// Records that are in a batch have their room, even if no others may run.
			if stopped[stop] += p.held.counts[WaitWorker]; p.mayRun() {
				stopped[stop] += p.queue.Candidates()
			}
		}
		s.Partitions = append(s.Partitions, ps)
	}
	s.Limits = e.limitStats(stopped)
	return s
}

// partitionStats counts the records that could run under the status runnable.
func (e *Engine) partitionStats(now time.Duration, p *partition, runnable Status, scan int) PartitionStats {
	if !p.mayRun() {
		runnable = WaitWorker
	}
	s := PartitionStats{
		TopicPartition: p.TopicPartition, Committed: p.progress.stored.offset, End: p.fetch.end,
		Counts: p.held.counts, Records: p.queue.Len(), Bytes: p.held.bytes, MetadataBytes: p.progress.stored.metadataBytes,
		Draining: !p.active(), Pause: p.pause.reason,
	}
	var parked lane
	s.Parked, parked = e.parker.stats(e.cfg.Origin.Add(now), p)
	s.Oldest = oldest(now, p, parked.Head, runnable, scan)
	s.Remaining = p.ownRecords() + s.Parked.Records + p.progress.offsets.Unread(p.fetch.end)
	s.NotDue = p.notDue(now)
	s.PausedFor, s.PausedTotal = p.pause.times(now)
	s.Counts[queued] = 0
	s.Counts[WaitLane] += p.queue.Blocked()
	s.Counts[runnable] += p.queue.Candidates()
	return s
}

// oldest describes the lowest record in memory. parked is the head of the parked
// lane that is furthest behind, or nil.
func oldest(now time.Duration, p *partition, parked *node, runnable Status, scan int) *Oldest {
	var first *Entry
	o := Oldest{Status: runnable}
	n := p.queue.Oldest()
	if parked != nil && (n == nil || parked.Offset < n.Offset) {
		n = parked
	}
	if n != nil {
		l := p.lane(n.Lane)
		first, o = &n.Entry, Oldest{
			Status: l.status(runnable), SinceStart: l.busyFor(now),
			Attempts: l.retries().allAttempts(), LastError: l.retries().lastError(), Behind: p.behind(l),
		}
	}
	for entry := range p.queue.Unsorted(0) {
		if scan--; scan < 0 {
			break
		}
		if first == nil {
			first = entry
		} else if entry.Lane == first.Lane || first.Barrier {
			o.Behind++
		}
	}
	if first == nil {
		return nil
	}
	o.Offset, o.Age = first.Offset, first.Record.age(now)
	return &o
}
