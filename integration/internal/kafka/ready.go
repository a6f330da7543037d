package kafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

const startTimeout = 3 * time.Minute

func awaitReady(ctx context.Context, brokers []*broker) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	g, ctx := errgroup.WithContext(ctx)
	for _, b := range brokers {
		g.Go(func() error {
			for {
				err := b.probe(ctx)
				if err == nil {
					return nil
				}
				select {
				case <-b.process.Done():
					return fmt.Errorf("broker %d ended while starting: %w\n%s", b.id, b.process.Wait(), b.logTail())
				case <-ctx.Done():
					return fmt.Errorf("waiting for broker %d: %w (last answer: %w)\n%s", b.id, ctx.Err(), err, b.logTail())
				case <-time.After(200 * time.Millisecond):
				}
			}
		})
	}
	return g.Wait()
}

// probe returns nil once the broker is in the cluster and knows coordinators.
// Asking for those makes Kafka create its internal topics, so that the first
// test does not wait for them.
func (b *broker) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(b.plain), kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer admin.Close()
	listed, err := admin.ListBrokers(ctx)
	if err != nil {
		return err
	}
	if !slices.Contains(listed.NodeIDs(), b.id) {
		return fmt.Errorf("the cluster lists only brokers %v", listed.NodeIDs())
	}
	if err := admin.FindGroupCoordinators(ctx, "probe").Error(); err != nil {
		return err
	}
	return admin.FindTxnCoordinators(ctx, "probe").Error()
}
