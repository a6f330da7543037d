package parallel_test

// These tests inspect a group when people most want to: it is stopped, or a broker is down.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/parallel"
)

func TestInspectCountsPartitionsThatWereAddedWhileTheGroupWasStopped(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(keyed(0, 10, 10)...)
		k.leaveHoles(10)
		_, err := k.admin.CreatePartitions(t.Context(), 2, topic)
		must(t, err)
		time.Sleep(time.Second)
		k.client = k.newClient()
		k.produce(slices.Concat(keyed(1, 200, 10), keyed(2, 300, 10))...)

		if r := inspectGroup(k); r.Lag != 500 || r.Remaining != 500 || len(r.Partitions) != 3 || r.Partitions[2].Committed != -1 {
			t.Errorf("got %+v, want 500 left in two partitions without a commit", r)
		}
		// That is what the group then runs, also if a new group would start at the end.
		m := k.start(parallel.Config{Handler: handleNothing}, kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()))
		wantIs(t, "finished", m.awaitFinished(500).Finished, 500)
	})
}

// idle is a balancer that gives no member anything, as is so in the middle of a rebalance.
type idle struct{ kgo.GroupBalancer }

func (b idle) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	balancer, err := kgo.NewConsumerBalancer(b, members)
	return balancer, nil, err
}

func (idle) Balance(b *kgo.ConsumerBalancer, _ map[string]int32) kgo.IntoSyncAssignment {
	return b.NewPlan()
}

func TestInspectCountsATopicThatMembersWantAndDoNotHaveYet(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(keyed(0, 7, 1)...)
		k.newClient(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.Balancers(idle{kgo.RangeBalancer()}))
		time.Sleep(10 * time.Second)
		if r := inspectGroup(k); r.Members != 1 || r.Remaining != 7 || r.Partitions[0].Owner != nil {
			t.Errorf("got %+v, want 7 left in a partition without an owner", r)
		}
	})
}

// plantParked commits a set of the offsets below 100, with a failing lane of 40 records parked at 5.
func (k *cluster) plantParked(partition int32) {
	metadata, _ := commit.Metadata{
		Scope: commit.Scope{TopicID: k.TopicInfo(topic).TopicID}, Next: 5, Finished: []commit.Range{{Start: 5, End: 100}},
		Parked: commit.Parked{Lanes: []commit.ParkedLane{{Lane: 1, First: 5, Count: 40}}},
		Notes:  []commit.Note{{Offset: 5, Attempts: 3, Since: time.Now().Unix()}},
	}.Encode(4096)
	k.plantCommit(partition, 5, metadata)
}

func TestInspectLeavesOutWhatRetentionTookFromAStoppedGroup(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(keyed(0, 110, 1)...)
		k.plantParked(0)
		for _, step := range []struct {
			start int64
			want  string
		}{{5, "50 remain, [{5 40}] parked, 1 failing"}, {90, "20 remain, [{90 10}] parked, 0 failing"}, {110, "0 remain, [] parked, 0 failing"}} {
			_, err := k.admin.DeleteRecords(t.Context(), kadm.OffsetsList{{Topic: topic, At: step.start}}.Offsets())
			must(t, err)
			p := inspectGroup(k).Partitions[0]
			wantIs(t, fmt.Sprint("from ", step.start), fmt.Sprintf("%d remain, %v parked, %d failing", p.Remaining, p.Parked, len(p.Failing)), step.want)
		}
	})
}

func TestInspectReportsTheOtherPartitionsWhileALeaderIsDown(t *testing.T) {
	for name, fail := range map[string]func(k *cluster, node int32){
		"silent": func(k *cluster, node int32) {
			k.ControlKey(kmsg.ListOffsets.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
				k.KeepControl()
				return nil, nil, k.CurrentNode() == node
			})
		},
		"hanging up": func(k *cluster, node int32) {
			k.ControlKey(kmsg.ListOffsets.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
				k.KeepControl()
				return nil, context.Canceled, k.CurrentNode() == node
			})
		},
		"not leading": func(k *cluster, _ int32) {
			k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Topic: topic, Partitions: []int32{1}, Err: kerr.NotLeaderForPartition, Count: -1})
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 2, func(t *testing.T, k *cluster) {
				up := k.CoordinatorFor(group)
				must(t, k.MoveTopicPartition(topic, 0, up))
				must(t, k.MoveTopicPartition(topic, 1, 1-up))
				k.produce(slices.Concat(keyed(0, 5, 1), keyed(1, 110, 1))...)
				k.plantCommit(0, 1, "")
				k.plantParked(1)
				fail(k, 1-up)

				ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
				defer cancel()
				r, err := parallel.Inspect(ctx, kadm.NewClient(k.newClient(kgo.MetadataMinAge(5*time.Second))), group)
				must(t, err)
				good, bad := r.Partitions[0], r.Partitions[1]
				if r.Remaining != 4 || good.Error != "" || !strings.Contains(strings.ToLower(bad.Error), "leader") || bad.Committed != 5 || len(bad.Parked) != 1 {
					t.Errorf("got %+v, want 4 left in partition 0, and an error and the parked lane in partition 1", r)
				}
			}, kfake.NumBrokers(2))
		})
	}
}
