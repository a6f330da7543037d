package parallel_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/parallel"
)

// plantDeath leaves the commit of an owner that died while the record at offset 1 was its
// only call, as so many others had before it.
func (k *cluster) plantDeath(strikes int) {
	k.produce(&kgo.Record{Key: []byte("a")}, &kgo.Record{Key: []byte("b"), Value: []byte("killer")}, &kgo.Record{Key: []byte("c")})
	text, _ := commit.Metadata{FinishedEpoch: commit.NoEpoch, Hunt: commit.Hunt{
		Owned: true, Deaths: commit.MaxDeaths, Since: time.Now().Unix(), Lived: 5, InARow: 1,
		Running: commit.Range{Start: 1, End: 2}, Alone: true, Accused: []commit.Accused{{Offset: 1, Strikes: strikes}},
	}}.Encode(4096)
	k.plantCommit(0, 0, text)
}

func TestAnAccusedRecordIsAProblemUntilItsCallReturns(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.plantDeath(1)
		var m *member
		var named atomic.Bool
		began := time.Now()
		m = k.prepare(parallel.Config{Handler: func(_ context.Context, r *kgo.Record) error {
			if r.Offset == 1 {
				named.Store(len(m.linesWith("WARN", "running a suspect alone", "partition=0 offset=1")) == 1 && time.Since(began) >= 20*time.Second)
			}
			return nil
		}})
		m.run()
		m.awaitFinished(2)
		if list := m.Stats().Problems; len(list) != 1 || list[0].Subject != "crash in orders/0" || !strings.Contains(list[0].Error, "[1]") || m.Health() != nil {
			t.Errorf("the problems are %+v, and Health says %v", list, m.Health())
		}
		time.Sleep(time.Second)
		report, err := parallel.Inspect(t.Context(), k.admin, group)
		must(t, err)
		if p := report.Partitions[0]; p.Crash == nil || !slices.Equal(p.Crash.Accused, []int64{1}) || len(p.Failing) > 0 {
			t.Errorf("Inspect says %+v, with the crash %+v", p, p.Crash)
		}
		m.awaitFinished(3)
		wantIs(t, "it was logged before its call, and after four times the longest life", named.Load(), true)
		m.awaitNoProblem()
	})
}

func TestAConvictedRecordIsDeadLetteredWithoutACall(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.plantDeath(2)
		m := k.start(parallel.Config{DeadLetterTopic: deadTopic, Handler: func(_ context.Context, r *kgo.Record) error {
			if r.Offset == 1 {
				t.Error("it has run")
			}
			return nil
		}})
		k.awaitCommit(0, 3)
		k.wantValues(deadTopic, "killer")
		m.awaitLine("dead-letter", "offset=1", parallel.ErrCrashed.Error())
	})
}

func TestCallsThatADrainCancelsAreForetoldCountedAndLogged(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		m := k.start(parallel.Config{DrainTimeout: 2 * time.Second, Handler: func(ctx context.Context, r *kgo.Record) error {
			select {
			case <-time.After(time.Duration(len(r.Key)) * time.Second):
			case <-ctx.Done():
			}
			return ctx.Err()
		}})
		for i, key := range []string{"1", "333", "333"} {
			k.produce(&kgo.Record{Key: []byte(key)})
			m.awaitFinished(int64(i + 1))
			time.Sleep(time.Second)
			wantIs(t, "warnings", len(m.linesWith("WARN", "took longer than Config.DrainTimeout", "took=3s")), min(i, 1))
		}
		k.produce(&kgo.Record{Key: []byte("a")}, &kgo.Record{Key: []byte("a long one")}, &kgo.Record{Key: []byte("another one")})
		m.awaitStats("three calls", func(s parallel.Stats) bool { return s.Running == 3 })
		must(t, m.stop())
		m.awaitLine("WARN", "a drain cancelled calls", "Config.DrainTimeout", "calls=2 work=4")
		wantIs(t, "cancelled calls", m.Stats().CancelledCalls, 2)
	})
}
