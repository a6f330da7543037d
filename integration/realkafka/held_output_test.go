//go:build integration

package realkafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

func TestAMissingTopicHoldsOnlyTheLaneThatWritesToIt(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"output", "dead letter"} {
		t.Run(kind, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, prefix string) { testMissingTopic(t, prefix, kind == "dead letter") })
		})
	}
}

func testMissingTopic(t *testing.T, prefix string, deadLetter bool) {
	r := newRig(t, shared, 2, history.ByKey)
	output, missing := r.NewTopic(1, nil), kafkatest.Name()
	odd := &kgo.Record{Topic: r.topic, Key: []byte("odd"), Value: []byte("elsewhere")}
	behind := &kgo.Record{Topic: r.topic, Key: odd.Key}
	healthy := r.write(100, r.someKey)
	r.Produce(odd, behind)
	healthy = append(healthy, r.write(4898, r.someKey)...)

	m := r.start(parallel.Config{TransactionalIDPrefix: prefix, DeadLetterTopic: missing, Handler: func(ctx context.Context, in *kgo.Record) error {
		switch {
		case len(in.Value) == 0:
			return parallel.Emit(ctx, outputOf(in, output))
		case deadLetter:
			return parallel.Permanent(errors.New("bad order"))
		}
		return parallel.Emit(ctx, outputOf(in, missing))
	}})
	m.await(func(s parallel.Stats) error {
		reported := slices.ContainsFunc(s.Problems, func(p parallel.Problem) bool { return strings.Contains(p.Subject+p.Error, missing) })
		return errors.Join(want("finished", int(s.Finished), len(healthy)), want("the topic is reported", reported, true))
	})
	r.wantOutput(output, healthy)

	r.CreateTopic(missing, 1, nil)
	r.finish(m)
	r.wantOutput(output, append(healthy, behind))
	r.wantOutput(missing, []*kgo.Record{odd})
	r.wantFewAborted(output, len(healthy)+1)
	must(t, want("handler calls", len(r.History().Calls), len(healthy)+2))
}

// wantFewAborted wants the topic's aborted entries and markers to be fewer than
// twice its committed records.
func (r *rig) wantFewAborted(topic string, committed int) {
	r.t.Helper()
	if others := int(r.Ends(topic)[0]) - committed; others >= 2*committed {
		r.t.Errorf("%s has %d aborted entries and markers beside %d committed records", topic, others, committed)
	}
}

func TestTransactionsKeepToAProduceQuota(t *testing.T) {
	t.Parallel()
	const quota, inputs, size = 1 << 20, 10_000, 4 << 10
	r := newRig(t, shared, 4, history.ByKey)
	keys := 0
	written := r.write(inputs, func() (key, value string) {
		keys++
		return fmt.Sprint(keys), ""
	})
	output := r.NewTopic(1, nil)
	r.setProduceQuota(r.group, kadm.AlterClientQuotaOp{Value: quota})
	defer r.setProduceQuota(r.group, kadm.AlterClientQuotaOp{Remove: true})

	began := time.Now()
	r.finish(r.start(parallel.Config{TransactionalIDPrefix: r.group, CommitInterval: time.Second, Handler: func(ctx context.Context, in *kgo.Record) error {
		out := outputOf(in, output)
		out.Value = make([]byte, size)
		rand.Read(out.Value)
		return parallel.Emit(ctx, out)
	}}, kgo.ClientID(r.group)))
	// The broker lets about ten seconds' worth through before it slows a client.
	share := inputs * size / time.Since(began).Seconds() / quota
	t.Logf("output flowed at %.2f of the quota", share)
	if share > 2 {
		t.Error("the quota did not apply")
	}
	if *long && share < 0.7 { // other runs share the machine with too many tests
		t.Error("want 0.7 or more")
	}
	r.judge()
	r.wantOutput(output, written)
	r.wantFewAborted(output, inputs)
}

func (r *rig) setProduceQuota(clientID string, op kadm.AlterClientQuotaOp) {
	op.Key = "producer_byte_rate"
	altered, err := r.Admin.AlterClientQuotas(r.t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &clientID}}, Ops: []kadm.AlterClientQuotaOp{op},
	}})
	must(r.t, err)
	must(r.t, altered[0].Err)
}
