package parallel

import (
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// This file has the reporter's lines about single events. reporter.go has those
// about conditions that last.

func (r *reporter) logNotices() {
	var notices []engine.Notice
	r.core.update(func(e *engine.Engine, _ time.Duration) {
		notices = e.TakeNotices()
		for i, n := range notices {
			if n.Kind != engine.Uncommitted {
				continue
			}
			if n.Err == nil {
				notices[i].Err = errNoAnswer
			}
			r.life.lastCommitFailed(n.TopicPartition, notices[i].Err)
		}
	})
	var cancelled int64
	var work time.Duration
	for _, n := range notices {
		if n.Kind == engine.DrainCancelled { // partitions drain together, and share a line
			r.telemetry.DrainCancelled(n.Topic, n.Count)
			cancelled, work = cancelled+n.Count, work+n.Took
		} else if limit := r.limits[n.Kind]; limit == nil || limit.Allow() {
			r.logNotice(n)
		}
	}
	if cancelled > 0 {
		r.log.Warn("a drain cancelled calls that were still running, so their work is done again; raise Config.DrainTimeout above the slowest call",
			"calls", cancelled, "work", work.Round(time.Millisecond))
	}
}

func (r *reporter) logNotice(n engine.Notice) {
	log := r.log.With("topic", n.Topic, "partition", n.Partition)
	switch n.Kind {
	case engine.FirstFailure:
		log.Warn("a record failed and will be retried", "offset", n.Offset, "error", n.Failure.Text, stackOf(n.Failure.Err))
	case engine.Held:
		log.Error("a record failed for good and holds its lane; see Config.DeadLetterTopic", "offset", n.Offset,
			"error", &RecordError{n.Topic, n.Partition, n.Offset, capped{n.Failure}}, stackOf(n.Failure.Err))
	case engine.DeadLettered:
		log.Warn("a record went to the dead-letter topic", "offset", n.Offset, "error", n.Failure.Text, stackOf(n.Failure.Err))
	case engine.Skipped:
		if n.Err != nil {
			log.Warn("an operator's skip did not complete", "offset", n.Offset, "records", n.Count, "error", n.Err)
		} else {
			log.Warn("an operator's skip is committed", "offset", n.Offset, "records", n.Count)
		}
	case engine.Jumped:
		log.Warn("records were deleted before they were read, so the offset jumps", "from", n.From, "to", n.Offset)
	case engine.Rewound:
		log.Warn("the log was truncated or the offset reset, so what follows runs anew", "offset", n.Offset)
	case engine.TenantsParked:
		log.Info("tenants are parked, so that others can go on: their later records stay in the log until they can run", "tenants", n.Count)
	case engine.Parked:
		log.Info("lanes are parked: their records stay in the log until they can move, and other keys go on", "lanes", n.Count, "offset", n.Offset)
	case engine.TenantDown:
		log.Warn("a tenant is down: its records wait while probes look for its return; Consumer.Tenants names it", "down_tenants", n.Count, "error", n.Failure.Text)
	case engine.TenantBack:
		r.log.Info("a tenant is down no longer", "down_tenants", n.Count)
	case engine.ParkedLost:
		message := "parked records were deleted from the log before they ran"
		if n.More {
			message += "; how many more is logged when their lanes have caught up"
		}
		log.Error(message, "records", n.Count, "below", n.Offset)
	case engine.ParkedVanished:
		log.Error("the last record of a parked lane left the log before it ran; on a compacted topic that is a tombstone "+
			"older than delete.retention.ms, so its key was never deleted", "from", n.Offset)
	case engine.ParkedInDoubt:
		log.Warn("compaction has taken records of an inherited parked lane; to tell whether its last one was among them, "+
			"grant DescribeConfigs on the topic", "from", n.Offset)
	case engine.Replayed:
		log.Warn("the parked lanes no longer match the log, as after a change of Config.KeyFunc, so all from their first record runs again", "offset", n.Offset)
	case engine.Keyless:
		log.Warn("records without a key share one lane and leave workers idle; use ordering.Unordered or Config.KeyFunc")
	case engine.MetadataLowered:
		log.Warn("the broker refused the size of a commit's metadata; set Config.MaxMetadataBytes to its offset.metadata.max.bytes", "limit", n.Limit)
	case engine.BreakerOpened:
		log.Warn("the breaker is open: every call fails, so records wait while probes look for the end of the outage", "error", n.Failure.Text)
	case engine.BreakerClosed:
		log.Info("the breaker is closed: a call has succeeded")
	case engine.HuntBegan:
		log.Warn("the partition's last two owners died, so its records run apart to find one that kills the process")
	case engine.HuntGroup:
		log.Info("running a group of suspects", "from", n.From, "to", n.Offset)
	case engine.HuntEnded:
		log.Info("no suspect is left to try, so the partition's records run as usual")
	case engine.LongCall:
		log.Warn("a call took longer than Config.DrainTimeout, so a deploy or a rebalance would cancel such calls; raise that above the slowest call",
			"offset", n.Offset, "took", n.Took.Round(time.Millisecond))
	case engine.Uncommitted:
		log.Error("the last commit failed, so records will repeat", "error", n.Err)
	}
}

// capped is a failure's error with its bounded text.
type capped struct{ failure *engine.Failure }

func (c capped) Error() string { return c.failure.Text }

func (c capped) Unwrap() error { return c.failure.Err }
