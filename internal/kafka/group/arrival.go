package group

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/engine"
)

// storedCommit is what the coordinator has for a partition. Its Offset is negative
// if there is no commit.
type storedCommit = kmsg.OffsetFetchResponseGroupTopicPartition

// Arrival is a partition that the group has assigned to the member, and that
// cannot run until Resume has found where it goes on.
type Arrival struct {
	engine.TopicPartition
	topicID [16]byte      // as the client knows it, or zero
	stored  *storedCommit // nil until the coordinator has told
	// fetchEpoch is the committed epoch if kgo found that it can check one, and
	// negative if it cannot. It is nil if kgo has not read the commit.
	fetchEpoch *int32
}

// Arrivals lists the partitions of an assignment, from the group's response and
// kgo's reading of it. That includes those whose commits the coordinator refused
// to tell, which kgo has left out of offsets and would never fetch. The error
// is for such partitions whose topic cannot be named.
func (m *Member) Arrivals(resp *kmsg.OffsetFetchResponse, offsets map[string]map[int32]kgo.Offset) ([]*Arrival, error) {
	arrivals := map[engine.TopicPartition]*Arrival{}
	var all []*Arrival
	add := func(tp engine.TopicPartition) *Arrival {
		if arrivals[tp] == nil {
			arrivals[tp] = &Arrival{TopicPartition: tp}
			all = append(all, arrivals[tp])
		}
		return arrivals[tp]
	}
	for topic, partitions := range offsets {
		for partition, offset := range partitions {
			add(engine.TopicPartition{Topic: topic, Partition: partition}).fetchEpoch = new(offset.EpochOffset().Epoch)
		}
	}
	names := m.topicNames(resp.Groups[0].Topics, offsets)
	for i, t := range resp.Groups[0].Topics {
		name := names[i]
		if name == "" {
			return nil, fmt.Errorf("reading the group's commits: %w", kerr.UnknownTopicID)
		}
		if _, consumed := offsets[name]; !consumed {
			continue
		}
		for _, p := range t.Partitions {
			tp := engine.TopicPartition{Topic: name, Partition: p.Partition}
			if p.ErrorCode != 0 {
				add(tp).topicID = t.TopicID
			} else if a := arrivals[tp]; a != nil {
				a.topicID, a.stored = t.TopicID, &p
			}
		}
	}
	return all, nil
}

// topicNames names the topics of a response, whose newer versions give only ids. kgo
// has looked those up, which fails for a topic that is just deleted or very new.
func (m *Member) topicNames(topics []kmsg.OffsetFetchResponseGroupTopic, offsets map[string]map[int32]kgo.Offset) []string {
	names, left := make([]string, len(topics)), maps.Clone(offsets)
	var nameless []int
	for i, t := range topics {
		if names[i] = t.Topic; t.Topic == "" {
			names[i] = m.topicName(t.TopicID)
		}
		if delete(left, names[i]); names[i] == "" {
			nameless = append(nameless, i)
		}
	}
	if len(nameless) == 1 && len(left) == 1 {
		names[nameless[0]] = slices.Collect(maps.Keys(left))[0]
	}
	return names
}

// fetchCommits reads the group's commits of some partitions. With stable, a partition
// whose offset is part of an open transaction gets an error code.
func (m *Member) fetchCommits(ctx context.Context, tps []engine.TopicPartition, topics map[string]Topic, stable bool) (map[engine.TopicPartition]storedCommit, error) {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = m.Group
	names := map[[16]byte]string{}
	for name, tps := range byTopic(tps) {
		t := kmsg.OffsetFetchRequestGroupTopic{Topic: name, TopicID: topics[name].ID}
		for _, tp := range tps {
			t.Partitions = append(t.Partitions, tp.Partition)
		}
		asked.Topics, names[t.TopicID] = append(asked.Topics, t), name
	}
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Groups, req.RequireStable = []kmsg.OffsetFetchRequestGroup{asked}, stable
	resp, err := req.RequestWith(ctx, m.client)
	if err != nil {
		return nil, fmt.Errorf("reading the group's commits: %w", err)
	}
	commits := map[engine.TopicPartition]storedCommit{}
	for _, g := range resp.Groups {
		// Before its first member has joined, a group may not exist.
		if err := kerr.ErrorForCode(g.ErrorCode); err != nil && g.ErrorCode != kerr.GroupIDNotFound.Code {
			return nil, fmt.Errorf("reading the group's commits: %w", err)
		}
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				commits[engine.TopicPartition{Topic: cmp.Or(t.Topic, names[t.TopicID]), Partition: p.Partition}] = p
			}
		}
	}
	return commits, nil
}
