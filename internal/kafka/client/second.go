package client

import (
	"context"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// Second returns a client that reaches the brokers as first does, and consumes
// nothing. It has none of the user's hooks, since some cannot serve two clients.
func Second(first *kgo.Client) (*kgo.Client, error) {
	options := []kgo.Opt{
		kgo.WithContext(first.Context()),
		kgo.SeedBrokers(value[[]string](first, kgo.SeedBrokers)...),
		// kgo has built its dialer from the TLS options by now.
		kgo.Dialer(value[func(context.Context, string, string) (net.Conn, error)](first, kgo.Dialer)),
		kgo.SASL(sharedLogins(first)...),
		kgo.MaxVersions(value[*kversion.Versions](first, kgo.MaxVersions)),
		kgo.BrokerMaxReadBytes(value[int32](first, kgo.BrokerMaxReadBytes)),
		kgo.FetchMaxBytes(1), // unused, but it must lie below the limit above
		kgo.RequestTimeoutOverhead(value[time.Duration](first, kgo.RequestTimeoutOverhead)),
		kgo.ConnIdleTimeout(value[time.Duration](first, kgo.ConnIdleTimeout)),
		kgo.DisableClientMetrics(),
	}
	if id := text(first, kgo.ClientID); id != nil {
		options = append(options, kgo.ClientID(*id)) // quotas go by it
	}
	return kgo.NewClient(options...)
}

// Parser turns the answer to a raw fetch into records, as a client's polls do.
type Parser struct {
	options      kgo.ProcessFetchPartitionOpts
	decompressor kgo.Decompressor
	hooks        []kgo.Hook
}

// NewParser returns a Parser that follows the options of cl.
func NewParser(cl *kgo.Client) Parser {
	p := Parser{
		options: kgo.ProcessFetchPartitionOpts{
			KeepControlRecords: true, DisableCRCValidation: value[bool](cl, kgo.DisableFetchCRCValidation),
		},
		decompressor: value[kgo.Decompressor](cl, kgo.WithDecompressor), hooks: value[[]kgo.Hook](cl, kgo.WithHooks),
	}
	if sizer, ok := p.decompressor.(*FetchSizer); ok {
		p.decompressor = sizer.user.Decompressor // what waits for a poll must not hold this reader up
	}
	if value[int8](cl, kgo.FetchIsolationLevel) == 1 {
		p.options.IsolationLevel = kgo.ReadCommitted()
	}
	return p
}

// Partition returns the records from offset up, and the offset at which to go on.
// Each has passed through the user's record hooks, which may have set its context.
func (p Parser) Partition(topic string, offset int64, raw *kmsg.FetchResponseTopicPartition) (kgo.FetchPartition, int64) {
	options := p.options
	options.Topic, options.Partition, options.Offset = topic, raw.Partition, offset
	fetched, next := kgo.ProcessFetchPartition(options, raw, p.decompressor, nil)
	for _, r := range fetched.Records {
		for _, hook := range p.hooks {
			if h, ok := hook.(kgo.HookFetchRecordBuffered); ok {
				h.OnFetchRecordBuffered(r)
			}
		}
		for _, hook := range p.hooks {
			if h, ok := hook.(kgo.HookFetchRecordUnbuffered); ok {
				h.OnFetchRecordUnbuffered(r, true)
			}
		}
	}
	return fetched, next
}
