//go:build integration

package realkafka

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

var atEnd = kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd())

// startAtEnd starts a member of a new group, which must pass over a backlog.
func (r *rig) startAtEnd(opts ...kgo.Opt) *member {
	r.write(10, r.someKey)
	m := r.start(parallel.Config{Handler: succeed}, append(opts, atEnd)...)
	r.AwaitCaughtUp(r.group, r.topic)
	return m
}

// grow adds two partitions, and writes to every partition at once.
func (r *rig) grow() []*kgo.Record {
	added, err := r.Admin.CreatePartitions(r.t.Context(), 2, r.topic)
	must(r.t, errors.Join(err, added.Error()))
	r.partitions += 2
	kafkatest.Await(r.t, func() error {
		r.Client = kafkatest.Connect(r.t, r.Brokers) // the old one has the old count cached
		return want("partitions", len(r.Ends(r.topic)), int(r.partitions))
	})
	return r.write(100, r.someKey)
}

func TestAddedPartitionsAreReadSoonAndFromTheirStart(t *testing.T) {
	t.Parallel()
	var wait []func()
	for _, protocol := range kafkatest.Protocols {
		r := newRig(t, shared, 2, history.ByKey)
		r.members = len(wait) // so that the log tells the groups apart
		m := r.startAtEnd(protocol.Option())
		grown := time.Now()
		written := r.grow()
		wait = append(wait, func() {
			r.finish(m)
			r.judgeOnly(written)
			calls := r.History().Calls
			if took := calls[len(calls)-1].Start.Sub(grown); took > 45*time.Second {
				t.Errorf("%s: the new partitions were read after %s, want 45 s at most", protocol, took)
			}
		})
	}
	for _, judge := range wait { // the groups wait side by side
		judge()
	}
}

func TestPartitionsAddedWhileTheGroupIsDownAreReadFromTheirStart(t *testing.T) {
	t.Parallel()
	r := newRig(t, shared, 2, history.ByKey)
	r.startAtEnd().stop()
	written := r.grow()
	r.finish(r.start(parallel.Config{Handler: succeed}, atEnd))
	r.judgeOnly(written)
}

// Kafka before 3.0 cannot name its newest record, so there the time counts back
// from now. Here the two agree.
func TestALookbackStartsAtTheRecentRecords(t *testing.T) {
	t.Parallel()
	r := newRig(t, shared, 1, history.ByKey)
	var records []*kgo.Record
	for _, age := range []time.Duration{4 * time.Hour, 3 * time.Hour, 2 * time.Hour, 30 * time.Minute, time.Minute, 0} {
		records = append(records, &kgo.Record{Topic: r.topic, Timestamp: time.Now().Add(-age)})
	}
	r.Produce(records...)
	r.finish(r.start(parallel.Config{Handler: succeed}, kgo.ConsumeStartOffset(kgo.LookbackOffset(time.Hour))))
	r.judgeOnly(records[3:])
}
