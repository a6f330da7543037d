package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/limit"
)

// Totals are counts since the engine was made.
type Totals struct {
	Finished, FailedAttempts, DeadLetters int64
	Skipped                               int64
	Replaced                              int64
	RereadBytes                           int64
	CancelledCalls                        int64
}

func (t *Totals) add(more Totals) {
	t.Finished += more.Finished
	t.FailedAttempts += more.FailedAttempts
	t.DeadLetters += more.DeadLetters
	t.Skipped += more.Skipped
	t.Replaced += more.Replaced
	t.RereadBytes += more.RereadBytes
	t.CancelledCalls += more.CancelledCalls
}

// Stats is a snapshot of the engine.
type Stats struct {
	Totals
	Running, Concurrency int
	Records              int
	Bytes                int64
	Counts               [Statuses]int
	Backlog              Backlog
	ParkedLanes          int
	ParkedRecords        int64
	DownTenants          int
	ParkedTenants        int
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
	ledger.Stats
	Draining  bool
	Pause     PauseReason
	PausedFor time.Duration
	// PausedTotal covers the assignment, the present pause included.
	PausedTotal [PauseReasons]time.Duration
	Spared      Spared
	Backlog     Backlog
	Hunt        HuntStatus
}

// A snapshot looks at about maxScanned unsorted records in all, to count those
// behind each partition's oldest, and at up to minScanned of any partition.
const (
	maxScanned = 20_000
	minScanned = 32
)

// Stats takes a snapshot. Its cost goes by the partitions and their lanes, not by the records.
func (e *Engine) Stats(now time.Duration) Stats {
	usage := e.usage()
	s := Stats{
		Running: len(e.calls.running), Concurrency: e.calls.limit,
		Records: int(usage.Records), Bytes: usage.Bytes,
		ParkedLost:   e.ledgers.ParkedLost(),
		LeaseExpired: len(e.owned.all) > 0 && !e.gate.lease.Valid(now),
		Partitions:   make([]PartitionStats, 0, len(e.owned.all)),
	}
	runnable, stops := make([]Status, len(e.routes.all)), make([]*limit.Limit[*node], len(e.routes.all))
	for i, r := range e.routes.all {
		runnable[i], stops[i] = r.addStats(now, &s, e.gate.hasWorker(now), e.gate.runnableStatus(now))
	}
	stopped := map[*limit.Limit[*node]]int{}
	for _, p := range e.owned.all {
		ps := p.stats(now, runnable[p.route.index], max(minScanned, maxScanned/len(e.owned.all)))
		if w := p.route.window; p.active() && ps.Pause != PausedByUser && !w.Open() && !s.LeaseExpired {
			ps.Backlog = p.ledger.Backlog(now, ledger.Pace{Throttled: runnable[p.route.index] != WaitWorker, Narrowed: w.Cut(), Full: p.fetch.Full()}, &ps.Stats)
			s.Backlog.Add(ps.Backlog)
		}
		s.Routes[p.route.index].add(&ps)
		for status, n := range ps.Counts {
			s.Counts[status] += n
		}
		s.ParkedLanes, s.ParkedRecords = s.ParkedLanes+ps.Parked.Lanes, s.ParkedRecords+ps.Parked.Records
		if stop := stops[p.route.index]; stop != nil {
			// Records that are in a batch have their room, even if no others may run.
			if stopped[stop] += p.ledger.Count(WaitWorker); p.mayRun() {
				stopped[stop] += p.ledger.Candidates() + p.ledger.Count(WaitShare)
			}
		}
		s.Partitions = append(s.Partitions, ps)
	}
	s.DownTenants, s.ParkedTenants = e.countTenants()
	s.Limits = e.limitStats(stopped)
	return s
}

// stats counts the records that could run under the status runnable.
func (p *partition) stats(now time.Duration, runnable Status, scan int) PartitionStats {
	s := PartitionStats{
		TopicPartition: p.TopicPartition, Stats: p.ledger.Stats(now, p.runnable(runnable), scan),
		Draining: !p.active(), Pause: p.pause.reason, Spared: p.spared(now), Hunt: p.hunt.Status(),
	}
	if s.PausedFor, s.PausedTotal = p.pause.times(now); s.Pause == NotPaused {
		s.Parked.Obstacle = NoObstacle
	}
	return s
}

// runnable is the status of p's records that could start, where other partitions' have that one.
func (p *partition) runnable(status Status) Status {
	if !p.mayRun() {
		return WaitWorker
	}
	return status
}
