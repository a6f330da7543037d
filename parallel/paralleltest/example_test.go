package paralleltest_test

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/paralleltest"
)

func ExampleRun() {
	// It waits for stock twice, and then asks a person.
	handler := func(ctx context.Context, r *kgo.Record) error {
		if parallel.Attempt(ctx) < 3 {
			return fmt.Errorf("%s is out of stock", r.Value)
		}
		return parallel.Emit(ctx, &kgo.Record{Topic: "review", Value: r.Value})
	}
	order := &kgo.Record{Value: []byte("tea")}

	first := paralleltest.Run(context.Background(), handler, order, 1)
	fmt.Println(first.Err, parallel.IsPermanent(first.Err))
	third := paralleltest.Run(context.Background(), handler, order, 3)
	fmt.Println(third.Err, third.Emitted[0].Topic)
	// Output:
	// tea is out of stock false
	// <nil> review
}
