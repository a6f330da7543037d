package group

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/report/fault"
)

// Topic is what the brokers say of a topic now.
type Topic struct {
	ID  [16]byte
	Err error
	// Leaders is by partition.
	Leaders map[int32]Leader
}

// Leader is the broker that leads a partition. Its ID is negative if none does.
type Leader struct {
	ID, Epoch int32
	Address   string // empty if no broker that is up leads it
}

// Topics looks topics up, past the client's cache.
func (m *Member) Topics(ctx context.Context, names []string) (map[string]Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = m.AutoCreateTopics
	req.Topics = make([]kmsg.MetadataRequestTopic, len(names)) // nil would ask for all
	for i := range names {
		req.Topics[i].Topic = &names[i]
	}
	resp, err := req.RequestWith(ctx, m.client)
	if err != nil {
		return nil, err
	}
	addresses := map[int32]string{}
	for _, b := range resp.Brokers {
		addresses[b.NodeID] = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
	}
	topics := map[string]Topic{}
	for _, name := range names {
		topics[name] = Topic{Err: kerr.UnknownTopicOrPartition}
	}
	for _, t := range resp.Topics {
		if t.Topic != nil {
			topic := Topic{t.TopicID, kerr.ErrorForCode(t.ErrorCode), map[int32]Leader{}}
			for _, p := range t.Partitions {
				topic.Leaders[p.Partition] = Leader{p.Leader, p.LeaderEpoch, addresses[p.Leader]}
			}
			topics[*t.Topic] = topic
		}
	}
	return topics, nil
}

// MatchingTopics lists the topics that the patterns select.
func (m *Member) MatchingTopics(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	all, err := m.admin.ListTopics(ctx)
	return slices.DeleteFunc(all.Names(), func(name string) bool {
		matches := func(pattern string) bool {
			ok, _ := regexp.MatchString(pattern, name) // the client has refused bad patterns
			return ok
		}
		return !slices.ContainsFunc(m.Consumed, matches) || slices.ContainsFunc(m.Excluded, matches)
	}), err
}

const fixRecreated = "start the process again to read the new topic"

var errRecreated = errors.New("was deleted and created again")

// CheckID returns a fatal error if a consumed topic has changed its id.
func (m *Member) CheckID(topic string, id [16]byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	first, seen := m.topicIDs[topic]
	switch {
	case id == [16]byte{}:
	case !seen:
		m.topicIDs[topic] = id
	case id != first:
		m.recreated[topic] = &fault.Error{
			Err: fmt.Errorf("topic %q %w", topic, errRecreated),
			Fix: fixRecreated,
		}
	}
	return m.recreated[topic]
}

// ForgetTopicsExcept is for patterns, under which the client drops a deleted topic.
// A topic of the same name may then be consumed later, from its start.
func (m *Member) ForgetTopicsExcept(consumed []string) {
	kept := map[string]bool{}
	for _, name := range consumed {
		kept[name] = true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range m.topicIDs {
		if !kept[name] {
			delete(m.topicIDs, name)
			m.original[name] = -1
		}
	}
}

// topicName returns the name of a consumed topic, or "" if the id is not known.
func (m *Member) topicName(id [16]byte) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, known := range m.topicIDs {
		if known == id {
			return name
		}
	}
	return ""
}
