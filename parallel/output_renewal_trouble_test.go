package parallel_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/sluice/sluice/parallel"
)

// closingLogin is of no use once it is closed, like Kerberos with AsMechanismWithClose.
type closingLogin struct {
	sasl.Mechanism
	closed atomic.Int32
}

func (l *closingLogin) Close() { l.closed.Add(1) }
func (l *closingLogin) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	if l.closed.Load() > 0 {
		return nil, nil, errors.New("the login is closed")
	}
	return l.Mechanism.Authenticate(ctx, host)
}

func TestRenewalsDoNotCloseTheUsersLogin(t *testing.T) {
	t.Parallel()
	login := &closingLogin{Mechanism: plain.Auth{User: "mailer", Pass: "right"}.AsMechanism()}
	k := startCluster(t, 1, (&net.Dialer{}).DialContext, []kfake.Opt{kfake.EnableSASL(), kfake.Superuser("PLAIN", "mailer", "right")}, []kgo.Opt{mailerLogin("right")})
	k.useOldTransactions()
	k.opts = nil
	k.start(exactlyOnce(emitReceipt), kgo.SASL(login))
	for i, input := range spelled("abc") {
		k.refuseWrites(outTopic, kerr.InvalidRecord, 1)
		k.produce(input)
		eventually(t, "a commit", func() bool {
			info := k.GroupInfo(group)
			return login.closed.Load() > 0 || info != nil && info.Commits[topic][0].Offset > int64(i)
		})
	}
	wantIs(t, "closings of the login while Run lasts", login.closed.Load(), 0)
}

func TestATrialSucceedsThoughMetadataTakesOverASecond(t *testing.T) {
	onBothTransactionVersions(t, 1, func(t *testing.T, k *cluster) {
		inputs := spelled("ab")
		m := k.start(exactlyOnce(emitReceipt))
		k.produce(inputs[0])
		k.awaitCommit(0, 1)
		k.slowRequests(kmsg.Metadata, 1200*time.Millisecond)
		k.refuseWrites(outTopic, kerr.UnknownServerError, 1)
		k.produce(inputs[1])
		k.awaitCommit(0, 2)
		must(t, m.stop())
		time.Sleep(time.Minute) // the broker answers what is left
	})
}

func TestOutputGoesOnWhenTheSeedIsGone(t *testing.T) {
	onFakeTime(t, 1, func(_ *testing.T, k *cluster) {
		k.useOldTransactions()
		var gone atomic.Bool
		inputs := spelled("ab")
		k.start(exactlyOnce(emitReceipt), kgo.SeedBrokers("localhost:999"), kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			if address == "localhost:999" && !gone.Load() {
				address = k.ListenAddrs()[0]
			}
			return k.dial(ctx, network, address) // on the virtual network
		}))
		k.produce(inputs[0])
		k.awaitCommit(0, 1)
		gone.Store(true)
		k.refuseWrites(outTopic, kerr.InvalidRecord, 1)
		k.produce(inputs[1])
		k.awaitCommit(0, 2)
	})
}

func TestARunOfRefusedOutputDoesNotHoldUpAnotherPartition(t *testing.T) {
	onBothTransactionVersions(t, 2, func(_ *testing.T, k *cluster) {
		const n = 600
		dialer := &distantDialer{delay: 10 * time.Millisecond}
		cfg := exactlyOnce(func(ctx context.Context, r *kgo.Record) error {
			return parallel.Emit(ctx, receiptUnless(r.Partition == 0, r))
		})
		cfg.DeadLetterTopic, cfg.CommitInterval, cfg.DrainTimeout = deadTopic, time.Second, time.Second
		k.produce(keyed(0, n, n)...)
		m := k.start(cfg, k.refuseInvalid(), dialer.option(k))
		m.awaitOwned(2)
		time.Sleep(2 * time.Second)
		k.produce(keyed(1, 1, 1)...)
		time.Sleep(5 * time.Second)
		k.wantCommit(1, 1)
	})
}

func TestATopicThatFailsForTenMinutesLeavesTheOthersGoing(t *testing.T) {
	for _, refusal := range []*kerr.Error{kerr.UnknownTopicID, kerr.NotEnoughReplicas} {
		t.Run(refusal.Message, func(t *testing.T) {
			eitherWayOnFakeTime(t, 2, func(t *testing.T, k *cluster, cfg parallel.Config) {
				k.useOldTransactions()
				k.addTopics(auditTopic)
				dialer := &distantDialer{delay: 5 * time.Millisecond}
				cfg.Handler, cfg.CommitInterval = auditKey("a"), time.Second
				fault := k.refuseWrites(auditTopic, refusal, -1)
				k.produce(spelled("a")...)
				k.start(cfg, append(unhurried, dialer.option(k))...)
				time.Sleep(10 * time.Minute)
				k.produce(keyed(1, 10, 2)...)
				k.awaitCommit(1, 10)
				wantWithin(t, "connections made", int(dialer.dialed.Load()), 1, 300)
				wantWithin(t, "connections open", int(dialer.open.Load()), 1, 12)
				fault.Remove()
				k.awaitCommit(0, 1)
			})
		})
	}
}
