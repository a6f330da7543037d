//go:build integration

package realkafka

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

func TestARestartWithAParkedKeyRepeatsNothingAndReadsLittleAgain(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, prefix string) {
		const backlog, mostReread = 12_000, 10_000_000 // the log is 48 MB, half of it stuck
		r := newRig(t, shared, 1, history.ByKey)
		output := r.NewTopic(1, nil)
		var healthy, stuck int64
		large := func() (key, value string) {
			if key, _ = r.halfStuck(); key == stuckKey {
				stuck++
			} else {
				key += rand.Text()[:2]
				healthy++
			}
			noise := make([]byte, 4000)
			rand.Read(noise)
			return key, string(noise)
		}
		awaitHealthy := func(m *member, finished int64) {
			t.Helper()
			m.await(func(s parallel.Stats) error {
				return errors.Join(want("finished", s.Finished, finished), want("parked lanes", s.ParkedLanes, 1))
			})
		}
		cfg := parallel.Config{MaxBufferedRecords: 500, TransactionalIDPrefix: prefix, Handler: emittingKeys(output, stick)}

		r.write(backlog, large)
		first := r.start(cfg)
		awaitHealthy(first, healthy)
		first.stop()

		healthy = 0
		r.write(100, large)
		var read byteCounter
		began := time.Now()
		second := r.start(cfg, kgo.WithHooks(&read))
		awaitHealthy(second, healthy)
		t.Logf("the healthy keys had caught up after %s", time.Since(began))
		time.Sleep(2 * time.Second) // for a reader that would go on in the background
		s := second.Stats()
		t.Logf("the group's client read %d bytes, and %d were read again", read.Load(), s.RereadBytes)
		if total := read.Load() + s.RereadBytes; total > mostReread {
			t.Errorf("the new owner read %d bytes, want %d at most", total, mostReread)
		}
		must(t, want("parked records", s.ParkedRecords, stuck))
		second.stop()

		cfg.Handler = emittingKeys(output, succeed)
		r.finish(r.start(cfg))
		inputs := r.Read(r.topic)
		r.judgeOnly(inputs)
		r.wantOutput(output, slices.DeleteFunc(inputs, silent))
	})
}

// silent picks the records without output, for which a lane need not wait.
func silent(in *kgo.Record) bool { return in.Offset%16 != 0 }

// emittingKeys is emitting for some records, and without their values.
func emittingKeys(topic string, next parallel.Handler) parallel.Handler {
	emit := emitting(topic, next)
	return func(ctx context.Context, in *kgo.Record) error {
		if silent(in) {
			return next(ctx, in)
		}
		return emit(ctx, &kgo.Record{Partition: in.Partition, Offset: in.Offset, Key: in.Key})
	}
}

// byteCounter counts what a client reads from brokers.
type byteCounter struct{ atomic.Int64 }

func (c *byteCounter) OnBrokerRead(_ kgo.BrokerMetadata, _ int16, bytes int, _, _ time.Duration, _ error) {
	c.Add(int64(bytes))
}
