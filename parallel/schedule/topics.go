package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	requestPartitions = 4
	retention         = 7 * 24 * time.Hour
	// leastRetention leaves as long again as the top rung for a scheduler that is down.
	leastRetention = 2 * longest
	// creationTime is how long a broker may take to learn of a new topic.
	creationTime = 3 * time.Second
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
	if err := create(topic, requestPartitions); err != nil {
		return err
	}
	// A scheduler that starts before its broker knows the topic warns of that. It does no other harm.
	_, _ = awaitPartitions(ctx, admin, topic)
	return nil
}

// awaitPartitions counts a topic's partitions, and gives a broker the time to learn of a new one.
func awaitPartitions(ctx context.Context, admin *kadm.Client, name string) (int, error) {
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		topics, err := admin.ListTopics(kadm.WithAuthorizedOps(ctx), name) // which kadm does not answer from its cache
		if err = cmp.Or(err, topics[name].Err); !kerr.IsRetriable(err) || time.Since(began) >= creationTime || ctx.Err() != nil {
			return len(topics[name].Partitions), err
		}
	}
}

func checkPartitions(ctx context.Context, admin *kadm.Client, name string) error {
	switch count, err := awaitPartitions(ctx, admin, name); {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return fmt.Errorf("the ladder topic %q does not exist; create it with %d partitions, as CreateTopics and \"sluice scheduler --create\" do", name, rungs)
	case err != nil:
		return fmt.Errorf("looking up the ladder topic %q: %w", name, err)
	case count < rungs:
		return fmt.Errorf("the ladder topic %q has %d partitions, want one for each of the %d rungs; add partitions", name, count, rungs)
	}
	return nil
}

// faultsInSettings returns the settings of a schedule topic and its ladder that would lose requests.
// The error is for settings that cannot be read.
func faultsInSettings(ctx context.Context, admin *kadm.Client, name string) (faults []error, _ error) {
	topics, err := admin.DescribeTopicConfigs(ctx, name, Ladder(name))
	for _, topic := range topics {
		if !errors.Is(topic.Err, kerr.UnknownTopicOrPartition) { // the consumer reports a missing one
			err = cmp.Or(err, topic.Err)
		}
		for _, setting := range topic.Configs {
			if cure := cureFor(setting.Key, setting.MaybeValue(), topic.Name != name); cure != "" {
				faults = append(faults, fmt.Errorf("topic %q has %s=%s, so Kafka may delete requests that still wait; set it to %s",
					topic.Name, setting.Key, setting.MaybeValue(), cure))
			}
		}
	}
	return faults, err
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
