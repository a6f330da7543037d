package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/kafka/extent"
	"github.com/sluice/sluice/internal/kafka/group"
)

// maxHoles is how many holes a PartitionReport lists.
const maxHoles = 10

// GroupReport is a consumer group as the brokers know it. It marshals to JSON.
type GroupReport struct {
	Group string `json:"group"`
	// State is the coordinator's word, such as "Stable" or "Empty".
	State string `json:"state"`
	// Protocol is "classic", or "consumer" for KIP-848.
	Protocol string `json:"protocol"`
	Members  int    `json:"members"`
	// Lag, Remaining and Backlog are the sums over Partitions.
	Lag       int64 `json:"lag"`
	Remaining int64 `json:"remaining"`
	Backlog   int64 `json:"backlog"`
	// BacklogAge is the time since the oldest record of the backlog was written or came due,
	// to within a tenth. It is 0 below two seconds, and while any partition has an Error.
	BacklogAge time.Duration `json:"backlog_age"`
	// ParkedTenants counts the tenants that are parked in any partition, each once for each
	// topic, and FailingTenants those of them that are down with a plain error.
	ParkedTenants  int `json:"parked_tenants"`
	FailingTenants int `json:"failing_tenants"`
	// Partitions are all those of each topic that a member reads or that the group
	// has a commit in, by topic and number.
	Partitions []PartitionReport `json:"partitions"`
}

// PartitionReport is a group's progress in one partition, as of its last commit.
type PartitionReport struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Owner is nil while the partition has none.
	Owner *Owner `json:"owner"`

	// Committed is the next offset to read, or -1 if there is no commit.
	Committed int64 `json:"committed"`
	// End is the high watermark, or -1 if Error is set.
	End int64 `json:"end"`
	// Lag is End minus Committed, as other tools show it, and never negative.
	// With no commit it counts from the start of the log.
	Lag int64 `json:"lag"`
	// Remaining is what is really left to do: the offsets that are still in the
	// log, and neither committed nor in the completed set.
	Remaining int64 `json:"remaining"`
	// Backlog is the part of Remaining that more workers would help, as far as a commit
	// shows that: what the owner has yet to reach, unless the newest record that it has
	// tried keeps failing. In a group without members it is all that is not known to be
	// stuck or parked. It leaves out the records that wait for a Delay of over 30 s. A commit
	// does not show a shorter one, a DueAt, a pause or a limit.
	Backlog int64 `json:"backlog"`
	// Holes are the first ten runs of unfinished offsets that have finished ones
	// above them. The first holds the commit back.
	Holes []OffsetRange `json:"holes"`
	// Parked are the lanes whose records were left in the log, the furthest behind
	// first. Remaining includes their records.
	Parked []ParkedLane `json:"parked,omitempty"`
	// Tenants are those whose records were left in the log, in the same order. Remaining
	// includes their records too.
	Tenants []ParkedTenant `json:"tenants,omitempty"`
	// Failing are records that have been failing for some seconds, the longest first.
	// The commit lists as many as it has room for.
	Failing []FailingRecord `json:"failing,omitempty"`
	// Crash is nil unless owners have died in a row, so that a record may be killing them.
	Crash *CrashReport `json:"crash,omitempty"`

	// Note says why metadata that sluice wrote is not counted.
	Note string `json:"note"`
	// Error says why the log could not be measured, as when its topic is gone or
	// its leader is down. Lag, Remaining and Backlog are then 0, and Holes is empty.
	Error string `json:"error"`
}

// ParkedLane is a parked lane, as of a commit.
type ParkedLane struct {
	// Offset is that of its first unfinished record.
	Offset  int64 `json:"offset"`
	Records int64 `json:"records"`
}

// ParkedTenant is a parked tenant, as of a commit, which does not have its name.
type ParkedTenant struct {
	// Its records from Offset up are unfinished, and so many are known. Earlier ones may be holes.
	Offset  int64 `json:"offset"`
	Records int64 `json:"records"`
	// FailingSince is the zero time unless it is down with a plain error.
	FailingSince time.Time `json:"failing_since,omitzero"`

	id uint64
}

// FailingRecord is a record that keeps failing, as of a commit.
type FailingRecord struct {
	Offset   int64     `json:"offset"`
	Attempts int       `json:"attempts"`
	Since    time.Time `json:"since"`
	// RetryAt is the end of its RetryAfter, or the zero time.
	RetryAt time.Time `json:"retry_at,omitzero"`
}

// Owner is a member of a group. Its client chose its names, so they may hold any text.
type Owner struct {
	MemberID string `json:"member_id"`
	// InstanceID is empty unless the member is static.
	InstanceID string `json:"instance_id"`
	ClientID   string `json:"client_id"`
	Host       string `json:"host"`
}

// OffsetRange is the offsets from Start up to, but not including, End.
type OffsetRange struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// Inspect reads a group from outside, and changes nothing. The group need not
// use sluice: without a completed set, all above a commit remains. It needs the
// Describe permission on the group and its topics.
//
// A completed set counts if it was written with the committed offset, for this
// very topic. The next owner checks more: it replays a set that was written under
// another ordering mode or isolation level, or for a log that was cut since.
//
// For an unknown group the error wraps kerr.GroupIDNotFound. Give ctx a deadline,
// since the client retries brokers that it cannot reach. A partition whose leader
// has not answered in half of that time gets an Error, and the others are reported.
// The client waits its kgo.RequestTimeoutOverhead, 10 s by default, before it turns
// from a silent broker to another, so keep that well below the deadline.
func Inspect(ctx context.Context, admin *kadm.Client, group string) (GroupReport, error) {
	if admin == nil || group == "" {
		return GroupReport{}, errors.New("parallel: Inspect needs an admin client and the name of a group")
	}
	in := inspection{
		admin:  admin,
		report: GroupReport{Group: group, Partitions: []PartitionReport{}},
		owners: map[string]map[int32]*Owner{},
		listed: kadm.TopicsSet{},
		pasts:  map[time.Duration]extent.Past{},
	}
	if err := in.run(ctx); err != nil {
		return GroupReport{}, fmt.Errorf("parallel: inspecting group %q: %w", group, err)
	}
	return in.report, nil
}

type inspection struct {
	admin  *kadm.Client
	report GroupReport
	owners map[string]map[int32]*Owner
	listed kadm.TopicsSet // the topics and partitions to report
	// pasts has where the logs ended one delay ago, for each delay that a commit tells of.
	pasts map[time.Duration]extent.Past
}

func (in *inspection) run(ctx context.Context) error {
	if err := in.describe(ctx); err != nil {
		return err
	}
	// The commits are read before the ends, or a busy group would seem to be past them.
	commits, err := in.admin.FetchOffsets(ctx, in.report.Group)
	if err != nil {
		return fmt.Errorf("reading its commits: %w", err)
	}
	in.listed.Merge(commits.Partitions())
	names := in.listed.Topics()
	if len(names) == 0 {
		return nil // kadm would take no names for all topics
	}
	topics, err := extent.Measure(ctx, in.admin, names...)
	if err != nil {
		return fmt.Errorf("looking up its topics: %w", err)
	}
	// A partition that was added while the group was stopped has neither an owner nor a commit.
	for name, topic := range topics {
		in.listed.Add(name, slices.Collect(maps.Keys(topic.Partitions))...)
	}

	oldest := map[time.Duration]kadm.Offsets{} // of each partition's backlog, by its delay
	complete := true
	for _, t := range in.listed.Sorted() {
		for _, n := range t.Partitions {
			p := PartitionReport{Topic: t.Topic, Partition: n, Owner: in.owners[t.Topic][n], Committed: -1, End: -1, Holes: []OffsetRange{}}
			stored, committed := commits.Lookup(t.Topic, n)
			if committed {
				p.Committed = stored.At
			}
			topic := topics[t.Topic]
			log, exists := topic.Partitions[n]
			if !exists {
				log.Err = cmp.Or(topic.Err, error(kerr.UnknownTopicOrPartition))
			}
			delay, due, err := in.due(ctx, &p, log, stored)
			if err == nil {
				if first := p.countBacklog(p.measure(log, stored.Offset, topic.ID), due, in.report.Members > 0); p.Backlog > 0 {
					records := oldest[delay]
					records.AddOffset(t.Topic, n, first, -1)
					oldest[delay] = records
				}
			} else {
				complete = false
				p.unmeasured(err, stored.Offset, topic.ID)
			}
			in.report.Lag += p.Lag
			in.report.Remaining += p.Remaining
			in.report.Backlog += p.Backlog
			in.report.Partitions = append(in.report.Partitions, p)
		}
	}
	in.report.countTenants()
	if !complete {
		return nil // each request for the age would wait for the leader that is down
	}
	for delay, records := range oldest {
		age, err := extent.Age(ctx, in.admin, records, delay)
		if err != nil {
			return fmt.Errorf("looking up the age of its backlog: %w", err)
		}
		in.report.BacklogAge = max(in.report.BacklogAge, age)
	}
	return nil
}

// due returns the delay that a partition's commit tells of, and the offset below which its records
// are due. The error says why the partition cannot be measured.
func (in *inspection) due(ctx context.Context, p *PartitionReport, log extent.Log, committed kadm.OffsetResponse) (delay time.Duration, end int64, err error) {
	if err := cmp.Or(committed.Err, log.Err); err != nil {
		return 0, 0, err
	}
	stored, _ := commit.Decode(committed.Metadata) // measure reports one that is damaged
	if delay = stored.Delay; delay == 0 {
		return 0, log.End, nil
	}
	if _, known := in.pasts[delay]; !known {
		in.pasts[delay] = extent.At(ctx, in.admin, time.Now().Add(-delay), in.listed.Topics()...)
	}
	if end, err = in.pasts[delay].End(p.Topic, p.Partition, log); err != nil {
		err = fmt.Errorf("looking up which records are due: %w", err)
	}
	return delay, end, err
}

func (r *GroupReport) countTenants() {
	type name struct {
		topic string
		id    uint64
	}
	parked, failing := map[name]bool{}, map[name]bool{}
	for _, p := range r.Partitions {
		for _, t := range p.Tenants {
			if parked[name{p.Topic, t.id}] = true; !t.FailingSince.IsZero() {
				failing[name{p.Topic, t.id}] = true
			}
		}
	}
	r.ParkedTenants, r.FailingTenants = len(parked), len(failing)
}

// describe finds the group's state and members. Each protocol has its own request.
func (in *inspection) describe(ctx context.Context) error {
	classics, err := in.admin.DescribeGroups(ctx, in.report.Group)
	classic := classics[in.report.Group]
	if err := cmp.Or(err, classic.Err); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return fmt.Errorf("asking the broker that coordinates it: %w", err)
	}
	if len(classic.Members) == 0 {
		groups, err := in.admin.DescribeConsumerGroups(ctx, in.report.Group)
		g := groups[in.report.Group]
		switch err = cmp.Or(err, g.Err); {
		case err == nil:
			in.report.Protocol, in.report.State = "consumer", g.State
			for _, m := range g.Members {
				in.addMember(Owner{MemberID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}, m.InstanceID, m.SubscribedTopics, m.Assignment)
			}
			return nil
		case classic.Err == nil && classic.State != "Dead":
			// It is a classic group without members.
		case classic.Err == nil, errors.Is(err, kerr.GroupIDNotFound), errors.Is(err, kerr.UnsupportedVersion):
			// Before Kafka 4.0 an unknown group is "Dead", and the second request may be unknown too.
			return fmt.Errorf("there is no such group, or it has been stopped for so long that Kafka has dropped its commits: %w", kerr.GroupIDNotFound)
		default:
			return err
		}
	}
	in.report.Protocol, in.report.State = "classic", classic.State
	for _, m := range classic.Members {
		var assigned kadm.TopicsSet
		if a, ok := m.Assigned.AsConsumer(); ok {
			for _, t := range a.Topics {
				assigned.Add(t.Topic, t.Partitions...)
			}
		}
		var subscribed []string
		if join, ok := m.Join.AsConsumer(); ok {
			subscribed = join.Topics
		}
		in.addMember(Owner{MemberID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}, m.InstanceID, subscribed, assigned)
	}
	return nil
}

func (in *inspection) addMember(owner Owner, instanceID *string, subscribed []string, assigned kadm.TopicsSet) {
	in.report.Members++
	for _, topic := range subscribed {
		in.listed.Add(topic)
	}
	if instanceID != nil {
		owner.InstanceID = *instanceID
	}
	assigned.Each(func(topic string, partition int32) {
		if in.owners[topic] == nil {
			in.owners[topic] = map[int32]*Owner{}
		}
		in.owners[topic][partition] = &owner
		in.listed.Add(topic, partition)
	})
}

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
