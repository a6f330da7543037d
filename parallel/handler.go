package parallel

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/attempt"
)

// Handler works on one record, and returns nil once it is done. Many calls run
// at once, but never two for one lane.
//
// Its context has the values of the one given to Run, and is not cancelled with
// it. It is cancelled when a drain runs out of time or the partition is lost,
// with the cause ErrRevoked, ErrStopped or ErrLost. Config.HandlerTimeout and
// Consumer.Skip cancel it too.
type Handler func(context.Context, *kgo.Record) error

// BatchHandler is Handler for several records of one topic. Each lane's records
// come in offset order. An error fails them all, unless it is a BatchErrors.
type BatchHandler func(context.Context, []*kgo.Record) error

// Attempt returns the number of this attempt at the handler's record, from 1.
// For a batch it is the highest among its records. The count starts again when
// a partition is assigned. Outside a handler it is 1.
func Attempt(ctx context.Context) int {
	if call := attempt.From(ctx); call != nil {
		return call.Number
	}
	return 1
}

// Emit stages copies of out, to be produced only if the handler then returns
// nil. The input is finished, and its lane goes on, once they are acknowledged.
// They carry the trace of ctx, and the client's partitioner places them.
//
// Emit never blocks, and is safe for concurrent use. It returns an error if ctx
// is not a handler's, or if that handler has returned. A nil record or a bad
// topic name is an error too, and fails the input for good.
func Emit(ctx context.Context, out ...*kgo.Record) error {
	call := attempt.From(ctx)
	if call == nil {
		return errors.New("parallel: Emit was called outside a handler, want the handler's context")
	}
	return stageError(call.Stage(ctx, out))
}

// EmitFor is Emit for a BatchHandler, with output that belongs to the record at
// index in its batch. It is produced if that record succeeds, whatever becomes of
// the others, so with BatchErrors the good records finish and run once. If the
// call uses Emit too, all of its output belongs to the batch as a whole.
//
// An index outside the batch, or a call from a Handler, is an error and fails the
// call for good, as a nil record does.
func EmitFor(ctx context.Context, index int, out ...*kgo.Record) error {
	call := attempt.From(ctx)
	if call == nil {
		return errors.New("parallel: EmitFor was called outside a batch handler, want the BatchHandler's context")
	}
	return stageError(call.StageFor(ctx, index, out))
}

func stageError(err error) error {
	if err != nil && !errors.Is(err, attempt.ErrEnded) {
		return Permanent(err)
	}
	return err
}
