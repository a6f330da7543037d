package parallel_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/parallel"
)

// healthSession makes Health's patience, two sessions, 12 s.
const healthSession = 6 * time.Second

func TestOnlyARunningConsumerIsHealthy(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("a")...)
		m := k.prepare(parallel.Config{Handler: takeASecond})
		wantState := func(state string, healthy bool) {
			t.Helper()
			wantIs(t, "state", m.Stats().State, state)
			wantIs(t, "healthy when "+state, m.Health() == nil, healthy)
		}
		wantState("new", false)
		m.run()
		m.awaitOldest(0, "running")
		wantState("running", true)
		m.cancel()
		time.Sleep(time.Millisecond)
		wantState("stopping", false)
		wantIs(t, "draining", m.partition(0).Draining, true)
		must(t, m.wait())
		wantState("stopped", false)
	})
}

func TestWhatARestartWouldNotMendIsHealthy(t *testing.T) {
	for name, c := range map[string]struct {
		cfg  parallel.Config
		opts []kgo.Opt
	}{
		"idle":                 {cfg: parallel.Config{Handler: handleNothing}},
		"a failing record":     {cfg: parallel.Config{Handler: failAt(errDeclined, 0)}},
		"a failed record":      {cfg: parallel.Config{Handler: rejectAll}},
		"a missing topic":      {cfg: parallel.Config{Handler: handleNothing, Topics: []string{"absent"}}},
		"no matching topic":    {cfg: parallel.Config{Handler: handleNothing, Topics: []string{"^absent"}}, opts: []kgo.Opt{kgo.ConsumeRegex()}},
		"no dead-letter topic": {cfg: parallel.Config{Handler: rejectAll, DeadLetterTopic: "absent"}},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				k.produce(spelled("a")...)
				opts := append([]kgo.Opt{kgo.SessionTimeout(healthSession), kgo.MetadataMinAge(time.Second)}, c.opts...)
				// One of the two gets no partition.
				members := []*member{k.start(c.cfg, opts...), k.start(c.cfg, opts...)}
				time.Sleep(3 * healthSession)
				for _, m := range members {
					must(t, m.Health())
				}
			})
		})
	}
}

func TestALastingFaultOfTheGroupIsUnhealthyUntilItEnds(t *testing.T) {
	for name, c := range map[string]struct {
		faults []kfake.Fault
		text   string
	}{
		"commits fail": {[]kfake.Fault{{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownServerError, Count: -1}}, "the commit has been failing"},
		"expelled and not let back in": {[]kfake.Fault{
			{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.UnknownMemberID},
			{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.GroupMaxSizeReached, Count: -1},
		}, "out of the group"},
		"commits cannot be read": {[]kfake.Fault{
			{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.UnknownMemberID},
			{Keys: []kmsg.Key{kmsg.OffsetFetch}, Err: kerr.UnknownServerError, Count: -1},
		}, "UNKNOWN_SERVER_ERROR"},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				m := k.start(parallel.Config{Handler: handleNothing}, kgo.SessionTimeout(healthSession))
				k.awaitCommit(0, 0)
				fault := k.Fault(c.faults...)
				k.produce(spelled("a")...)
				time.Sleep(healthSession)
				must(t, m.Health())
				time.Sleep(2 * healthSession)
				wantMentions(t, fmt.Sprint(m.Health()), c.text)
				wantIs(t, "Stats has a problem", len(m.Stats().Problems) > 0, true)

				fault.Remove()
				k.produce(spelled("a")...)
				k.awaitCommit(0, 2)
				eventually(t, "health", func() bool { return m.Health() == nil })
			})
		})
	}
}

func TestATransactionThatCannotEndIsReportedAndUnhealthyUntilItDoes(t *testing.T) {
	for _, answer := range []*kerr.Error{kerr.CoordinatorNotAvailable, kerr.RequestTimedOut, kerr.ConcurrentTransactions} {
		t.Run(answer.Message, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				inputs := spelled("ab")
				fault := k.failRequests(kmsg.EndTxn, answer)
				k.produce(inputs[0])
				m := k.start(exactlyOnce(emitReceipt), kgo.SessionTimeout(healthSession), kgo.TransactionTimeout(time.Minute))
				time.Sleep(healthSession + time.Second)
				must(t, m.Health())
				wantIs(t, "Stats has a problem", len(m.Stats().Problems) > 0, true)
				wantMentions(t, m.logs.String(), "waiting out a problem")
				time.Sleep(2 * healthSession)
				wantMentions(t, fmt.Sprint(m.Health()), "has been failing")

				fault.Remove()
				k.produce(inputs[1])
				k.awaitCommit(0, 2)
				m.awaitNoProblem()
				must(t, m.Health())
				must(t, m.stop())
				k.wantOneReceiptEach(inputs)
			})
		})
	}
}

func TestAMissingOutputTopicIsHealthyWithTransactionsToo(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("a")...)
		m := k.start(parallel.Config{TransactionalIDPrefix: "mailer", Handler: func(ctx context.Context, _ *kgo.Record) error {
			return parallel.Emit(ctx, &kgo.Record{Topic: "not-yet"})
		}}, kgo.SessionTimeout(healthSession))
		time.Sleep(4 * healthSession)
		wantMentions(t, fmt.Sprint(m.Stats().Problems), "not-yet")
		must(t, m.Health())
		k.addTopics("not-yet")
		k.awaitCommit(0, 1)
	})
}

// Output for a missing topic stays out of transactions, so it excuses no other fault.
func TestAMissingDeadLetterTopicHidesNoFaultOfATransactionalMember(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("a")...)
		m := k.start(parallel.Config{Handler: rejectAll, DeadLetterTopic: "absent", TransactionalIDPrefix: "tx"}, kgo.SessionTimeout(healthSession))
		time.Sleep(3 * healthSession)
		must(t, m.Health())
		k.Fault(
			kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.UnknownMemberID},
			kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.GroupMaxSizeReached, Count: -1},
		)
		time.Sleep(3 * healthSession)
		wantMentions(t, fmt.Sprint(m.Health()), "out of the group")
	})
}
