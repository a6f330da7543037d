package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/parallel"
)

func (c *cluster) redrive(settings ...string) []string {
	return append([]string{"redrive", "--topic", c.dead}, settings...)
}

func (c *cluster) holds(topic string, want ...string) {
	c.t.Helper()
	var got []string
	for _, r := range c.records(topic) {
		got = append(got, string(r.Value))
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("the origin holds %q, want %q", got, want)
	}
}

func TestDeadLettersReturnUnchangedAndOnce(t *testing.T) { checkRoundTrip(t, fake(t)) }

func checkRoundTrip(t *testing.T, c *cluster) {
	c.write(c.orders,
		&kgo.Record{Partition: 2, Key: []byte("a"), Value: []byte("1"), Headers: headers("tenant", "x", "sluice-own", "y")},
		&kgo.Record{Partition: 2, Key: []byte("a")},
		&kgo.Record{Partition: 1, Value: []byte{}})
	stop := c.consume(parallel.Config{
		DeadLetterTopic: c.dead,
		Handler:         func(context.Context, *kgo.Record) error { return parallel.Permanent(errors.New("no")) },
	})
	c.awaitRemaining(0)
	stop()

	for _, step := range [][2]string{{"--dry-run", "would send 3 to " + c.orders}, {"--", "sent 3 to " + c.orders}, {"--", "nothing to send"}} {
		if out := c.succeeds(c.redrive(step[0])...); out != step[1]+"\n" {
			t.Errorf("printed %q, want %q", out, step[1])
		}
	}
	held := map[int32][]string{}
	for _, r := range c.records(c.orders) {
		own := slices.DeleteFunc(slices.Clone(r.Headers), func(h kgo.RecordHeader) bool { return strings.HasPrefix(h.Key, "sluice-origin-") })
		at, when := parallel.Origin(r)
		held[r.Partition] = append(held[r.Partition], fmt.Sprintf("%#v %#v %q %v %d", r.Key, r.Value, own, at, when.UnixMilli()))
	}
	for partition, n := range map[int32]int{1: 1, 2: 2} {
		if got := held[partition]; len(got) != 2*n || !slices.Equal(got[:n], got[n:]) {
			t.Errorf("partition %d holds %q, want its %d records twice", partition, got, n)
		}
	}
}

func TestFiltersNeitherHideNorRepeatLetters(t *testing.T) { checkFilters(t, fake(t)) }

func checkFilters(t *testing.T, c *cluster) {
	for i, failure := range []string{"timeout", "bad", "timeout", "bad", "other"} {
		c.write(c.dead, deadLetter(string(rune('a'+i)), c.orders, "0", failure))
	}
	c.succeeds(c.redrive("--key", "c")...)
	c.succeeds(c.redrive("--error", "timeout")...)
	c.holds(c.orders, "c", "a")
	c.write(c.dead, deadLetter("f", c.orders, "0", "timeout"))
	c.succeeds(c.redrive("--error", "timeout")...)
	c.succeeds(c.redrive("--id", "0:3")...)
	c.holds(c.orders, "c", "a", "f", "d")
	if got := jsonLines[outcome](t, c.succeeds(c.redrive("--json")...))[0]; got.Sent[c.orders] != 2 || got.Unread != 0 {
		t.Errorf("the outcome is %+v", got)
	}
	c.holds(c.orders, "c", "a", "f", "d", "b", "e")
}

func TestStoredProgressKeepsOpening(t *testing.T) {
	c := fake(t)
	id := must(c.admin.ListTopics(t.Context(), c.dead))[c.dead].ID.String()
	for _, text := range []string{"a", "b", "c", "d"} {
		c.write(c.dead, deadLetter(text, c.orders, "0", text))
	}
	for metadata, want := range map[string]string{
		"": "would send 3",
		`sluice-redrive-1 {"topic_id":"` + id + `","passes":[{"filter":{"error":"b"},"next":3}],"strays":[3]}`: "would send 1",
		`sluice-redrive-1 {"topic_id":"another"}`:                                                              "recreated",
		`sluice-redrive-1 {`: "unexpected end",
	} {
		must(c.admin.CommitOffsets(t.Context(), c.dead+"-redrive", kadm.OffsetsList{{Topic: c.dead, At: 1, Metadata: metadata}}.Offsets()))
		r := c.start(c.redrive("--dry-run")...)
		if r.wait(); !strings.Contains(r.stdout.String()+r.stderr.String(), want) {
			t.Errorf("after %q it printed %q and %q, want %q", metadata, &r.stdout, &r.stderr, want)
		}
	}
}

func TestProgressOutlivesTheCommitThatHeldIt(t *testing.T) {
	c := fake(t)
	checkProgressOutlivesTheCommit(t, c, func(group string) { must(c.admin.DeleteGroup(t.Context(), group)) })
}

func checkProgressOutlivesTheCommit(t *testing.T, c *cluster, expire func(group string)) {
	id := must(c.admin.ListTopics(t.Context(), c.dead))[c.dead].ID.String()
	for _, text := range []string{"a", "b", "c", "d", "e"} {
		c.write(c.dead, deadLetter(text, c.orders, "0", text))
	}
	metadata := `sluice-redrive-1 {"topic_id":"` + id + `","passes":[{"filter":{"error":"b"},"next":3}],"strays":[3]}`
	eventually(t, "the commit", func() bool {
		return c.admin.CommitAllOffsets(t.Context(), c.dead+"-redrive", kadm.OffsetsList{{Topic: c.dead, At: 1, Metadata: metadata}}.Offsets()) == nil
	})
	c.succeeds(c.redrive("--error", "e")...)
	expire(c.dead + "-redrive")
	c.succeeds(c.redrive()...)
	c.succeeds(c.redrive()...)
	c.holds(c.orders, "e", "c")
	c.succeeds(c.redrive("--progress-group", c.dead+"-redrive again", "--error", "a")...)
	c.succeeds(c.redrive()...)
	c.holds(c.orders, "e", "c", "a")
}

func TestInterruptedRedriveGoesOnWithoutRepeats(t *testing.T) {
	c := fake(t)
	var letters []*kgo.Record
	var want []string
	for i := range 3 * lettersAtOnce {
		letters, want = append(letters, deadLetter(strconv.Itoa(i), c.orders, "0", "timeout")), append(want, strconv.Itoa(i))
	}
	c.write(c.dead, letters...)
	started := make(chan *running, 1)
	var writes atomic.Int32
	c.fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if writes.Add(1) == 2 { // the first saves the progress
			(<-started).interrupt()
		}
		return nil, nil, false
	})
	first := c.start(c.redrive("--since", "1h")...)
	started <- first
	if first.wait() != 1 || !strings.Contains(first.stderr.String(), "run it again to go on, with --since 2") {
		t.Fatalf("it exited with %d and %q", first.wait(), &first.stderr)
	}
	c.holds(c.orders, want[:lettersAtOnce]...)
	c.succeeds(c.redrive("--since", "1h")...)
	c.holds(c.orders, want...)
}

func TestUnroutableLetterStopsTheRunUnlessSkipped(t *testing.T) {
	c := fake(t)
	c.write(c.dead, deadLetter("a", c.orders, "0", ""), &kgo.Record{}, deadLetter("x", c.orders, "3", ""), deadLetter("x", "gone", "0", ""),
		deadLetter("x", c.orders, "-1", ""), deadLetter("b", c.orders, "0", ""))
	for range 2 {
		c.fails(1, "stopped at letter 0:1 ", c.redrive()...)
		c.holds(c.orders, "a")
	}
	c.succeeds(c.redrive("--skip-unroutable")...)
	c.holds(c.orders, "a", "b")
}

func TestRefusedLetterIsSentLaterAndItsNeighboursOnlyOnce(t *testing.T) {
	c := fake(t)
	refunds := c.topic("refunds", 1)
	c.write(c.dead, deadLetter("a", c.orders, "0", ""), deadLetter("b", refunds, "0", ""), deadLetter("c", c.orders, "0", ""))
	refusal := c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: refunds, Err: kerr.TopicAuthorizationFailed, Count: -1})
	for range 2 {
		c.fails(1, "TOPIC_AUTHORIZATION_FAILED", c.redrive("--skip-unroutable")...)
	}
	refusal.Remove()
	c.succeeds(c.redrive()...)
	c.holds(c.orders, "a", "c")
	c.holds(refunds, "b")
}

func TestNothingIsSentIfProgressCannotBeSaved(t *testing.T) {
	c := fake(t)
	c.write(c.dead, deadLetter("a", c.orders, "0", ""))
	c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: c.dead + "-redrive-progress", Err: kerr.TopicAuthorizationFailed, Count: -1})
	c.fails(1, "save the progress", c.redrive()...)
	c.fails(1, "cleanup.policy to compact", c.redrive("--progress-topic", c.topic("deleting", 1))...)
	c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	c.fails(1, "Create unless", c.redrive("--progress-topic", "denied")...)
	c.holds(c.orders)
}

func TestRedriveStopsAtTheEndItFound(t *testing.T) {
	c := fake(t)
	c.write(c.dead, deadLetter("a", c.orders, "0", ""))
	c.fake.ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		c.fake.DropControl()
		c.fake.SleepControl(func() { c.write(c.dead, deadLetter("later", c.orders, "0", "")) })
		return nil, nil, false
	})
	c.succeeds(c.redrive()...)
	c.holds(c.orders, "a")
	c.succeeds(c.redrive()...)
	c.holds(c.orders, "a", "later")
}
