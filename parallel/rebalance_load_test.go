package parallel_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

const trafficPartitions = 6

// traffic is a steady stream of records, and the history of the members on it.
type traffic struct {
	k    *cluster
	rec  *history.Recorder
	opts []kgo.Opt
	// stuck makes offset 0 fail on every partition, so that each hand-over has a hole.
	stuck   atomic.Bool
	members int

	stop    func()
	written int64            // to each partition
	commits []history.Commit // sampled
}

func startTraffic(t *testing.T, opts ...kgo.Opt) *traffic {
	tr := &traffic{k: newCluster(t, trafficPartitions, kfake.NumBrokers(2)), rec: history.NewRecorder(history.ByKey), opts: opts}
	tr.stuck.Store(true)
	quit, done := make(chan struct{}), make(chan struct{})
	tr.stop = sync.OnceFunc(func() {
		close(quit)
		<-done
	})
	t.Cleanup(tr.stop)
	go func() {
		defer close(done)
		for {
			tr.write()
			select {
			case <-quit:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	}()
	return tr
}

func (tr *traffic) write() {
	var records []*kgo.Record
	for partition := range int32(trafficPartitions) {
		for offset := tr.written; offset < tr.written+2; offset++ {
			records = append(records, &kgo.Record{Partition: partition, Key: fmt.Appendf(nil, "k%d", offset%11)})
		}
	}
	if err := tr.k.client.ProduceSync(context.Background(), records...).FirstErr(); err != nil {
		tr.k.t.Error(err)
	}
	tr.written += 2
	tr.rec.Expect(records...)
	if info := tr.k.GroupInfo(group); info != nil {
		for partition, c := range info.Commits[topic] {
			tr.commits = append(tr.commits, history.Commit{Topic: topic, Partition: partition, Next: c.Offset, At: c.At})
		}
	}
}

func (tr *traffic) join(commitInterval time.Duration) *member {
	tr.members++
	return tr.k.start(parallel.Config{
		CommitInterval: commitInterval,
		Handler: tr.rec.Wrap(fmt.Sprint("member ", tr.members), func(ctx context.Context, r *kgo.Record) error {
			time.Sleep(time.Duration(r.Offset%4) * 5 * time.Millisecond)
			if r.Offset == 0 && tr.stuck.Load() || r.Offset%17 == 0 && parallel.Attempt(ctx) == 1 {
				return errors.New("once more")
			}
			return nil
		}),
		Backoff: func(int, error) time.Duration { return 30 * time.Millisecond },
	}, tr.opts...)
}

// judge ends the stream, lets last work it off, and checks the whole history.
func (tr *traffic) judge(last *member) {
	t := tr.k.t
	t.Helper()
	tr.stuck.Store(false)
	tr.stop()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(t, tr.rec.Wait(ctx))
	last.awaitOwned(trafficPartitions)
	must(t, last.stop())
	for partition := range int32(trafficPartitions) {
		tr.k.wantCommit(partition, tr.written)
	}
	h := tr.rec.History()
	h.Commits = tr.commits
	must(t, h.Check().Err())
}

func TestARollingRestartLosesReordersAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	forEachProtocol(t, func(t *testing.T, protocol groupProtocol) {
		tr := startTraffic(t, protocol.option)
		old := []*member{tr.join(time.Hour), tr.join(time.Hour)} // so that only hand-overs commit
		for range 4 {
			old[1].awaitFinished(20)
			old = append(old, tr.join(time.Hour))
			old[2].awaitFinished(1)
			must(t, old[0].stop())
			old = old[1:]
		}
		must(t, old[0].stop())
		tr.judge(old[1])
	})
}

func TestConstantCommitsSurviveAMemberThatComesAndGoes(t *testing.T) {
	t.Parallel()
	forEachProtocol(t, func(t *testing.T, protocol groupProtocol) {
		tr := startTraffic(t, protocol.option)
		stayer := tr.join(time.Millisecond)
		for round := range 50 {
			visitor := tr.join(time.Millisecond)
			if round%5 == 0 {
				visitor.awaitFinished(1)
			} else { // it leaves at some point of its first rebalance
				time.Sleep(time.Duration(round) * 3 * time.Millisecond)
			}
			must(t, visitor.stop())
		}
		tr.judge(stayer)
	})
}

func TestAMovingCoordinatorRepeatsNothing(t *testing.T) {
	t.Parallel()
	forEachProtocol(t, func(t *testing.T, protocol groupProtocol) {
		tr := startTraffic(t, protocol.option)
		m := tr.join(time.Millisecond)
		for range 4 {
			m.awaitFinished(m.Stats().Finished + 50)
			tr.k.RehashCoordinators()
		}
		tr.judge(m)
	})
}
