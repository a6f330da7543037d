package reread_test

import (
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/group"
	"github.com/sluice/sluice/internal/kafka/reread"
)

const topic = "orders"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A broker that is cut off from the controller does not know that it has been deposed.
func TestAReadTakesNoAnswerFromALeaderThatIsOlderThanARecordThatWasSeen(t *testing.T) {
	k, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.SeedTopics(1, topic))
	must(t, err)
	defer k.Close()
	must(t, k.MoveTopicPartition(topic, 0, 0))
	client, err := kgo.NewClient(kgo.SeedBrokers(k.ListenAddrs()...))
	must(t, err)
	defer client.Close()
	reader, err := reread.New(client, group.NewMember(client, group.Settings{}))
	must(t, err)
	defer reader.Close()
	read := engine.Read{TopicPartition: engine.TopicPartition{Topic: topic}, MaxBytes: 1}
	_, _, err = reader.Read(t.Context(), read)
	must(t, err)

	must(t, k.MoveTopicPartition(topic, 0, 1))
	must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic}).FirstErr())
	var deposedAnswers atomic.Int64
	k.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		if k.KeepControl(); k.CurrentNode() != 0 {
			return nil, nil, false
		}
		deposedAnswers.Add(1)
		resp := r.ResponseKind().(*kmsg.FetchResponse)
		resp.Topics = []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{kmsg.NewFetchResponseTopicPartition()}}}
		return resp, nil, true
	})

	read.Epoch = k.PartitionInfo(topic, 0).Epoch
	if records, _, err := reader.Read(t.Context(), read); err != nil || len(records) != 1 || deposedAnswers.Load() > 0 {
		t.Errorf("got %d records and %v after %d answers of the old leader, want the new leader's record", len(records), err, deposedAnswers.Load())
	}
	read.Epoch++ // as if the lookup too were answered by such a broker
	if _, _, err := reader.Read(t.Context(), read); err == nil {
		t.Error("a read was answered although the lookup names an old leader")
	}
}
