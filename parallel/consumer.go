package parallel

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/attempt"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/throttle"
	"github.com/sluice/sluice/internal/kafka/client"
	"github.com/sluice/sluice/internal/report/telemetry"
)

// Consumer is one member of a consumer group. Its methods are safe for
// concurrent use, also from a handler.
type Consumer struct {
	*shared
	cfg      Config
	options  []kgo.Opt
	settings client.Settings
	routes   routes
	health   health
}

// shared is what all the parts of a Consumer work with. It does not change
// after New. Each part keeps the rest of its state to itself.
type shared struct {
	core      *core
	life      *lifecycle
	owned     *ownership // guarded by core.mu
	problems  *problems
	log       *slog.Logger
	telemetry *telemetry.Telemetry
	history   history

	describing sync.Mutex // see describer.turn
}

// New checks cfg and opts, and reports all that is wrong with them at once. It
// starts nothing and dials nothing.
//
// opts must have kgo.SeedBrokers, and may have any other option except those
// that take over commits, rebalances or the topics. Defaults that differ from
// kgo's are read_committed, a FetchMaxWait of 500 ms, fetch sizes fitted to
// Config.MaxBufferedBytes, a MetadataMinAge of 100 ms,
// a MetadataMaxAge of 30 s, no producer linger (1 ms with transactions), and a
// TransactionTimeout of 15 s plus twice Config.CommitInterval.
func New(cfg Config, opts ...kgo.Opt) (*Consumer, error) {
	ignored := cfg.ignored()
	cfg = cfg.withDefaults()
	options := slices.Concat(client.Defaults(cfg.CommitInterval, cfg.TransactionalIDPrefix != ""), opts)
	settings, clashes := client.Check(cfg.Group, options)
	routing := newRouting(cfg, settings.Regex)
	if err := errors.Join(append(cfg.validate(routing, settings), clashes...)...); err != nil {
		return nil, err
	}
	options = append(options, kgo.SeedBrokers(settings.Seeds...))

	s := &shared{
		owned: newOwnership(),
		log:   cfg.Logger.With("group", cfg.Group),
		telemetry: telemetry.New(telemetry.Config{
			Group: cfg.Group, ClientID: settings.ClientID,
			TracerProvider: cfg.TracerProvider, MeterProvider: cfg.MeterProvider, Propagator: cfg.Propagator,
		}),
	}
	for _, message := range ignored {
		s.log.Warn(message)
	}
	origin := time.Now()
	s.core = newCore(origin, engine.New(engineConfig(cfg, routing, settings, origin)))
	s.life = &lifecycle{core: s.core, state: StateNew}
	s.problems = &problems{fail: s.life.fail}
	emit, routes := &attempt.Settings{Propagator: cfg.Propagator, DefaultTopic: settings.DefaultTopic}, routes{routing: routing}
	for _, r := range routing.list {
		routes.all = append(routes.all, newRoute(s, cfg, r, emit))
	}
	s.core.pool = newPool(s.core, s.life, routes.all, s.log)
	return &Consumer{
		shared: s, cfg: cfg, options: options, settings: settings, routes: routes,
		health: health{
			patience: 2 * settings.SessionTimeout, transactional: cfg.transactional(),
			deadLetterTopics: routing.deadLetterTopics(), handlerTimeout: routing.longestTimeout(),
		},
	}, nil
}

// engineConfig returns the settings of an engine whose time counts from origin.
func engineConfig(cfg Config, routing *routing, settings client.Settings, origin time.Time) engine.Config {
	ec := engine.Config{
		RouteOf:            routing.indexOf,
		StopAtEnd:          cfg.StopAtEnd,
		Origin:             origin,
		Crashed:            ErrCrashed,
		Court:              &court,
		QuickCall:          quickCall,
		ReadCommitted:      settings.ReadCommitted,
		Concurrency:        cfg.Concurrency,
		MaxBufferedRecords: cfg.MaxBufferedRecords,
		MaxBufferedBytes:   cfg.MaxBufferedBytes,
		FetchMaxWait:       settings.FetchMaxWait,
		CommitInterval:     cfg.CommitInterval,
		DrainTimeout:       cfg.DrainTimeout,
		MaxMetadataBytes:   cfg.MaxMetadataBytes,
		Limits:             specsOf(cfg.Limits),
		Transactional:      cfg.transactional(),
	}
	for _, r := range routing.list {
		ec.Routes = append(ec.Routes, r.engineConfig())
	}
	if len(cfg.Routes) == 0 {
		ec.Routes[0].Name = "" // it has no series or labels of its own
	}
	if cfg.Limiter != nil {
		tokens := throttle.New(cfg.Limiter)
		ec.TakeToken = func(now time.Duration) (bool, time.Duration) { return tokens.Take(origin.Add(now)) }
	}
	return ec
}
