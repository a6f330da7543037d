// Package output writes what handlers emit, and dead letters: at least once
// through a [Writer], or exactly once through a [Transactor].
package output

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/telemetry"
)

// Config joins a Writer or Transactor to its consumer.
type Config struct {
	Client          *kgo.Client
	Group           string
	DeadLetterTopic string
	Telemetry       *telemetry.Telemetry
	Problems        *fault.Board
	// Update runs f with the engine locked.
	Update func(f func(e *engine.Engine, now time.Duration))
	// Fail ends the run with a fatal error. The drain has begun when it returns.
	Fail func(error)
	// Wake, with room for one, wakes the goroutine that drives this value.
	Wake chan struct{}
}

// job is a Send on its way.
type job struct {
	send    *engine.Send
	records []*kgo.Record // never given to the client, which writes to them
	span    trace.Span    // of a dead letter
	// suspect: it was in a batch that the broker refused for some record's sake.
	suspect         bool
	later           []*kgo.Record // of a suspect, while its first record is in flight
	acked, orphaned bool

	results []result // of the latest try, by record
	waiting int
}

type result struct {
	partition int32
	err       error
}

// err returns the first error of the latest try.
func (j *job) err() error {
	for i, r := range j.results {
		if r.err != nil {
			return fmt.Errorf("writing to topic %q: %w", j.records[i].Topic, r.err)
		}
	}
	return nil
}

// refusesRecord reports whether err is about a record rather than its topic.
// The broker refuses whole batches, so the record may be another one.
func refusesRecord(err error) bool {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return slices.Contains([]*kerr.Error{
			kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.InvalidTopicException,
		}, code)
	}
	return err != nil && strings.Contains(err.Error(), "invalid record partitioning choice") // kgo has no value for it
}

// producer runs jobs on the client. One goroutine calls its methods.
type producer struct {
	Config
	inFlight  int
	recreated []string

	mu   sync.Mutex // guards done, and the results of jobs in flight
	done []*job
}

func (p *producer) newJob(s *engine.Send) *job {
	j := &job{send: s, records: s.Output}
	if s.Dead != nil {
		letter := deadLetter(s.Dead, p.DeadLetterTopic, p.Group)
		j.records, j.span = []*kgo.Record{letter}, p.Telemetry.StartDeadLetter(s.Dead.Failure.Trace, letter)
	}
	return j
}

// sendable is a copy of r for the client and its hooks to write to.
// A tracing hook takes its parent from the record's context.
func (p *producer) sendable(ctx context.Context, r *kgo.Record) *kgo.Record {
	c := *r
	c.Headers, c.Context = slices.Clone(r.Headers), p.Telemetry.Extract(ctx, r)
	return &c
}

// start sends j. It comes back through collect.
func (p *producer) start(ctx context.Context, j *job) {
	p.inFlight++
	j.results, j.waiting = make([]result, len(j.records)), len(j.records)
	for i, r := range j.records {
		p.Client.Produce(ctx, p.sendable(ctx, r), func(sent *kgo.Record, err error) {
			p.mu.Lock()
			defer p.mu.Unlock()
			j.results[i] = result{sent.Partition, err}
			if j.waiting--; j.waiting == 0 {
				p.done = append(p.done, j)
				select {
				case p.Wake <- struct{}{}:
				default:
				}
			}
		})
	}
}

// collect returns the jobs that the client has answered in full.
func (p *producer) collect() []*job {
	p.mu.Lock()
	defer p.mu.Unlock()
	done := p.done
	p.done = nil
	p.inFlight -= len(done)
	return done
}

// noteRecreated remembers the topics that j failed on because they have a new id.
func (p *producer) noteRecreated(j *job) {
	for i, r := range j.results {
		if topic := j.records[i].Topic; errors.Is(r.err, kerr.UnknownTopicID) && !slices.Contains(p.recreated, topic) {
			p.recreated = append(p.recreated, topic)
		}
	}
}

// purgeRecreated makes the client look those topics up anew. It would keep the
// old id for ever.
func (p *producer) purgeRecreated() {
	if len(p.recreated) > 0 {
		p.Client.PurgeTopicsFromProducing(p.recreated...)
		p.recreated = nil
	}
}

// acknowledge finishes the records of jobs. If forget is set, that is the end
// of the jobs too.
func (p *producer) acknowledge(jobs []*job, forget bool) {
	if len(jobs) == 0 {
		return
	}
	for _, j := range jobs {
		if j.send.Dead != nil && !j.acked {
			p.Telemetry.DeadLettered(j.send.Dead.Source.Topic)
			telemetry.End(j.span, telemetry.Success, "")
		}
		j.acked = true
	}
	p.Update(func(e *engine.Engine, now time.Duration) {
		for _, j := range jobs {
			if e.Acked(now, j.send); forget {
				e.Forget(j.send)
			}
		}
	})
}

// refuse ends a job that was refused alone.
func (p *producer) refuse(j *job) {
	err := j.err()
	telemetry.End(j.span, telemetry.Permanent, err.Error())
	if dead := j.send.Dead; dead != nil {
		err = fmt.Errorf("%w; and its dead letter is refused: %w", dead.Failure.Err, err)
	}
	f := &engine.Failure{Err: err, Text: ErrorText(err), Permanent: true}
	p.Update(func(e *engine.Engine, now time.Duration) {
		e.Refused(now, j.send, f)
		e.Forget(j.send)
	})
}

// dropOrphans ends the jobs whose partitions are all released, and returns the
// others. split says that one of those has records of a released partition too.
func (p *producer) dropOrphans(jobs []*job) (kept []*job, split bool) {
	var orphans []*job
	p.Update(func(e *engine.Engine, _ time.Duration) {
		kept = slices.DeleteFunc(jobs, func(j *job) bool {
			owned, released := e.Owners(j.send)
			if split = split || owned > 0 && released > 0; owned == 0 {
				e.Forget(j.send)
				orphans = append(orphans, j)
			}
			return owned == 0
		})
	})
	for _, j := range orphans {
		j.orphaned = true
		telemetry.End(j.span, telemetry.Cancelled, "the partition was released")
	}
	return kept, split
}
