package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/kafka/address"
)

// stragglers is how long the other listed brokers have to answer, once one has.
const stragglers = 250 * time.Millisecond

// waitForAnswers sets how long a client waits for a broker, within kgo's bounds.
func waitForAnswers(wait time.Duration) kgo.Opt {
	return kgo.RequestTimeoutOverhead(min(max(wait, 100*time.Millisecond), 15*time.Minute))
}

// setBrokers insists on both host and port, since kgo would fill in the local
// host or port 9092, and that may be another cluster.
func (s *session) setBrokers(list string) error {
	brokers, err := address.Parse(list)
	if err != nil {
		return fmt.Errorf("--brokers: %w", err)
	}
	for _, b := range brokers {
		switch {
		case b.Host == "" || b.Port == "":
			return fmt.Errorf("--brokers: %q is not host:port", b)
		case b.SASL && s.security.mechanism == "":
			return fmt.Errorf("--brokers lists %s as a SASL listener: give --sasl", b)
		}
		s.brokers, s.security.tls = append(s.brokers, b.String()), s.security.tls || b.TLS
	}
	return require(len(brokers) > 0, "no brokers: give --brokers host:port, or set KAFKA_BROKERS")
}

// connect sets client and admin. From here on, opts lists only the brokers that have answered.
func (s *session) connect(ctx context.Context, opts ...kgo.Opt) error {
	seeds, err := s.answering(ctx)
	if err != nil {
		return err
	}
	s.opts = append(s.opts, kgo.SeedBrokers(seeds...))
	if s.client, err = kgo.NewClient(slices.Concat(s.opts, impatience(s.timeout, s.security.config), opts)...); err != nil {
		return err
	}
	s.admin = kadm.NewClient(s.client)
	return nil
}

// answering asks all listed brokers at once. kgo would ask one after another, and
// come back to a silent one every few requests.
func (s *session) answering(ctx context.Context) (seeds []string, _ error) {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	errs := make([]error, len(s.brokers))
	var asking sync.WaitGroup
	for i, broker := range s.brokers {
		asking.Go(func() {
			if errs[i] = s.ping(ctx, broker); errs[i] == nil {
				time.AfterFunc(stragglers, cancel)
			}
		})
	}
	asking.Wait()
	for i, err := range errs {
		if err == nil {
			seeds = append(seeds, s.brokers[i])
		}
	}
	if len(seeds) == 0 {
		return nil, fmt.Errorf("cannot connect to Kafka at %s: %w", strings.Join(s.brokers, ","), errors.Join(errs...))
	}
	return seeds, nil
}

func (s *session) ping(ctx context.Context, broker string) error {
	client, err := kgo.NewClient(slices.Concat(s.opts, []kgo.Opt{
		kgo.SeedBrokers(broker), kgo.DisableClientMetrics(),
		kgo.WithContext(ctx), // a request's own context does not end the greeting of a new connection
	})...)
	if err != nil {
		return err
	}
	defer client.Close()
	if err = client.Ping(ctx); err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer: %w", ctx.Err())
	}
	return err
}
