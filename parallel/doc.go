// Package parallel runs slow work on Kafka records in parallel, far past the
// partition count, in the order that you choose.
//
// Give [New] a [Config] with a handler, and call [Consumer.Run]:
//
//	c, err := parallel.New(parallel.Config{
//		Group:       "mailer",
//		Topics:      []string{"orders"},
//		Concurrency: 500,
//		Handler:     func(ctx context.Context, r *kgo.Record) error { return send(ctx, r.Value) },
//	}, kgo.SeedBrokers("localhost:9092"))
//	if err != nil {
//		return err
//	}
//	return c.Run(ctx)
//
// A lane is what runs in order: one key of a partition by default. A record is
// finished when its handler has returned nil and its output is acknowledged, or
// when its dead letter is. The commit never passes an unfinished record, and
// it lists what is finished above it, so a clean stop or rebalance repeats
// nothing. A crash repeats what finished since the last commit.
//
// An error or a panic is retried, and holds only its own lane. Handlers steer
// that with [Permanent] and [RetryAfter].
//
// Records are read-only. A handler that changes one races with sluice.
package parallel
