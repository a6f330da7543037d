//go:build integration

package realkafka

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

// saramaMember works on one record of a partition at a time.
type saramaMember struct {
	handler        parallel.Handler
	owned, handled atomic.Int32
	stop           func()
}

func (r *rig) startSarama() *saramaMember {
	cfg := sarama.NewConfig()
	cfg.Consumer.Offsets.Initial = sarama.OffsetOldest
	cfg.Consumer.Group.Heartbeat.Interval = 300 * time.Millisecond
	cfg.Consumer.Group.Rebalance.Retry.Backoff = 100 * time.Millisecond
	group, err := sarama.NewConsumerGroup(r.Brokers, r.group, cfg)
	must(r.t, err)

	m := &saramaMember{handler: r.Wrap(r.newName(), succeed)}
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		var err error
		for err == nil && ctx.Err() == nil {
			err = group.Consume(ctx, []string{r.topic}, m)
		}
		if err = errors.Join(err, group.Close()); err != nil {
			r.t.Errorf("sarama: %v", err)
		}
	})
	m.stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(m.stop)
	return m
}

func (*saramaMember) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaMember) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m *saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	m.owned.Add(1)
	defer m.owned.Add(-1)
	for msg := range claim.Messages() {
		if err := m.handler(session.Context(), &kgo.Record{Topic: msg.Topic, Partition: msg.Partition, Offset: msg.Offset, Key: msg.Key}); err != nil {
			return err
		}
		session.MarkMessage(msg, "")
		m.handled.Add(1)
	}
	return nil
}

// awaitWork waits until m works on two partitions.
func (m *saramaMember) awaitWork(t *testing.T) {
	t.Helper()
	kafkatest.Await(t, func() error { return want("sarama's partitions", m.owned.Load(), 2) })
	before := m.handled.Load()
	kafkatest.Await(t, func() error { return want("sarama's work goes on", m.handled.Load() > before+10, true) })
}

func TestASaramaGroupMovesToSluiceAndBackLosingNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, shared, 4, history.ByKey)
	// sluice leaves holes, so that sarama takes over commits with a completed set.
	stopFeed := r.Feed(r.topic, r.partitions, r.halfStuck)
	before := []*saramaMember{r.startSarama(), r.startSarama()}
	before[0].awaitWork(t)
	before[1].awaitWork(t)

	var ours []*member
	for _, old := range before {
		old.stop()
		m := r.start(parallel.Config{Handler: stick}, kafkatest.Eager.Option())
		r.Crash(m.name) // sarama reads no completed set, so it repeats what that lists
		m.awaitWork(2)
		ours = append(ours, m)
	}
	for _, m := range ours {
		m.stop()
		r.startSarama().awaitWork(t)
	}

	stopFeed()
	r.AwaitCaughtUp(r.group, r.topic)
	report := r.judge()
	must(t, want("overlaps", report.ExcusedOverlaps, 0))
	must(t, want("sarama took over a completed set", report.Replays > 0, true))
}

func TestNoBalancerInCommonWithSaramaEndsRun(t *testing.T) {
	t.Parallel()
	r := newRig(t, shared, 2, history.ByKey)
	stopFeed := r.Feed(r.topic, r.partitions, r.someKey)
	theirs := r.startSarama()
	theirs.awaitWork(t)

	r.start(parallel.Config{Handler: succeed}).wantFault("INCONSISTENT_GROUP_PROTOCOL", "kgo.Balancers")

	stopFeed()
	r.AwaitCaughtUp(r.group, r.topic)
	r.judge()
}
