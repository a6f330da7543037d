// Package group makes the requests of a group member that kgo does not make
// for it: commits that do not wait for a join, the checks on a stored commit,
// and lookups of topics and log ends.
//
// Member.Resume finds where each new partition goes on. It asks each leader separately and only
// once, since kgo's routing repeats a whole request while one partition in it fails. A
// partition that it cannot place within a second waits outside the engine, paused in kgo. The
// assigner tries again, then moves kgo's position and activates it. It does that with the
// callbacks' turn, so the move cannot reach a later assignment.
//
// The limit on a commit request is a setting of the offsets topic, which a consumer cannot
// read, and Kafka 4 answers a request above it with UNKNOWN_SERVER_ERROR. So a request that is
// refused whole is sent again in halves. A lower limit is kept only once a smaller request has
// been accepted, and only for ten minutes.
package group

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// RequestTimeout bounds one request with the client's own retries.
const RequestTimeout = 5 * time.Second

// Settings are the client options that the requests depend on.
type Settings struct {
	Group            string
	InstanceID       *string
	ReadCommitted    bool
	AutoCreateTopics bool
	// Consumed is Config.Topics. With Patterns they are regular expressions, as Excluded are.
	Consumed, Excluded []string
	Patterns           bool
	Start              StartOffset
	// Session is how long the coordinator waits for a silent member, as far as
	// the client's options tell.
	Session time.Duration
}

// Member is safe for concurrent use, except that only one commit may be under way.
type Member struct {
	Settings
	// Epochs must be set before the first Resume.
	Epochs EpochReader

	client  *kgo.Client
	admin   *kadm.Client
	session atomic.Int64
	split   splitter

	mu        sync.Mutex          // guards the maps; takes no other lock
	original  map[string]int32    // see originalPartitions
	atStart   map[string]Topic    // see appearedLater
	topicIDs  map[string][16]byte // as first seen
	recreated map[string]error
}

// NewMember returns the member that client is.
func NewMember(client *kgo.Client, s Settings) *Member {
	m := &Member{
		Settings: s, client: client, admin: kadm.NewClient(client), split: splitter{group: s.Group},
		original: map[string]int32{}, topicIDs: map[string][16]byte{}, recreated: map[string]error{},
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
