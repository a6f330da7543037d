package parallel

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
)

func (c Config) withDefaults() Config {
	c.Limits = slices.Clone(c.Limits)
	c.Concurrency = cmp.Or(c.Concurrency, 64)
	c.MaxBufferedRecords = cmp.Or(c.MaxBufferedRecords, max(10_000, 10*min(c.Concurrency, maxCount/10)))
	c.MaxBufferedBytes = cmp.Or(c.MaxBufferedBytes, defaultBufferBytes(c.Concurrency))
	c.CommitInterval = cmp.Or(c.CommitInterval, time.Second)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 20*time.Second)
	c.MaxMetadataBytes = cmp.Or(c.MaxMetadataBytes, 4096)
	c.MaxDelay = cmp.Or(c.MaxDelay, 30*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	if c.MeterProvider == nil {
		c.MeterProvider = otel.GetMeterProvider()
	}
	if c.Propagator == nil {
		c.Propagator = otel.GetTextMapPropagator()
	}
	return c
}

// defaultBufferBytes leaves room for a few small records beside each that runs, or workers would
// wait for fetches. What it adds is less than the stacks of so many workers take.
func defaultBufferBytes(concurrency int) int64 {
	const least, most, forEachWorker = 64 << 20, 256 << 20, 2 << 10
	return max(least, forEachWorker*int64(min(concurrency, most/forEachWorker)))
}

func (r Route) withDefaults() Route {
	r.Topics, r.Limits = slices.Clone(r.Topics), slices.Clone(r.Limits)
	r.Weight = cmp.Or(r.Weight, 1)
	r.BatchSize = cmp.Or(r.BatchSize, 100)
	r.BatchWait = cmp.Or(r.BatchWait, 50*time.Millisecond)
	if r.Backoff == nil {
		r.Backoff = defaultBackoff
	}
	return r
}

func defaultBackoff(attempt int, _ error) time.Duration {
	wait := min(100*time.Millisecond<<min(attempt-1, 10), 30*time.Second)
	return wait - rand.N(wait/5)
}
