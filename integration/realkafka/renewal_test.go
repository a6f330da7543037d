//go:build integration

package realkafka

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

func TestAnOutputTopicThatIsCreatedAgainGetsAllLaterOutput(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, prefix string) {
		r := newRig(t, shared, 1, history.ByKey)
		output := r.NewTopic(2, nil)
		const refresh = 500 * time.Millisecond
		m := r.start(parallel.Config{TransactionalIDPrefix: prefix, Handler: emitting(output, succeed)}, kgo.MetadataMaxAge(refresh))
		for round := range 3 {
			if round > 0 {
				r.Recreate(output, 2)
				r.Client = kafkatest.Connect(t, shared) // the old one knows the old topic
			}
			// Single records, since only a batch of the same length passes for a repeat.
			var inputs []*kgo.Record
			for range 3 {
				inputs = append(inputs, r.write(1, r.someKey)...)
				ends := r.Ends(r.topic)
				m.await(func(parallel.Stats) error { return r.Behind(r.group, r.topic, ends) })
			}
			r.wantOutput(output, inputs)
		}
		r.finish(m)
	})
}

// A compacted topic refuses a batch that has a record without a key.
func TestRecordsThatOnlyTheBrokerCanRefuseFailJustTheirInputs(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, prefix string) {
		r := newRig(t, shared, 2, history.ByKey)
		output := r.NewTopic(2, map[string]*string{"cleanup.policy": new("compact"), "min.compaction.lag.ms": new("3600000")})
		dead := r.NewTopic(1, nil)
		var good, bad []*kgo.Record
		for _, in := range r.write(300, r.someKey) {
			if in.Offset%30 == 7 {
				bad = append(bad, in)
			} else {
				good = append(good, in)
			}
		}
		r.finish(r.start(parallel.Config{TransactionalIDPrefix: prefix, DeadLetterTopic: dead, Handler: func(ctx context.Context, in *kgo.Record) error {
			out := outputOf(in, output)
			if in.Offset%30 == 7 {
				out.Key = nil
			}
			return parallel.Emit(ctx, out)
		}}))
		r.wantOutput(output, good)
		r.wantOutput(dead, bad)
		r.wantFewAborted(output, len(good))
	})
}
