// Package group makes the requests of a group member that kgo does not make
// for it: commits that do not wait for a join, the checks on a stored commit,
// and lookups of topics and log ends.
package group

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/fault"
)

// RequestTimeout bounds one request with the client's own retries.
const RequestTimeout = 5 * time.Second

// Settings are the client options that the requests depend on.
type Settings struct {
	Group            string
	InstanceID       *string
	ReadCommitted    bool
	AutoCreateTopics bool
	// Session is how long the coordinator waits for a silent member, as far as
	// the client's options tell.
	Session time.Duration
}

// Member is safe for concurrent use.
type Member struct {
	Settings
	client  *kgo.Client
	admin   *kadm.Client
	session atomic.Int64

	mu        sync.Mutex          // guards the two maps; takes no other lock
	topicIDs  map[string][16]byte // as first seen
	recreated map[string]error
}

// NewMember returns the member that client is.
func NewMember(client *kgo.Client, s Settings) *Member {
	m := &Member{
		Settings: s, client: client, admin: kadm.NewClient(client),
		topicIDs: map[string][16]byte{}, recreated: map[string]error{},
	}
	m.session.Store(int64(s.Session))
	return m
}

// SessionTimeout is the shortest silence that may cost membership.
func (m *Member) SessionTimeout() time.Duration { return time.Duration(m.session.Load()) }

// LearnSessionTimeout reads the session timeout of KIP-848, which is the
// group's setting or else the broker's. Without the right to describe configs
// the client's own stands.
func (m *Member) LearnSessionTimeout(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	read := func(kind kmsg.ConfigResourceType, name, key string) bool {
		req := kmsg.NewPtrDescribeConfigsRequest()
		req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: []string{key}}}
		resp, err := req.RequestWith(ctx, m.client)
		if err != nil || len(resp.Resources) == 0 {
			return false
		}
		for _, config := range resp.Resources[0].Configs {
			if config.Name != key || config.Value == nil {
				continue
			}
			if ms, err := strconv.Atoi(*config.Value); err == nil && ms > 0 {
				m.session.Store(int64(min(m.Session, time.Duration(ms)*time.Millisecond)))
				return true
			}
		}
		return false
	}
	if !read(kmsg.ConfigResourceTypeGroupConfig, m.Group, "consumer.session.timeout.ms") {
		coordinator := m.admin.FindGroupCoordinators(ctx, m.Group)[m.Group]
		read(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(coordinator.NodeID)), "group.consumer.session.timeout.ms")
	}
}

// FindCoordinator returns why the group has no coordinator, or nil.
func (m *Member) FindCoordinator(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if err := m.admin.FindGroupCoordinators(ctx, m.Group)[m.Group].Err; err != nil {
		return fmt.Errorf("finding the group's coordinator: %w", err)
	}
	return nil
}

// Topic is what the brokers say of a topic now.
type Topic struct {
	ID  [16]byte
	Err error
	// LeaderEpochs is by partition.
	LeaderEpochs map[int32]int32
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
	topics := map[string]Topic{}
	for _, name := range names {
		topics[name] = Topic{Err: kerr.UnknownTopicOrPartition}
	}
	for _, t := range resp.Topics {
		if t.Topic != nil {
			topic := Topic{t.TopicID, kerr.ErrorForCode(t.ErrorCode), map[int32]int32{}}
			for _, p := range t.Partitions {
				topic.LeaderEpochs[p.Partition] = p.LeaderEpoch
			}
			topics[*t.Topic] = topic
		}
	}
	return topics, nil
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

// Starts returns the first offset of each partition whose leader answered.
func (m *Member) Starts(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
	return m.admin.ListStartOffsets(ctx, topics...)
}

// Ends returns the offset after the last readable record of each partition
// whose leader answered.
func (m *Member) Ends(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
	if m.ReadCommitted {
		return m.admin.ListCommittedOffsets(ctx, topics...)
	}
	return m.admin.ListEndOffsets(ctx, topics...)
}
