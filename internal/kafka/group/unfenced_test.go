package group

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/engine"
)

func TestAMemberWithoutAGenerationSendsNoCommit(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	requests := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Observe: true, Count: -1})

	m := NewMember(client, Settings{Group: "mailer"})
	for _, g := range []Generation{m.Generation(), {"member", -1}, {"member", 0}, {"", 1}} {
		commits := []engine.Commit{{TopicPartition: engine.TopicPartition{Topic: "orders"}, TopicID: cluster.TopicInfo("orders").TopicID}}
		if m.Commit(t.Context(), g, commits); !errors.Is(commits[0].Err, errNotJoined) || requests.Hits() > 0 {
			t.Errorf("%+v: the error is %v after %d requests, want %q and none", g, commits[0].Err, requests.Hits(), errNotJoined)
		}
	}
}
