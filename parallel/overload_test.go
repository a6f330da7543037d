package parallel_test

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

func TestACallThatHangsThroughAnOverloadHoldsOnlyItsLane(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("abcdefghij")...)
		mended, release := time.Now().Add(10*time.Second), make(chan struct{})
		defer close(release)
		m := k.start(parallel.Config{Concurrency: 4, Handler: func(_ context.Context, r *kgo.Record) error {
			switch {
			case r.Offset == 0:
				<-release
			case r.Offset > 1 && time.Now().Before(mended):
				return parallel.Overloaded(errDown)
			}
			return nil
		}})
		wantIs(t, "calls that still run", m.awaitFinished(9).Running, 1)
	})
}
