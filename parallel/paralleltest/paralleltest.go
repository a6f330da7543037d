// Package paralleltest is for the tests of programs that use sluice. It needs no Kafka.
//
// [Start] runs a whole consumer on an in-memory broker, to test its order, retries, routes and
// dead letters. Inside testing/synctest, an hour of retries takes about a second.
//
//	h := paralleltest.Start(t, cfg)
//	h.Produce(&kgo.Record{Key: []byte("ann"), Value: order})
//	h.Wait()
//	invoices := h.Records("invoices")
//
// [Run] and [RunBatch] make one call of a handler, as sluice would.
//
//	result := paralleltest.Run(t.Context(), handler, record, 3)
//
// In that call parallel.Attempt is 3 and parallel.Emit works, for records that
// name their topic. Judge result.Err with parallel.IsPermanent and parallel.RetryDelay.
package paralleltest

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel"

	"github.com/sluice/sluice/internal/attempt"
	"github.com/sluice/sluice/parallel"
)

// Result is what came of one handler call.
type Result struct {
	// Err is the handler's error; or a permanent one, if it emitted a record that
	// can never be sent.
	Err error
	// Emitted is what it staged with parallel.Emit and EmitFor, in order. sluice
	// would send that only if Err is nil or, with EmitFor, for the records that succeeded.
	Emitted []*kgo.Record
}

// Run calls handler once, as attempt number n, counted from 1. A panic is not
// caught, so that it fails the test.
func Run(ctx context.Context, handler parallel.Handler, r *kgo.Record, n int) Result {
	return call(ctx, n, 0, func(ctx context.Context) error { return handler(ctx, r) })
}

// RunBatch is Run for a batch handler. A BatchErrors that names no failure is
// success, as it is to sluice.
func RunBatch(ctx context.Context, handler parallel.BatchHandler, batch []*kgo.Record, n int) Result {
	return call(ctx, n, len(batch), func(ctx context.Context) error {
		err := handler(ctx, batch)
		named, direct := err.(parallel.BatchErrors) //nolint:errorlint // a wrapped one is a failure
		for _, cause := range named {
			direct = direct && cause == nil
		}
		if direct {
			return nil
		}
		return err
	})
}

func call(parent context.Context, n, batch int, handler func(context.Context) error) Result {
	ctx := &attempt.Context{Context: parent, Number: max(n, 1), Batch: batch, Settings: &attempt.Settings{Propagator: otel.GetTextMapPropagator()}}
	err := handler(ctx)
	emitted, invalid := ctx.End()
	if invalid != nil {
		err = parallel.Permanent(invalid)
	}
	return Result{Err: err, Emitted: emitted.Records}
}
