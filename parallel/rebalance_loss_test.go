package parallel_test

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/parallel"
)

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

		k.expel(protocol, k.onlyMemberID())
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

func TestAMemberExpelledDuringADrainCancelsAtOnce(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]bool{"on revoke": false, "on stop": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forEachProtocol(t, func(t *testing.T, protocol groupProtocol) {
				k, p := newCluster(t, 2), newPuppet(t, holdAll)
				k.fill(2, 1, 1)
				a := k.start(parallel.Config{DrainTimeout: time.Hour, Handler: p.handle}, k.withSession(protocol, leaseSession)...)
				running := []*puppetCall{p.await(0, 0), p.await(1, 0)}
				id := k.onlyMemberID()
				if stop {
					a.cancel()
				} else {
					k.startPaused(smallestConfig(), protocol.option)
				}
				a.awaitDraining()
				k.expel(protocol, id)
				for _, call := range running {
					call.awaitCancel(t, parallel.ErrLost)
				}
			})
		})
	}
}
