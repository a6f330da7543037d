package parallel_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/parallel"
)

func TestARevokeWaitsForRunningRecordsAndLeavesQueuedOnesToTheNextOwner(t *testing.T) {
	t.Parallel()
	forEachProtocol(t, func(t *testing.T, protocol groupProtocol) {
		k, first, second := newCluster(t, 2), newPuppet(t, holdOffsets(3)), newPuppet(t, holdNone)
		k.fill(2, 10, 1)
		a := k.start(parallel.Config{CommitInterval: time.Hour, Handler: first.handle}, protocol.option)
		running := []*puppetCall{first.await(0, 3), first.await(1, 3)}
		b := k.startPaused(parallel.Config{Handler: second.handle}, protocol.option)
		a.awaitDraining()
		for _, call := range running {
			must(t, call.ctx.Err())
			call.finish()
		}

		moved := b.awaitOwned(1)[0]
		k.wantCommit(moved, 4)
		b.Resume()
		k.awaitCommit(moved, 10)
		first.wantRan(moved, offsetsIn(0, 4)...)
		second.wantRan(moved, offsetsIn(4, 10)...)
	})
}

func TestAFullPartitionThatIsRevokedAndComesBackIsFetchedAgain(t *testing.T) {
	t.Parallel()
	forEachProtocol(t, func(t *testing.T, protocol groupProtocol) {
		k, p := newCluster(t, 2), newPuppet(t, holdNone)
		for range 10 {
			k.fill(2, 20, 20)
		}
		a := k.startPaused(parallel.Config{MaxBufferedRecords: 40, Handler: p.handle}, protocol.option, kgo.FetchMaxPartitionBytes(1))
		k.awaitQuietFetches(a, 40)

		b := k.startPaused(smallestConfig(), protocol.option)
		b.awaitOwned(1)
		kept := a.awaitOwned(1)[0]
		a.awaitStats("only the kept partition's records to count", func(s parallel.Stats) bool {
			return len(s.Partitions) == 1 && s.BufferedRecords == s.Partitions[0].BufferedRecords
		})
		must(t, b.stop())
		a.awaitOwned(2)
		a.Resume()
		for _, partition := range []int32{kept, 1 - kept} {
			k.awaitCommit(partition, 200)
			p.wantRan(partition, offsetsIn(0, 200)...)
		}
		if s := a.Stats(); s.BufferedRecords != 0 || s.BufferedBytes != 0 {
			t.Errorf("%d records of %d bytes still count as buffered, want none", s.BufferedRecords, s.BufferedBytes)
		}
	})
}

// awaitQuietFetches waits until m holds that many records, and for longer than
// the second after which a full member pauses its fetches in the client.
func (k *cluster) awaitQuietFetches(m *member, records int) {
	k.t.Helper()
	m.awaitStats("a full buffer", func(s parallel.Stats) bool { return s.BufferedRecords >= records })
	fetches := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Count: -1, Observe: true})
	defer fetches.Remove()
	hits, since := 0, time.Now()
	eventually(k.t, "fetches to cease", func() bool {
		if n := fetches.Hits(); n != hits {
			hits, since = n, time.Now()
		}
		return time.Since(since) > 1300*time.Millisecond
	})
}

func TestAHandlerThatOutlivesItsDrainClosesItsLaneAndItsResultIsDropped(t *testing.T) {
	t.Parallel()
	forEachProtocol(t, func(t *testing.T, protocol groupProtocol) {
		k, p := newCluster(t, 2), newPuppet(t, holdOffsets(0))
		p.deaf = true
		k.fill(2, 4, 2)
		a := k.start(parallel.Config{DrainTimeout: 50 * time.Millisecond, Handler: p.handle}, protocol.option)
		late := []*puppetCall{p.await(0, 0), p.await(1, 0)}
		a.awaitFinishedCount(4)

		b := k.startPaused(smallestConfig(), protocol.option)
		moved := b.awaitOwned(1)[0]
		late[moved].awaitCancel(t, parallel.ErrRevoked)
		must(t, b.stop())
		k.produce(&kgo.Record{Partition: moved, Key: []byte("another")})
		a.awaitFinishedCount(5)
		p.wantRan(moved, 0, 1, 3, 4)

		late[moved].finish()
		again := p.await(moved, 0)
		if s := a.Stats(); s.Finished != 5 || parallel.Attempt(again.ctx) != 1 {
			t.Errorf("%d records are finished and the attempt is %d, want 5 and 1", s.Finished, parallel.Attempt(again.ctx))
		}
		k.wantCommit(moved, 0)
		again.finish()
		k.awaitCommit(moved, 5)
	})
}

func TestASecondRebalanceDuringTheLastCommitEndsAndRunGoesOn(t *testing.T) {
	t.Parallel()
	forEachProtocol(t, func(t *testing.T, protocol groupProtocol) {
		k, p := newCluster(t, 3), newPuppet(t, holdNone)
		k.fill(3, 10, 10)
		cfg := parallel.Config{CommitInterval: time.Hour, Handler: p.handle}
		a := k.start(cfg, protocol.option)
		a.awaitFinishedCount(30)

		committing, release := make(chan struct{}), make(chan struct{})
		var delayed atomic.Bool
		k.ControlKey(kmsg.OffsetCommit.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			if !delayed.Swap(true) {
				close(committing)
				k.SleepControl(func() {
					select {
					case <-release:
					case <-t.Context().Done():
					}
				})
			}
			return nil, nil, false
		})
		b := k.start(cfg, protocol.option)
		receive(t, "the commit on revoke", committing)
		c := k.start(cfg, protocol.option)
		eventually(t, "the third member to join", func() bool { return len(k.GroupInfo(group).Members) == 3 })
		close(release)

		for _, m := range []*member{b, c, a} {
			m.awaitOwned(1)
		}
		k.fill(3, 1, 1)
		for partition := range int32(3) {
			eventually(t, "the new record", func() bool { return slices.Contains(p.offsets(partition), 10) })
			p.wantRan(partition, offsetsIn(0, 11)...)
		}
	})
}

func TestARevokeWhoseCommitIsAlwaysRefusedEndsAndItsRecordsReplay(t *testing.T) {
	t.Parallel()
	k, p := newCluster(t, 2), newPuppet(t, holdOffsets(0))
	k.fill(2, 1, 1)
	a := k.start(parallel.Config{DrainTimeout: 100 * time.Millisecond, Handler: p.handle})
	running := []*puppetCall{p.await(0, 0), p.await(1, 0)}
	refusal := k.failRequests(kmsg.OffsetCommit, kerr.RebalanceInProgress)
	running[0].finish()
	running[1].finish()

	b := k.start(parallel.Config{Handler: p.handle})
	moved := b.awaitOwned(1)[0]
	a.awaitLogLine("last commit failed", "REBALANCE_IN_PROGRESS")
	refusal.Remove()
	p.await(moved, 0).finish()
	k.awaitCommit(moved, 1)
	k.awaitCommit(1-moved, 1)
	must(t, a.stop())
}

func TestAnExpelledMemberCancelsAtOnceAndCommitsNothingMore(t *testing.T) {
	t.Parallel()
	forEachProtocol(t, func(t *testing.T, protocol groupProtocol) {
		k, p := newCluster(t, 1), newPuppet(t, holdOffsets(2))
		p.deaf = true
		k.produce(keyed(0, 10, 1)...)
		reported, rejoin := make(chan bool, 2), make(chan struct{})
		m := k.start(parallel.Config{DrainTimeout: time.Hour, Handler: p.handle, OnRevoked: func(_ context.Context, _ parallel.Partitions, lost bool) {
			reported <- lost
			select {
			case <-rejoin:
			case <-t.Context().Done():
			}
		}}, protocol.option)
		running := p.await(0, 2)
		k.awaitCommit(0, 2)
		ahead := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Count: -1, Observe: true, When: func(req kmsg.Request) bool {
			return req.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Offset > 2
		}})

		k.expel(protocol)
		running.awaitCancel(t, parallel.ErrLost)
		if !receive(t, "OnRevoked", reported) {
			t.Error("OnRevoked was told that the partition is not lost")
		}
		running.finish()
		if s := m.awaitStats("the call to end", func(s parallel.Stats) bool { return s.Running == 0 }); s.BufferedRecords != 0 || s.Finished != 2 {
			t.Errorf("stats are %+v, want nothing buffered and 2 finished", s)
		}

		close(rejoin)
		again := p.await(0, 2)
		p.wantRan(0, 0, 1, 2, 2)
		if ahead.Hits() > 0 {
			t.Error("the member tried to commit work that it finished after the loss")
		}
		again.finish()
		k.awaitCommit(0, 10)
		must(t, m.stop())
	})
}

func TestKeptPartitionsWorkWhileAnotherDrains(t *testing.T) {
	t.Parallel()
	forEachProtocol(t, func(t *testing.T, protocol groupProtocol) {
		k, p := newCluster(t, 2), newPuppet(t, holdOffsets(0))
		k.fill(2, 1, 1)
		a := k.start(parallel.Config{DrainTimeout: time.Hour, Handler: p.handle}, protocol.option)
		running := []*puppetCall{p.await(0, 0), p.await(1, 0)}
		b := k.start(smallestConfig(), protocol.option)
		moved := a.awaitDraining()

		running[1-moved].finish()
		k.produce(keyed(1-moved, 20, 5)...)
		k.awaitCommit(1-moved, 21)
		if !a.partition(moved).Draining || len(b.Stats().Partitions) > 0 {
			t.Error("the partition moved while its handler ran")
		}
		running[moved].finish()
		b.awaitOwned(1)
		k.wantCommit(moved, 1)
	}, cooperativeGroup, serverSideGroup)
}

func TestADrainThatOutlastsTheSessionAndRebalanceTimeoutsKeepsMembership(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	forEachProtocol(t, func(t *testing.T, protocol groupProtocol) {
		k, p := newCluster(t, 2), newPuppet(t, holdAll)
		k.fill(2, 1, 1)
		opts := k.withSession(protocol, timeout, kgo.RebalanceTimeout(timeout))
		a := k.start(parallel.Config{DrainTimeout: time.Minute, Handler: p.handle}, opts...)
		running := []*puppetCall{p.await(0, 0), p.await(1, 0)}
		b := k.start(parallel.Config{Handler: p.handle}, protocol.option)
		a.awaitDraining()
		time.Sleep(timeout * 3 / 2)
		for _, call := range running {
			must(t, call.ctx.Err())
			call.finish()
		}
		b.awaitOwned(1)
		for partition := range int32(2) {
			k.awaitCommit(partition, 1)
			p.wantRan(partition, 0)
		}
		if strings.Contains(a.logs.String(), "partitions lost") {
			t.Error("the member lost its partitions")
		}
	})
}

func TestAddedPartitionsAreTakenOn(t *testing.T) {
	t.Parallel()
	forEachProtocol(t, func(t *testing.T, protocol groupProtocol) {
		k := newCluster(t, 1)
		m := k.start(smallestConfig(), protocol.option, kgo.MetadataMaxAge(100*time.Millisecond))
		m.awaitOwned(1)
		_, err := k.admin.UpdatePartitions(t.Context(), 2, topic)
		must(t, err)
		k.fill(2, 5, 5)
		m.awaitFinishedCount(10)
	})
}
