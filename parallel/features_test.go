package parallel_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/parallel"
)

const (
	deadTopic = "orders.dead"
	outTopic  = "receipts"
	// sizeLimit is max.message.bytes of both.
	sizeLimit = 20_000
)

var errDeclined = errors.New("card declined")

// site is a cluster that also has topics for dead letters and output, with one
// partition each.
type site struct {
	*cluster
	opts []kgo.Opt // for every client
}

func newSite(t *testing.T, partitions int32) *site {
	t.Helper()
	s := &site{cluster: newCluster(t, partitions)}
	s.addTopics(deadTopic, outTopic)
	return s
}

// onFakeTime runs test in parallel with others, on an in-memory network and a
// clock that moves only when everything waits. Times are then exact, and a sleep
// shows that nothing more happens.
func onFakeTime(t *testing.T, partitions int32, test func(*testing.T, *site)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var network kfake.VirtualNetwork
		fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(partitions, topic), kfake.ListenFn(network.Listen))
		must(t, err)
		t.Cleanup(fake.Close)
		s := &site{&cluster{Cluster: fake, t: t}, []kgo.Opt{
			kgo.Dialer(network.DialContext), kgo.HeartbeatInterval(500 * time.Millisecond), kgo.ProducerLinger(0),
		}}
		s.client = s.newClient(s.opts...)
		s.admin = kadm.NewClient(s.client)
		s.addTopics(deadTopic, outTopic)
		test(t, s)
	})
}

func (s *site) addTopics(names ...string) {
	s.t.Helper()
	for _, name := range names {
		must(s.t, s.CreateTopic(name, 1, map[string]string{"max.message.bytes": fmt.Sprint(sizeLimit)}))
	}
}

func (s *site) prepare(cfg parallel.Config, opts ...kgo.Opt) *member {
	s.t.Helper()
	return s.cluster.prepare(cfg, slices.Concat(s.opts, opts)...)
}

func (s *site) start(cfg parallel.Config, opts ...kgo.Opt) *member {
	s.t.Helper()
	m := s.prepare(cfg, opts...)
	m.run()
	return m
}

// awaitCommit looks into the cluster, since fake time would multiply requests.
func (s *site) awaitCommit(partition int32, want int64) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("commit %d on partition %d", want, partition), func() bool {
		info := s.GroupInfo(group)
		if info == nil {
			return false
		}
		commit, ok := info.Commits[topic][partition]
		return ok && commit.Offset == want
	})
}

// refuseWrites answers writes to a topic with err, count times or, if that is
// -1, until the fault is removed.
func (s *site) refuseWrites(name string, err *kerr.Error, count int) *kfake.FaultHandle {
	return s.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: name, Err: err, Count: count})
}

func (s *site) awaitHits(fault *kfake.FaultHandle, n int) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("%d faulted requests", n), func() bool { return fault.Hits() >= n })
}

// contents returns what a read_committed reader sees in partition 0 of a topic,
// once no transaction is open there.
func (s *site) contents(name string) (records []*kgo.Record) {
	s.t.Helper()
	var end int64
	eventually(s.t, "the end of transactions on "+name, func() bool {
		info := s.PartitionInfo(name, 0)
		end = info.HighWatermark
		return info.LastStableOffset == end
	})
	reader := s.newClient(append([]kgo.Opt{
		kgo.ConsumeTopics(name), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
	}, s.opts...)...)
	defer reader.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	for next := int64(0); next < end; {
		fetches := reader.PollFetches(ctx)
		must(s.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if next = r.Offset + 1; !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	return records
}

// wantValues checks the values in a topic, in any order.
func (s *site) wantValues(name string, want ...string) {
	s.t.Helper()
	wantSame(s.t, "values in "+name, slices.Sorted(slices.Values(valuesOf(s.contents(name)))), slices.Sorted(slices.Values(want))...)
}

// awaitOldest waits until partition 0's commit is held by a record in that state.
func (m *member) awaitOldest(offset int64, state string) (oldest parallel.OldestRecord) {
	m.t.Helper()
	eventually(m.t, fmt.Sprintf("offset %d to be oldest in state %q", offset, state), func() bool {
		if o := m.partition(0).Oldest; o != nil {
			oldest = *o
		}
		return oldest.Offset == offset && oldest.State == state
	})
	return oldest
}

func (m *member) awaitTotal(finished int64) {
	m.t.Helper()
	eventually(m.t, fmt.Sprintf("%d finished records", finished), func() bool { return m.Stats().Finished >= finished })
}

func (m *member) awaitShare(partitions int) {
	m.t.Helper()
	eventually(m.t, fmt.Sprintf("a share of %d partitions", partitions), func() bool { return len(m.Stats().Partitions) == partitions })
}

// awaitLine returns the first log line that has text.
func (m *member) awaitLine(text string) string {
	m.t.Helper()
	eventually(m.t, fmt.Sprintf("a log line with %q", text), func() bool { return len(m.linesWith(text)) > 0 })
	return m.linesWith(text)[0]
}

func (m *member) linesWith(text string) []string {
	return slices.DeleteFunc(strings.Split(m.logs.String(), "\n"), func(line string) bool { return !strings.Contains(line, text) })
}

// awaitTrouble waits until Stats and the log both have a problem that mentions text.
func (m *member) awaitTrouble(text string) {
	m.t.Helper()
	eventually(m.t, "a problem with "+text, func() bool {
		return slices.ContainsFunc(m.Stats().Problems, func(p parallel.Problem) bool { return strings.Contains(p.Subject+p.Error, text) }) &&
			slices.ContainsFunc(m.linesWith("waiting out a problem"), func(line string) bool { return strings.Contains(line, text) })
	})
}

func (m *member) awaitNoTrouble() {
	m.t.Helper()
	eventually(m.t, "the problems to go", func() bool { return len(m.Stats().Problems) == 0 })
}
