//go:build integration

package realkafka

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/kafka"
	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

// consumeBeforeMove leaves partition 0 finished, and partition 1 with a commit
// below its end and a completed set.
func (r *rig) consumeBeforeMove() {
	r.write(200, r.someKey)
	r.Produce(&kgo.Record{Topic: r.topic, Partition: 1, Key: []byte(stuckKey)})
	r.write(20, r.someKey)
	m := r.start(parallel.Config{Handler: stick})
	m.await(func(s parallel.Stats) error { return want("finished", s.Finished, 220) })
	m.stop()
}

func (r *rig) commits() map[int32]kadm.OffsetResponse {
	r.t.Helper()
	commits, err := r.Admin.FetchOffsets(r.t.Context(), r.group)
	must(r.t, err)
	return commits[r.topic]
}

// goOnAfterMove wants just the records from the copied commits up to run.
func (r *rig) goOnAfterMove() {
	commits := r.commits()
	r.write(50, r.someKey)
	r.finish(r.start(parallel.Config{Handler: succeed}))
	r.judgeOnly(slices.DeleteFunc(r.Read(r.topic), func(in *kgo.Record) bool { return in.Offset < commits[in.Partition].At }))
}

// This does by hand what MirrorMaker does, within one cluster.
func TestACopiedCommitIsTakenUp(t *testing.T) {
	t.Parallel()
	from, to := newRig(t, shared, 2, history.ByKey), newRig(t, shared, 2, history.ByKey)
	from.consumeBeforeMove()
	records := from.Read(from.topic)
	for i, in := range records {
		records[i] = &kgo.Record{Topic: to.topic, Partition: in.Partition, Key: in.Key, Timestamp: in.Timestamp}
	}
	to.Produce(records...)
	var copies kadm.Offsets
	for _, c := range from.commits() {
		copies.Add(kadm.Offset{Topic: to.topic, Partition: c.Partition, At: c.At, LeaderEpoch: -1, Metadata: c.Metadata})
	}
	must(t, to.Admin.CommitAllOffsets(t.Context(), to.group, copies))
	to.goOnAfterMove()
}

func TestAGroupMovesThroughMirrorMaker(t *testing.T) {
	skipUnlessLong(t)
	t.Parallel()
	from := newRig(t, shared, 2, history.ByKey)
	from.write(20, from.someKey)
	from.finish(from.start(parallel.Config{Handler: succeed}))
	to := rigOn(t, kafkatest.Start(t, kafka.Options{Version: kafka.DefaultVersion}).Addrs(), from.topic, 2, history.ByKey)
	to.group = from.group

	mirror, err := kafka.StartMirror(t.Context(), from.Brokers, to.Brokers, from.topic, from.group)
	must(t, err)
	t.Cleanup(func() { must(t, mirror.Stop()) })
	// It translates a commit by the nearest pair of offsets that it has noted below, and under load it notes only the latest.
	kafkatest.Await(t, func() error { return to.Behind(to.group, to.topic, map[int32]int64{0: 10, 1: 10}) })
	from.consumeBeforeMove()
	original := from.commits()
	kafkatest.Await(t, func() error {
		// MirrorMaker rounds a commit down unless it is at the end of the log.
		if err := to.Behind(to.group, to.topic, map[int32]int64{0: original[0].At, 1: 1}); err != nil {
			return fmt.Errorf("%w\n%s", err, mirror.Log())
		}
		return want("copied records", len(to.Read(to.topic)), 241)
	})
	must(t, mirror.Stop())

	copied := to.commits()[0]
	must(t, errors.Join(
		want("the copied offset", copied.At, original[0].At),
		want("the copied metadata", copied.Metadata, original[0].Metadata),
		want("the copied leader epoch", copied.LeaderEpoch, -1),
	))
	to.goOnAfterMove()
}
