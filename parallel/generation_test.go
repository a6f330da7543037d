package parallel

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/group"
)

// No user code runs between the committer's two steps, so this test stands inside
// the package, and keeps the committer at the engine's lock through a rebalance.
func TestTheGenerationIsReadBeforeTheOffsetsAreChosen(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	await := func(what string, reached func() bool) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); !reached(); time.Sleep(5 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("timed out waiting for %s", what)
			}
		}
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	check(err)
	defer cluster.Close()
	seeds := kgo.SeedBrokers(cluster.ListenAddrs()...)
	client, err := kgo.NewClient(seeds, kgo.ConsumerGroup("mailer"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
	check(err)
	defer client.Close()
	generation := func() int32 {
		_, number := client.GroupMetadata()
		return number
	}
	awaitGenerationAfter := func(before int32) {
		await("a new generation", func() bool { return generation() > before && cluster.GroupInfo("mailer").State == "Stable" })
	}
	awaitGenerationAfter(0)

	c, err := New(Config{Group: "mailer", Topics: []string{"orders"}, Handler: func(context.Context, *kgo.Record) error { return nil }}, seeds)
	check(err)
	committer := &committer{shared: c.shared, member: group.NewMember(client, group.Settings{Group: "mailer", Session: time.Minute})}
	c.core.update(func(e *engine.Engine, now time.Duration) {
		e.Activate(now, engine.Assignment{
			TopicPartition: engine.TopicPartition{Topic: "orders"}, TopicID: cluster.TopicInfo("orders").TopicID,
			From: commit.Snapshot{Epoch: commit.NoEpoch}, Unsaved: true,
		})
	})

	done := make(chan error, 1)
	c.core.locked(func() {
		go func() { done <- committer.commit(t.Context()) }()
		await("the committer to ask for the offsets", func() bool { return someGoroutineIsIn("(*committer).commit(", "(*core).update(", t.Name()) })
		before := generation()
		client.ForceRebalance()
		awaitGenerationAfter(before)
	})
	check(<-done)
	if problems := c.problems.List(); len(problems) != 1 || !errors.Is(problems[0].Err, kerr.IllegalGeneration) {
		t.Errorf("the problems are %v, want only a commit that is refused for its generation", problems)
	}
}

// someGoroutineIsIn reports whether one goroutine's stack has all the functions.
func someGoroutineIsIn(functions ...string) bool {
	dump := make([]byte, 8<<20)
	return slices.ContainsFunc(strings.Split(string(dump[:runtime.Stack(dump, true)]), "\n\n"), func(stack string) bool {
		return !slices.ContainsFunc(functions, func(name string) bool { return !strings.Contains(stack, name) })
	})
}
