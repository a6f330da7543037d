package main

import (
	"context"
	"encoding/json"
	"errors"
	"html/template"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/examples/internal/sandbox"
	"github.com/sluice/sluice/parallel"
)

const (
	playPartitions   = 4
	playOrders       = "orders"
	playTenantHeader = "customer"
	playDead         = "orders-dead"
)

// playground is the world around the service: its traffic, its API, and a page that
// chooses how those behave.
type playground struct {
	scene   atomic.Pointer[scene]
	service supervisor
	calls   atomic.Int32 // that the API has under way
}

// play runs the service on an embedded broker, in a playground.
func play(ctx context.Context, s settings, log *slog.Logger) (err error) {
	setup := context.WithoutCancel(ctx) // it is quick, and a signal during it is no error
	box, err := sandbox.Open(setup, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Close()) }()
	for topic, partitions := range map[string]int32{playOrders: playPartitions, playDead: 1} {
		if _, err := box.Admin.CreateTopic(setup, partitions, 1, nil, topic); err != nil {
			return err
		}
	}
	p := &playground{service: supervisor{broker: box.Embedded}}
	p.scene.Store(s.scene)
	page := http.NewCrossOriginProtection().Handler(http.HandlerFunc(p.choose))
	api := httptest.NewServer(http.HandlerFunc(p.answer))
	defer api.Close()

	s.brokers, s.target = box.Brokers, api.URL
	s.consumer.Group, s.consumer.Topics, s.consumer.DeadLetterTopic = "mailer", []string{playOrders}, playDead
	s.consumer.TenantHeader = playTenantHeader
	s.consumer.Limits = []parallel.Limit{{Name: "the API's quota", Rate: 500, Burst: 100}}
	s.consumer.MaxBufferedRecords = 400               // so small that trouble soon fills it
	s.page.ShowKeys, s.page.AllowActions = true, true // nothing here is real
	log.Info("no brokers given, so running on an embedded one", "brokers", s.brokers.String(), "group", s.consumer.Group)
	log.Info("see what goes wrong on /status, and choose another scene on /playground", "scene", s.scene.Name)

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return p.service.run(ctx, s, log, page) })
	tasks.Go(func() error {
		if err := p.write(ctx, box.Client); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return tasks.Wait()
}

// write is the traffic. It ends with ctx.
func (p *playground) write(ctx context.Context, client *kgo.Client) error {
	const interval = 100 * time.Millisecond
	var playing *scene
	first := 0 // the number of the scene's first order
	for number, tick := 0, time.Tick(interval); ; {
		s := p.scene.Load()
		n := s.perSecond / int(time.Second/interval)
		if s != playing {
			playing, first, n = s, number, n+s.burst
		}
		records := make([]*kgo.Record, n)
		for i := range records {
			o := s.newOrder(number-first, number)
			value, _ := json.Marshal(o) // it cannot fail for these types
			records[i], number = &kgo.Record{
				Topic: playOrders, Partition: o.partition, Key: []byte(o.key), Value: value,
				Headers: []kgo.RecordHeader{{Key: playTenantHeader, Value: []byte(o.Customer)}},
			}, number+1
		}
		if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
}

// answer is the API. Even on a good day it is slow, and fails now and then.
func (p *playground) answer(w http.ResponseWriter, r *http.Request) {
	s, calls := p.scene.Load(), p.calls.Add(1)
	defer p.calls.Add(-1)
	var o order
	if err := json.NewDecoder(r.Body).Decode(&o); err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	if s.deadly && o.Customer == brokenCustomer {
		p.service.kill()
		panic(http.ErrAbortHandler)
	}
	if s.answer != nil {
		if status := s.answer(o, int(calls)); status != 0 {
			w.WriteHeader(status)
			return
		}
	}
	time.Sleep(s.slow + rand.N(800*time.Millisecond))
	switch luck := rand.IntN(400); {
	case luck == 0:
		w.WriteHeader(http.StatusUnprocessableEntity)
	case luck < 4:
		w.WriteHeader(http.StatusInternalServerError)
	case luck < 8:
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	}
}

var scenesPage = template.Must(template.New("").Parse(`<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>Playground</title>
<h1>Playground</h1>
<p>The scene is <b>{{.Playing.Name}}</b>. See what it does on <a href="/status">the status page</a>, where most take 10 to 20 seconds to show.
To see a pause, press Pause there.</p>
<form method="post">{{range .Scenes}}<p><button name="scene" value="{{.Name}}">{{.Name}}</button> {{.About}}</p>{{end}}</form>
`))

// choose is the page /playground.
func (p *playground) choose(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPost {
		s, err := sceneNamed(r.PostFormValue("scene"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		p.scene.Store(s)
	}
	_ = scenesPage.Execute(w, struct { // fails only if the caller has gone
		Playing *scene
		Scenes  []*scene
	}{p.scene.Load(), scenes})
}
