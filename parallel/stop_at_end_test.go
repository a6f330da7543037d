package parallel_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/parallel"
)

func taking(d time.Duration) parallel.Handler {
	return func(context.Context, *kgo.Record) error {
		time.Sleep(d)
		return nil
	}
}

// keepWriting produces a record for each of some keys of partition 0, every 10 ms until m ends.
func (k *cluster) keepWriting(m *member, keys int) {
	for deadline := time.Now().Add(patience); m.Stats().State != "stopped" && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		k.produce(keyed(0, keys, keys)...)
	}
}

func TestARunStopsAtTheEndAlthoughWritesGoOn(t *testing.T) {
	for _, prefix := range []string{"", "job"} {
		t.Run("transactions="+prefix, func(t *testing.T) {
			onFakeTime(t, 3, func(t *testing.T, k *cluster) {
				k.produce(append(keyed(0, 40, 4), keyed(1, 20, 4)...)...) // and one partition is empty
				began := time.Now()
				m := k.start(parallel.Config{StopAtEnd: true, CommitInterval: time.Minute, TransactionalIDPrefix: prefix, Handler: taking(50 * time.Millisecond)})
				k.keepWriting(m, 2)
				must(t, m.wait())
				wantWithin(t, "time of the run", time.Since(began), 500*time.Millisecond, 3*time.Second)
				wantWithin(t, "commit of the partition that grows", k.committed(0).At, 40, 200)
				k.wantCommit(1, 20)
				k.wantCommit(2, 0)
			})
		})
	}
}

// openTransaction writes two records in a transaction, which it leaves open.
func (k *cluster) openTransaction(id string) *kgo.Client {
	producer := k.newClient(kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))
	must(k.t, producer.BeginTransaction())
	must(k.t, producer.ProduceSync(k.t.Context(), spelled("xy")...).FirstErr())
	return producer
}

func TestARunStopsAtAnEndThatHoldsNoRecord(t *testing.T) {
	write := (*cluster).openTransaction
	for name, c := range map[string]struct {
		end  func(*cluster)
		want int
	}{
		"a commit marker": {func(k *cluster) { must(k.t, write(k, "a").EndTransaction(k.t.Context(), kgo.TryCommit)) }, 5},
		"an abort marker": {func(k *cluster) { must(k.t, write(k, "a").EndTransaction(k.t.Context(), kgo.TryAbort)) }, 3},
		"deleted records": {func(k *cluster) {
			k.plantCommit(0, 1, "")
			var below kadm.Offsets
			below.Add(kadm.Offset{Topic: topic, At: 3})
			_, err := k.admin.DeleteRecords(k.t.Context(), below)
			must(k.t, err)
		}, 0},
		"nothing left to do": {func(k *cluster) { k.plantCommit(0, 3, "") }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var j journal
				k.produce(spelled("abc")...)
				c.end(k)
				must(t, k.start(parallel.Config{StopAtEnd: true, Handler: j.handler(handleNothing)}).wait())
				wantIs(t, "calls", j.count(), c.want)
			})
		})
	}
}

func TestARunDoesNotStopForACommitFromAnotherLog(t *testing.T) {
	ofAnotherTopic, _ := commit.Metadata{Scope: commit.Scope{TopicID: [16]byte{1}}, Next: 3, FinishedEpoch: commit.NoEpoch}.Encode(4096)
	for name, c := range map[string]struct {
		at       int64
		metadata string
		reset    kgo.Offset
		want     int
	}{
		"of an earlier topic of this name": {3, ofAnotherTopic, kgo.NewOffset().AtStart(), 3},
		"past the end":                     {1000, "", kgo.NewOffset().AtStart(), 3},
		"past the end, and reset to it":    {1000, "", kgo.NewOffset().AtEnd(), 0},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var j journal
				k.produce(spelled("abc")...)
				k.plantCommit(0, c.at, c.metadata)
				cfg := parallel.Config{StopAtEnd: true, Handler: j.handler(handleNothing), OnAssigned: func(context.Context, parallel.Partitions) error {
					time.Sleep(3 * time.Second) // as long as a first join takes on Kafka
					return nil
				}}
				must(t, k.start(cfg, kgo.ConsumeResetOffset(c.reset)).wait())
				wantIs(t, "calls", j.count(), c.want)
			})
		})
	}
}

func TestAFailingRecordKeepsEveryMemberRunningUntilItIsSettled(t *testing.T) {
	onFakeTime(t, 2, func(t *testing.T, k *cluster) {
		k.produce(append(keyed(0, 10, 5), keyed(1, 10, 5)...)...)
		var mended atomic.Bool
		cfg := parallel.Config{StopAtEnd: true, Backoff: func(int, error) time.Duration { return time.Second }, Handler: func(_ context.Context, r *kgo.Record) error {
			if r.Partition == 0 && r.Offset == 3 && !mended.Load() {
				return errDeclined
			}
			return nil
		}}
		members := []*member{k.start(cfg), k.start(cfg), k.start(cfg)} // one gets no partition
		time.Sleep(15 * time.Second)
		for _, m := range members {
			wantIs(t, "state", m.Stats().State, "running")
			wantIs(t, "problems", len(m.Stats().Problems), 0)
		}
		mended.Store(true)
		for _, m := range members {
			must(t, m.wait())
			k.wantCommit(0, 10)
			k.wantCommit(1, 10)
		}
	})
}

func TestARunStopsAtTheEndOfEveryTopicThatAPatternMatches(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(append(spelled("ab"), &kgo.Record{Topic: outTopic}, &kgo.Record{Topic: outTopic}, &kgo.Record{Topic: outTopic})...)
		m := k.start(parallel.Config{StopAtEnd: true, Topics: []string{"^(orders|receipts)$"}, Handler: taking(time.Second)}, kgo.ConsumeRegex())
		must(t, m.wait())
		wantIs(t, "finished", m.Stats().Finished, 5)
	})
}

func TestAJobWaitsForTheRecordsBehindAnOpenTransaction(t *testing.T) {
	for end, want := range map[kgo.TransactionEndTry]int{kgo.TryCommit: 15, kgo.TryAbort: 13} {
		t.Run(fmt.Sprint("commit=", end), func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var j journal
				k.produce(spelled("abc")...)
				producer := k.openTransaction("other")
				k.produce(keyed(0, 10, 10)...)
				m := k.start(parallel.Config{StopAtEnd: true, Handler: j.handler(handleNothing)})
				m.awaitProblem("transaction is open")
				wantIs(t, "state", m.Stats().State, "running")
				must(t, producer.EndTransaction(t.Context(), end))
				must(t, m.wait())
				wantIs(t, "calls", j.count(), want)
			})
		})
	}
}

func TestAJobDoesNotWaitForATransactionThatBeganAfterIt(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("abc")...)
		aborted := k.openTransaction("earlier")
		m := k.start(parallel.Config{StopAtEnd: true, Handler: handleNothing})
		m.awaitFinished(3)
		k.openTransaction("later") // it hides the marker, so no poll passes the aborted records
		must(t, aborted.EndTransaction(t.Context(), kgo.TryAbort))
		must(t, m.wait())
	})
}

func TestAJobOutwaitsFailingFetchesWhenItsCommitLiesPastTheEnd(t *testing.T) {
	for name, c := range map[string]struct {
		epoch int32
		opts  []kgo.Opt
		want  int
	}{
		"reset to the start": {-1, nil, 3},
		"reset to a time":    {-1, []kgo.Opt{kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()), kgo.ConsumeResetOffset(kgo.LookbackOffset(time.Hour))}, 3},
		"reset near the end": {-1, []kgo.Opt{kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd().Relative(-1))}, 1},
		"reset to the end":   {-1, []kgo.Opt{kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd())}, 0},
		"the log was cut":    {0, nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var j journal
				k.produce(spelled("abc")...)
				var offsets kadm.Offsets
				offsets.Add(kadm.Offset{Topic: topic, At: 1000, LeaderEpoch: c.epoch})
				must(t, k.admin.CommitAllOffsets(t.Context(), group, offsets))
				fault := k.failRequests(kmsg.Fetch, kerr.KafkaStorageError)
				m := k.start(parallel.Config{StopAtEnd: true, Handler: j.handler(handleNothing)}, append(c.opts, kgo.MetadataMinAge(time.Second))...)
				time.Sleep(20 * time.Second)
				wantIs(t, "it still runs", m.Stats().State == "running", c.want > 0)
				fault.Remove()
				must(t, m.wait())
				wantIs(t, "calls", j.count(), c.want)
			})
		})
	}
}

func TestAJobFailsIfItsCommitLiesPastTheEndAndMayNotBeReset(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("abc")...)
		k.plantCommit(0, 1000, "")
		fault := k.failRequests(kmsg.Fetch, kerr.KafkaStorageError)
		m := k.start(parallel.Config{StopAtEnd: true, Handler: handleNothing}, kgo.ConsumeResetOffset(kgo.NoResetOffset()))
		m.awaitProblem("past the end")
		fault.Remove()
		wantErrorWith(t, m.wait(), "OFFSET_OUT_OF_RANGE")
	})
}

func TestAJobThatIsInterruptedReturnsTheErrorOfItsContext(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("aaaaaaaaaa")...)
		cfg := parallel.Config{StopAtEnd: true, Handler: takeASecond}
		ctx, cancel := context.WithTimeoutCause(t.Context(), 3500*time.Millisecond, errDeclined)
		defer cancel()
		first := k.prepare(cfg)
		err := first.Run(ctx)
		wantErrorWith(t, err, "before it reached the end")
		wantIs(t, "it wraps the context's error and cause", errors.Is(err, context.DeadlineExceeded) && errors.Is(err, errDeclined), true)

		second := k.start(cfg)
		must(t, second.wait())
		wantIs(t, "finished by both", first.Stats().Finished+second.Stats().Finished, 10)
	})
}

func TestAJobThatIsDoneReturnsNilAlthoughItsContextEndsInTheStop(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("a")...)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		must(t, k.prepare(parallel.Config{StopAtEnd: true, Handler: handleNothing, OnRevoked: func(context.Context, parallel.Partitions, bool) { cancel() }}).Run(ctx))
	})
}
