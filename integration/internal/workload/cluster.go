package workload

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const adminTimeout = 30 * time.Second

// Cluster makes topics and groups under names of its own, and removes them
// again. It is not safe for concurrent use.
type Cluster struct {
	Brokers []string

	admin          *kadm.Client
	prefix         string
	names          int
	topics, groups []string
}

// Connect checks that the brokers, a list with commas, answer.
func Connect(ctx context.Context, brokers string) (*Cluster, error) {
	seeds := SplitList(brokers)
	if len(seeds) == 0 {
		return nil, fmt.Errorf("brokers are %q, want host:port, or several with commas", brokers)
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(seeds...))
	if err != nil {
		return nil, fmt.Errorf("brokers %q: %w", brokers, err)
	}
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("no broker answers at %q: %w", brokers, err)
	}
	prefix := "sluice-bench-" + strings.ToLower(rand.Text()[:8])
	return &Cluster{Brokers: seeds, admin: kadm.NewClient(client), prefix: prefix}, nil
}

// NewTopic creates an empty topic and waits until it can be used.
func (c *Cluster) NewTopic(ctx context.Context, partitions int) (*Topic, error) {
	name := c.newName()
	c.topics = append(c.topics, name)
	if _, err := c.admin.CreateTopic(ctx, int32(partitions), -1, nil, name); err != nil {
		return nil, fmt.Errorf("creating topic %s: %w", name, err)
	}
	err := Until(ctx, "the leaders of "+name, func() bool {
		ends, err := c.admin.ListEndOffsets(ctx, name)
		return err == nil && ends.Error() == nil && len(ends[name]) == partitions
	})
	return &Topic{Name: name, brokers: c.Brokers}, err
}

// NewBacklog creates a topic that holds the plan's records.
func (c *Cluster) NewBacklog(ctx context.Context, p *Plan) (*Topic, error) {
	topic, err := c.NewTopic(ctx, p.Partitions)
	if err != nil {
		return nil, err
	}
	return topic, topic.Write(ctx, p)
}

// NewGroup returns the name of a group that has read nothing.
func (c *Cluster) NewGroup() string {
	name := c.newName()
	c.groups = append(c.groups, name)
	return name
}

// Count returns how many records have been written to a topic.
func (c *Cluster) Count(ctx context.Context, topic string) (n int64, err error) {
	ends, err := c.admin.ListEndOffsets(ctx, topic)
	if err = errors.Join(err, ends.Error()); err != nil {
		return 0, fmt.Errorf("counting the records of %s: %w", topic, err)
	}
	ends.Each(func(end kadm.ListedOffset) { n += end.Offset })
	return n, nil
}

// AwaitGroup waits until the group has its partitions and has had a moment to
// begin fetching, so that what is produced next does not wait for a join.
func (c *Cluster) AwaitGroup(ctx context.Context, group string) error {
	var since time.Time
	return Until(ctx, "group "+group+" to form", func() bool {
		if since.IsZero() {
			groups, err := c.admin.DescribeGroups(ctx, group)
			if err == nil && groups[group].State == "Stable" && len(groups.AssignedPartitions()) > 0 {
				since = time.Now()
			}
		}
		return !since.IsZero() && time.Since(since) > 500*time.Millisecond
	})
}

// Clear removes the topics and groups made so far. It takes no context, since
// it must also run after an interrupt.
func (c *Cluster) Clear() error {
	ctx, cancel := context.WithTimeout(context.Background(), adminTimeout)
	defer cancel()
	var errs []error
	if len(c.groups) > 0 {
		deleted, err := c.admin.DeleteGroups(ctx, c.groups...)
		errs = append(errs, err)
		for _, d := range deleted {
			errs = append(errs, d.Err)
		}
	}
	if len(c.topics) > 0 {
		deleted, err := c.admin.DeleteTopics(ctx, c.topics...)
		errs = append(errs, err, deleted.Error())
	}
	c.topics, c.groups = nil, nil
	// A group that never committed is gone already. One whose member was killed
	// cannot be removed yet, and expires by itself.
	errs = slices.DeleteFunc(errs, func(err error) bool {
		return errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.NonEmptyGroup)
	})
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("removing the topics and groups %s-*: %w", c.prefix, err)
	}
	return nil
}

// Close clears the cluster and disconnects.
func (c *Cluster) Close() error {
	defer c.admin.Close()
	return c.Clear()
}

func (c *Cluster) newName() string {
	c.names++
	return fmt.Sprintf("%s-%d", c.prefix, c.names)
}

// Until polls done until it is true. It fails, naming what, after a minute.
func Until(ctx context.Context, what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for !done() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, context.Cause(ctx))
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}
