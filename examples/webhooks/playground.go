package main

import (
	"cmp"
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

// playTenants share one partition. The first is dead, and the second often asks for a pause.
var playTenants = []string{"dodo", "sloth", "ant", "bee", "cat", "elk", "fox", "gnu"}

// play runs the service on an embedded broker, with 20 events a second.
func play(ctx context.Context, s settings, log *slog.Logger) (err error) {
	setup := context.WithoutCancel(ctx) // it is quick, and a signal during it is no error
	box, err := sandbox.Open(setup, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Close()) }()
	events, eventsErr := box.Topic(setup, "events", 1)
	dead, deadErr := box.Topic(setup, "dead", 1)
	if err := errors.Join(eventsErr, deadErr); err != nil {
		return err
	}
	endpoints := httptest.NewServer(http.HandlerFunc(playEndpoint))
	defer endpoints.Close()

	s.brokers, s.topic, s.group, s.deadLetters = box.Brokers, events, box.Group("webhooks"), dead
	s.retryFor, s.tenants = cmp.Or(s.retryFor, 30*time.Second), tenants{}
	for _, name := range playTenants {
		s.tenants[name] = tenant{URL: endpoints.URL + "/" + name, Secret: "playground", PerSecond: 10}
	}
	log.Info("no brokers given, so running on an embedded one", "brokers", s.brokers.String(), "group", s.group)

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return serve(ctx, s, log) })
	tasks.Go(func() error {
		if err := box.Trickle(ctx, events, math.MaxInt, 50*time.Millisecond, newEvent); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return tasks.Wait()
}

func newEvent(i int) *kgo.Record {
	return &kgo.Record{
		Key: fmt.Append(nil, "order-", i/20), Value: fmt.Appendf(nil, `{"event":%d}`, i),
		Headers: []kgo.RecordHeader{{Key: tenantHeader, Value: []byte(playTenants[i%len(playTenants)])}},
	}
}

func playEndpoint(w http.ResponseWriter, r *http.Request) {
	time.Sleep(rand.N(100 * time.Millisecond))
	switch name := r.URL.Path[1:]; {
	case name == playTenants[0]:
		w.WriteHeader(http.StatusBadGateway)
	case name == playTenants[1] && rand.IntN(20) == 0:
		w.Header().Set("Retry-After", "3")
		w.WriteHeader(http.StatusTooManyRequests)
	}
}
