package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// progressTopic keeps progress. It is compacted, so no timer of the broker's takes any away.
type progressTopic struct {
	*session
	name string
}

const (
	cleanupPolicy = "cleanup.policy"
	compact       = "compact"
)

// load fills p. A topic that does not exist holds no progress, and is created if create is set.
func (t progressTopic) load(ctx context.Context, p *progress, create bool) error {
	l, err := t.measure(ctx, t.name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		if !create {
			return nil
		}
		l, err = t.create(ctx, p.of.topic)
	}
	if err = cmp.Or(err, l.missing()); err == nil {
		err = t.checkPolicy(ctx)
	}
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		err = fmt.Errorf("%w; a redrive needs Read, Write and DescribeConfigs on that topic, and Create unless it has been made with %s=%s", err, cleanupPolicy, compact)
	}
	if err != nil {
		return fmt.Errorf("cannot keep the progress in topic %q (--progress-topic): %w", t.name, err)
	}
	return t.read(ctx, l, kgo.ReadUncommitted(), func(_ int32, records []*kgo.Record, _ int64) error {
		for _, r := range records {
			if err := p.load(r); err != nil {
				return fmt.Errorf("the progress %q in topic %q cannot be used, so give a new --progress-group: %w", p.name, t.name, err)
			}
		}
		return nil
	})
}

// create gives the topic as many replicas as the letters have, and returns once its leader answers.
func (t progressTopic) create(ctx context.Context, letters string) (log, error) {
	ctx, cancel := t.limit(ctx)
	defer cancel()
	details, err := t.admin.ListTopics(ctx, letters)
	if err = cmp.Or(err, details.Error()); err == nil {
		replicas := int16(details[letters].Partitions.NumReplicas())
		_, err = t.admin.CreateTopic(ctx, 1, replicas, map[string]*string{cleanupPolicy: new(compact)}, t.name)
	}
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return log{}, fmt.Errorf("creating it: %w", err)
	}
	for {
		t.client.PurgeTopicsFromClient(t.name) // kgo remembers that it was unknown
		l, err := t.measure(ctx, t.name)
		if err == nil && len(l.down) == 0 {
			return l, nil
		}
		select {
		case <-ctx.Done():
			return l, err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (t progressTopic) checkPolicy(ctx context.Context) error {
	ctx, cancel := t.limit(ctx)
	defer cancel()
	for {
		described, err := t.admin.DescribeTopicConfigs(ctx, t.name)
		if err != nil {
			return err
		}
		topic, err := described.On(t.name, nil)
		switch err = cmp.Or(err, topic.Err); {
		case errors.Is(err, kerr.UnknownTopicOrPartition): // any broker answers, and this one has yet to learn of it
			time.Sleep(100 * time.Millisecond)
		case err != nil:
			return err
		default:
			kept := slices.ContainsFunc(topic.Configs, func(c kadm.Config) bool { return c.Key == cleanupPolicy && c.MaybeValue() == compact })
			return require(kept, fmt.Sprintf("Kafka would delete it, and letters would then be sent again: set the topic's %s to %s", cleanupPolicy, compact))
		}
	}
}

// save writes what has changed in p.
func (t progressTopic) save(ctx context.Context, p *progress) error {
	const recordsAtOnce = 1000
	for records := range slices.Chunk(p.takeChanges(t.name), recordsAtOnce) {
		if err := cmp.Or(t.produce(ctx, records)...); err != nil {
			return fmt.Errorf("cannot save the progress in topic %q: %w", t.name, err)
		}
	}
	return nil
}
