package address_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/kafka/address"
)

func TestEveryOrdinaryWayToWriteAListGivesTheSameBrokers(t *testing.T) {
	hosts := []string{"kafka-1.example.:9092", "my_kafka:9093", "192.0.2.1:9094", "[2001:db8::1]:9095", "3f2a9:1"}
	for _, item := range []string{"%s", "PLAINTEXT://%s", "kafka://%s/", "INTERNAL_2://%s", `"%s"`, "'%s'", " %s\r"} {
		for _, separator := range []string{",", ", ", " ", ";", "\n", ",,"} {
			for _, whole := range []string{"%s", "[%s]", " [ %s ]\n", `"%s"`, "%s,"} {
				for first := range hosts {
					var items []string
					for _, host := range hosts[first:] {
						items = append(items, fmt.Sprintf(item, host))
					}
					list := fmt.Sprintf(whole, strings.Join(items, separator))
					if got, err := address.Parse(list); err != nil || fmt.Sprint(got) != fmt.Sprint(hosts[first:]) {
						t.Fatalf("%q gave %v and %v, want %v", list, got, err, hosts[first:])
					}
				}
			}
		}
	}
}

func TestWhatAnAddressLeavesOutOrCallsFor(t *testing.T) {
	for text, want := range map[string]address.Broker{
		"kafka":                   {Host: "kafka"},
		":9092":                   {Port: "9092"},
		"::1":                     {Host: "::1"},
		"[fe80::1%eth0]":          {Host: "fe80::1%eth0"},
		"ssl://kafka:1":           {Host: "kafka", Port: "1", TLS: true},
		"SASL_SSL://kafka:1":      {Host: "kafka", Port: "1", TLS: true, SASL: true},
		"SASL_PLAINTEXT://kafka/": {Host: "kafka", SASL: true},
	} {
		if got, err := address.Parse(text); err != nil || len(got) != 1 || got[0] != want {
			t.Errorf("%q gave %#v and %v, want %#v", text, got, err, want)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, cause := range map[string]string{
		"https://kafka:443":              "HTTP",
		"PLAINTEXT://:9092":              "advertised.listeners",
		"zookeeper:2181/kafka":           "no path",
		"kafka:9092:9093":                "one colon",
		"kafka:9092,9093":                `"9093" is not host:port`,
		"kafka 9092":                     `"9092" is not host:port`,
		"192.0.2.1.9092":                 "one colon",
		"${KAFKA_BROKERS}":               "host's name",
		"kafka: 9092":                    "its port",
		"kafka:0":                        "its port",
		"kafka:90920":                    "its port",
		"192.0.2.300:9092":               "its host",
		"bootstrap.servers=kafka:9092":   "its host",
		"kafka\u200b:9092":               `\u200b`,
		"listeners=PLAINTEXT://kafka:1":  "listener's name",
		"kafka://ann:se,cret@kafka:9092": "login",
	} {
		if _, err := address.Parse("good:1", text); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "ann") {
			t.Errorf("%q gave %v, want %q", text, err, cause)
		}
	}
}
