package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/examples/internal/sandbox"
)

const playPartitions = 4

// play runs the service on an embedded broker, with 20 orders a second and an API
// that is slow and sometimes fails.
func play(ctx context.Context, s settings, log *slog.Logger) (err error) {
	setup := context.WithoutCancel(ctx) // it is quick, and a signal during it is no error
	box, err := sandbox.Open(setup, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Close()) }()
	orders, ordersErr := box.Topic(setup, "orders", playPartitions)
	dead, deadErr := box.Topic(setup, "dead", 1)
	if err := errors.Join(ordersErr, deadErr); err != nil {
		return err
	}
	api := httptest.NewServer(http.HandlerFunc(flakyAPI))
	defer api.Close()

	s.brokers, s.target = box.Brokers, api.URL
	s.consumer.Group, s.consumer.Topics, s.consumer.DeadLetterTopic = box.Group("service"), []string{orders}, dead
	log.Info("no brokers given, so running on an embedded one", "brokers", s.brokers.String(), "group", s.consumer.Group)

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return serve(ctx, s, log) })
	tasks.Go(func() error {
		if err := box.Trickle(ctx, orders, math.MaxInt, 50*time.Millisecond, newOrder); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return tasks.Wait()
}

func newOrder(i int) *kgo.Record {
	customer := rand.IntN(100)
	return &kgo.Record{
		Partition: int32(customer % playPartitions),
		Key:       fmt.Appendf(nil, "customer-%d", customer),
		Value:     fmt.Appendf(nil, `{"order":%d}`, i),
	}
}

func flakyAPI(w http.ResponseWriter, _ *http.Request) {
	time.Sleep(rand.N(400 * time.Millisecond))
	switch luck := rand.IntN(200); {
	case luck == 0:
		w.WriteHeader(http.StatusUnprocessableEntity)
	case luck < 4:
		w.WriteHeader(http.StatusInternalServerError)
	case luck < 8:
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	}
}
