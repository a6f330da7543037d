package parallel

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/kafka/extent"
	"github.com/sluice/sluice/internal/kafka/group"
)

// unmeasured gives what the commit alone can tell.
func (p *PartitionReport) unmeasured(why error, committed kadm.Offset, topicID [16]byte) {
	p.Error = why.Error()
	if stored, err := commit.Decode(committed.Metadata); err == nil && stored.Next == p.Committed && group.SameTopic(stored.TopicID, topicID, committed.LeaderEpoch) {
		p.listStuck(stored, 0)
	}
}

// unfinished is the offsets of a partition that are not in its completed set.
type unfinished struct {
	// holes counts those below the top of the set, from which all are unfinished.
	holes, top int64
}

// measure sets the lag, and what is stuck.
func (p *PartitionReport) measure(log extent.Log, committed kadm.Offset, topicID [16]byte) unfinished {
	start, end := log.Start, log.End
	p.End, p.Lag = end, max(0, end-p.Committed)
	if p.Committed < 0 {
		p.Lag = end - start
	}

	next := max(start, p.Committed)
	var finished []commit.Range
	var noID [16]byte
	switch stored, err := commit.Decode(committed.Metadata); {
	case errors.Is(err, commit.ErrForeign):
	case err != nil:
		p.Note = err.Error()
	case stored.Next != p.Committed:
		p.Note = "the offset was moved after the completed set was written"
	case group.SameTopic(stored.TopicID, topicID, committed.LeaderEpoch):
		finished = commit.Below(stored.Finished, end)
		p.listStuck(stored, start)
		p.Crash = crashReportOf(stored.Hunt)
	case stored.TopicID == noID || topicID == noID:
		p.Note = "the completed set cannot be matched to the topic without its ID"
	default:
		p.Note = "the commit was copied with its topic, so its completed set does not count"
		if err := group.CheckCopy(stored, committed.LeaderEpoch, group.Answer{Offset: end, Epoch: log.Epoch}); err != nil {
			p.Note, next = err.Error(), start
		}
	}

	for _, r := range finished {
		if r.Start > next {
			p.Remaining += r.Start - next
			if len(p.Holes) < maxHoles {
				p.Holes = append(p.Holes, OffsetRange{next, r.Start})
			}
		}
		next = max(next, r.End)
	}
	left := unfinished{holes: p.Remaining, top: next}
	p.Remaining += max(0, end-next)
	for _, l := range p.Parked {
		p.Remaining += l.Records
	}
	for _, t := range p.Tenants {
		p.Remaining += t.Records
	}
	// Only a read of the log could tell how many parked records retention has taken.
	p.Remaining = min(p.Remaining, end-start)
	return left
}

// countBacklog sets Backlog, and returns the offset at which that begins. The records from
// due up wait for their time.
//
// An owner runs the oldest record that can run, so one that it has passed over lacks
// something other than a worker. If nothing has finished above a failing record, the
// partition is not moving, as in an outage. That cannot be relied on once the group is
// empty: its backlog would stay at zero for ever, and nobody would start it again.
func (p *PartitionReport) countBacklog(left unfinished, due int64, hasMembers bool) (first int64) {
	if hasMembers && slices.ContainsFunc(p.Failing, func(f FailingRecord) bool { return f.Offset >= left.top }) {
		return left.top
	}
	p.Backlog = max(0, due-left.top)
	if !hasMembers && len(p.Failing) == 0 && left.holes > 0 {
		p.Backlog += left.holes
		return p.Holes[0].Start
	}
	return left.top
}

// listStuck takes the parked lanes and tenants and the notes from a commit, as far as a log that
// begins at start can still hold their records. Retention goes on while a group is stopped.
func (p *PartitionReport) listStuck(stored commit.Metadata, start int64) {
	for _, l := range stored.Parked.Lanes {
		if l.First < start && len(stored.Finished) > 0 { // its count is of records below the set's end
			l.First, l.Count = start, min(l.Count, stored.Finished[len(stored.Finished)-1].End-start)
			if l.Count <= 0 {
				continue
			}
		}
		switch {
		case !l.Tenant:
			p.Parked = append(p.Parked, ParkedLane{l.First, l.Count})
		case l.Since == 0:
			p.Tenants = append(p.Tenants, ParkedTenant{l.First, l.Count, time.Time{}, l.Lane})
		default:
			p.Tenants = append(p.Tenants, ParkedTenant{l.First, l.Count, time.Unix(l.Since, 0), l.Lane})
		}
	}
	slices.SortFunc(p.Tenants, func(a, b ParkedTenant) int { return cmp.Compare(a.Offset, b.Offset) })
	slices.SortFunc(p.Parked, func(a, b ParkedLane) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, n := range stored.Notes {
		if n.Offset < start {
			continue
		}
		failing := FailingRecord{Offset: n.Offset, Attempts: n.Attempts, Since: time.Unix(n.Since, 0)}
		if n.Until != 0 {
			failing.RetryAt = time.Unix(n.Until, 0)
		}
		p.Failing = append(p.Failing, failing)
	}
	slices.SortStableFunc(p.Failing, func(a, b FailingRecord) int { return a.Since.Compare(b.Since) }) // marks are stored first
}
