package client

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"
)

type forbiddenHook struct{ t *testing.T }

func (h forbiddenHook) OnNewClient(*kgo.Client) { h.t.Error("the user's hook fired") }

func TestAnInertClientShowsItsOptionsAndStartsNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	cl, err := inert([]kgo.Opt{
		kgo.SeedBrokers("broker.invalid:9092"), kgo.ConsumerGroup("mailer"), kgo.ConsumeTopics("orders"),
		kgo.WithHooks(forbiddenHook{t}),
		kgo.Dialer(func(context.Context, string, string) (net.Conn, error) {
			t.Error("the client dialed")
			return nil, errors.ErrUnsupported
		}),
	})
	if err != nil {
		t.Fatal(err)
	}
	if group := value[string](cl, kgo.ConsumerGroup); group != "mailer" {
		t.Errorf("the group is %q, want mailer", group)
	}
}

// OptValue returns an untyped value, and one of another type would read as unset.
func TestCheckReadsEverySetting(t *testing.T) {
	got, faults := Check("mailer", append(Defaults(0, false),
		kgo.SeedBrokers("broker.invalid:9092"), kgo.ClientID("client"), kgo.InstanceID("pod"),
		kgo.ConsumeRegex(), kgo.ConsumeExcludeTopics("old"), kgo.ServerSideBalancer(), kgo.Balancers(kgo.RangeBalancer()),
		kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic("out"), kgo.FetchMaxBytes(4096), kgo.FetchMaxPartitionBytes(2048),
	))
	if len(faults) > 0 {
		t.Fatal(faults)
	}
	for name, read := range map[string]bool{
		"ClientID": got.ClientID == "client", "InstanceID": got.InstanceID != nil && *got.InstanceID == "pod",
		"Regex": got.Regex, "Excluded": len(got.Excluded) == 1, "ReadCommitted": got.ReadCommitted,
		"ServerSide": got.ServerSide, "Balancers": len(got.Balancers) == 1, "AutoCreateTopics": got.AutoCreateTopics,
		"DefaultTopic": got.DefaultTopic == "out", "SessionTimeout": got.SessionTimeout > 0,
		"RebalanceTimeout": got.RebalanceTimeout > 0, "TransactionTimeout": got.TransactionTimeout > 0,
		"Decompressor": got.Decompressor != nil, "FetchMaxWait": got.FetchMaxWait > 0,
		"FetchMaxBytes": got.FetchMaxBytes == 4096, "FetchMaxPartitionBytes": got.FetchMaxPartitionBytes == 2048,
	} {
		if !read {
			t.Errorf("%s was not read: %+v", name, got)
		}
	}
}
