package parallel_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// isSecondRead tells such a fetch from a poll, which waits for a byte at least.
func isSecondRead(r kmsg.Request) bool { return r.(*kmsg.FetchRequest).MinBytes == 0 }

// answerFetches gives each fetch of one partition to answer, with a response that has
// no error and no records. If answer returns false, the broker serves the fetch.
func (k *cluster) answerFetches(answer func(*kmsg.FetchRequest, *kmsg.FetchResponse) bool) {
	k.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		req := r.(*kmsg.FetchRequest)
		if len(req.Topics) != 1 {
			return nil, nil, false
		}
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		resp.Topics = []kmsg.FetchResponseTopic{{
			Topic: topic, TopicID: req.Topics[0].TopicID, Partitions: []kmsg.FetchResponseTopicPartition{kmsg.NewFetchResponseTopicPartition()},
		}}
		return resp, nil, answer(req, resp)
	})
}

// speaking limits a client to those versions of some requests, and -1 takes one away.
func speaking(newest map[kmsg.Key]int16) *kversion.Versions {
	versions := kversion.Stable()
	for key, version := range newest {
		versions.SetMaxKeyVersion(key.Int16(), version)
	}
	return versions
}

// withoutTopicIDs leaves a client with Metadata from before topic ids, and a Fetch that needs them.
var withoutTopicIDs = kgo.MaxVersions(speaking(map[kmsg.Key]int16{kmsg.Metadata: 9}))

// parkOneLane starts a member that parks the usual broken key. catchUp mends that, and
// wants every record served in order.
func (k *cluster) parkOneLane(opts ...kgo.Opt) (m *member, d *tenants, catchUp func()) {
	k.t.Helper()
	d = new(tenants)
	records := withBrokenKeys(parkingRecords, 1)
	m = k.start(d.config(), append(opts, k.backlog(50, records))...)
	m.awaitParked(parkingHealthy, parkingBroken)
	return m, d, func() {
		k.t.Helper()
		d.mended.Store(true)
		m.awaitFinished(parkingRecords)
		d.wantServed(k.t, records)
	}
}

func TestAParkedLaneCatchesUpWithoutAProblem(t *testing.T) {
	var throttles atomic.Int64
	for name, c := range map[string]struct {
		answer func(*cluster, *kmsg.FetchRequest, *kmsg.FetchResponse) bool
		opts   []kgo.Opt
	}{
		"from slow tiered storage": {answer: func(k *cluster, req *kmsg.FetchRequest, _ *kmsg.FetchResponse) bool {
			const remoteRead = 7 * time.Second
			wait := time.Duration(req.MaxWaitMillis) * time.Millisecond
			if req.Topics[0].Partitions[0].FetchOffset >= 100 {
				return false
			}
			k.SleepControl(func() { time.Sleep(min(wait, remoteRead)) })
			return wait < remoteRead
		}, opts: []kgo.Opt{kgo.RequestTimeoutOverhead(2 * time.Second)}},
		"when the leader names a follower": {answer: func(_ *cluster, req *kmsg.FetchRequest, resp *kmsg.FetchResponse) bool {
			resp.Topics[0].Partitions[0].PreferredReadReplica = 1
			return req.Version >= 11
		}},
		"under a fetch quota": {answer: func(_ *cluster, _ *kmsg.FetchRequest, resp *kmsg.FetchResponse) bool {
			resp.Topics, resp.ThrottleMillis = nil, 1500
			return throttles.Add(1) <= 4
		}},
		"without topic ids": {opts: []kgo.Opt{withoutTopicIDs}},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				m, _, catchUp := k.parkOneLane(c.opts...)
				k.answerFetches(func(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) bool {
					return c.answer != nil && isSecondRead(req) && c.answer(k, req, resp)
				})
				catchUp()
				wantSame(t, "problems", m.linesWith("waiting out a problem"))
			})
		})
	}
}

func TestAParkedLaneCatchesUpAfterTheSeedBrokerHasGone(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		link, leader := k.newCable(), k.CoordinatorFor(group)
		must(t, k.MoveTopicPartition(topic, 0, leader))
		seed := k.ListenAddrs()[1-leader]
		_, _, catchUp := k.parkOneLane(kgo.SeedBrokers(seed), link.option())
		link.cut(seed)
		catchUp()
	}, kfake.NumBrokers(2))
}

func TestSecondReadsThatKeepBringingNothingAreAProblem(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*kmsg.FetchResponse)
		cause string
	}{
		"no records": {func(*kmsg.FetchResponse) {}, "keeps sending none"},
		"half a batch": {func(resp *kmsg.FetchResponse) {
			resp.Topics[0].Partitions[0].RecordBatches = encodedBatch(parkingRecords-1, 0)[:40]
		}, "keeps sending none"},
		"another log's records": {func(resp *kmsg.FetchResponse) {
			for offset := range int64(100) {
				resp.Topics[0].Partitions[0].RecordBatches = append(resp.Topics[0].Partitions[0].RecordBatches, encodedBatch(offset, 7)...)
			}
		}, "keeps sending none"},
		"no partition":        {func(resp *kmsg.FetchResponse) { resp.Topics = nil }, "leaves the partition out"},
		"an error of its own": {func(resp *kmsg.FetchResponse) { resp.ErrorCode = kerr.UnknownServerError.Code }, "UNKNOWN_SERVER_ERROR"},
		"a lasting quota":     {func(resp *kmsg.FetchResponse) { resp.Topics, resp.ThrottleMillis = nil, 2000 }, "fetch quota"},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(_ *testing.T, k *cluster) {
				m, d, catchUp := k.parkOneLane()
				var mended atomic.Bool
				k.answerFetches(func(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) bool {
					c.spoil(resp)
					return isSecondRead(req) && !mended.Load()
				})
				d.mended.Store(true)
				m.awaitProblem("parked records of orders/0", c.cause)
				mended.Store(true)
				catchUp()
				m.awaitNoProblem()
			})
		})
	}
}

func TestAFollowerWhoseLogStartsHigherCostsNoParkedRecord(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.answerFetches(func(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) bool {
			p := &resp.Topics[0].Partitions[0]
			p.LogStartOffset, p.HighWatermark, p.RecordBatches = 1000, parkingRecords+1, encodedBatch(parkingRecords, 0)
			return req.Topics[0].Partitions[0].FetchOffset == parkingRecords
		})
		var d tenants
		records := append(withBrokenKeys(parkingRecords, 1), &kgo.Record{Key: []byte("k1500")})
		m := k.start(d.config(), k.backlog(50, records), kgo.DisableFetchSessions())
		m.awaitParked(parkingHealthy+1, parkingBroken)
		d.mended.Store(true)
		k.awaitCommit(0, parkingRecords+1)
		d.wantServed(t, records)
		wantIs(t, "lost", m.Stats().ParkedLost, 0)
	})
}
