package paralleltest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/paralleltest"
)

func TestTheHandlerGetsItsRecordAttemptAndContext(t *testing.T) {
	t.Parallel()
	cause := errors.New("test over")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(cause)
	record := &kgo.Record{}
	for given, want := range map[int]int{0: 1, 1: 1, 7: 7} {
		result := paralleltest.Run(ctx, func(ctx context.Context, r *kgo.Record) error {
			if got := parallel.Attempt(ctx); got != want || r != record {
				t.Errorf("got attempt %d of %p, want %d of %p", got, r, want, record)
			}
			return context.Cause(ctx)
		}, record, given)
		if !errors.Is(result.Err, cause) || result.Emitted != nil {
			t.Errorf("got %+v, want the handler's error and no output", result)
		}
	}
}

func TestEmittedHasCopiesInOrderAndEmitEndsWithTheCall(t *testing.T) {
	t.Parallel()
	var leaked context.Context
	result := paralleltest.RunBatch(t.Context(), func(ctx context.Context, batch []*kgo.Record) error {
		leaked = ctx
		reused := &kgo.Record{Topic: "receipts", Value: make([]byte, 1)}
		for _, r := range batch {
			copy(reused.Value, r.Value)
			if err := parallel.Emit(ctx, reused); err != nil {
				return err
			}
		}
		return nil
	}, []*kgo.Record{{Value: []byte("a")}, {Value: []byte("b")}}, 1)
	if result.Err != nil || len(result.Emitted) != 2 || string(result.Emitted[0].Value)+string(result.Emitted[1].Value) != "ab" {
		t.Errorf("got %+v, want a and b emitted", result)
	}
	if parallel.Emit(leaked, &kgo.Record{Topic: "receipts"}) == nil {
		t.Error("Emit returned nil after its handler had returned")
	}
}

func TestUnsendableOutputIsAPermanentFailureEvenIfIgnored(t *testing.T) {
	t.Parallel()
	for name, output := range map[string]*kgo.Record{"nil": nil, "no topic": {}, "no topic name": {Topic: "a b"}} {
		result := paralleltest.Run(t.Context(), func(ctx context.Context, _ *kgo.Record) error {
			_ = parallel.Emit(ctx, output)
			return nil
		}, &kgo.Record{}, 1)
		if !parallel.IsPermanent(result.Err) {
			t.Errorf("%s: got %v, want a permanent error", name, result.Err)
		}
	}
}

func TestBatchErrorsAreJudgedAsSluiceWould(t *testing.T) {
	t.Parallel()
	run := func(failed parallel.BatchErrors) error {
		return paralleltest.RunBatch(t.Context(), func(context.Context, []*kgo.Record) error { return failed }, []*kgo.Record{{}, {}}, 1).Err
	}
	if err := run(parallel.BatchErrors{0: nil}); err != nil {
		t.Errorf("got %q for BatchErrors without a failure, want nil", err)
	}
	if failed, _ := errors.AsType[parallel.BatchErrors](run(parallel.BatchErrors{1: parallel.Permanent(nil)})); !parallel.IsPermanent(failed[1]) {
		t.Errorf("got %v, want a permanent failure at index 1", failed)
	}
}

func TestAPanicReachesTheTest(t *testing.T) {
	t.Parallel()
	defer func() {
		if got := recover(); got != "nil map" {
			t.Errorf("recovered %v, want the handler's panic", got)
		}
	}()
	paralleltest.Run(t.Context(), func(context.Context, *kgo.Record) error { panic("nil map") }, &kgo.Record{}, 1)
}
