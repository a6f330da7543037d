package parallel

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/report/fault"
	"github.com/sluice/sluice/ordering"
)

// Stats is a snapshot of a Consumer. It marshals to JSON, with durations in
// nanoseconds, and holds no record key or value.
type Stats struct {
	Group string `json:"group"`
	// State is "new", "running", "stopping" or "stopped".
	State string `json:"state"`
	// LeaseExpired is true while the member starts nothing, because no recent
	// commit proves that it is still in the group.
	LeaseExpired bool `json:"lease_expired"`
	// Paused is true from Pause until Resume.
	Paused bool `json:"paused"`

	// Running handler calls, and their limit.
	Running     int `json:"running"`
	Concurrency int `json:"concurrency"`
	// Window is how many calls may run now: Concurrency, or fewer after Overloaded.
	// It is 1 while the breaker is open. With Config.Routes it is the sum of their
	// windows, and BreakerOpen is true while any of their breakers is.
	Window      int  `json:"window"`
	BreakerOpen bool `json:"breaker_open"`
	// Limits has an entry for each Limit.
	Limits []LimitStats `json:"limits"`
	// Unfinished records, and their bytes with those of unacknowledged output.
	BufferedRecords int     `json:"buffered_records"`
	BufferedBytes   int64   `json:"buffered_bytes"`
	Waiting         Waiting `json:"waiting"`

	// Backlog is the records that more workers would help, fetched or not: the figure
	// to scale on. It leaves out those that are running, stuck or behind a stuck one,
	// not yet due, paused, or waiting for a limit or for the end of an outage.
	Backlog int64 `json:"backlog"`
	// BacklogAge is the time since the oldest of them that has been fetched was
	// written. Under Delay or DueAt it is the time since that was both fetched and due.
	BacklogAge time.Duration `json:"backlog_age"`
	// Throttled is the records that would be in Backlog, but for a limit or an overload.
	Throttled int64 `json:"throttled"`

	// ParkedLanes have their later records in the log instead of in memory.
	// ParkedRecords is all the unfinished records of those and of parked tenants, of which only a few are buffered.
	ParkedLanes   int   `json:"parked_lanes"`
	ParkedRecords int64 `json:"parked_records"`
	// DownTenants and ParkedTenants count those that Consumer.Tenants names. One can be both.
	DownTenants   int `json:"down_tenants"`
	ParkedTenants int `json:"parked_tenants"`

	// Totals since Run began. Finished includes DeadLetters, Skipped and Replaced.
	Finished       int64 `json:"finished"`
	FailedAttempts int64 `json:"failed_attempts"`
	DeadLetters    int64 `json:"dead_letters"`
	// Skipped counts the finished records that Skip and SkipLane took.
	Skipped int64 `json:"skipped"`
	// Replaced counts the records that a later one made needless, under LatestOnly.
	Replaced int64 `json:"replaced"`
	// RereadBytes is what was read from the log a second time, for parked lanes.
	RereadBytes int64 `json:"reread_bytes"`
	// ParkedLost counts parked records that the log lost before they ran.
	ParkedLost int64 `json:"parked_lost"`
	// CancelledCalls counts the calls that were still running when DrainTimeout was over.
	CancelledCalls int64 `json:"cancelled_calls"`

	// Problems are faults that last and may yet recover, such as a missing
	// topic or unreachable brokers.
	Problems []Problem `json:"problems"`
	// Routes has an entry for each of Config.Routes in their order, or else one for all.
	Routes []RouteStats `json:"routes"`
	// Partitions are those that this member owns, by topic and number.
	Partitions []PartitionStats `json:"partitions"`
}

// Waiting counts unfinished records outside a handler, by what they wait for.
type Waiting struct {
	Lane    int `json:"lane"`    // an earlier record of their lane
	Backoff int `json:"backoff"` // their next attempt
	Delay   int `json:"delay"`   // Config.Delay or Config.DueAt
	Token   int `json:"token"`   // Config.Limiter, or a Limit without a Key
	Limit   int `json:"limit"`   // their key's allowance under a Limit
	Window  int `json:"window"`  // the breaker, or room in a window that trouble has narrowed
	Tenant  int `json:"tenant"`  // their tenant, which is down
	Worker  int `json:"worker"`  // a free worker, or the end of a pause
	Output  int `json:"output"`  // the acknowledgement of output or a dead letter
	Failed  int `json:"failed"`  // an operator: they failed for good and have no dead letter
}

// Problem is a fault that the consumer is waiting out.
type Problem struct {
	// Subject is what is affected: "group", "commit", "brokers", "topic orders".
	Subject string    `json:"subject"`
	Error   string    `json:"error"`
	Since   time.Time `json:"since"`
}

// PartitionStats describes one owned partition.
type PartitionStats struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Route is the index of its route in Stats.Routes.
	Route int `json:"route"`
	// DeadLetterTopic is where its records go when they are given up or skipped, or empty.
	DeadLetterTopic string `json:"dead_letter_topic"`
	// Committed is the next offset to read that the broker last accepted, and
	// End the offset after the last readable record. Either is -1 while unknown.
	Committed int64 `json:"committed"`
	End       int64 `json:"end"`
	// Lag is End minus Committed, or 0 while either is unknown.
	Lag int64 `json:"lag"`
	// Remaining is the true lag: the records that are buffered or parked, and the
	// offsets that are not fetched yet. Behind a stuck record Lag grows, and this need not.
	Remaining int64 `json:"remaining"`
	// NotDue is the part of Remaining that waits for its time, under Delay or DueAt.
	// While the newest buffered record waits, so does all that is not fetched yet.
	NotDue int64 `json:"not_due"`
	// Unfetched is the part of Remaining that has not been read from Kafka yet.
	Unfetched int64 `json:"unfetched"`
	// These are as in Stats.
	Backlog    int64         `json:"backlog"`
	BacklogAge time.Duration `json:"backlog_age"`
	Throttled  int64         `json:"throttled"`

	// Running counts records inside a handler.
	Running         int     `json:"running"`
	Waiting         Waiting `json:"waiting"`
	BufferedRecords int     `json:"buffered_records"`
	BufferedBytes   int64   `json:"buffered_bytes"`
	// MetadataBytes is the size of the completed set in the last commit.
	MetadataBytes int `json:"metadata_bytes"`

	// Draining is true from a revoke or stop until the partition is released.
	Draining bool `json:"draining"`
	// PauseReason is "", "user", "metadata" (the completed set is full, so the
	// partition does not run ahead) or "backpressure" (its buffer is full, and not
	// of records that wait for their time). When several hold, it is the first of these.
	PauseReason string        `json:"pause_reason"`
	PausedFor   time.Duration `json:"paused_for"`

	// Parked is nil unless lanes are parked, or ought to be and cannot.
	Parked *ParkedStats `json:"parked"`

	// Oldest is the record that holds the commit back, or nil if none does.
	Oldest *OldestRecord `json:"oldest"`
}

// ParkedStats describes a partition's parked lanes and tenants.
type ParkedStats struct {
	Lanes   int   `json:"lanes"`
	Tenants int   `json:"tenants"`
	Records int64 `json:"records"`
	// OldestAge is the time since the oldest of those records was written.
	OldestAge time.Duration `json:"oldest_age"`
	// RetentionUsed is how near that record is to its deletion, from 0 to 1.
	RetentionUsed float64 `json:"retention_used"`
	// Obstacle says why the partition waits instead of parking more lanes, or is empty.
	Obstacle string `json:"obstacle"`
}

// OldestRecord is a partition's lowest unfinished record.
type OldestRecord struct {
	Offset int64 `json:"offset"`
	// State is "running", or the JSON name of a field of Waiting.
	State string `json:"state"`
	// Age is the time since the record was fetched, or came due if that was later. If
	// it was failing under an earlier owner, it is the time since that began.
	Age time.Duration `json:"age"`
	// Attempts counts its failed attempts, and LastError is the latest failure.
	Attempts  int    `json:"attempts"`
	LastError string `json:"last_error"`
	// Behind counts the records that wait for it in its lane. It can be too low
	// while a large buffer waits for workers, which have yet to look at those records.
	Behind int `json:"behind"`
	// Keyless says that it is ordered by key and has none. All such records of a
	// partition share one lane.
	Keyless bool `json:"keyless"`
}

// Stats returns a snapshot. It asks no broker.
func (c *Consumer) Stats() Stats {
	var from engine.Stats
	var state string
	var paused bool
	c.core.update(func(e *engine.Engine, now time.Duration) {
		from, state, paused = e.Stats(now), c.life.state, e.AllPaused()
	})
	s := Stats{
		Group: c.cfg.Group, State: state, LeaseExpired: from.LeaseExpired, Paused: paused,
		Running: from.Running, Concurrency: from.Concurrency,
		Window: from.Window, BreakerOpen: len(from.Breakers) > 0, Limits: limitStatsOf(from.Limits),
		BufferedRecords: from.Records, BufferedBytes: from.Bytes, Waiting: waitingOf(from.Counts),
		Backlog: from.Backlog.Records, BacklogAge: from.Backlog.Age, Throttled: from.Backlog.Throttled,
		Finished: from.Finished, FailedAttempts: from.FailedAttempts, DeadLetters: from.DeadLetters, Replaced: from.Replaced, Skipped: from.Skipped,
		ParkedLanes: from.ParkedLanes, ParkedRecords: from.ParkedRecords, RereadBytes: from.RereadBytes, ParkedLost: from.ParkedLost,
		DownTenants: from.DownTenants, ParkedTenants: from.ParkedTenants, CancelledCalls: from.CancelledCalls,
		Routes: c.routes.statsOf(from.Routes, c.core.origin), Problems: []Problem{}, Partitions: make([]PartitionStats, len(from.Partitions)),
	}
	for _, p := range c.problems.List() {
		s.Problems = append(s.Problems, Problem{p.Subject, fault.Text(p.Err), p.Since})
	}
	s.Problems = append(s.Problems, lastingProblems(&from)...)
	for i, p := range from.Partitions {
		s.Partitions[i] = PartitionStats{
			Topic: p.Topic, Partition: p.Partition, Committed: p.Committed, End: p.End, Lag: p.Lag(), Remaining: p.Remaining, NotDue: p.NotDue,
			Route: c.routes.indexOf(p.Topic), Unfetched: p.Unfetched, Backlog: p.Backlog.Records, BacklogAge: p.Backlog.Age, Throttled: p.Backlog.Throttled,
			Running: p.Counts[engine.Running], Waiting: waitingOf(p.Counts),
			BufferedRecords: p.Records, BufferedBytes: p.Bytes, MetadataBytes: p.MetadataBytes,
			DeadLetterTopic: c.routes.of(p.Topic).deadLetterTopic, Draining: p.Draining, PauseReason: p.Pause.String(), PausedFor: p.PausedFor,
		}
		if k := p.Parked; k.Lanes+k.Tenants > 0 || k.Obstacle != engine.NoObstacle {
			s.Partitions[i].Parked = &ParkedStats{k.Lanes, k.Tenants, k.Records, k.Age, k.RetentionUsed, k.Obstacle.String()}
		}
		if o := p.Oldest; o != nil {
			keyless := o.Lane == ordering.Keyless && c.routes.of(p.Topic).ordering == ordering.Key
			s.Partitions[i].Oldest = &OldestRecord{o.Offset, o.Status.String(), o.Age, o.Attempts, o.LastError, o.Behind, keyless}
		}
	}
	slices.SortFunc(s.Partitions, func(a, b PartitionStats) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return s
}

func waitingOf(counts [engine.Statuses]int) Waiting {
	return Waiting{
		Lane: counts[engine.WaitLane], Backoff: counts[engine.WaitBackoff], Delay: counts[engine.WaitDelay],
		Token: counts[engine.WaitToken], Worker: counts[engine.WaitWorker], Output: counts[engine.WaitOutput],
		Failed: counts[engine.Failed], Limit: counts[engine.WaitLimit], Window: counts[engine.WaitWindow], Tenant: counts[engine.WaitTenant],
	}
}
