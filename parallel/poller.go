package parallel

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/client"
	"github.com/sluice/sluice/internal/kafka/group"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/internal/report/fault"
)

// pollRounds lets other goroutines interrupt the poller and wait for it. A round
// is one poll, or one wait instead of a poll. core.mu guards it.
type pollRounds struct {
	cancel  context.CancelFunc // ends the present round; nil once it has been called
	awaited chan struct{}      // closed when the next round begins; nil if nobody waits
}

// begin starts a round that cancel ends. The poller holds no records at this point.
func (r *pollRounds) begin(cancel context.CancelFunc) {
	if r.awaited != nil {
		close(r.awaited)
	}
	*r = pollRounds{cancel: cancel}
}

// interrupt ends the present round, so that the poller asks the engine again.
func (r *pollRounds) interrupt() {
	if r.cancel != nil {
		r.cancel()
		r.cancel = nil
	}
}

// next ends the present round, and returns a channel that the next one closes.
func (r *pollRounds) next() <-chan struct{} {
	if r.awaited == nil {
		r.awaited = make(chan struct{})
	}
	r.interrupt()
	return r.awaited
}

// poller brings records from the client to the engine.
type poller struct {
	*shared
	client  *kgo.Client
	sizer   *client.FetchSizer
	member  *group.Member
	routes  routes
	session time.Duration // kgo.SessionTimeout
}

// run is the poller goroutine. It takes whole fetches unless memory is short,
// since a limit on records empties one partition before it touches the next.
func (p *poller) run(stopping context.Context) {
	sliced := slices.ContainsFunc(p.routes.all, func(r *route) bool { return r.delays() })
	for stopping.Err() == nil {
		ctx, cancel := context.WithCancel(stopping)
		var flow engine.Flow
		var held int64
		p.core.update(func(e *engine.Engine, now time.Duration) {
			p.core.polls.begin(cancel)
			flow, held = e.Flow(now), e.Memory()
		})
		if len(flow.Resume) > 0 {
			p.client.ResumeFetchPartitions(byTopic(flow.Resume))
		}
		if len(flow.Pause) > 0 {
			p.client.PauseFetchPartitions(byTopic(flow.Pause))
		}
		if flow.Poll {
			p.sizer.BeforePoll(held, flow.Backlogs)
			if flow.Limit == 0 && sliced {
				p.takeSlices(ctx)
			} else {
				p.takeFetches(p.poll(ctx, flow.Limit))
			}
		} else {
			<-ctx.Done()
		}
		cancel()
	}
}

// sampleWait is how long the first records wait for the response after them.
const sampleWait = 200 * time.Millisecond

// poll returns up to limit records, or whole fetches if limit is 0.
func (p *poller) poll(ctx context.Context, limit int) kgo.Fetches {
	fetches := p.client.PollRecords(ctx, limit)
	switch cutSample := p.sizer.AfterPoll(); {
	case limit > 0:
		fetches.EachPartition(detach)
	case cutSample:
		// Alone, the sample would fill one partition, and the others would wait for it.
		ctx, cancel := context.WithTimeout(ctx, sampleWait)
		defer cancel()
		fetches = append(fetches, p.client.PollFetches(ctx)...)
		p.sizer.AfterPoll()
	}
	return fetches
}

// sliceRecords is how far a partition can pass its share before its fetch is cut.
const sliceRecords = 64

// takeSlices takes as much as a poll of whole fetches would, but a slice at a time, so that
// the engine can cut the fetch of a partition whose records are not due for long.
func (p *poller) takeSlices(ctx context.Context) {
	defer p.sizer.AfterPoll()
	p.takeSlice(p.client.PollRecords(ctx, sliceRecords))
	for left := p.client.BufferedFetchRecords(); left > 0; left = min(left-sliceRecords, p.client.BufferedFetchRecords()) {
		p.takeSlice(p.client.PollRecords(nil, int(min(left, sliceRecords)))) //nolint:staticcheck // with no context it does not wait
	}
}

func (p *poller) takeSlice(fetches kgo.Fetches) {
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		if len(fetched.Records) > 0 && p.routes.of(fetched.Topic).delays() {
			detach(fetched)
		}
	})
	p.takeFetches(fetches)
}

// detach replaces the records by copies, so that the few that were taken from a
// response do not keep all of it in memory.
func detach(p kgo.FetchTopicPartition) {
	for i, r := range p.Records {
		p.Records[i] = records.Clone(r)
	}
}

func (p *poller) takeFetches(fetches kgo.Fetches) {
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			if err := p.member.CheckID(topic.Topic, topic.TopicID); err != nil {
				p.life.fail(err)
				continue
			}
			for i := range topic.Partitions {
				p.takePartition(topic.Topic, &topic.Partitions[i])
			}
		}
	}
}

func (p *poller) takePartition(topic string, fetched *kgo.FetchPartition) {
	tp := engine.TopicPartition{Topic: topic, Partition: fetched.Partition}
	var topicID [16]byte
	var active bool
	p.core.update(func(e *engine.Engine, _ time.Duration) { topicID, active = e.TopicID(tp) })
	if active && len(fetched.Records) > 0 {
		route := p.routes.of(topic)
		entries, delivered := route.describe(topicID, fetched.Records)
		p.telemetry.Consumed(topic, delivered)
		f := engine.Fetch{TopicPartition: tp, Entries: entries, LogStart: fetched.LogStartOffset, End: fetched.HighWatermark}
		if p.member.ReadCommitted && fetched.LastStableOffset >= 0 {
			f.End = fetched.LastStableOffset
		}
		if route.delays() && delivered > 0 {
			p.takeDelayed(f)
		} else {
			p.core.update(func(e *engine.Engine, now time.Duration) { e.Fetched(now, f) })
		}
		p.problems.Served()
		p.problems.report(partitionSubject(tp), nil)
	}
	if fetched.Err != nil {
		p.pollError(tp, fetched.Err)
	}
}

// takeDelayed hands over records that have a time, and pauses their partition if the engine cuts its fetch.
func (p *poller) takeDelayed(f engine.Fetch) {
	soonest, cut := time.Duration(math.MaxInt64), false
	for i := range f.Entries {
		if r := &f.Entries[i].Record; !r.Control {
			soonest = min(soonest, r.Due)
		}
	}
	p.core.update(func(e *engine.Engine, now time.Duration) {
		e.Fetched(now, f)
		cut = e.Cut(now, f.TopicPartition, soonest)
	})
	if cut {
		p.client.PauseFetchPartitions(map[string][]int32{f.Topic: {f.Partition}})
	}
}

func (p *poller) pollError(tp engine.TopicPartition, err error) {
	subject := partitionSubject(tp)
	_, ofGroup := errors.AsType[*kgo.ErrGroupSession](err)
	_, dataLoss := errors.AsType[*kgo.ErrDataLoss](err)
	switch {
	case errors.Is(err, client.ErrPostponed):
		return
	case ofGroup:
		subject = subjectGroup
	case tp.Topic == "" && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)):
		return // the poll was interrupted
	case tp.Topic == "":
		subject = subjectBrokers
	case dataLoss:
		// The engine goes by the offsets that come next, not by this report.
		p.log.Warn("the log lost records that were already read", "topic", tp.Topic, "partition", tp.Partition, "error", err)
		return
	case tp.Partition < 0:
		subject = topicSubject(tp.Topic)
	}
	if errors.Is(err, kerr.UnknownTopicID) {
		p.core.wakeWatcher.wake() // the topic may have been created again
	}
	// After a crash a static member's id stays taken for one session.
	if lasted := p.problems.report(subject, err); errors.Is(err, kerr.UnreleasedInstanceID) && lasted > 2*p.session {
		p.life.fail(&fault.Error{Err: err, Fix: fault.FixInstanceID})
	}
}
