package engine_test

import (
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/ordering"
)

// Config is an engine's settings as most tests need them: with those of its one route
// beside the others. Routes, if set, takes the place of that route.
type Config struct {
	Routes  []engine.RouteConfig
	RouteOf func(topic string) int

	Origin                                                time.Time
	QuickCall, FetchMaxWait, CommitInterval, DrainTimeout time.Duration
	TakeToken                                             func(now time.Duration) (ok bool, wait time.Duration)
	Concurrency, MaxBufferedRecords, MaxMetadataBytes     int
	MaxBufferedBytes                                      int64
	Limits                                                []limit.Spec
	ReadCommitted, Transactional, StopAtEnd               bool

	Ordering                            ordering.Mode
	KeyFunc, LatestOnly, DisableBreaker bool
	BatchSize, MaxAttempts              int
	BatchWait, RetryFor                 time.Duration
	DeadLetterTopic                     string
	Tenancy                             commit.Tenancy
}

func newEngine(c Config) *engine.Engine {
	if c.Routes == nil {
		c.RouteOf = func(string) int { return 0 }
		c.Routes = []engine.RouteConfig{{
			Ordering: c.Ordering, Tenancy: c.Tenancy, KeyFunc: c.KeyFunc, LatestOnly: c.LatestOnly, DisableBreaker: c.DisableBreaker,
			BatchSize: c.BatchSize, MaxAttempts: c.MaxAttempts, BatchWait: c.BatchWait, RetryFor: c.RetryFor, DeadLetterTopic: c.DeadLetterTopic,
		}}
	}
	return engine.New(engine.Config{
		Routes: c.Routes, RouteOf: c.RouteOf, Origin: c.Origin, TakeToken: c.TakeToken, Limits: c.Limits,
		QuickCall: c.QuickCall, FetchMaxWait: c.FetchMaxWait, CommitInterval: c.CommitInterval, DrainTimeout: c.DrainTimeout,
		Concurrency: c.Concurrency, MaxBufferedRecords: c.MaxBufferedRecords, MaxMetadataBytes: c.MaxMetadataBytes,
		MaxBufferedBytes: c.MaxBufferedBytes, ReadCommitted: c.ReadCommitted, Transactional: c.Transactional, StopAtEnd: c.StopAtEnd,
	})
}
