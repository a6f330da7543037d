package parallel_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

const partitionAttribute = "messaging.destination.partition.id="

func TestGaugesShowThePresentStateAndEndWithRun(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		meters := newMetering()
		m := k.startWithEveryWait(parallel.Config{MeterProvider: meters.provider})
		r := meters.read(t)
		for name, want := range map[string]float64{
			"sluice.handlers.running": 1, "sluice.handlers.limit": 64, "sluice.buffered.records": 12, "sluice.buffered.size": 2176,
			"sluice.partition.lag": 12, "sluice.partition.metadata.size": float64(len(k.committed(0).Metadata)),
		} {
			wantIs(t, name, r.sum(name, "messaging.consumer.group.name="+group), want)
		}
		for reason, want := range map[string]float64{"lane": 3, "backoff": 1, "delay": 1, "token": 4, "worker": 0, "output": 1, "failed": 1} {
			wantIs(t, "waiting for "+reason, r.sum("sluice.waiting.records", "sluice.reason="+reason), want)
		}
		wantWithin(t, "age", r.sum("sluice.partition.oldest.age", "messaging.destination.name="+topic, partitionAttribute+"0"), 1.8, 2)

		must(t, m.stop())
		for _, series := range meters.read(t) {
			wantIs(t, series.name+" is observed after Run", series.observed, false)
		}
	})
}

func TestEventsAreCountedByOutcome(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		meters := newMetering()
		var j journal
		k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownServerError, Count: 2})
		commits := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Observe: true, Count: -1})
		k.produce(spelled("abcde")...)
		m := k.start(parallel.Config{
			MeterProvider: meters.provider, DeadLetterTopic: deadTopic, HandlerTimeout: 5 * time.Second, DrainTimeout: 2 * time.Second,
			Handler: j.handler(func(ctx context.Context, r *kgo.Record) error {
				switch {
				case len(j.at(r.Offset)) > 1:
					return takeASecond(ctx, r)
				case r.Offset < 3:
					return []error{errDeclined, parallel.Permanent(nil), parallel.RetryAfter(0, nil)}[r.Offset]
				case r.Offset == 3:
					panic("nil map")
				}
				<-ctx.Done()
				return ctx.Err()
			}),
		})
		k.awaitCommit(0, 5)
		k.produce(spelled("f")...)
		m.awaitOldest(5, "running")
		must(t, m.stop())

		r := meters.read(t)
		for outcome, want := range map[string]float64{"success": 4, "error": 1, "permanent": 1, "throttled": 1, "panic": 1, "timeout": 1, "cancelled": 1} {
			wantIs(t, "attempts with "+outcome, r.sum("sluice.attempts", "sluice.outcome="+outcome), want)
		}
		standard := []string{"messaging.system=kafka", "messaging.operation.name=process", "messaging.destination.name=" + topic, "messaging.consumer.group.name=" + group}
		wantIs(t, "consumed", r.sum("messaging.client.consumed.messages", standard...), 6)
		wantIs(t, "durations", r.sum("messaging.process.duration", standard...), 10)
		wantIs(t, "seconds in timed-out calls", r.sum("messaging.process.duration.sum", "error.type=timeout"), 5)
		wantWithin(t, "seconds in all calls", r.sum("messaging.process.duration.sum"), 11, 11.1)
		wantIs(t, "queue times", r.sum("sluice.queue.duration"), 10)
		wantIs(t, "dead letters", r.sum("sluice.dead_letters"), 1)
		wantIs(t, "failed commits", r.sum("sluice.commits", "sluice.outcome=error"), 2)
		wantIs(t, "accepted commits", r.sum("sluice.commits", "sluice.outcome=success"), float64(commits.Hits()))
		wantIs(t, "drains", r.sum("sluice.drain.duration"), 1)
		wantIs(t, "calls that the drain cancelled", r.sum("sluice.drain.cancelled", "messaging.destination.name="+topic), 1)
		wantWithin(t, "seconds of drain", r.sum("sluice.drain.duration.sum"), 2, 2.1)
		wantIs(t, "unit of durations", r.where("messaging.process.duration")[0].unit, "s")
	})
}

func TestTimePausedAndLagGrowWhileAPauseLasts(t *testing.T) {
	for reason, cfg := range map[string]parallel.Config{"user": {}, "backpressure": {MaxBufferedRecords: 50, Ordering: ordering.Partition}, "metadata": {MaxMetadataBytes: 80, MaxBufferedRecords: 800}} {
		t.Run(reason, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				meters := newMetering()
				cfg.MeterProvider, cfg.Handler = meters.provider, failAt(parallel.Permanent(errDeclined), 0)
				m := k.prepare(cfg)
				if reason == "user" {
					m.Pause()
				}
				m.run()
				k.produce(keyed(0, 1000, 3)...)
				eventually(t, "the pause", func() bool { return m.partition(0).PauseReason == reason })
				time.Sleep(time.Second)
				for round := range 3 {
					before := meters.read(t)
					k.produce(keyed(0, 1000, 3)...)
					time.Sleep(3 * time.Second)
					now := meters.read(t)
					grown := func(attributes ...string) float64 {
						return now.sum("sluice.partition.paused.time", attributes...) - before.sum("sluice.partition.paused.time", attributes...)
					}
					wantWithin(t, "more seconds for this reason", grown("sluice.reason="+reason), 2.99, 3.01)
					wantWithin(t, "more seconds in all", grown(), 2.99, 3.01)
					wantIs(t, "lag", now.sum("sluice.partition.lag"), float64(2000+1000*round))
				}
			})
		})
	}
}

func TestOnlyAPartitionsPresentOwnerReportsIt(t *testing.T) {
	onFakeTime(t, 2, func(t *testing.T, k *cluster) {
		old, next := newMetering(), newMetering()
		k.produce(append(keyed(0, 10, 1), keyed(1, 10, 1)...)...)
		k.start(parallel.Config{MeterProvider: old.provider, Handler: rejectAll})
		eventually(t, "both lags", func() bool { return old.read(t).sum("sluice.partition.lag") == 20 })
		second := k.start(parallel.Config{MeterProvider: next.provider, Handler: rejectAll})
		eventually(t, "the moved lag", func() bool { return next.read(t).sum("sluice.partition.lag") == 10 })
		moved := fmt.Sprint(partitionAttribute, second.Stats().Partitions[0].Partition)
		wantIs(t, "the old owner's series of that partition", len(old.read(t).where("", moved)), 0)
		wantIs(t, "the old owner's lag", old.read(t).sum("sluice.partition.lag"), 10)
	})
}

func TestSeriesDoNotGrowWithCommitsRebalancesOrKeys(t *testing.T) {
	onFakeTime(t, 2, func(t *testing.T, k *cluster) {
		meters := newMetering()
		quick := []kgo.Opt{kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(50 * time.Millisecond)}
		m := k.start(parallel.Config{MeterProvider: meters.provider, CommitInterval: time.Millisecond, Handler: func(context.Context, *kgo.Record) error {
			time.Sleep(time.Millisecond)
			return nil
		}, Concurrency: 1}, quick...)
		// The series of refused commits may come at any rebalance.
		series := func() int {
			r := meters.read(t)
			return len(r) - len(r.where("sluice.commits", "sluice.outcome=error"))
		}
		var early int
		for round := range int64(20) {
			other := k.start(parallel.Config{Handler: handleNothing}, quick...)
			other.awaitOwned(1)
			must(t, other.stop())
			m.awaitOwned(2)
			records := keyed(int32(round%2), 100, 100)
			for i, r := range records {
				r.Key = fmt.Append(nil, round, i)
			}
			k.produce(records...)
			m.awaitFinished(100 * (round + 1))
			if round == 1 {
				early = series()
			}
		}
		r := meters.read(t)
		wantIs(t, "series", series(), early)
		wantWithin(t, "commits", r.sum("sluice.commits"), 1000, 4000)
		wantWithin(t, "hand-overs", r.sum("sluice.drain.duration"), 39, 80)
		allowed := []string{
			"messaging.system", "messaging.operation.name", "messaging.consumer.group.name", "messaging.destination.name",
			"messaging.destination.partition.id", "sluice.outcome", "sluice.reason",
		}
		for _, series := range r {
			for _, attribute := range series.attributes {
				key, _, _ := strings.Cut(attribute, "=")
				wantIs(t, key+" may be on "+series.name, slices.Contains(allowed, key), true)
			}
		}
	})
}

func TestNoKeyOrValueReachesLogsTelemetryStatsOrErrors(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		const secret = "4111-1111"
		tr, meters := newTracing(), newMetering()
		records := spelled("abcdefg")
		for _, r := range records {
			r.Key, r.Value = append(r.Key, secret...), []byte(secret)
		}
		records[3].Value = append(records[3].Value, oversized()...)
		k.produce(records...)
		abandoned := make(chan struct{})
		defer close(abandoned)
		m := k.start(tr.in(parallel.Config{
			MeterProvider: meters.provider, DeadLetterTopic: deadTopic, DrainTimeout: time.Second,
			Handler: func(ctx context.Context, r *kgo.Record) error {
				switch r.Offset {
				case 0:
					return errDeclined
				case 1:
					panic("nil map")
				case 4:
					return parallel.Emit(ctx, &kgo.Record{Topic: "not a topic " + secret})
				case 5:
					return parallel.Emit(ctx, &kgo.Record{Topic: outTopic, Key: r.Key, Value: records[3].Value})
				case 6:
					<-abandoned
				}
				return parallel.Permanent(errDeclined)
			},
		}))
		time.Sleep(15 * time.Second)
		stats, err := json.Marshal(m.Stats())
		must(t, err)
		shown := map[string]string{"Stats": string(stats), "metrics": fmt.Sprint(meters.read(t)), "Run's error": fmt.Sprint(m.stop())}
		for _, span := range tr.Ended() {
			spanned, err := json.Marshal(tracetest.SpanStubFromReadOnlySpan(span))
			must(t, err)
			shown["spans"] += string(spanned)
		}
		shown["the log"] = m.logs.String()

		wantMentions(t, shown["the log"], "will be retried", "dead-letter", "holds its lane", "stuck", "nil map")
		wantMentions(t, shown["spans"], "card declined", "MESSAGE_TOO_LARGE")
		wantMentions(t, shown["Run's error"], "offset 6")
		for where, text := range shown {
			wantIs(t, "a key or value is in "+where, strings.Contains(text, secret), false)
		}
	})
}
