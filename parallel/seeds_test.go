package parallel_test

import (
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/sluice/sluice/parallel"
)

func TestBrokersMayBeGivenAsTheyStandInKafkasSettings(t *testing.T) {
	for name, form := range map[string]string{"listener": "PLAINTEXT://A", "list": "A, B", "JSON": ` ["A","B"]`} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(_ *testing.T, k *cluster) {
				k.produce(keyed(0, 3, 3)...)
				seeds := strings.NewReplacer("PLAINTEXT", "PLAINTEXT", "A", k.ListenAddrs()[0], "B", k.ListenAddrs()[1]).Replace(form)
				// Transactions have a client of their own.
				k.start(parallel.Config{Handler: emitReceipt, TransactionalIDPrefix: "t"}, kgo.SeedBrokers(seeds, ""))
				k.awaitCommit(0, 3)
			}, kfake.NumBrokers(2))
		})
	}
}

func TestNewNamesAMistakeInTheBrokers(t *testing.T) {
	login := kgo.SASL(plain.Auth{User: "ann", Pass: "secret"}.AsMechanism())
	for _, c := range []struct {
		seed, cause string
		opts        []kgo.Opt
	}{
		{"", "no broker is given", nil},
		{"kafka.invalid:9092 ", "nothing after the port", nil},
		{"PLAINTEXT://kafka.invalid", "kgo.SeedBrokers wants", nil},
		{"http://kafka.invalid:9092", "HTTP", nil},
		{"ann:secret@kafka.invalid", "login", nil},
		{"ann:secret@kafka.invalid:9092", "login", nil},
		{"SSL://kafka.invalid:9093", "kgo.DialTLS", nil},
		{"SASL_SSL://kafka.invalid:9093", "kgo.SASL", []kgo.Opt{kgo.DialTLS()}},
		{"SASL_SSL://kafka.invalid:9093", "", []kgo.Opt{kgo.DialTLS(), login}},
		{"SSL://kafka.invalid:9093", "", []kgo.Opt{kgo.Dialer(new(net.Dialer).DialContext)}},
		{"kafka.invalid", "", nil},
		{":9092", "", nil},
	} {
		_, err := parallel.New(parallel.Config{Group: group, Topics: []string{topic}, Handler: handleNothing}, append(c.opts, kgo.SeedBrokers(c.seed))...)
		if (err == nil) != (c.cause == "") || err != nil && (!strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), "secret")) {
			t.Errorf("%q gave %v, want %q", c.seed, err, c.cause)
		}
	}
}
