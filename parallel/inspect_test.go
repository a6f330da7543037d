package parallel_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/parallel"
)

func inspectGroup(k *cluster) parallel.GroupReport {
	k.t.Helper()
	report, err := parallel.Inspect(k.t.Context(), k.admin, group)
	must(k.t, err)
	return report
}

// nameAssignedTopics makes kfake describe a KIP-848 group as Kafka does, with the
// name of each assigned topic. By itself it gives only the topic's id.
func nameAssignedTopics(k *cluster) {
	const relayed = "relayed" // a second group, which marks the request that kfake answers itself
	relay := k.newClient()
	k.ControlKey(kmsg.ConsumerGroupDescribe.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		req := *r.(*kmsg.ConsumerGroupDescribeRequest)
		if slices.Contains(req.Groups, relayed) {
			return nil, nil, false
		}
		req.Groups = []string{group, relayed}
		var resp *kmsg.ConsumerGroupDescribeResponse
		var err error
		k.SleepControl(func() { resp, err = req.RequestWith(k.t.Context(), relay.SeedBrokers()[0]) })
		if err != nil {
			return nil, err, true
		}
		resp.Groups = resp.Groups[:1]
		for _, m := range resp.Groups[0].Members {
			for i := range m.Assignment.TopicPartitions {
				m.Assignment.TopicPartitions[i].Topic = topic
			}
		}
		return resp, nil, true
	})
}

func TestInspectShowsWhatAGroupIsStuckOn(t *testing.T) {
	for protocol, opts := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		t.Run(protocol, func(t *testing.T) {
			k := newCluster(t, 2)
			nameAssignedTopics(k)
			k.produce(slices.Concat(keyed(0, 20, 20), keyed(1, 5, 5))...)
			m := k.start(parallel.Config{Handler: func(_ context.Context, r *kgo.Record) error {
				if r.Partition == 0 && slices.Contains([]int64{3, 10, 11}, r.Offset) {
					return parallel.Permanent(errors.New("stuck"))
				}
				return nil
			}}, append(opts, kgo.ClientID("worker"))...)

			var got parallel.GroupReport
			eventually(t, "only the stuck records to remain", func() bool {
				got, _ = parallel.Inspect(t.Context(), k.admin, group) // the group may not exist yet
				return got.Remaining == 3
			})
			owner := got.Partitions[0].Owner
			if owner == nil || owner.ClientID != "worker" || owner.MemberID == "" || owner.Host == "" {
				t.Fatalf("the owner is %+v, want the worker", owner)
			}
			want := parallel.GroupReport{Group: group, State: "Stable", Protocol: protocol, Members: 1, Lag: 17, Remaining: 3, Partitions: []parallel.PartitionReport{
				{Topic: topic, Owner: owner, Committed: 3, End: 20, Lag: 17, Remaining: 3, Holes: []parallel.OffsetRange{{3, 4}, {10, 12}}},
				{Topic: topic, Partition: 1, Owner: owner, Committed: 5, End: 5, Holes: []parallel.OffsetRange{}},
			}}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}

			must(t, m.stop())
			want.State, want.Members, want.Partitions[0].Owner, want.Partitions[1].Owner = "Empty", 0, nil, nil
			want.Backlog, want.Partitions[0].Backlog = 3, 3 // they have not failed for long enough to be known as stuck
			got = inspectGroup(k)
			if want.BacklogAge = got.BacklogAge; !reflect.DeepEqual(got, want) {
				t.Errorf("after the stop:\ngot  %+v\nwant %+v", got, want)
			}
		})
	}
}

func TestInspectCountsASetOnlyWhereItHolds(t *testing.T) {
	k := newCluster(t, 1)
	k.produce(keyed(0, 100, 1)...)
	var logStart kadm.Offsets
	logStart.AddOffset(topic, 0, 10, -1)
	_, err := k.admin.DeleteRecords(t.Context(), logStart)
	must(t, err)

	id := k.TopicInfo(topic).TopicID
	set := func(id [16]byte, next int64, bounds ...int64) string {
		m := commit.Metadata{Scope: commit.Scope{TopicID: id}, Next: next}
		for pair := range slices.Chunk(bounds, 2) {
			m.Finished = append(m.Finished, commit.Range{Start: pair[0], End: pair[1]})
		}
		encoded, _ := m.Encode(4096)
		return encoded
	}
	var everyOther []int64
	var firstTen []parallel.OffsetRange
	for offset := int64(20); offset < 60; offset += 2 {
		everyOther = append(everyOther, offset+1, offset+2)
		if len(firstTen) < 10 {
			firstTen = append(firstTen, parallel.OffsetRange{Start: offset, End: offset + 1})
		}
	}

	for name, c := range map[string]struct {
		at             int64
		metadata       string
		lag, remaining int64
		holes          []parallel.OffsetRange
		note           string
	}{
		"a valid set":       {20, set(id, 20, 25, 90), 80, 15, []parallel.OffsetRange{{20, 25}}, ""},
		"many holes":        {20, set(id, 20, everyOther...), 80, 60, firstTen, ""},
		"partly expired":    {2, set(id, 2, 4, 6, 8, 15, 30, 100), 98, 15, []parallel.OffsetRange{{15, 30}}, ""},
		"set past the end":  {20, set(id, 20, 90, 120, 130, 140), 80, 70, []parallel.OffsetRange{{20, 90}}, ""},
		"commit past it":    {150, "", 0, 0, nil, ""},
		"another library's": {20, "member-1", 80, 80, nil, ""},
		"moved offset":      {15, set(id, 20, 25, 90), 85, 85, nil, "moved"},
		"recreated topic":   {20, set([16]byte{1}, 20, 25, 90), 80, 90, nil, "another topic"},
		"mirrored topic":    {20, set([16]byte{1}, 20, 25, 90), 80, 80, nil, "copied"},
		"no topic ID":       {20, set([16]byte{}, 20, 25, 90), 80, 80, nil, "without its ID"},
		"damaged":           {20, set(id, 20, 25, 90)[:20], 80, 80, nil, "damaged"},
	} {
		if k.plantCommit(0, c.at, c.metadata); name == "recreated topic" {
			k.commitAgain(kadm.Offset{Topic: topic, At: c.at, LeaderEpoch: 0, Metadata: c.metadata})
		}
		p := inspectGroup(k).Partitions[0]
		if p.Committed != c.at || p.Lag != c.lag || p.Remaining != c.remaining || !slices.Equal(p.Holes, c.holes) ||
			!strings.Contains(p.Note, c.note) || (p.Note == "") != (c.note == "") {
			t.Errorf("%s: got %+v\nwant %+v", name, p, c)
		}
	}
}

func TestInspectReadsAPlainConsumerThatHasNotCommitted(t *testing.T) {
	k := newCluster(t, 1)
	k.produce(keyed(0, 7, 1)...)
	plain := k.newClient(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.InstanceID("pod-1"))
	must(t, plain.PollFetches(t.Context()).Err())

	p := inspectGroup(k).Partitions[0]
	if p.Owner == nil || p.Owner.InstanceID != "pod-1" || p.Committed != -1 || p.Lag != 7 || p.Remaining != 7 {
		t.Errorf("got %+v of %+v, want all 7 left to pod-1", p, p.Owner)
	}
}

func TestInspectReportsAnUnreadablePartitionBesideTheOthers(t *testing.T) {
	k := newCluster(t, 2)
	k.produce(slices.Concat(keyed(0, 5, 1), keyed(1, 5, 1))...)
	k.plantCommit(0, 1, "")
	k.plantCommit(1, 1, "")
	k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Topic: topic, Partitions: []int32{1}, Err: kerr.UnknownServerError, Count: -1})

	report := inspectGroup(k)
	good, bad := report.Partitions[0], report.Partitions[1]
	if report.Lag != 4 || good.Error != "" || bad.End != -1 || bad.Committed != 1 || !strings.Contains(bad.Error, "UNKNOWN_SERVER_ERROR") {
		t.Errorf("got %+v, want a lag of 4 in partition 0 and an error in partition 1", report)
	}
}

func TestInspectTellsAnUnknownGroupFromAnEmptyOne(t *testing.T) {
	for name, versions := range map[string]*kversion.Versions{"current": kversion.Tip(), "before KIP-848": kversion.V3_5_0()} {
		t.Run(name, func(t *testing.T) {
			k := newCluster(t, 1, kfake.MaxVersions(versions))
			if _, err := parallel.Inspect(t.Context(), k.admin, group); !errors.Is(err, kerr.GroupIDNotFound) || !strings.Contains(err.Error(), group) {
				t.Errorf("got %v, want GroupIDNotFound and the group's name", err)
			}
			k.plantCommit(0, 0, "")
			if report := inspectGroup(k); report.State != "Empty" || len(report.Partitions) != 1 {
				t.Errorf("got %+v, want an empty group with one commit", report)
			}
		})
	}
}

func TestInspectPassesOnARefusal(t *testing.T) {
	for key, refusal := range map[kmsg.Key]*kerr.Error{
		kmsg.DescribeGroups: kerr.GroupAuthorizationFailed,
		kmsg.OffsetFetch:    kerr.GroupAuthorizationFailed,
		kmsg.ListOffsets:    kerr.TopicAuthorizationFailed,
	} {
		k := newCluster(t, 1)
		k.plantCommit(0, 0, "")
		k.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: refusal, Count: -1})
		if _, err := parallel.Inspect(t.Context(), k.admin, group); !errors.Is(err, refusal) {
			t.Errorf("%s refused: got %v, want %v", key.Name(), err, refusal)
		}
	}
}

func TestInspectNeedsAClientAndAGroup(t *testing.T) {
	for name, admin := range map[string]*kadm.Client{group: nil, "": newCluster(t, 1).admin} {
		if _, err := parallel.Inspect(t.Context(), admin, name); err == nil || !strings.Contains(err.Error(), "Inspect needs") {
			t.Errorf("group %q: got %v", name, err)
		}
	}
}

func TestInspectCountsAsBacklogOnlyWhatMoreWorkersWouldHelp(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var down atomic.Bool
		release := make(chan struct{})
		m := k.start(parallel.Config{Concurrency: 1, Handler: func(_ context.Context, r *kgo.Record) error {
			switch key := string(r.Key); {
			case key == "slow":
				<-release
			case key == "stuck", down.Load():
				return errors.New("refused")
			}
			return nil
		}})
		write := func(key string, n int) {
			var records []*kgo.Record
			for range n {
				records = append(records, &kgo.Record{Key: []byte(key)})
			}
			k.produce(records...)
		}
		want := func(when string, remaining, backlog int64, age time.Duration) {
			t.Helper()
			time.Sleep(time.Minute)
			got := inspectGroup(k)
			if got.Remaining != remaining || got.Backlog != backlog || got.Partitions[0].Backlog != backlog || got.BacklogAge > age+age/10 || got.BacklogAge < age-age/10 {
				t.Errorf("%s: %d remain with a backlog of %d from %v ago, want %d, %d and %v", when, got.Remaining, got.Backlog, got.BacklogAge, remaining, backlog, age)
			}
		}
		write("stuck", 50)
		write("sound", 1)
		want("behind a stuck key", 50, 0, 0)
		write("slow", 20)
		want("with the worker busy", 70, 20, time.Minute)
		close(release)
		want("once that is over", 50, 0, 0)
		down.Store(true)
		write("sound", 30)
		want("in an outage", 80, 0, 0)
		must(t, m.stop())
		want("with no member", 80, 30, 2*time.Minute)
	})
}
