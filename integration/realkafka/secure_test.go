//go:build integration

package realkafka

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/sluice/sluice/integration/internal/kafka"
	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

const user, password = "mailer", "test-password"

func TestSCRAMOverTLS(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t, kafka.Options{Secure: true})
	login := func(password string, trust *tls.Config) []kgo.Opt {
		return []kgo.Opt{
			kgo.SeedBrokers(cluster.SecureAddrs()...), kgo.DialTLSConfig(trust),
			kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism()),
		}
	}
	good := login(password, cluster.TLS())
	addUser(t, cluster, good)

	// prepare returns a rig with a backlog and an output topic, and grants the
	// user the rights that the docs ask for, except one.
	prepare := func(t *testing.T, denied string) (*rig, parallel.Config, string) {
		r := newRig(t, cluster.Addrs(), 2, history.ByKey)
		r.write(200, r.someKey)
		output := r.NewTopic(1, nil)
		rights := map[string]*kadm.ACLBuilder{
			"input":  kadm.NewACLs().Topics(r.topic).Operations(kadm.OpRead),
			"output": kadm.NewACLs().Topics(output).Operations(kadm.OpWrite),
			"group":  kadm.NewACLs().Groups(r.group).Operations(kadm.OpRead),
			"txn":    kadm.NewACLs().TransactionalIDs(r.group).Operations(kadm.OpWrite),
		}
		delete(rights, denied)
		for _, right := range rights {
			r.grant(right)
		}
		return r, parallel.Config{Handler: emitting(output, succeed), TransactionalIDPrefix: r.group}, output
	}

	for _, protocol := range kafkatest.Protocols {
		t.Run("works under "+string(protocol), func(t *testing.T) {
			r, cfg, output := prepare(t, "")
			r.finish(r.start(cfg, append([]kgo.Opt{protocol.Option()}, good...)...))
			r.judge()
			r.wantOutput(output, r.Read(r.topic))
		})
	}
	for _, tc := range []struct {
		name, denied string
		opts         []kgo.Opt
		cause, fix   string
	}{
		{"wrong password", "", login("wrong", cluster.TLS()), "SASL_AUTHENTICATION_FAILED", "password"},
		{"untrusted certificate", "", login(password, &tls.Config{RootCAs: x509.NewCertPool()}), "unknown authority", "kgo.DialTLSConfig"},
		{"denied topic", "input", good, "TOPIC_AUTHORIZATION_FAILED", "Read"},
		{"denied output topic", "output", good, "TOPIC_AUTHORIZATION_FAILED", "Write"},
		{"denied group", "group", good, "GROUP_AUTHORIZATION_FAILED", "Read on the group"},
		{"denied transactional id", "txn", good, "TRANSACTIONAL_ID_AUTHORIZATION_FAILED", "TransactionalIDPrefix"},
	} {
		t.Run(tc.name+" ends Run", func(t *testing.T) {
			r, cfg, output := prepare(t, tc.denied)
			r.start(cfg, tc.opts...).wantFault(tc.cause, tc.fix)
			r.wantOutput(output, nil)
			must(t, want("an input is committed", r.Behind(r.group, r.topic, map[int32]int64{0: 1}) == nil, false))
		})
	}
}

// addUser returns once the user can log in with login.
func addUser(t *testing.T, cluster *kafka.Cluster, login []kgo.Opt) {
	added, err := kafkatest.Connect(t, cluster.Addrs()).Admin.AlterUserSCRAMs(t.Context(), nil,
		[]kadm.UpsertSCRAM{{User: user, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}})
	must(t, errors.Join(err, added.Error()))
	client, err := kgo.NewClient(login...)
	must(t, err)
	defer client.Close()
	kafkatest.Await(t, func() error { return client.Ping(t.Context()) })
}

// grant returns once the broker applies the right, to names with that prefix.
func (r *rig) grant(right *kadm.ACLBuilder) {
	right.Allow("User:" + user).AllowHosts("*").ResourcePatternType(kadm.ACLPatternPrefixed)
	created, err := r.Admin.CreateACLs(r.t.Context(), right)
	must(r.t, err)
	must(r.t, created[0].Err)
	kafkatest.Await(r.t, func() error {
		found, err := r.Admin.DescribeACLs(r.t.Context(), right)
		if err != nil {
			return err
		}
		return want("ACLs", len(found[0].Described), 1)
	})
}
