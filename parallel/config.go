package parallel

import (
	"context"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/ordering"
)

// Partitions lists partition numbers by topic.
type Partitions = map[string][]int32

// Config configures a Consumer. It needs Group, and then either Routes, or Topics
// and one of the handlers. Every other zero value stands for the default that its
// field states.
type Config struct {
	// Group is the consumer group.
	Group string
	// Topics are the topics to consume; with kgo.ConsumeRegex, patterns.
	Topics []string
	// Handler works on each record.
	Handler Handler
	// Routes give each of several topics a handler and rules of its own. With them,
	// leave unset every field of Config that Route has too, except Concurrency and
	// Limits, which then apply to all routes together.
	Routes []Route

	// Ordering says what a lane is. The default is ordering.Key.
	Ordering ordering.Mode
	// KeyFunc gives the key that ordering.Key goes by, within a partition. The
	// default is the record's key. It must be quick, and give the same answer each
	// time, since a parked record is read more than once. Its calls never overlap.
	// If it panics, the record fails for good. Since its lane is then unknown, it
	// waits for its partition's earlier records, and the later ones wait for it.
	KeyFunc func(*kgo.Record) []byte
	// TenantHeader is the header whose value names a record's tenant: whoever or whatever
	// the record is for, such as a customer or a host. One tenant's trouble then slows no
	// other, on however many keys. The header's own name matches in any letter case, and
	// records without it share the tenant "". A key is a key of its tenant, for lanes and
	// for LatestOnly. The default is no tenants.
	TenantHeader string
	// TenantFunc names the tenant instead, under the same rules as KeyFunc.
	TenantFunc func(*kgo.Record) string
	// LatestOnly is for records that each carry their key's whole state. A record
	// that is not running is finished without a call once a later one of its
	// partition with the same record key has been read. Records with a null or empty
	// key replace none. It cannot go with ordering.Unordered.
	LatestOnly bool
	// Concurrency is how many handler calls run at once, over all partitions.
	// The default is 64.
	Concurrency int

	// MaxBufferedRecords is the high watermark for unfinished records in memory,
	// which the partitions share. Fetching resumes at 90% of it. The default is
	// 10,000 or 10 times Concurrency, whichever is more.
	MaxBufferedRecords int
	// MaxBufferedBytes is the same for their keys, values and headers, and for
	// output that is not yet acknowledged or committed. Plan for a live heap of
	// three times as much. The default is 64 MiB, or 2 KiB times Concurrency if
	// that is more, up to 256 MiB.
	MaxBufferedBytes int64

	// CommitInterval is the time between commits. The default is 1 s.
	CommitInterval time.Duration
	// DrainTimeout is how long running handlers get on a revoke or stop before
	// they are cancelled. The default is 20 s.
	DrainTimeout time.Duration
	// MaxMetadataBytes is the broker's offset.metadata.max.bytes, up to 32,767.
	// It bounds how many finished records and parked lanes a commit can list.
	// The default is 4,096, as is the broker's.
	MaxMetadataBytes int

	// Backoff gives the wait after a failed attempt, counted from 1. The default
	// is 100 ms, doubling up to 30 s, less up to a fifth at random. From the fourth
	// wait on, the end of an outage can bring an early try, which spends no attempt.
	Backoff func(attempt int, err error) time.Duration
	// MaxAttempts makes a record's failure permanent at that attempt, or at a later
	// one in an outage. Attempts count from the partition's assignment.
	// The default, 0, retries for ever.
	MaxAttempts int
	// RetryFor makes a failure permanent once its lane has been failing for so long.
	// Each later record of the lane then gets one attempt, until one succeeds or the
	// lane is empty. RetryAfter and Overloaded neither start that time nor give a
	// record up. The default, 0, retries for ever.
	RetryFor time.Duration
	// DisableBreaker turns off what sluice does about an outage. By default, records
	// that are past MaxAttempts or RetryFor are spared while under a quarter of the
	// latest records succeed. When 20 first attempts in a row fail, a breaker also
	// holds records back, and sends probes until one succeeds. Afterwards, records in
	// a long Backoff are tried early.
	DisableBreaker bool
	// HandlerTimeout cancels the context of a call that lasts longer. The error
	// that the handler then returns is a failed attempt. The default is none.
	HandlerTimeout time.Duration
	// DeadLetterTopic takes records that failed for good. Without it such a
	// record stays unfinished, holds its lane, and is logged and shown in Stats,
	// until it is retried, skipped or assigned again.
	DeadLetterTopic string

	// Delay runs each record this long after its timestamp. A missing or future
	// timestamp counts as the time of the fetch. Records wait in the log, so it may
	// be of any length that the topic's retention outlasts. The default is none.
	Delay time.Duration
	// DueAt gives a time for each record instead; the zero time means now. It
	// must be quick and give the same answer each time, and its calls never overlap.
	// If it panics, or the time is more than MaxDelay away, the record fails for good.
	DueAt func(*kgo.Record) time.Time
	// MaxDelay is the longest wait that DueAt may ask for, since waiting records
	// fill the buffer and then hold up those that are due sooner. The default is 30 s.
	MaxDelay time.Duration
	// Limiter gives one token to each handler call, retries included. It may be
	// shared, and changed while running. The default is none.
	Limiter *rate.Limiter
	// Limits are the downstream's quotas: by key, by cost, by calls at once, and for
	// the whole group. The default is none.
	Limits []Limit

	// BatchHandler takes the place of Handler, and gets several records in a call.
	BatchHandler BatchHandler
	// BatchSize is the most records in a batch. The default is 100.
	BatchSize int
	// BatchWait is the longest that a batch waits to fill. The default is 50 ms.
	BatchWait time.Duration

	// TransactionalIDPrefix makes Emit and dead letters exactly-once: they commit
	// in one transaction with the offsets. sluice adds a random suffix, so
	// replicas can share a prefix. The default is no transactions.
	TransactionalIDPrefix string

	// StopAtEnd makes Run return nil once the group has finished and committed all
	// that was in the log when Run began, and an error if it stops sooner. Records
	// that are written later may run too.
	StopAtEnd bool

	// OnAssigned runs before the first handler call of those partitions, and holds
	// up the rebalance, so it must return well within the session timeout.
	// An error or a panic ends Run.
	OnAssigned func(context.Context, Partitions) error
	// OnRevoked runs after those partitions' drain and last commit, also on a
	// stop. If they are lost there was neither, and their cancelled handlers may
	// not have returned yet. Calls of OnAssigned and OnRevoked never overlap.
	OnRevoked func(ctx context.Context, p Partitions, lost bool)

	// Logger defaults to slog.Default(). sluice logs no record key or value.
	Logger *slog.Logger
	// TracerProvider, MeterProvider and Propagator default to OpenTelemetry's
	// globals, also if those are set after New.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	Propagator     propagation.TextMapPropagator
}

func (c Config) transactional() bool { return c.TransactionalIDPrefix != "" }
