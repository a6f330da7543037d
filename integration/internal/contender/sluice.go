package contender

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
)

// Sluice returns sluice as a Member. Its settings are the defaults but for the
// concurrency, the job's tenants and the rules of its trouble, and what tune changes unless that
// is nil.
func Sluice(tune func(*parallel.Config), opts ...kgo.Opt) Member {
	return func(ctx context.Context, job Job, handle Handler) error {
		cfg := job.Config(nil)
		cfg.Handler = func(ctx context.Context, r *kgo.Record) error { return handle(ctx, r.Value) }
		if t := job.Trouble; t != nil {
			cfg.Backoff = func(attempt int, _ error) time.Duration { return t.Wait(attempt) }
			cfg.HandlerTimeout, cfg.MaxAttempts, cfg.DeadLetterTopic = t.Timeout, t.MaxAttempts, job.DeadLetters
		}
		if job.Tenants {
			cfg.TenantHeader = workload.TenantHeader
		}
		if tune != nil {
			tune(&cfg)
		}
		consumer, err := parallel.New(cfg, append(job.ClientOptions(), opts...)...)
		if err != nil {
			return err
		}
		return consumer.Run(ctx)
	}
}

// Config returns sluice's configuration for the job. It logs only warnings.
func (j Job) Config(handle func(value []byte)) parallel.Config {
	return parallel.Config{
		Group:       j.Group,
		Topics:      []string{j.Topic},
		Concurrency: j.Concurrency,
		Logger:      slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		Handler: func(_ context.Context, r *kgo.Record) error {
			handle(r.Value)
			return nil
		},
	}
}
