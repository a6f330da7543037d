package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/limit"
)

// RouteStats is a snapshot of one route.
type RouteStats struct {
	Name string
	Totals
	Running, Window int
	BreakerOpen     bool
	Records         int
	Bytes           int64
	Remaining       int64
	Counts          [Statuses]int
	Spared          Spared
	Backlog         Backlog
	Narrowed        bool
	// LastSuccess is just after the start of the latest call that has succeeded, or 0.
	LastSuccess    time.Duration
	LastDeadLetter string
}

func (s *RouteStats) add(p *PartitionStats) {
	s.Spared.add(p.Spared)
	s.Backlog.Add(p.Backlog)
	s.Records, s.Bytes, s.Remaining = s.Records+p.Records, s.Bytes+p.Bytes, s.Remaining+p.Remaining
	for status, n := range p.Counts {
		s.Counts[status] += n
	}
}

// Breaker is a breaker that is open.
type Breaker struct {
	Route     string // its name
	OpenFor   time.Duration
	LastError string
}

// addStats adds r to s. It returns the status of r's runnable records,
// which would otherwise be runnable, and the limit that stops them, if one does.
func (r *route) addStats(now time.Duration, s *Stats, hasWorker bool, runnable Status) (Status, *limit.Limit[*node]) {
	own := RouteStats{Name: r.name, Totals: r.totals, Running: r.share.Running(), Window: r.window.Size(), BreakerOpen: r.window.Open()}
	own.Narrowed, own.LastSuccess, own.LastDeadLetter = r.window.Cut(), r.lastSuccess, r.lastDeadLetter
	if own.BreakerOpen {
		own.Window = 1
		s.Breakers = append(s.Breakers, Breaker{r.name, now - r.openedAt, r.lastFailure.Text})
	}
	s.Routes, s.Window = append(s.Routes, own), min(s.Window+own.Window, s.Concurrency)
	s.add(r.totals)
	stop := r.limits.StopsCall(now)
	if stop == nil {
		stop = r.limits.Blocked()
	}
	switch {
	case !hasWorker:
	case stop != nil:
		return WaitToken, stop
	case r.window.Cut() && !r.window.HasRoom(now):
		return WaitWindow, nil
	}
	return runnable, nil
}

// LimitStats is a snapshot of one limit.
type LimitStats struct {
	limit.Stats
	Route string // empty if all share it
}

// limitStats describes every limit. stopped counts the runnable records that each
// holds back outside its lines.
func (e *Engine) limitStats(stopped map[*limit.Limit[*node]]int) (stats []LimitStats) {
	for _, l := range e.limits.Limits() {
		s := LimitStats{Stats: l.Stats()}
		if r := e.routes.owning(l); r != nil {
			s.Route = r.name
		}
		s.Waiting += stopped[l]
		stats = append(stats, s)
	}
	return stats
}
