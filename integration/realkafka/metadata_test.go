//go:build integration

package realkafka

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/kafka"
	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

const stuckKey = "stuck"

// halfStuck is a load whose holes no encoding can list briefly.
func (r *rig) halfStuck() (key, value string) {
	if r.random.IntN(2) == 0 {
		return stuckKey, ""
	}
	return r.someKey()
}

// errStuck is not retried by the same member. A RetryAfter would hold the next
// owner back too.
var errStuck = errors.New("stuck")

func backoff(_ int, err error) time.Duration {
	if errors.Is(err, errStuck) {
		return time.Hour
	}
	return 100 * time.Millisecond
}

func stick(_ context.Context, r *kgo.Record) error {
	if string(r.Key) == stuckKey {
		return errStuck
	}
	return nil
}

// awaitStoredSet waits until the broker has stored the only partition's set.
func (m *member) awaitStoredSet() {
	m.t.Helper()
	m.await(func(s parallel.Stats) error {
		return want("a completed set is stored", len(s.Partitions) == 1 && s.Partitions[0].MetadataBytes > 100, true)
	})
}

// awaitFullSet waits until the only partition has stopped running ahead, and
// the broker has stored a completed set.
func (m *member) awaitFullSet() {
	m.t.Helper()
	m.await(func(s parallel.Stats) error {
		if len(s.Partitions) != 1 || s.Partitions[0].PauseReason != "metadata" || s.Partitions[0].MetadataBytes < 100 {
			return fmt.Errorf("the completed set is not full: %+v", s.Partitions)
		}
		return nil
	})
}

func (r *rig) commit() kadm.Offset {
	r.t.Helper()
	commits, err := r.Admin.FetchOffsets(r.t.Context(), r.group)
	must(r.t, err)
	commit, found := commits.Lookup(r.topic, 0)
	must(r.t, want("the group has a commit", found, true))
	return commit.Offset
}

// Under ordering.Key the stuck lane would be parked, and the set stay small.
func TestAFullCompletedSetFitsTheBrokerAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, shared, 1, history.Unordered)
	r.write(40_000, r.halfStuck)

	first := r.start(parallel.Config{Ordering: ordering.Unordered, Handler: stick, MaxBufferedRecords: 100_000})
	first.awaitFullSet()
	first.stop()
	if size := len(r.commit().Metadata); size < 3500 || size > 4096 {
		t.Errorf("the broker stores %d bytes of metadata, want nearly its limit of 4096", size)
	}

	r.finish(r.start(parallel.Config{Ordering: ordering.Unordered, Handler: succeed}))
	r.judge()
}

// The set's epoch is then older than the leader's, which has written nothing.
func TestASetOutlivesALeaderChangeWithNoNewRecord(t *testing.T) {
	skipUnlessLong(t)
	if kafka.Before(kafkatest.Version, 3, 3) {
		t.Skip("with ZooKeeper, the restart of a lone broker does not raise the leader epoch")
	}
	t.Parallel()
	cluster := kafkatest.Start(t, kafka.Options{})
	r := newRig(t, cluster.Addrs(), 1, history.ByKey)
	r.write(1000, r.halfStuck)
	first := r.start(parallel.Config{Handler: stick})
	first.awaitStoredSet()
	first.stop()

	must(t, cluster.Restart(t.Context(), 0))
	kafkatest.Await(t, func() error {
		topics, err := r.Admin.ListTopics(t.Context(), r.topic)
		return errors.Join(err, want("the leader epoch has risen", topics[r.topic].Partitions[0].LeaderEpoch > 0, true))
	})
	r.finish(r.start(parallel.Config{Handler: succeed}))
	r.judge()
}

func TestABrokerLimitBelowOurs(t *testing.T) {
	t.Parallel()
	const limit = 300
	brokers := kafkatest.Start(t, kafka.Options{Config: map[string]string{"offset.metadata.max.bytes": fmt.Sprint(limit)}}).Addrs()

	t.Run("is learnt, and loses nothing", func(t *testing.T) {
		r := newRig(t, brokers, 1, history.Unordered)
		r.write(3000, r.halfStuck)
		first := r.start(parallel.Config{Ordering: ordering.Unordered, Handler: stick})
		r.Crash(first.name) // what finished before the limit was known may not fit
		first.awaitStoredSet()
		r.write(3000, r.halfStuck)
		first.awaitFullSet()
		first.stop()
		finished := int(first.Stats().Finished)

		r.finish(r.start(parallel.Config{Ordering: ordering.Unordered, Handler: succeed}))
		if replays := r.judge().Replays; replays > finished-limit {
			t.Errorf("%d of %d finished records ran again, as if no completed set had been stored", replays, finished)
		}
	})

	t.Run("ends a transactional Run, and its fix doubles no output", func(t *testing.T) {
		r := newRig(t, brokers, 1, history.Unordered)
		inputs, output := r.write(6000, r.halfStuck), r.NewTopic(1, nil)
		cfg := parallel.Config{Ordering: ordering.Unordered, Handler: emitting(output, stick), TransactionalIDPrefix: r.group}
		r.start(cfg).wantFault("OFFSET_METADATA_TOO_LARGE", "Config.MaxMetadataBytes")

		cfg.MaxMetadataBytes, cfg.Handler = limit, emitting(output, succeed)
		r.finish(r.start(cfg))
		r.wantOutput(output, inputs)
	})
}

// position describes the only partition's log and commit, for a failure's message.
func (r *rig) position() string {
	commits, err := r.Admin.FetchOffsets(r.t.Context(), r.group)
	commit, found := commits.Lookup(r.topic, 0)
	if !found {
		return fmt.Sprintf("the log ends at %d, and no commit is found (error: %v)", r.Ends(r.topic)[0], err)
	}
	return fmt.Sprintf("the log ends at %d, and the commit is %+v", r.Ends(r.topic)[0], commit)
}

func TestARecreatedTopicEndsRunAndIsThenReadWhole(t *testing.T) {
	t.Parallel()
	for _, protocol := range kafkatest.Protocols {
		t.Run(string(protocol), func(t *testing.T) {
			r := newRig(t, shared, 1, history.ByKey)
			r.write(1000, r.halfStuck)
			old := r.start(parallel.Config{Handler: stick}, protocol.Option())
			old.awaitStoredSet()

			r.Recreate(r.topic, 1)
			r.Client = kafkatest.Connect(t, shared) // the old producer knows the old topic
			r.write(1500, r.someKey)
			old.wantFault(r.topic, "deleted and created again")
			must(t, want("the end of the new log", r.Ends(r.topic)[0], 1500))
			inherited := r.position()

			r.Recorder = history.NewRecorder(history.ByKey)
			m := r.start(parallel.Config{Handler: succeed}, protocol.Option())
			// Before Kafka 3.1 a fetch names no topic id, so the old member may
			// have read the new topic, and its commit may be at the end already.
			m.await(func(s parallel.Stats) error {
				if s.Finished == 1500 {
					return nil
				}
				return fmt.Errorf("%d of 1500 records finished\nat the start: %s\nnow: %s\nstats: %+v", s.Finished, inherited, r.position(), s)
			})
			r.finish(m)
			r.judge()
		})
	}
}
