package parallel

import (
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// Route is some topics with a handler and rules of their own. Topics and one of the
// handlers are required. A route inherits nothing from its Config.
//
// Each route has its own window, breaker and part of the buffer, so its outage or
// backlog slows no other.
type Route struct {
	// Weight is the route's share of the workers' time while routes compete. A route
	// that is alone takes all workers but one for each other route. The default is 1.
	Weight int
	// Concurrency caps the route's calls, within Config.Concurrency. The default is no cap.
	Concurrency int
	// Limits apply as well as Config.Limits, which all routes share.
	Limits []Limit

	// The other fields have the meanings and defaults that they have in Config. Under
	// kgo.ConsumeRegex, a topic belongs to the first route with a pattern that matches.
	Topics          []string
	Handler         Handler
	BatchHandler    BatchHandler
	BatchSize       int
	BatchWait       time.Duration
	Ordering        ordering.Mode
	KeyFunc         func(*kgo.Record) []byte
	TenantHeader    string
	TenantFunc      func(*kgo.Record) string
	LatestOnly      bool
	Delay           time.Duration
	DueAt           func(*kgo.Record) time.Time
	Backoff         func(attempt int, err error) time.Duration
	MaxAttempts     int
	RetryFor        time.Duration
	HandlerTimeout  time.Duration
	DeadLetterTopic string
	DisableBreaker  bool
}

// ownRoute returns the fields of c that a Route has in its place.
func (c Config) ownRoute() Route {
	return Route{
		Topics: c.Topics, Handler: c.Handler, BatchHandler: c.BatchHandler, BatchSize: c.BatchSize, BatchWait: c.BatchWait,
		Ordering: c.Ordering, KeyFunc: c.KeyFunc, LatestOnly: c.LatestOnly, Delay: c.Delay, DueAt: c.DueAt,
		Backoff: c.Backoff, MaxAttempts: c.MaxAttempts, RetryFor: c.RetryFor, HandlerTimeout: c.HandlerTimeout,
		DeadLetterTopic: c.DeadLetterTopic, DisableBreaker: c.DisableBreaker, TenantHeader: c.TenantHeader, TenantFunc: c.TenantFunc,
	}
}

func (r Route) usesKeyFunc() bool { return r.KeyFunc != nil && r.Ordering == ordering.Key }

// engineConfig returns the route's part of the engine's settings.
func (r Route) engineConfig() engine.RouteConfig {
	ec := engine.RouteConfig{
		Name: strings.Join(r.Topics, ","), Weight: r.Weight, Concurrency: r.Concurrency, Limits: specsOf(r.Limits),
		Ordering: r.Ordering, KeyFunc: r.usesKeyFunc(), LatestOnly: r.LatestOnly, FixedDelay: r.Delay, Tenancy: r.tenantNamer().tenancy(),
		MaxAttempts: r.MaxAttempts, RetryFor: r.RetryFor, DeadLetterTopic: r.DeadLetterTopic, DisableBreaker: r.DisableBreaker,
	}
	if r.BatchHandler != nil {
		ec.BatchSize, ec.BatchWait = r.BatchSize, r.BatchWait
	}
	return ec
}

// RouteStats describes one route. Its fields mean what they do in Stats.
type RouteStats struct {
	// Topics are the route's topics or patterns, as they were configured.
	Topics []string `json:"topics"`
	Weight int      `json:"weight"`
	// Concurrency is the route's own cap, or 0. KeyFunc says that its lanes are named by one.
	Concurrency int           `json:"concurrency"`
	Ordering    ordering.Mode `json:"ordering"`
	KeyFunc     bool          `json:"key_func"`

	Running         int     `json:"running"`
	Window          int     `json:"window"`
	BreakerOpen     bool    `json:"breaker_open"`
	BufferedRecords int     `json:"buffered_records"`
	BufferedBytes   int64   `json:"buffered_bytes"`
	Waiting         Waiting `json:"waiting"`
	// Remaining is the true lag of the route's partitions that this member owns.
	Remaining int64 `json:"remaining"`
	Backlog   int64 `json:"backlog"`

	Finished       int64 `json:"finished"`
	FailedAttempts int64 `json:"failed_attempts"`
	DeadLetters    int64 `json:"dead_letters"`
	Skipped        int64 `json:"skipped"`
	Replaced       int64 `json:"replaced"`
	// Narrowed says that an overload keeps Window below its full size.
	Narrowed bool `json:"narrowed"`
	// LastSuccess is when the latest call that has succeeded began, or the zero time.
	LastSuccess time.Time `json:"last_success"`
	// LastDeadLetter is the error of the latest record that was given up to the dead-letter topic.
	LastDeadLetter string `json:"last_dead_letter"`
}

func (rs *routing) statsOf(from []engine.RouteStats, origin time.Time) []RouteStats {
	stats := make([]RouteStats, len(from))
	for i, s := range from {
		stats[i] = RouteStats{
			Topics: slices.Clone(rs.list[i].Topics), Weight: rs.list[i].Weight,
			Concurrency: rs.list[i].Concurrency, Ordering: rs.list[i].Ordering, KeyFunc: rs.list[i].usesKeyFunc(),
			Running: s.Running, Window: s.Window, BreakerOpen: s.BreakerOpen,
			BufferedRecords: s.Records, BufferedBytes: s.Bytes, Waiting: waitingOf(s.Counts), Remaining: s.Remaining,
			Finished: s.Finished, FailedAttempts: s.FailedAttempts, DeadLetters: s.DeadLetters, Replaced: s.Replaced,
			Backlog: s.Backlog.Records, Skipped: s.Skipped, Narrowed: s.Narrowed, LastDeadLetter: s.LastDeadLetter,
		}
		if s.LastSuccess > 0 {
			stats[i].LastSuccess = origin.Add(s.LastSuccess - 1)
		}
	}
	return stats
}
