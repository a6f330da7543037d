package engine

import (
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/ordering"
)

// Config holds valid settings with their defaults filled in. The fields mean
// what they do in parallel.Config.
type Config struct {
	// Routes has at least one entry, and RouteOf gives a topic's index in it.
	Routes  []RouteConfig
	RouteOf func(topic string) int

	// Origin is the time from which the engine's times count.
	Origin time.Time
	// QuickCall is how short calls must be for streaks. With 0 there are none.
	QuickCall time.Duration
	// FetchMaxWait is how long a resumed partition may wait for its next fetch.
	FetchMaxWait time.Duration
	// TakeToken, if set, spends a token for one call or says how long to wait.
	TakeToken func(now time.Duration) (ok bool, wait time.Duration)
	// Crashed is the error of a record that kills the process. Without it, none is looked for.
	Crashed error
	// Court is the same for all engines of a process, or nil if there is only one.
	Court *Court

	Concurrency        int
	Limits             []limit.Spec
	MaxBufferedRecords int
	MaxBufferedBytes   int64
	MaxMetadataBytes   int
	CommitInterval     time.Duration
	DrainTimeout       time.Duration
	ReadCommitted      bool
	Transactional      bool
	StopAtEnd          bool
}

func (c *Config) hunts() bool { return c.Crashed != nil }

// RouteConfig is the same for a parallel.Route.
type RouteConfig struct {
	// Name stands for the route in Stats.
	Name string
	// KeyFunc says that lanes are named through a function of the user's.
	KeyFunc bool
	// FixedDelay is how long every record waits, or 0. Under one, none overtakes a lane that waits.
	FixedDelay time.Duration
	// Tenancy says how tenants are named.
	Tenancy commit.Tenancy
	// BatchSize is 0 when records run one by one.
	BatchSize int

	BatchWait       time.Duration
	Weight          int
	Concurrency     int
	Limits          []limit.Spec
	Ordering        ordering.Mode
	LatestOnly      bool
	MaxAttempts     int
	RetryFor        time.Duration
	DeadLetterTopic string
	DisableBreaker  bool
}
