// Package client builds the consumer's kgo client from the user's options, and
// refuses those that would break a promise.
package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Fetch sizes that no user picks, which show that they picked none.
const (
	unsetTotal     = 50<<20 - 1
	unsetPartition = 1<<20 + 1
)

// Settings is what the user's options come to, over sluice's defaults.
type Settings struct {
	// Seeds are the user's brokers, each in a form that kgo reads.
	Seeds            []string
	ClientID         string
	InstanceID       *string
	Regex            bool
	Excluded         []string
	ReadCommitted    bool
	ServerSide       bool
	Balancers        []kgo.GroupBalancer
	AutoCreateTopics bool
	DefaultTopic     string
	Decompressor     kgo.Decompressor
	FetchMaxWait     time.Duration
	StartOffset      kgo.Offset
	// Compressor is nil if output is not compressed.
	Compressor           kgo.Compressor
	StreamingCompression bool
	BatchLimit           func(topic string) int32

	SessionTimeout, RebalanceTimeout, TransactionTimeout time.Duration
	// The fetch sizes are 0 unless the user set them.
	FetchMaxBytes, FetchMaxPartitionBytes int32
}

// Defaults are the options in which sluice differs from kgo, and which the
// user's may override.
func Defaults(commitInterval time.Duration, transactional bool) []kgo.Opt {
	// A lane waits for its output. In a transaction only the commit does, and fewer requests pay.
	var linger time.Duration
	if transactional {
		linger = time.Millisecond
	}
	return []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(500 * time.Millisecond), // a resume does not interrupt a long poll
		kgo.ProducerLinger(linger),
		// kgo retries a refused produce or fetch only after a metadata refresh. The
		// first write of a transaction is often refused, and 5 s would starve it.
		kgo.MetadataMinAge(100 * time.Millisecond),
		// The leader of a classic group learns of added partitions only from a refresh.
		kgo.MetadataMaxAge(30 * time.Second),
		// A crashed member's open transaction holds readers up for this long.
		kgo.TransactionTimeout(15*time.Second + 2*min(max(commitInterval, 0), 5*time.Minute)),
	}
}

// Check reads options, which begin with Defaults, and lists their faults.
func Check(group string, options []kgo.Opt) (Settings, []error) {
	if slices.Contains(options, nil) {
		return Settings{}, []error{errors.New("parallel: a kgo option is nil")}
	}
	var faults []error
	refuse := func(clash bool, option, instead string) {
		if clash {
			faults = append(faults, fmt.Errorf("parallel: %s cannot be used: %s", option, instead))
		}
	}
	validate := func(last ...kgo.Opt) error { return kgo.ValidateOpts(slices.Concat(options, last)...) }

	if err := validate(kgo.ConsumerGroup("probe")); err != nil {
		if validate(kgo.ConsumerGroup("probe"), kgo.SeedBrokers("probe")) == nil {
			return Settings{}, []error{unreadableSeeds(err)}
		}
		return Settings{}, []error{fmt.Errorf("parallel: the kgo options do not suit a group that consumes Config.Topics: %w", err)}
	}
	// Without a group, kgo refuses just those options.
	if validate(kgo.ConsumerGroup("")) != nil {
		refuse(true, "kgo.OnPartitionsAssigned, OnPartitionsRevoked, OnPartitionsLost, DisableAutoCommit, GreedyAutoCommit, AutoCommitMarks and AutoCommitCallback",
			"sluice commits and handles rebalances itself; use Config.OnAssigned, Config.OnRevoked and Config.CommitInterval")
	}

	unset := []kgo.Opt{kgo.SeedBrokers(""), kgo.ConsumerGroup(group + "?"), kgo.FetchMaxBytes(unsetTotal), kgo.FetchMaxPartitionBytes(unsetPartition)}
	cl, err := inert(slices.Concat(unset, options))
	if err != nil {
		return Settings{}, append(faults, fmt.Errorf("parallel: the kgo options: %w", err))
	}
	type onFetched = func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error
	type adjust = func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error)
	named := value[string](cl, kgo.ConsumerGroup)
	refuse(named != group+"?", "kgo.ConsumerGroup", "use Config.Group")
	refuse(len(value[[]string](cl, kgo.ConsumeTopics)) > 0, "kgo.ConsumeTopics", "use Config.Topics")
	refuse(value[bool](cl, kgo.BlockRebalanceOnPoll), "kgo.BlockRebalanceOnPoll", "sluice drains on revoke; use Config.DrainTimeout")
	refuse(value[onFetched](cl, kgo.OnOffsetsFetched) != nil, "kgo.OnOffsetsFetched", "use Config.OnAssigned")
	refuse(value[adjust](cl, kgo.AdjustFetchOffsetsFn) != nil, "kgo.AdjustFetchOffsetsFn", "use kgo.ConsumeStartOffset, or reset the group's offsets")
	refuse(len(value[[]kgo.Pool](cl, kgo.WithPools)) > 0, "kgo.WithPools", "sluice keeps records past the poll; leave it out")
	refuse(text(cl, kgo.TransactionalID) != nil, "kgo.TransactionalID", "use Config.TransactionalIDPrefix")
	refuse(value[bool](cl, kgo.ManualFlushing), "kgo.ManualFlushing", "sluice sends output itself; use kgo.ProducerLinger")
	refuse(value[kgo.Acks](cl, kgo.RequiredAcks) == kgo.NoAck(), "kgo.RequiredAcks(kgo.NoAck())", "output could be lost; use kgo.AllISRAcks")
	refuse(value[bool](cl, kgo.DefaultProduceTopicAlways), "kgo.DefaultProduceTopicAlways", "it would divert dead letters; use kgo.DefaultProduceTopic")
	settings := read(cl)
	if settings.Seeds, err = seeds(cl, options); err != nil {
		faults = append(faults, err)
	}
	return settings, faults
}

func read(cl *kgo.Client) Settings {
	s := Settings{
		InstanceID:           text(cl, kgo.InstanceID),
		Regex:                value[bool](cl, kgo.ConsumeRegex),
		Excluded:             value[[]string](cl, kgo.ConsumeExcludeTopics),
		ReadCommitted:        value[int8](cl, kgo.FetchIsolationLevel) == 1,
		ServerSide:           value[bool](cl, kgo.ServerSideBalancer),
		Balancers:            value[[]kgo.GroupBalancer](cl, kgo.Balancers),
		AutoCreateTopics:     value[bool](cl, kgo.AllowAutoTopicCreation),
		DefaultTopic:         value[string](cl, kgo.DefaultProduceTopic),
		StartOffset:          value[kgo.Offset](cl, kgo.ConsumeStartOffset),
		Decompressor:         value[kgo.Decompressor](cl, kgo.WithDecompressor),
		FetchMaxWait:         value[time.Duration](cl, kgo.FetchMaxWait),
		Compressor:           value[kgo.Compressor](cl, kgo.WithCompressor),
		StreamingCompression: value[bool](cl, kgo.StreamingCompression),
		BatchLimit:           value[func(string) int32](cl, kgo.ProducerBatchMaxBytesFn),
		ClientID:             value[string](cl, kgo.ClientID),
		SessionTimeout:       value[time.Duration](cl, kgo.SessionTimeout),
		RebalanceTimeout:     value[time.Duration](cl, kgo.RebalanceTimeout),
		TransactionTimeout:   value[time.Duration](cl, kgo.TransactionTimeout),
	}
	if size := value[int32](cl, kgo.FetchMaxBytes); size != unsetTotal {
		s.FetchMaxBytes = size
	}
	// kgo has lowered the partition's size to the whole fetch's.
	if size := value[int32](cl, kgo.FetchMaxPartitionBytes); size != unsetPartition && size != s.FetchMaxBytes {
		s.FetchMaxPartitionBytes = size
	}
	return s
}

// value returns what an option is set to. option is the function that makes it.
func value[T, F any](cl *kgo.Client, option F) T {
	v, _ := cl.OptValue(option).(T)
	return v
}

// text returns the value of an option that may be unset, or nil.
func text[F any](cl *kgo.Client, option F) *string {
	if values := cl.OptValues(option); values[1] == true {
		s := values[0].(string)
		return &s
	}
	return nil
}
