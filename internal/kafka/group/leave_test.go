package group

import (
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A static member keeps its place through a restart, which spares the group a rebalance.
func TestOnlyAMemberWithoutAnInstanceIDLeaves(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	var leaves atomic.Int32
	cluster.ControlKey(kmsg.LeaveGroup.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		leaves.Add(1)
		return req.ResponseKind(), nil, true
	})

	NewMember(client, Settings{Group: "mailer", InstanceID: new("mailer-0")}).Leave(t.Context(), Generation{"member", 1})
	if leaves.Load() > 0 {
		t.Fatal("a static member left its group")
	}
	NewMember(client, Settings{Group: "mailer"}).Leave(t.Context(), Generation{"member", 1})
	if leaves.Load() != 1 {
		t.Errorf("another member sent %d requests to leave, want 1", leaves.Load())
	}
}
