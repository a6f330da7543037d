package parallel_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// cluster is a kfake cluster with topic, deadTopic and outTopic, and a client for the test.
type cluster struct {
	*kfake.Cluster
	t      *testing.T
	opts   []kgo.Opt // for every client
	dial   dialFunc
	client *kgo.Client
	admin  *kadm.Client
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// newCluster starts a cluster on loopback and the real clock.
func newCluster(t *testing.T, partitions int32, opts ...kfake.Opt) *cluster {
	t.Helper()
	return startCluster(t, partitions, new(net.Dialer).DialContext, append([]kfake.Opt{
		kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "50"}), // for KIP-848
	}, opts...), nil)
}

// onFakeTime runs test in parallel with others, on an in-memory network and a
// clock that moves only when everything waits. Times are then exact, and a sleep
// shows that nothing more happens.
func onFakeTime(t *testing.T, partitions int32, test func(*testing.T, *cluster), opts ...kfake.Opt) {
	t.Helper()
	t.Parallel()
	aloneOnFakeTime(t, partitions, test, opts...)
}

// aloneOnFakeTime is onFakeTime for a test that measures the whole process.
func aloneOnFakeTime(t *testing.T, partitions int32, test func(*testing.T, *cluster), opts ...kfake.Opt) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var network kfake.VirtualNetwork
		port := 0 // the network picks none by itself
		listen := func(kind, _ string) (net.Listener, error) {
			port++
			return network.Listen(kind, fmt.Sprint("localhost:", port))
		}
		test(t, startCluster(t, partitions, network.DialContext, append([]kfake.Opt{kfake.ListenFn(listen)}, opts...), []kgo.Opt{
			kgo.Dialer(network.DialContext), kgo.HeartbeatInterval(500 * time.Millisecond),
		}))
	})
}

func startCluster(t *testing.T, partitions int32, dial dialFunc, brokerOpts []kfake.Opt, clientOpts []kgo.Opt) *cluster {
	t.Helper()
	fake, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.NumBrokers(1), kfake.SeedTopics(partitions, topic), kfake.GroupMinSessionTimeout(100 * time.Millisecond),
	}, brokerOpts...)...)
	must(t, err)
	t.Cleanup(fake.Close)
	k := &cluster{Cluster: fake, t: t, opts: clientOpts, dial: dial}
	k.takeMetricsUncompressed()
	k.client = k.newClient()
	k.admin = kadm.NewClient(k.client)
	k.addTopics(deadTopic, outTopic)
	return k
}

// takeMetricsUncompressed spares each client the megabytes that kgo allocates for kfake's
// list of codecs, which under the race detector cost more than most tests do.
func (k *cluster) takeMetricsUncompressed() {
	k.ControlKey(kmsg.GetTelemetrySubscriptions.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		all := request.ResponseKind().(*kmsg.GetTelemetrySubscriptionsResponse)
		all.ClientInstanceID, all.RequestedMetrics, all.PushIntervalMillis, all.TelemetryMaxBytes = [16]byte{1}, []string{""}, 30_000, 1<<20
		return all, nil, true
	})
	k.ControlKey(kmsg.PushTelemetry.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		return request.ResponseKind(), nil, true
	})
}

func (k *cluster) seeds() kgo.Opt { return kgo.SeedBrokers(k.ListenAddrs()...) }

// newClient returns a client that produces to the partition that a record names.
func (k *cluster) newClient(opts ...kgo.Opt) *kgo.Client {
	k.t.Helper()
	client, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		k.seeds(), kgo.DefaultProduceTopic(topic), kgo.DisableClientMetrics(), kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(10 * time.Millisecond),
	}, k.opts, opts)...)
	must(k.t, err)
	k.t.Cleanup(client.Close)
	return client
}

func (k *cluster) addTopics(names ...string) {
	k.t.Helper()
	for _, name := range names {
		must(k.t, k.CreateTopic(name, 1, map[string]string{"max.message.bytes": fmt.Sprint(sizeLimit)}))
	}
}

func (k *cluster) produce(records ...*kgo.Record) {
	k.t.Helper()
	must(k.t, k.client.ProduceSync(k.t.Context(), records...).FirstErr())
}

// committed returns the group's commit of a partition; At is -1 if there is none.
func (k *cluster) committed(partition int32) kadm.Offset {
	offsets, _ := k.admin.FetchOffsets(k.t.Context(), group) // the group may not exist yet
	if o, ok := offsets.Lookup(topic, partition); ok && o.Err == nil {
		return o.Offset
	}
	return kadm.Offset{At: -1}
}

// awaitCommit looks into the cluster, since fake time would multiply requests.
func (k *cluster) awaitCommit(partition int32, want int64) {
	k.t.Helper()
	eventually(k.t, fmt.Sprintf("commit %d on partition %d", want, partition), func() bool {
		info := k.GroupInfo(group)
		if info == nil {
			return false
		}
		commit, ok := info.Commits[topic][partition]
		return ok && commit.Offset == want
	})
}

func (k *cluster) wantCommit(partition int32, want int64) {
	k.t.Helper()
	if got := k.committed(partition).At; got != want {
		k.t.Fatalf("partition %d has the commit %d, want %d", partition, got, want)
	}
}

// plantCommit commits from outside the group, as a tool or another client would.
func (k *cluster) plantCommit(partition int32, at int64, metadata string) {
	k.t.Helper()
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: topic, Partition: partition, At: at, LeaderEpoch: -1, Metadata: metadata})
	must(k.t, k.admin.CommitAllOffsets(k.t.Context(), group, offsets))
}

// failRequests answers every request of a kind with err, until it is removed.
func (k *cluster) failRequests(key kmsg.Key, err *kerr.Error) *kfake.FaultHandle {
	return k.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: err, Count: -1})
}

// refuseWrites answers writes to a topic with err, count times or, if that is
// -1, until the fault is removed.
func (k *cluster) refuseWrites(name string, err *kerr.Error, count int) *kfake.FaultHandle {
	return k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: name, Err: err, Count: count})
}

// awaitHits waits until a fault has answered n requests in all.
func (k *cluster) awaitHits(fault *kfake.FaultHandle, n int) {
	k.t.Helper()
	eventually(k.t, fmt.Sprintf("%d faulted requests", n), func() bool { return fault.Hits() >= n })
}

// awaitMoreHits waits until a fault has answered n more requests.
func (k *cluster) awaitMoreHits(fault *kfake.FaultHandle, n int) {
	k.t.Helper()
	k.awaitHits(fault, fault.Hits()+n)
}

// holdRequest keeps the broker from acting on the next request with that key,
// from the close of held to the call of release.
func (k *cluster) holdRequest(key kmsg.Key) (held <-chan struct{}, release func()) {
	arrived := make(chan struct{})
	holding, release := context.WithCancel(k.t.Context())
	var taken atomic.Bool
	k.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if !taken.Swap(true) {
			close(arrived)
			k.SleepControl(func() { <-holding.Done() })
		}
		return nil, nil, false
	})
	return arrived, release
}

// contents returns what a read_committed reader sees in partition 0 of a topic,
// once no transaction is open there.
func (k *cluster) contents(name string) []*kgo.Record {
	k.t.Helper()
	return k.contentsAt(kgo.ReadCommitted(), name)
}

func (k *cluster) contentsAt(level kgo.IsolationLevel, name string) (records []*kgo.Record) {
	k.t.Helper()
	var end int64
	eventually(k.t, "the end of transactions on "+name, func() bool {
		info := k.PartitionInfo(name, 0)
		end = info.HighWatermark
		return info.LastStableOffset == end
	})
	reader := k.newClient(kgo.ConsumeTopics(name), kgo.FetchIsolationLevel(level), kgo.KeepControlRecords())
	defer reader.Close()
	ctx, cancel := context.WithTimeout(k.t.Context(), patience)
	defer cancel()
	for next := int64(0); next < end; {
		fetches := reader.PollFetches(ctx)
		must(k.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if next = r.Offset + 1; !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	return records
}

// wantValues checks the values in a topic, in any order.
func (k *cluster) wantValues(name string, want ...string) {
	k.t.Helper()
	wantSame(k.t, "values in "+name, slices.Sorted(slices.Values(valuesOf(k.contents(name)))), slices.Sorted(slices.Values(want))...)
}
