package output

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/outbox"
)

// mostDraining bounds the old clients that wait for the answer to a write. Beyond it a
// renewal is left out, and the topic that asked for it asks again after its rest.
const mostDraining = 4

// Writer writes output outside transactions.
type Writer struct{ sender }

// NewWriter returns a Writer with nothing to write.
func NewWriter(cfg Config) *Writer {
	w := &Writer{sender{
		Config:   cfg,
		clients:  &clients{borrowed: cfg.Client, another: cfg.NewProducer},
		isolated: &clients{another: cfg.NewProducer},
	}}
	w.box = outbox.NewAtLeastOnce(newHost(cfg, func(err error) bool {
		fatal := cfg.Problems.Fatal(problemSubject, err)
		if fatal != nil {
			cfg.Fail(fatal)
		}
		return fatal != nil
	}))
	return w
}

// Run writes until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	defer w.clients.close()
	defer w.isolated.close()
	w.run(ctx, func(now time.Duration) outbox.Orders {
		o := w.box.Next(now)
		if err := w.prepareClients(ctx, o); err != nil {
			w.Fail(err)
			return outbox.Orders{WakeAt: engine.Never}
		}
		return o
	})
}

// prepareClients starts those that the orders need.
func (w *Writer) prepareClients(ctx context.Context, o outbox.Orders) error {
	renew := o.Renew && w.clients.draining.Load()+w.isolated.draining.Load() < mostDraining
	if renew {
		if err := w.clients.renew(ctx); err != nil {
			return err
		}
	}
	started := w.isolated.current() != nil
	if started && renew || !started && slices.ContainsFunc(o.Writes, func(write *outbox.Write) bool { return write.Alone }) {
		return w.isolated.renew(ctx)
	}
	return nil
}
