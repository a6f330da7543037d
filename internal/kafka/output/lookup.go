package output

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/kafka/group"
	"github.com/sluice/sluice/internal/kafka/outbox"
)

const (
	configLimit   = "max.message.bytes"
	configMinISR  = "min.insync.replicas"
	configTimeout = time.Second
)

// lookUp returns the state of each topic, past the client's cache. A topic that
// is denied or has a bad name counts as present, and its first write reports that.
func lookUp(ctx context.Context, client *kgo.Client, names []string, autoCreate bool) map[string]outbox.Topic {
	ctx, cancel := context.WithTimeout(ctx, group.RequestTimeout)
	defer cancel()
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = autoCreate
	for i := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &names[i]})
	}
	resp, err := req.RequestWith(ctx, client)
	found := map[string]outbox.Topic{}
	for _, name := range names {
		if found[name] = (outbox.Topic{Err: kerr.UnknownTopicOrPartition}); err != nil {
			found[name] = outbox.Topic{Err: fmt.Errorf("looking it up: %w", err)}
		}
	}
	if err != nil {
		return found
	}

	configs := readConfigs(ctx, client, resp.Topics)
	for _, t := range resp.Topics {
		if t.Topic == nil {
			continue
		}
		config := configs[*t.Topic]
		state := outbox.Topic{Limit: config[configLimit], Unwell: unwell(t.Partitions, config[configMinISR])}
		if err := kerr.ErrorForCode(t.ErrorCode); kerr.IsRetriable(err) {
			state.Err = err
		}
		found[*t.Topic] = state
	}
	return found
}

func unwell(partitions []kmsg.MetadataResponseTopicPartition, minISR int) error {
	for _, p := range partitions {
		switch {
		case p.Leader < 0:
			return fmt.Errorf("its partition %d has no leader", p.Partition)
		// Newer brokers want no more replicas in sync than a partition has.
		case len(p.ISR) < min(minISR, len(p.Replicas)):
			return fmt.Errorf("its partition %d has %d replicas in sync, and needs %d", p.Partition, len(p.ISR), minISR)
		}
	}
	return nil
}

// readConfigs returns the two settings of each topic that exists. It needs the
// right to describe configs, and without that returns nothing.
func readConfigs(ctx context.Context, client *kgo.Client, topics []kmsg.MetadataResponseTopic) map[string]map[string]int {
	ctx, cancel := context.WithTimeout(ctx, configTimeout)
	defer cancel()
	req := kmsg.NewPtrDescribeConfigsRequest()
	for _, t := range topics {
		if t.Topic != nil && t.ErrorCode == 0 {
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: *t.Topic, ConfigNames: []string{configLimit, configMinISR},
			})
		}
	}
	if len(req.Resources) == 0 {
		return nil
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil
	}
	configs := map[string]map[string]int{}
	for _, resource := range resp.Resources {
		values := map[string]int{}
		for _, config := range resource.Configs {
			if config.Value != nil {
				values[config.Name], _ = strconv.Atoi(*config.Value) // 0 stands for not known
			}
		}
		configs[resource.ResourceName] = values
	}
	return configs
}
