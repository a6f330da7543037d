//go:build integration

package main

import (
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var long = flag.Bool("long", false, "also run the test that needs a broker with offsets.retention.minutes=1")

func realKafka(t *testing.T) *cluster {
	brokers := split(os.Getenv("KAFKA_BROKERS"))
	if len(brokers) == 0 {
		t.Fatal("KAFKA_BROKERS is not set (`make integration` starts a broker)")
	}
	return connect(t, brokers)
}

func TestOnRealKafka(t *testing.T) {
	for name, check := range map[string]func(*testing.T, *cluster){
		"lag, classic":  func(t *testing.T, c *cluster) { checkLag(t, c, "classic") },
		"lag, KIP-848":  func(t *testing.T, c *cluster) { checkLag(t, c, "consumer", kgo.ServerSideBalancer()) },
		"skip, classic": func(t *testing.T, c *cluster) { checkSkip(t, c) },
		"skip, KIP-848": func(t *testing.T, c *cluster) { checkSkip(t, c, kgo.ServerSideBalancer()) },
		"serve":         checkServe,
		"redrive":       checkRoundTrip,
		"filters":       checkFilters,
		"parked lanes":  func(t *testing.T, c *cluster) { checkParked(t, c, nil) },
		"order":         checkOrder,
	} {
		t.Run(name, func(t *testing.T) {
			release := os.Getenv("SLUICE_KAFKA_VERSION")
			if strings.HasSuffix(name, "KIP-848") && (strings.HasPrefix(release, "2.") || strings.HasPrefix(release, "3.")) {
				t.Skip("KIP-848 needs Kafka 4.0")
			}
			t.Parallel()
			check(t, realKafka(t))
		})
	}
}

// make compat also has the broker delete and compact within seconds.
func TestProgressOutlivesTheBrokersTimers(t *testing.T) {
	if !*long {
		t.Skip("it needs the flag -long, which make compat gives")
	}
	c := realKafka(t)
	must(c.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "retention.ms", Value: new("-1")}}, c.orders, c.dead))
	checkProgressOutlivesTheCommit(t, c, func(group string) {
		time.Sleep(time.Minute) // the shortest retention that Kafka allows
		eventually(t, "the commit to expire", func() bool {
			commits, err := c.admin.FetchOffsets(t.Context(), group)
			return err == nil && len(commits) == 0
		})
	})
}
