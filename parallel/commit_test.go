package parallel_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// transact writes records in one transaction, which ends with a marker.
func (k *cluster) transact(end kgo.TransactionEndTry, records ...*kgo.Record) {
	k.t.Helper()
	client := k.newClient(kgo.TransactionalID("writer"))
	must(k.t, client.BeginTransaction())
	must(k.t, client.ProduceSync(k.t.Context(), records...).FirstErr())
	must(k.t, client.EndTransaction(k.t.Context(), end))
}

func TestTheCommitIsTheLowestUnfinishedOffset(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 1)
	k.produce(keyed(0, 10, 10)...)
	p := newPuppet(t, holdOffsets(3, 7))
	m := k.start(parallel.Config{Handler: p.handle})
	m.awaitFinished(8)
	k.awaitCommit(0, 3)
	p.await(0, 3).finish()
	k.awaitCommit(0, 7)
	p.await(0, 7).finish()
	k.awaitCommit(0, 10)
}

func TestTheCommitCrossesGapsAndAbortedRecordsNeverRun(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 1)
	_, err := k.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, topic)
	must(t, err)
	for _, key := range []string{"a", "b", "a", "c", "c", "d", "e"} {
		k.produce(&kgo.Record{Key: []byte(key), Value: []byte("v")})
	}
	k.Compact()                                  // leaves 1, 2, 4, 5 and 6
	k.transact(kgo.TryCommit, keyed(0, 2, 2)...) // 7, 8 and a marker
	k.transact(kgo.TryAbort, keyed(0, 3, 3)...)  // 10 to 12 and a marker
	k.produce(keyed(0, 1, 1)...)                 // 14
	want := []int64{1, 2, 4, 5, 6, 7, 8, 14}

	p := newPuppet(t, holdAll)
	m := k.start(parallel.Config{Ordering: ordering.Unordered, Handler: p.handle})
	for _, offset := range slices.Backward(want[1:]) {
		p.await(0, offset).finish()
	}
	m.awaitFinished(7)
	k.awaitCommit(0, 1)
	p.await(0, 1).finish()
	k.awaitCommit(0, 15)
	p.wantRan(0, want...)
}

func TestLagReachesZeroBehindATransactionMarker(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		end  kgo.TransactionEndTry
		opts []kgo.Opt
		want []int64
	}{
		"committed":                 {kgo.TryCommit, nil, offsetsIn(0, 3)},
		"aborted":                   {kgo.TryAbort, nil, nil},
		"aborted, read uncommitted": {kgo.TryAbort, []kgo.Opt{kgo.FetchIsolationLevel(kgo.ReadUncommitted())}, offsetsIn(0, 3)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newCluster(t, 1)
			k.transact(c.end, keyed(0, 3, 3)...)
			p := newPuppet(t, holdNone)
			m := k.start(parallel.Config{Handler: p.handle}, c.opts...)
			k.awaitCommit(0, 4)
			eventually(t, "no lag at offset 4", func() bool { s := m.partition(0); return s.End == 4 && s.Committed == 4 && s.Lag == 0 })
			p.wantRan(0, c.want...)
		})
	}
}

func TestTheCommitHasTheLeaderEpochOfTheRecordBeforeIt(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 1)
	k.produce(keyed(0, 5, 5)...)
	must(t, k.MoveTopicPartition(topic, 0, 0))
	k.produce(keyed(0, 5, 5)...)
	p := newPuppet(t, holdOffsets(5))
	k.start(parallel.Config{Handler: p.handle})
	k.awaitCommit(0, 5)
	before := k.committed(0).LeaderEpoch
	p.await(0, 5).finish()
	k.awaitCommit(0, 10)
	if after := k.committed(0).LeaderEpoch; before != 0 || after != 1 {
		t.Errorf("the commits 5 and 10 have the epochs %d and %d, want 0 and 1", before, after)
	}
}

func TestRecordsDeletedBeforeTheyAreReadAreReportedAndPassed(t *testing.T) {
	t.Parallel()
	k, p := newCluster(t, 1), newPuppet(t, holdNone)
	link := k.newCable()
	k.produce(keyed(0, 10, 10)...)
	m := k.start(parallel.Config{Handler: p.handle}, link.option())
	k.awaitCommit(0, 10)
	link.cut(k.ListenAddrs()...)
	k.produce(keyed(0, 20, 10)...)
	must(t, k.DeleteRecords(topic, 0, 25))
	link.mend()
	k.awaitCommit(0, 30)
	p.wantRan(0, slices.Concat(offsetsIn(0, 10), offsetsIn(25, 30))...)
	m.awaitLine("deleted", "from=10", "to=25")
}

func TestACommitPastTheLogEndFollowsTheResetPolicy(t *testing.T) {
	t.Parallel()
	k, p := newCluster(t, 1), newPuppet(t, holdNone)
	k.produce(keyed(0, 10, 10)...)
	k.plantCommit(0, 50, "")
	k.start(parallel.Config{Handler: p.handle}, kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()))
	k.awaitCommit(0, 10)
	p.wantRan(0, offsetsIn(0, 10)...)
}

func TestANewGroupCommitsItsStartOffsetAndRunsFromThere(t *testing.T) {
	t.Parallel()
	epoch, from := time.Now().Add(-time.Hour).Truncate(time.Second), kgo.NewOffset()
	minute := func(n int) time.Time { return epoch.Add(time.Duration(n) * time.Minute) }
	for name, c := range map[string]struct {
		option kgo.Opt
		want   int64
	}{
		"default":            {kgo.ClientID("any"), 2},
		"start":              {kgo.ConsumeStartOffset(from.AtStart()), 2},
		"after the start":    {kgo.ConsumeStartOffset(from.AtStart().Relative(3)), 5},
		"end":                {kgo.ConsumeStartOffset(from.AtEnd()), 10},
		"before the end":     {kgo.ConsumeStartOffset(from.AtEnd().Relative(-3)), 7},
		"far before the end": {kgo.ConsumeStartOffset(from.AtEnd().Relative(-100)), 2},
		"exact":              {kgo.ConsumeStartOffset(from.At(4)), 4},
		"deleted":            {kgo.ConsumeStartOffset(from.At(0)), 2},
		"past the end":       {kgo.ConsumeStartOffset(from.At(100)), 10},
		"time":               {kgo.ConsumeStartOffset(from.AfterMilli(minute(6).UnixMilli())), 6},
		"future time":        {kgo.ConsumeStartOffset(from.AfterMilli(minute(600).UnixMilli())), 10},
		"lookback":           {kgo.ConsumeStartOffset(kgo.LookbackOffset(150 * time.Second)), 7},
		"rewind alone":       {kgo.ConsumeResetOffset(kgo.RewindOffset(150 * time.Second)), 2},
		"reset offset alone": {kgo.ConsumeResetOffset(from.AtEnd()), 10},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k, p := newCluster(t, 1), newPuppet(t, holdNone)
			for i, r := range keyed(0, 10, 10) {
				r.Timestamp = minute(i)
				k.produce(r)
			}
			must(t, k.DeleteRecords(topic, 0, 2))
			m := k.startPaused(parallel.Config{Handler: p.handle}, c.option)
			eventually(t, "the first commit", func() bool { return k.committed(0).At >= 0 })
			k.wantCommit(0, c.want)
			m.Resume()
			k.produce(keyed(0, 2, 2)...)
			k.awaitCommit(0, 12)
			p.wantRan(0, offsetsIn(c.want, 12)...)
		})
	}
}

func TestAGroupThatStartsAtTheEndLosesNothingOnItsFirstRestart(t *testing.T) {
	t.Parallel()
	atEnd := kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd())
	for name, stuck := range map[string]int{"idle": 0, "first record stuck": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newCluster(t, 1)
			k.produce(keyed(0, 5, 5)...)
			first := k.start(parallel.Config{CommitInterval: time.Hour, Handler: refusing(holdAll, nil)}, atEnd)
			first.awaitOwned(1)
			k.produce(keyed(0, stuck, 1)...)
			first.awaitStats("the record to fail", func(s parallel.Stats) bool { return s.Waiting.Failed == stuck })
			must(t, first.stop())

			k.produce(keyed(0, 5-stuck, 5)...)
			p := newPuppet(t, holdNone)
			k.start(parallel.Config{Handler: p.handle}, atEnd)
			k.awaitCommit(0, 10)
			p.wantRan(0, offsetsIn(5, 10)...)
		})
	}
}

func TestNothingRunsUntilAPartitionsStartOffsetIsCommitted(t *testing.T) {
	t.Parallel()
	k, p := newCluster(t, 2), newPuppet(t, holdNone)
	k.produce(slices.Concat(keyed(0, 5, 5), keyed(1, 5, 5))...)
	refusal := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Partitions: []int32{1}, Count: -1})
	m := k.start(parallel.Config{Handler: p.handle})
	k.awaitCommit(0, 5)
	eventually(t, "partition 1 to be fetched", func() bool { return m.partition(1).BufferedRecords == 5 })
	k.awaitMoreHits(refusal, 1)
	p.wantRan(1)
	wantIs(t, "the commit in Stats", m.partition(1).Committed, -1)
	refusal.Remove()
	k.awaitCommit(1, 5)
}

func TestLagReachesZeroWhenEveryUnreadRecordIsDeleted(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(keyed(0, 30, 10)...)
		k.plantCommit(0, 10, "")
		must(t, k.DeleteRecords(topic, 0, 30))
		m := k.start(smallestConfig())
		k.awaitCommit(0, 30)
		m.awaitLine("deleted", "from=10", "to=30")
	})
}

func TestAStopRepairsACommitThatALateRequestUndid(t *testing.T) {
	for name, refusals := range map[string][]kfake.Fault{
		"at once":         nil,
		"after a refusal": {{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.RebalanceInProgress}},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				sent := make(chan *kmsg.OffsetCommitRequest, 1)
				k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Observe: true, When: func(req kmsg.Request) bool {
					select {
					case sent <- req.(*kmsg.OffsetCommitRequest):
					default:
					}
					return true
				}})
				m := k.start(parallel.Config{Handler: emitReceipt})
				k.awaitCommit(0, 0)
				late, inputs := receive(t, "the first commit", sent), spelled("abc")
				k.produce(inputs...)
				k.awaitCommit(0, 3)
				time.Sleep(time.Second) // the member has nothing more to commit
				late.Topics[0].Topic = topic
				_, err := late.RequestWith(t.Context(), k.client)
				must(t, err)
				k.wantCommit(0, 0)

				k.Fault(refusals...)
				must(t, m.stop())
				k.wantCommit(0, 3)
				k.wantOneReceiptEach(inputs)
			})
		})
	}
}
