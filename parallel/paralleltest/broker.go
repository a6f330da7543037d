package paralleltest

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// broker is an in-memory Kafka on an in-memory network, which a synctest clock can wait for.
// A topic comes to be, with one partition, when any client asks about it.
type broker struct {
	*kfake.Cluster
	opts []kgo.Opt // by which a client reaches it

	mu     sync.Mutex
	topics map[string]bool // that have been asked about
}

func startBroker(t testing.TB) *broker {
	t.Helper()
	var network kfake.VirtualNetwork
	listen := func(kind, _ string) (net.Listener, error) { return network.Listen(kind, "localhost:9092") }
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ListenFn(listen), kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(1))
	if err != nil {
		t.Fatalf("paralleltest: starting the broker: %v", err)
	}
	t.Cleanup(cluster.Close)
	b := &broker{Cluster: cluster, topics: map[string]bool{}, opts: []kgo.Opt{
		kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.Dialer(network.DialContext), kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.DisableClientMetrics(), // whose compressors cost more than most tests do
	}}
	cluster.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		b.noteTopics(request.(*kmsg.MetadataRequest))
		return nil, nil, false
	})
	return b
}

func (b *broker) noteTopics(request *kmsg.MetadataRequest) {
	b.mu.Lock()
	defer b.mu.Unlock()
	request.AllowAutoTopicCreation = true
	for _, topic := range request.Topics {
		if topic.Topic != nil {
			b.topics[*topic.Topic] = true
		}
	}
}

// ends returns where the log of each chosen topic ends.
func (b *broker) ends(chosen func(topic string) bool) map[string]int64 {
	b.mu.Lock()
	ends := map[string]int64{}
	for topic := range b.topics {
		if chosen(topic) {
			ends[topic] = 0
		}
	}
	b.mu.Unlock()
	for topic := range ends {
		if info := b.PartitionInfo(topic, 0); info != nil {
			ends[topic] = info.HighWatermark
		}
	}
	return ends
}

func (b *broker) newClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(b.opts, opts)...)
}

// read returns the records of a topic that a read_committed consumer could see now.
func (b *broker) read(ctx context.Context, topic string) (records []*kgo.Record, _ error) {
	info := b.PartitionInfo(topic, 0)
	if info == nil || info.LastStableOffset == 0 {
		return nil, nil
	}
	// With the markers, the last offset is one that a poll brings.
	reader, err := b.newClient(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for next := int64(0); next < info.LastStableOffset; {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for r := range fetches.RecordsAll() {
			if next = r.Offset + 1; !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	return records, nil
}
