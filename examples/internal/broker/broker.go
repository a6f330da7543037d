// Package broker connects the example programs to a Kafka cluster.
package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/examples/internal/cli"
)

const dialTimeout = 10 * time.Second

// List is a cluster's seed brokers, and a flag.Value.
type List []string

func (l *List) String() string { return strings.Join(*l, ",") }

// Set reads "host:port,host:port". Both parts are required, since kgo would
// fill in the local host or port 9092, and that may be another cluster.
func (l *List) Set(text string) error {
	addresses := cli.Split(text)
	if len(addresses) == 0 {
		return errors.New("want host:port, or several with commas")
	}
	for _, address := range addresses {
		host, port, err := net.SplitHostPort(address)
		if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || host == "" || n == 0 {
			return fmt.Errorf("%q is not host:port", address)
		}
	}
	*l = addresses
	return nil
}

// Required returns a usage error if the list is empty.
func (l List) Required() error {
	return cli.Require(len(l) > 0, "no brokers: give -brokers host:port, or set KAFKA_BROKERS")
}

// Options returns how to reach the cluster, followed by more. Every client of
// every example is built from it, so TLS and SASL options belong here.
func (l List) Options(more ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{kgo.SeedBrokers(l...)}, more...)
}

// Dial returns a client that has had an answer from the cluster.
func (l List) Dial(ctx context.Context, opts ...kgo.Opt) (*kgo.Client, error) {
	if err := l.Required(); err != nil {
		return nil, err
	}
	client, err := kgo.NewClient(l.Options(opts...)...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("cannot reach Kafka at %s: %w", l.String(), err)
	}
	return client, nil
}

// CheckTopics returns an error naming each topic that is missing or denied.
func CheckTopics(ctx context.Context, admin *kadm.Client, topics ...string) error {
	details, err := admin.ListTopics(ctx, topics...)
	if err != nil {
		return fmt.Errorf("look up topics %q: %w", topics, err)
	}
	for _, topic := range details.Sorted() {
		if topic.Err != nil {
			err = errors.Join(err, fmt.Errorf("topic %q: %w", topic.Topic, topic.Err))
		}
	}
	return err
}
