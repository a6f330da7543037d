package contender

import (
	"context"
	"log/slog"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// Sluice returns sluice as a Member. Its settings are the defaults but for the
// concurrency, and for what tune changes unless that is nil.
func Sluice(tune func(*parallel.Config), opts ...kgo.Opt) Member {
	return func(ctx context.Context, job Job, handle func([]byte)) error {
		cfg := job.Config(handle)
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
