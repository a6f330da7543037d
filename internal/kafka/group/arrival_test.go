package group

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAPartitionOfATopicThatTheResponseDoesNotNameIsNeverDropped(t *testing.T) {
	refused := []storedCommit{{Partition: 4, ErrorCode: kerr.UnknownTopicID.Code}}
	resp := &kmsg.OffsetFetchResponse{Groups: []kmsg.OffsetFetchResponseGroup{{Topics: []kmsg.OffsetFetchResponseGroupTopic{
		{Topic: "orders", Partitions: []storedCommit{{}}}, {TopicID: [16]byte{1}, Partitions: refused},
	}}}}
	offsets := map[string]map[int32]kgo.Offset{"orders": {0: kgo.NewOffset()}, "refunds": {}}
	arrivals, err := new(Member).Arrivals(resp, offsets)
	if err != nil || len(arrivals) != 2 || arrivals[1].String() != "refunds/4" {
		t.Errorf("with one such topic the arrivals are %v, %v; want orders/0 and refunds/4", arrivals, err)
	}

	offsets["returns"] = nil
	resp.Groups[0].Topics = append(resp.Groups[0].Topics, kmsg.OffsetFetchResponseGroupTopic{TopicID: [16]byte{2}, Partitions: refused})
	if arrivals, err := new(Member).Arrivals(resp, offsets); err == nil {
		t.Errorf("with two the arrivals are %v, want an error", arrivals)
	}
}
