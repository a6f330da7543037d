package main

import (
	"net"
	"strings"
	"testing"
)

func TestBadSettingsAreNamed(t *testing.T) {
	c := fake(t)
	for settings, cause := range map[string]string{
		"":                              "Usage",
		"lags":                          `"lags" is not a command`,
		"lag":                           "give --group",
		"lag --group g extra":           `unexpected argument "extra"`,
		"lag --group g --brokers kafka": "not host:port",
		"lag --group g --brokers ,":     "no brokers",
		"lag --brokers SASL_SSL://kafka.invalid:1": "give --sasl",
		"lag --brokers ann:secret@kafka.invalid:1": "a login",
		"lag --group g --sasl md5":                 "want plain",
		"lag --group g --sasl plain":               "set KAFKA_SASL_PASSWORD",
		"lag --group g --tls-cert c":               "both --tls-cert and --tls-key",
		"dead":                                     "give --topic",
		"dead --topic t --since monday":            "want a time",
		"dead --topic t --since 1h --until 2h":     "not before --until",
		"redrive --topic t --error=":               "it is empty",
		"redrive --topic t --id 7":                 "not partition:offset",
		"skip --group g --topic t --offset 1":      "give --partition",
		"skip --partition 0 --offset 1,000,000":    "digits alone",
	} {
		c.fails(2, cause, strings.Fields(settings)...)
	}
	c.fails(1, `topic "missing": UNKNOWN_TOPIC`, "dead", "--topic", "missing")
	c.fails(1, "no such group", c.skip("1")...)
	if help := c.succeeds("redrive", "--help"); !strings.Contains(help, "--dry-run") || !strings.Contains(help, "$KAFKA_BROKERS") {
		t.Errorf("the help is %q", help)
	}
}

func TestBrokerThatNeverAnswersIsNamed(t *testing.T) {
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	c := &cluster{t: t}
	c.fails(1, "cannot connect to Kafka at "+silent.Addr().String(), "lag", "--group", "g", "--brokers", silent.Addr().String(), "--timeout", "200ms")
}
