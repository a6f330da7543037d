package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
)

// This file measures tenants on a backlog, and tenants_live.go under steady arrivals.

const (
	tenantHeader   = "tenant"
	healthyTenants = 1000
)

var errDown = errors.New("this tenant is down")

// Tenants are numbered: healthy ones from 0 up, and those in trouble from -1 down.
func ofTenant(r *kgo.Record, tenant int) *kgo.Record {
	r.Headers = []kgo.RecordHeader{{Key: tenantHeader, Value: strconv.AppendInt(nil, int64(tenant), 10)}}
	return r
}

func inTrouble(r *kgo.Record) bool { return r.Headers[0].Value[0] == '-' }

// numbered returns a record whose value starts with id.
func numbered(id, key int) *kgo.Record {
	value := make([]byte, valueBytes)
	binary.BigEndian.PutUint32(value, uint32(id))
	return &kgo.Record{Key: strconv.AppendInt(nil, int64(key), 10), Value: value}
}

// tenantLog describes a backlog on one partition. Each healthy record has a key of its own.
type tenantLog struct {
	records, tenants int
	// So many more tenants are dead, and have one record in deadOneIn between them, on deadKeys.
	dead, deadOneIn, deadKeys int
}

// tenantRun is a consumer at work on a tenantLog.
type tenantRun struct {
	*parallel.Consumer
	healthyTotal, deadTotal int64
	failing                 atomic.Bool
	// Successes of either kind, failed calls, and records that succeeded twice.
	healthy, mended, failed, repeats atomic.Int64
	succeeded                        []atomic.Bool
	began                            atomic.Int64 // the first call, in Unix nanoseconds
	heapBefore, heap                 float64
	cpuBefore                        time.Duration
}

// write returns a function that runs a new group on the log for as long as observe takes.
func (g tenantLog) write(ctx context.Context, l *lab) (func(work time.Duration, failing bool, observe func(context.Context, *tenantRun) error) error, error) {
	topic, err := l.cluster.NewTopic(ctx, 1)
	if err != nil {
		return nil, err
	}
	letters, err := l.cluster.NewTopic(ctx, 1)
	if err != nil {
		return nil, err
	}
	records, dead := g.records/l.shrink, 0
	random := rand.New(rand.NewPCG(1, 2))
	err = topic.Produce(ctx, func(yield func(*kgo.Record) bool) {
		for id := range records {
			key, tenant := id, (id-dead)%g.tenants
			if random.IntN(g.deadOneIn) == 0 {
				key, tenant = dead%g.deadKeys, -1-random.IntN(g.dead)
				dead++
			}
			if !yield(ofTenant(numbered(id, key), tenant)) {
				return
			}
		}
	})
	return func(work time.Duration, failing bool, observe func(context.Context, *tenantRun) error) error {
		r := &tenantRun{healthyTotal: int64(records - dead), deadTotal: int64(dead), succeeded: make([]atomic.Bool, records)}
		r.failing.Store(failing)
		job := l.job(topic, workload.Spec{})
		cfg := job.Config(nil)
		cfg.TenantHeader, cfg.DeadLetterTopic, cfg.Logger = tenantHeader, letters.Name, slog.New(slog.DiscardHandler)
		cfg.Handler = func(_ context.Context, record *kgo.Record) error { return r.handle(record, work) }
		r.heapBefore, r.cpuBefore = liveHeap(), workload.CPU()
		err := l.profiles.during(func() error {
			return watch(ctx, job, cfg, func(ctx context.Context, c *parallel.Consumer) error {
				r.Consumer = c
				return observe(ctx, r)
			})
		})
		if err == nil && r.repeats.Load() > 0 {
			err = fmt.Errorf("%d records ran twice", r.repeats.Load())
		}
		return err
	}, err
}

func (r *tenantRun) handle(record *kgo.Record, work time.Duration) error {
	if r.began.Load() == 0 {
		r.began.CompareAndSwap(0, time.Now().UnixNano())
	}
	time.Sleep(work)
	count := &r.healthy
	if inTrouble(record) {
		if count = &r.mended; r.failing.Load() {
			r.failed.Add(1)
			return errDown
		}
	}
	if count.Add(1); r.succeeded[binary.BigEndian.Uint32(record.Value)].Swap(true) {
		r.repeats.Add(1)
	}
	return nil
}

// rateUntil waits for n healthy records, and returns the successes a second since the first call.
func (r *tenantRun) rateUntil(ctx context.Context, n int64) (float64, error) {
	err := workload.Until(ctx, "the healthy records", func() bool {
		r.heap = max(r.heap, lastLiveHeap()-r.heapBefore)
		return r.healthy.Load() >= n
	})
	if err != nil {
		return 0, fmt.Errorf("%d of %d are finished: %w", r.healthy.Load(), n, err)
	}
	return float64(r.healthy.Load()+r.mended.Load()) / time.Since(time.Unix(0, r.began.Load())).Seconds(), nil
}

// catchUp mends the dead tenants, and returns the records a second at which they catch up. It asks
// for their probes, since the wait for those is the backoff's and says nothing of the pace.
func (r *tenantRun) catchUp(ctx context.Context) (float64, error) {
	r.failing.Store(false)
	began := time.Now()
	for _, t := range r.Tenants(healthyTenants) {
		if err := r.RetryTenant(t.Name); err != nil && !errors.Is(err, parallel.ErrNotHead) {
			return 0, err
		}
	}
	err := workload.Until(ctx, "the tenants to catch up", func() bool { return r.mended.Load() >= r.deadTotal })
	return float64(r.deadTotal) / time.Since(began).Seconds(), err
}

// deadTenants measures W13: so many tenants have a tenth of a partition and fail, and then recover.
func deadTenants(name string, records, dead int, catchUp workload.Target) benchmark {
	return benchmark{name, func(ctx context.Context, l *lab) error {
		run, err := tenantLog{records, healthyTenants, dead, 10, records}.write(ctx, l)
		if err != nil {
			return err
		}
		var full float64
		if err := run(time.Millisecond, false, func(ctx context.Context, r *tenantRun) (err error) {
			full, err = r.rateUntil(ctx, min(r.healthyTotal, 200_000))
			return err
		}); err != nil {
			return err
		}
		return run(time.Millisecond, true, func(ctx context.Context, r *tenantRun) error {
			rate, err := r.rateUntil(ctx, r.healthyTotal)
			if err != nil {
				return err
			}
			l.check("healthy records finished, % of all", 100*float64(r.healthy.Load())/float64(r.healthyTotal), 1, workload.AtLeast(100))
			l.check("their rate / rate with no trouble", rate/full, 2, workload.AtLeast(0.9))
			l.check("tenants that are down", float64(r.Stats().DownTenants), 0, workload.AtLeast(float64(dead)))
			l.check("calls to each", float64(r.failed.Load())/float64(dead), 0, workload.AtMost(200))
			rate, err = r.catchUp(ctx)
			l.check("rate of the catch-up / the full rate", rate/full, 2, catchUp)
			return err
		})
	}}
}

// tenantGrowth measures what a thousand times the dead keys, or the healthy tenants, cost.
func tenantGrowth(ctx context.Context, l *lab) error {
	const few, many = 1000, 1_000_000
	var base [3]float64
	for _, row := range []struct {
		name          string
		tenants, keys int
	}{{"", few, few}, {"x1000 dead keys", few, many}, {"x1000 tenants", many, few}} {
		run, err := tenantLog{2 * many, row.tenants, 1, 2, row.keys}.write(ctx, l)
		if err != nil {
			return err
		}
		var figures [3]float64
		if err := run(0, true, func(ctx context.Context, r *tenantRun) error {
			if _, err := r.rateUntil(ctx, r.healthyTotal); err != nil {
				return err
			}
			cpu := float64(workload.CPU()-r.cpuBefore) / float64(r.healthyTotal)
			err := sleep(ctx, l.span(1200*time.Millisecond)) // for a commit of that state
			figures = [3]float64{max(r.heap, liveHeap()-r.heapBefore) / (1 << 20), float64(r.Stats().Partitions[0].MetadataBytes), cpu}
			return err
		}); err != nil {
			return err
		}
		for i, what := range []string{"heap, MiB", "commit, bytes", "CPU ns/record"} {
			if row.name == "" {
				base[i] = figures[i]
				l.note("1,000 of each: "+what, figures[i], 0)
			} else {
				l.check(row.name+": "+what+" / before", figures[i]/max(1, base[i]), 2, workload.AtMost(1.5))
			}
		}
	}
	return nil
}

// tenantSkip measures SkipTenant on a parked tenant with a tenth of the log, into dead letters.
func tenantSkip(ctx context.Context, l *lab) error {
	const records = 300_000
	for _, keys := range []int{records / 10, 10} {
		run, err := tenantLog{records, healthyTenants, 1, 10, keys}.write(ctx, l)
		if err != nil {
			return err
		}
		if err := run(0, true, func(ctx context.Context, r *tenantRun) error {
			if err := workload.Until(ctx, "the whole log", func() bool {
				s := r.Stats()
				return r.healthy.Load() == r.healthyTotal && s.Partitions[0].Unfetched == 0
			}); err != nil {
				return err
			}
			began := time.Now()
			count, err := r.SkipTenant(ctx, "-1")
			if err == nil && count != r.deadTotal {
				err = fmt.Errorf("the skip took %d of %d records", count, r.deadTotal)
			}
			l.check(fmt.Sprintf("records/s, on %d keys", keys), float64(count)/time.Since(began).Seconds(), 0, workload.AtLeast(5000))
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// calmTenants measures what a workload without trouble loses by having tenants.
func calmTenants(spec workload.Spec) benchmark {
	return benchmark{"tenants-" + spec.Name, func(ctx context.Context, l *lab) error {
		plan := spec.Shrunk(l.shrink).Plan()
		topic, err := l.cluster.NewTopic(ctx, plan.Partitions)
		if err != nil {
			return err
		}
		if err := topic.Produce(ctx, func(yield func(*kgo.Record) bool) {
			for r := range plan.All() {
				if !yield(ofTenant(r, int(crc32.ChecksumIEEE(r.Key)%healthyTenants))) {
					return
				}
			}
		}); err != nil {
			return err
		}
		b := &backlog{l, plan, topic}
		all, err := inTurns(ctx, l.repeats(1), b.sluice(nil), b.sluice(func(cfg *parallel.Config) { cfg.TenantHeader = tenantHeader }))
		if err != nil {
			return err
		}
		l.check("rate / rate without tenants", all[1].rate()/all[0].rate(), 3, workload.AtLeast(0.97))
		l.check("times that anything was parked", all[1].parkings(), 0, workload.AtMost(0))
		return nil
	}}
}
