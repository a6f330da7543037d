package parallel_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/parallel"
)

// quietClient keeps a long stretch of fake time cheap.
var quietClient = []kgo.Opt{kgo.FetchMaxWait(20 * time.Second), kgo.HeartbeatInterval(10 * time.Second)}

// sleeper returns a handler that takes as long as times says for each offset,
// or until release is closed.
func sleeper(release <-chan struct{}, times ...time.Duration) parallel.Handler {
	return func(_ context.Context, r *kgo.Record) error {
		select {
		case <-time.After(times[r.Offset]):
		case <-release:
		}
		return nil
	}
}

func TestHealthFailsOnceNoCallHasReturnedForFarLongerThanEver(t *testing.T) {
	for name, c := range map[string]struct{ first, timeout, limit time.Duration }{
		"after quick calls":     {first: time.Second, limit: 10 * time.Minute},
		"after a slow call":     {first: 2 * time.Minute, limit: 20 * time.Minute},
		"under a long time-out": {first: time.Second, timeout: 8 * time.Minute, limit: 16 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				release := make(chan struct{})
				k.produce(spelled("aa")...)
				m := k.start(parallel.Config{
					Handler: sleeper(release, c.first, 24*time.Hour), HandlerTimeout: c.timeout, CommitInterval: 5 * time.Second,
				}, quietClient...)
				time.Sleep(c.first + c.limit - time.Minute)
				must(t, m.Health())
				time.Sleep(2 * time.Minute)
				wantMentions(t, fmt.Sprint(m.Health()), "no handler call has returned")
				close(release)
				k.awaitCommit(0, 2)
				must(t, m.Health())
			})
		})
	}
}

func TestACallAfterALongIdleTimeIsHealthy(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		m := k.start(parallel.Config{Handler: sleeper(nil, 10*time.Second), CommitInterval: 5 * time.Second}, quietClient...)
		time.Sleep(11 * time.Minute)
		must(t, m.Health())
		k.produce(spelled("a")...)
		m.awaitOldest(0, "running")
		must(t, m.Health())
	})
}

func TestOnlyACallFarLongerThanTheOthersIsLogged(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("aaaa")...)
		m := k.start(parallel.Config{
			Handler: sleeper(nil, 15*time.Second, 50*time.Second, 90*time.Second, 7*time.Minute), CommitInterval: time.Second, DrainTimeout: 10 * time.Minute,
		}, quietClient...)
		time.Sleep(4 * time.Minute)
		if logs := m.logs.String(); strings.Contains(logs, "WARN") {
			t.Errorf("slow and healthy calls were logged:\n%s", logs)
		}
		time.Sleep(6 * time.Minute)
		wantMentions(t, m.logs.String(), "a stuck record holds the commit back", "offset=3", "Config.HandlerTimeout")
	})
}

func TestARecordWhoseErrorHasNoTextIsLoggedAsStuck(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("a")...)
		m := k.start(parallel.Config{Handler: func(context.Context, *kgo.Record) error { return errors.New("") }}, quietClient...)
		time.Sleep(15 * time.Second)
		wantMentions(t, m.logs.String(), "a stuck record holds the commit back", "errorString without text")
	})
}

func TestALimiterThatGivesNoTokensIsAProblemUntilItDoes(t *testing.T) {
	for name, limit := range map[string]rate.Limit{"zero": 0, "negative": -1, "NaN": rate.Limit(math.NaN())} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				limiter := rate.NewLimiter(1, 1)
				k.produce(spelled("abc")...)
				m := k.prepare(parallel.Config{Handler: handleNothing, Limiter: limiter}, quietClient...)
				limiter.SetLimit(limit)
				m.run()
				time.Sleep(5 * time.Second)
				wantMentions(t, m.logs.String(), "subject=limiter", "Config.Limiter")
				must(t, m.Health())
				limiter.SetLimit(rate.Inf)
				k.awaitCommit(0, 3)
				m.awaitNoProblem()
			})
		})
	}
}

func TestNewRefusesALimiterWithoutAValidRate(t *testing.T) {
	for _, limit := range []rate.Limit{-1, rate.Limit(math.NaN())} {
		cfg := smallestConfig()
		cfg.Limiter = rate.NewLimiter(limit, 1)
		_, err := parallel.New(cfg, kgo.SeedBrokers("broker.invalid:9092"))
		wantMentions(t, fmt.Sprint(err), "Config.Limiter has a rate of")
	}
}

func TestTheLargestLimitsWork(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("abc")...)
		for i, records := range []int{1 << 60, math.MaxInt} {
			m := k.start(parallel.Config{
				Handler: handleNothing, MaxBufferedRecords: records, MaxBufferedBytes: math.MaxInt64,
				MaxAttempts: math.MaxInt, HandlerTimeout: math.MaxInt64,
			})
			k.awaitCommit(0, int64(3*i+3))
			must(t, m.Health())
			must(t, m.stop())
			k.produce(spelled("abc")...)
		}
	})
}

func TestAStopDuringAJoinLogsNoError(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		m := k.start(smallestConfig())
		k.awaitCommit(0, 0)
		// Kafka holds a join for the other members, and refuses it when its member leaves.
		joining, left := make(chan struct{}), make(chan struct{})
		k.ControlKey(kmsg.JoinGroup.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			close(joining)
			k.SleepControl(func() { <-left })
			resp := req.ResponseKind().(*kmsg.JoinGroupResponse)
			resp.ErrorCode = kerr.UnknownMemberID.Code
			return resp, nil, true
		})
		k.ControlKey(kmsg.LeaveGroup.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			k.DropControl()
			close(left)
			return nil, nil, false
		})
		k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.RebalanceInProgress})
		receive(t, "the join", joining)
		must(t, m.stop())
		if logs := m.logs.String(); strings.Contains(logs, "ERROR") || strings.Contains(logs, "WARN") {
			t.Errorf("a clean stop logged:\n%s", logs)
		}
	})
}

func TestTwoConsumersOfAGroupAddUpInOneMeterProvider(t *testing.T) {
	onFakeTime(t, 2, func(t *testing.T, k *cluster) {
		meters := newMetering()
		k.produce(append(keyed(0, 3, 3), keyed(1, 4, 4)...)...)
		var members []*member
		for _, concurrency := range []int{10, 20} {
			m := k.prepare(parallel.Config{Handler: handleNothing, Concurrency: concurrency, MeterProvider: meters.provider})
			m.Pause()
			m.run()
			members = append(members, m)
		}
		eventually(t, "each to hold a partition", func() bool {
			return members[0].Stats().BufferedRecords*members[1].Stats().BufferedRecords == 3*4
		})
		read := meters.read(t)
		wantIs(t, "the limit", read.sum("sluice.handlers.limit"), 30.0)
		wantIs(t, "buffered", read.sum("sluice.buffered.records"), 7.0)
		wantIs(t, "waiting", read.sum("sluice.waiting.records"), 7.0)
	})
}
