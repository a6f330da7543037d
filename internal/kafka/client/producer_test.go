package client

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

type idleHook struct{}

func (idleHook) OnBrokerWrite(kgo.BrokerMetadata, int16, int, time.Duration, time.Duration, error) {}

func TestAProducerKeepsTheRackOfTheGroupsClient(t *testing.T) {
	options := []kgo.Opt{kgo.Dialer(new(kfake.VirtualNetwork).DialContext), kgo.Rack("east"), kgo.RackAwarePartitioning()}
	producers := NewProducers(options)
	first, err := kgo.NewClient(append(options, kgo.WithHooks(producers))...)
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	next, err := producers.New(idleHook{})
	if err != nil {
		t.Fatal(err)
	}
	defer next.Close()
	if rack := value[string](next, kgo.Rack); rack != "east" {
		t.Errorf("the rack is %q, want east", rack)
	}
}
