//go:build integration

package realkafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/kafka"
	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

// shortTimers has each of the broker's timers as short as a test can use it.
var shortTimers = map[string]string{
	"log.cleaner.backoff.ms":                                     "500",
	"log.initial.task.delay.ms":                                  "500",
	"log.retention.check.interval.ms":                            "500",
	"offsets.retention.minutes":                                  "1",
	"offsets.retention.check.interval.ms":                        "1000",
	"producer.id.expiration.ms":                                  "2000",
	"producer.id.expiration.check.interval.ms":                   "500",
	"transactional.id.expiration.ms":                             "2000",
	"transaction.remove.expired.transaction.cleanup.interval.ms": "500",
}

func TestWhatExpires(t *testing.T) {
	skipUnlessLong(t)
	t.Parallel()
	brokers := kafkatest.Start(t, kafka.Options{Config: shortTimers}).Addrs()
	t.Run("a parked tombstone", func(t *testing.T) { testExpiredTombstone(t, brokers, false) })
	t.Run("an inherited tombstone", func(t *testing.T) { testExpiredTombstone(t, brokers, true) })
	t.Run("parked records", func(t *testing.T) { testExpiredRecords(t, brokers) })
	t.Run("an idle producer", func(t *testing.T) {
		inBothModes(t, func(t *testing.T, prefix string) { testExpiredProducer(t, brokers, prefix) })
	})
	t.Run("a stopped group's commits", func(t *testing.T) { testExpiredCommits(t, brokers) })
}

// awaitParked waits until that many lanes are parked, and all else of so many records is finished.
func (m *member) awaitParked(lanes int, records int64) {
	m.t.Helper()
	m.await(func(s parallel.Stats) error {
		return errors.Join(want("parked lanes", s.ParkedLanes, lanes), want("finished and parked records", s.Finished+s.ParkedRecords, records))
	})
}

func (m *member) awaitProblem(words string) {
	m.t.Helper()
	m.await(func(s parallel.Stats) error {
		return want("a problem says "+words, slices.ContainsFunc(s.Problems, func(p parallel.Problem) bool { return strings.Contains(p.Error, words) }), true)
	})
}

func (r *rig) setTopic(setting, value string) {
	r.t.Helper()
	answers, err := r.Admin.AlterTopicConfigs(r.t.Context(), []kadm.AlterConfig{{Name: setting, Value: &value}}, r.topic)
	must(r.t, err)
	must(r.t, answers[0].Err)
}

// One parked key ends in a tombstone, and another in an update, which compaction keeps.
func testExpiredTombstone(t *testing.T, brokers []string, deploy bool) {
	r := rigOn(t, brokers, "", 1, history.ByKey)
	r.topic = r.NewTopic(1, map[string]*string{
		"cleanup.policy": new("compact"), "delete.retention.ms": new("1000"), "segment.ms": new("200"),
		"min.cleanable.dirty.ratio": new("0"), "min.compaction.lag.ms": new("3600000"),
	})
	const backlog = 3000
	var written int
	r.write(backlog, func() (key, value string) {
		written++
		return []string{"stuck-deleted", "stuck-updated", fmt.Sprint("key-", written%50)}[written%3], "state"
	})
	tombstone, update := &kgo.Record{Topic: r.topic, Key: []byte("stuck-deleted")}, &kgo.Record{Topic: r.topic, Key: []byte("stuck-updated"), Value: []byte("last")}
	r.Produce(tombstone, update)
	var mended, updated atomic.Bool
	cfg := parallel.Config{MaxBufferedRecords: 200, Handler: func(_ context.Context, in *kgo.Record) error {
		if strings.HasPrefix(string(in.Key), "stuck") && !mended.Load() {
			return errors.New("declined")
		}
		updated.CompareAndSwap(false, in.Offset == update.Offset)
		return nil
	}}
	m := r.start(cfg)
	m.awaitParked(2, backlog+2)
	m.awaitProblem("raise delete.retention.ms")
	if deploy {
		m.stop()
	}

	r.setTopic("min.compaction.lag.ms", "0")
	kafkatest.Await(t, func() error {
		r.write(1, r.someKey) // the cleaner works only on a log that grows
		left := slices.ContainsFunc(r.Read(r.topic), func(in *kgo.Record) bool { return in.Offset == tombstone.Offset })
		return want("the tombstone is in the log", left, false)
	})
	if mended.Store(true); deploy {
		m = r.start(cfg)
	}
	m.await(func(s parallel.Stats) error {
		return errors.Join(want("the update has run", updated.Load(), true), want("parked lanes", s.ParkedLanes, 0))
	})
	r.finish(m)
	must(t, want("lost records", m.Stats().ParkedLost, 1))
}

func testExpiredRecords(t *testing.T, brokers []string) {
	r := newRig(t, brokers, 1, history.ByKey)
	r.write(3000, r.halfStuck)
	m := r.start(parallel.Config{MaxBufferedRecords: 200, Handler: stick})
	m.awaitParked(1, 3000)
	parked := m.Stats().ParkedRecords
	r.setTopic("retention.ms", "1000")
	m.await(func(s parallel.Stats) error {
		return want("lost records, and those in memory", s.ParkedLost+int64(s.BufferedRecords), parked)
	})
	m.stop()
}

func testExpiredProducer(t *testing.T, brokers []string, prefix string) {
	r := newRig(t, brokers, 1, history.ByKey)
	output := r.NewTopic(1, nil)
	m := r.start(parallel.Config{TransactionalIDPrefix: prefix, Handler: emitting(output, succeed)})
	var inputs []*kgo.Record
	for range 3 {
		inputs = append(inputs, r.write(20, r.someKey)...)
		ends := r.Ends(r.topic)
		m.await(func(parallel.Stats) error { return r.Behind(r.group, r.topic, ends) })
		m.await(func(parallel.Stats) error { return r.forgotten(output, prefix) })
	}
	m.stop()
	r.wantOutput(output, inputs)
}

// forgotten returns nil if a topic knows no producer, and no transactional id with that
// prefix has written output.
func (r *rig) forgotten(topic, prefix string) error {
	producers, err := r.Admin.DescribeProducers(r.t.Context(), kadm.TopicsSet{topic: {0: {}}})
	if err := errors.Join(err, want("producers", len(producers.SortedProducers()), 0)); err != nil || prefix == "" {
		return err
	}
	listed, err := r.Admin.ListTransactions(r.t.Context(), nil, nil)
	known := slices.ContainsFunc(listed.TransactionalIDs(), func(id string) bool {
		return strings.HasPrefix(id, prefix) && !strings.HasSuffix(id, "-offsets")
	})
	return errors.Join(err, want("the transactional id is known", known, false))
}

// Both groups last made progress at the same time, but only one has stopped.
func testExpiredCommits(t *testing.T, brokers []string) {
	running, stopped := newRig(t, brokers, 1, history.ByKey), newRig(t, brokers, 1, history.ByKey)
	running.write(1000, running.halfStuck)
	idle := running.start(parallel.Config{Handler: stick})
	idle.awaitStoredSet()
	stopped.write(100, stopped.someKey)
	stopped.finish(stopped.start(parallel.Config{Handler: succeed}))

	idle.await(func(parallel.Stats) error {
		commits, _ := stopped.Admin.FetchOffsets(t.Context(), stopped.group) // the group goes too
		_, found := commits.Lookup(stopped.topic, 0)
		return want("the stopped group has a commit", found, false)
	})
	again := stopped.start(parallel.Config{Handler: succeed})
	stopped.finish(again)
	must(t, want("records that ran again", again.Stats().Finished, 100))
	idle.stop()
	running.finish(running.start(parallel.Config{Handler: succeed}))
	running.judge()
}

// A new group's commit has the epoch of the present leader. If that writes nothing,
// Kafka forgets its epoch when the next takes over.
func TestASetOutlivesALeaderChangeThatErasesAnEpoch(t *testing.T) {
	skipUnlessLong(t)
	t.Parallel()
	brokers := kafkatest.Start(t, kafka.Options{Brokers: 3}).Addrs()
	inBothModes(t, func(t *testing.T, prefix string) {
		r := newRig(t, brokers, 1, history.ByKey)
		r.write(1, func() (key, value string) { return stuckKey, "" })
		r.write(1000, r.halfStuck)
		r.moveLeader()
		first := r.start(parallel.Config{TransactionalIDPrefix: prefix, Handler: stick})
		first.awaitStoredSet()
		r.moveLeader()
		first.stop()
		r.finish(r.start(parallel.Config{TransactionalIDPrefix: prefix, Handler: succeed}))
		r.judge()
	})
}

// moveLeader hands the only partition to the next of its replicas.
func (r *rig) moveLeader() {
	r.t.Helper()
	ctx := r.t.Context()
	describe := func() (kadm.PartitionDetail, error) {
		topics, err := r.Admin.ListTopics(ctx, r.topic)
		return topics[r.topic].Partitions[0], err
	}
	before, err := describe()
	must(r.t, err)
	next := slices.Index(before.Replicas, before.Leader) + 1
	replicas := slices.Concat(before.Replicas[next:], before.Replicas[:next])
	_, err = r.Admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{r.topic: {0: replicas}})
	must(r.t, err)
	kafkatest.Await(r.t, func() error {
		_, refused := r.Admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, kadm.TopicsSet{r.topic: {0: {}}})
		now, err := describe()
		return errors.Join(refused, err, want("the leader", now.Leader, replicas[0]))
	})
	r.Ends(r.topic)
}
