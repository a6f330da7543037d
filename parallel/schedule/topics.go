package schedule

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

const (
	requestPartitions = 4
	retention         = 7 * 24 * time.Hour
	// leastRetention leaves as long again as the top rung for a scheduler that is down.
	leastRetention = 2 * longest
	// checkTime bounds the check of the topics, which holds up a rebalance.
	checkTime = 10 * time.Second
)

// CreateTopics creates a schedule topic and its [Ladder], with a retention of seven
// days and the brokers' replication factor. It leaves a topic that exists as it is.
func CreateTopics(ctx context.Context, admin *kadm.Client, topic string) error {
	settings := map[string]*string{
		"cleanup.policy":  new("delete"),
		"retention.ms":    new(strconv.FormatInt(retention.Milliseconds(), 10)),
		"retention.bytes": new("-1"),
	}
	create := func(name string, partitions int32) error {
		_, err := admin.CreateTopic(ctx, partitions, -1, settings, name)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("schedule: creating topic %q: %w", name, err)
		}
		return nil
	}
	// The ladder comes first, since a scheduler that finds requests without it stops.
	if err := create(Ladder(topic), rungs); err != nil {
		return err
	}
	return create(topic, requestPartitions)
}

// inspector checks the topics before a member handles its first request. It is a hook
// of the member's client, through which it asks.
type inspector struct {
	topic  string
	log    *slog.Logger
	client *kgo.Client
	ready  chan struct{} // closed once client is set
	passed bool
}

// OnNewClient implements kgo.HookNewClient.
func (in *inspector) OnNewClient(client *kgo.Client) {
	in.client = client
	close(in.ready)
}

func (in *inspector) onAssigned(ctx context.Context, _ parallel.Partitions) error {
	if in.passed {
		return nil
	}
	<-in.ready
	if in.client.OptValue(kgo.ConsumeRegex) == true {
		return errors.New("schedule: kgo.ConsumeRegex cannot be used: a scheduler reads one topic and its ladder")
	}
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	admin := kadm.NewClient(in.client)
	if err := in.checkPartitions(ctx, admin); err != nil {
		return fmt.Errorf("schedule: %w", err)
	}
	if err := in.checkSettings(ctx, admin); err != nil {
		return fmt.Errorf("schedule: %w", err)
	}
	in.passed = true
	return nil
}

func (in *inspector) checkPartitions(ctx context.Context, admin *kadm.Client) error {
	name := Ladder(in.topic)
	topics, err := admin.ListTopics(ctx, name)
	if err == nil {
		err = topics[name].Err
	}
	switch count := len(topics[name].Partitions); {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return fmt.Errorf("the ladder topic %q does not exist; create it with %d partitions, as CreateTopics and \"sluice scheduler --create\" do", name, rungs)
	case err != nil:
		return fmt.Errorf("looking up the ladder topic %q: %w", name, err)
	case count < rungs:
		return fmt.Errorf("the ladder topic %q has %d partitions, want one for each of the %d rungs; add partitions", name, count, rungs)
	}
	return nil
}

func (in *inspector) checkSettings(ctx context.Context, admin *kadm.Client) error {
	topics, err := admin.DescribeTopicConfigs(ctx, in.topic, Ladder(in.topic))
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		in.log.Warn("the topics' retention cannot be read, so nothing checks that requests outlast their wait; grant DescribeConfigs on both",
			"topic", in.topic, "ladder", Ladder(in.topic))
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading the settings of %q and its ladder: %w", in.topic, err)
	}
	var faults []error
	for _, topic := range topics {
		if topic.Err != nil && !errors.Is(topic.Err, kerr.UnknownTopicOrPartition) { // the consumer reports a missing one
			faults = append(faults, fmt.Errorf("reading the settings of %q: %w", topic.Name, topic.Err))
		}
		for _, setting := range topic.Configs {
			if cure := cureFor(setting.Key, setting.MaybeValue(), topic.Name != in.topic); cure != "" {
				faults = append(faults, fmt.Errorf("topic %q has %s=%s, so Kafka may delete requests that still wait; set it to %s",
					topic.Name, setting.Key, setting.MaybeValue(), cure))
			}
		}
	}
	return errors.Join(faults...)
}

// cureFor returns what a topic's setting should be, or nothing if it loses no request.
func cureFor(key, value string, ladder bool) string {
	number, err := strconv.ParseInt(value, 10, 64)
	limits := ladder && err == nil && number >= 0
	switch {
	case key == "cleanup.policy" && strings.Contains(value, "compact"):
		return "delete"
	case key == "retention.bytes" && limits:
		return "-1"
	case key == "retention.ms" && limits && number < leastRetention.Milliseconds():
		return fmt.Sprintf("at least %d, which is twice the longest rung", leastRetention.Milliseconds())
	}
	return ""
}
