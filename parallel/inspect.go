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
)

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
