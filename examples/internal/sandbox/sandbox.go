// Package sandbox gives the demonstrations somewhere to play: an embedded
// broker, or topics and groups of their own on a real cluster, removed at the
// end. A production program needs none of it.
package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/examples/internal/broker"
	"github.com/sluice/sluice/examples/internal/cli"
)

const adminTimeout = 30 * time.Second

// Choice is the pair of flags -brokers and -embedded.
type Choice struct {
	Brokers  broker.List
	embedded bool
}

// Register adds the flags.
func (c *Choice) Register(flags *flag.FlagSet) {
	flags.Var(&c.Brokers, "brokers", "run on the cluster at `host:port,...`, in topics and groups that are removed afterwards")
	flags.BoolVar(&c.embedded, "embedded", false, "run on a broker inside this process")
}

// Check returns a usage error unless just one of the flags was given.
func (c *Choice) Check() error {
	return cli.Require(c.embedded != (len(c.Brokers) > 0), "give either -embedded, for a broker inside this process, or -brokers host:port")
}

// Sandbox is a cluster and what has been made on it.
type Sandbox struct {
	Brokers broker.List
	// Client produces each record to the partition that the record names.
	Client *kgo.Client
	Admin  *kadm.Client
	// Embedded is nil on a real cluster.
	Embedded *kfake.Cluster

	suffix         string
	topics, groups []string
}

// Open connects to the brokers or, given none, starts one on loopback.
func Open(ctx context.Context, brokers broker.List) (*Sandbox, error) {
	s := &Sandbox{Brokers: brokers, suffix: strings.ToLower(rand.Text()[:10])}
	var err error
	if len(brokers) == 0 {
		if s.Embedded, err = kfake.NewCluster(kfake.NumBrokers(1)); err != nil {
			return nil, fmt.Errorf("start the embedded broker: %w", err)
		}
		s.Brokers = s.Embedded.ListenAddrs()
	}
	s.Client, err = s.Brokers.Dial(ctx,
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(100*time.Millisecond), // to learn of new topics soon
		kgo.UnknownTopicRetries(20),
		kgo.AllowIdempotentProduceCancellation())
	if err != nil {
		if s.Embedded != nil {
			s.Embedded.Close()
		}
		return nil, err
	}
	s.Admin = kadm.NewClient(s.Client)
	return s, nil
}

// Topic creates a topic with a name that no other run has, and returns the name.
func (s *Sandbox) Topic(ctx context.Context, purpose string, partitions int) (string, error) {
	topic := s.name(purpose)
	s.topics = append(s.topics, topic) // first, since an interrupted request may still succeed
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	if _, err := s.Admin.CreateTopic(ctx, int32(partitions), -1, nil, topic); err != nil {
		return "", fmt.Errorf("create topic %s: %w", topic, err)
	}
	// A real cluster answers before the partitions have leaders.
	for {
		spans, err := broker.Spans(ctx, s.Admin, topic)
		if len(spans) == partitions {
			return topic, nil
		}
		select {
		case <-ctx.Done():
			return "", fmt.Errorf("wait for topic %s: %w", topic, errors.Join(err, context.Cause(ctx)))
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Adopt has Close remove topics that the caller creates itself.
func (s *Sandbox) Adopt(topics ...string) { s.topics = append(s.topics, topics...) }

// Group returns a group name that no other run has.
func (s *Sandbox) Group(purpose string) string {
	s.groups = append(s.groups, s.name(purpose))
	return s.name(purpose)
}

func (s *Sandbox) name(purpose string) string { return "sluice-" + purpose + "-" + s.suffix }

// Backlog creates a topic that holds n records. Each must name its partition.
func (s *Sandbox) Backlog(ctx context.Context, purpose string, partitions, n int, record func(i int) *kgo.Record) (string, error) {
	topic, err := s.Topic(ctx, purpose, partitions)
	if err != nil {
		return "", err
	}
	written := kgo.AbortingFirstErrPromise(s.Client)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		r := record(i)
		r.Topic = topic
		s.Client.Produce(ctx, r, written.Promise())
	}
	if err := errors.Join(written.Err(), context.Cause(ctx)); err != nil {
		return "", fmt.Errorf("write to topic %s: %w", topic, err)
	}
	return topic, nil
}

// Trickle writes n records, one at each interval.
func (s *Sandbox) Trickle(ctx context.Context, topic string, n int, interval time.Duration, record func(i int) *kgo.Record) error {
	tick := time.Tick(interval)
	for i := range n {
		select {
		case <-tick:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		r := record(i)
		r.Topic = topic
		if err := s.Client.ProduceSync(ctx, r).FirstErr(); err != nil {
			return fmt.Errorf("write to topic %s: %w", topic, err)
		}
	}
	return nil
}

// ReadAll returns the committed records that the topic holds now.
func (s *Sandbox) ReadAll(ctx context.Context, topic string) (all []*kgo.Record, err error) {
	spans, err := broker.Spans(ctx, s.Admin, topic)
	if err != nil {
		return nil, err
	}
	err = s.Brokers.Read(ctx, topic, spans, func(_ int32, records []*kgo.Record, _ int64) error {
		all = append(all, records...)
		return nil
	})
	return all, err
}

// Close removes the topics and groups. It takes no context, because it has to
// work after an interrupt too.
func (s *Sandbox) Close() error {
	if s.Embedded != nil {
		s.Client.Close()
		s.Embedded.Close()
		return nil
	}
	defer s.Client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), adminTimeout)
	defer cancel()
	var errs []error
	for _, group := range s.groups {
		if err := s.removeGroup(ctx, group); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			errs = append(errs, fmt.Errorf("remove group %s: %w", group, err))
		}
	}
	for _, topic := range s.topics {
		if _, err := s.Admin.DeleteTopic(ctx, topic); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			errs = append(errs, fmt.Errorf("remove topic %s: %w", topic, err))
		}
	}
	return errors.Join(errs...)
}

// removeGroup first expels those who did not leave: static members, and any
// that were interrupted while joining.
func (s *Sandbox) removeGroup(ctx context.Context, group string) error {
	described, err := s.Admin.DescribeGroups(ctx, group)
	if err != nil {
		return err
	}
	leave := kmsg.NewPtrLeaveGroupRequest()
	leave.Group = group
	for _, m := range described[group].Members {
		leave.Members = append(leave.Members, kmsg.LeaveGroupRequestMember{MemberID: m.MemberID, InstanceID: m.InstanceID})
	}
	if len(leave.Members) > 0 {
		if _, err := leave.RequestWith(ctx, s.Client); err != nil {
			return err
		}
	}
	_, err = s.Admin.DeleteGroup(ctx, group)
	return err
}
