package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/group"
)

const (
	watchInterval = time.Second
	// watchRest is the least time between rounds. A round can make the client fetch a
	// deleted topic again at once, and that fetch's error asks for the next round.
	watchRest = 250 * time.Millisecond
	// topicsInterval is how often topics are looked up while all is well.
	topicsInterval = 10 * time.Second
	// troubleInterval is how often they are looked up in trouble that has lasted.
	// Every member of a group tends to meet the same trouble.
	troubleInterval = 5 * time.Second
	// joinPatience is how long a join may take before it is a problem.
	joinPatience = 5 * time.Second
)

// watcher asks the brokers what polls do not tell: whether they answer, whether
// the topics exist and are still the same, and where the logs end. It also
// notices what kgo retries in silence.
type watcher struct {
	*shared
	client           *kgo.Client
	member           *group.Member
	topics           []string // Config.Topics
	patterns         bool     // topics are regular expressions
	deadLetterTopics []string
}

// run is the watcher goroutine.
func (w *watcher) run(ctx context.Context) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var checked, troubleSince time.Time
	for {
		var owned, stale []string
		w.core.update(func(e *engine.Engine, _ time.Duration) { owned, stale = e.Topics() })
		well, interval := troubleSince.IsZero(), topicsInterval
		if !well {
			interval = min(time.Since(troubleSince)/4, troubleInterval)
		}
		all := time.Since(checked) >= interval
		if all {
			if !well {
				w.client.ForceMetadataRefresh() // or kgo would find a new topic only after MetadataMaxAge
			}
			checked, stale = time.Now(), owned
			well = w.checkTopics(ctx, owned)
		}
		if failing := w.checkEnds(ctx, stale, all); well && !failing {
			troubleSince = time.Time{}
		} else if troubleSince.IsZero() {
			troubleSince = time.Now()
		}
		w.checkJoin(ctx)
		clock.Sleep(ctx, watchRest)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-w.core.wakeWatcher:
			checked = time.Time{}
		}
	}
}

// checkTopics reports whether the brokers answer and every topic is there.
func (w *watcher) checkTopics(ctx context.Context, owned []string) (well bool) {
	consumed := w.topics
	if w.patterns {
		consumed = owned
	}
	names := slices.Clone(consumed)
	for _, name := range w.deadLetterTopics {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	topics, err := w.member.Topics(ctx, names)
	if ctx.Err() != nil {
		return false
	}
	w.problems.report(subjectBrokers, err)
	if well = err == nil; well {
		w.countPartitions(ctx, consumed, topics)
	}
	for name, topic := range topics {
		switch {
		case errors.Is(topic.Err, kerr.UnknownTopicOrPartition):
			topic.Err = fmt.Errorf("it does not exist; create it, or correct its name: %w", topic.Err)
		case topic.Err == nil && slices.Contains(consumed, name):
			topic.Err = w.member.CheckID(name, topic.ID)
		}
		w.problems.report(topicSubject(name), topic.Err)
		well = well && topic.Err == nil
	}
	if w.patterns && err == nil {
		well = w.checkPatterns(ctx) && well
	}
	return well
}

// checkPatterns reports whether the client has found a topic that matches.
func (w *watcher) checkPatterns(ctx context.Context) (found bool) {
	var held []string
	w.core.locked(func() { held = w.owned.topics() })
	known := slices.Concat(held, w.client.GetConsumeTopics())
	w.member.ForgetTopicsExcept(known)
	var err error
	if len(known) == 0 {
		// The client may only not have looked yet.
		if matching, unanswered := w.member.MatchingTopics(ctx); unanswered == nil && len(matching) == 0 {
			err = errors.New("no topic matches Config.Topics")
		}
	}
	w.problems.Set(subjectPatterns, err)
	return len(known) > 0
}

// checkEnds looks up where the logs of topics end, and reports whether one of
// their partitions cannot be fetched. all marks a round over every owned topic,
// which also looks up the start of each log that has unread records. topics is sorted.
func (w *watcher) checkEnds(stopping context.Context, topics []string, all bool) (failing bool) {
	var tps []engine.TopicPartition
	w.core.update(func(e *engine.Engine, _ time.Duration) { tps = e.Owned() })
	tps = slices.DeleteFunc(tps, func(tp engine.TopicPartition) bool {
		_, listed := slices.BinarySearch(topics, tp.Topic)
		return !listed
	})
	ends := w.member.Ends(stopping, tps)
	var starts group.Answers
	if all {
		starts = w.startsOfUnread(stopping, ends)
	}
	count := 0
	var first error
	w.core.update(func(e *engine.Engine, now time.Duration) {
		for _, tp := range tps {
			end := ends[tp]
			if start, ok := starts[tp]; ok && start.Err == nil && start.Offset == end.Offset {
				e.SetStart(now, tp, start.Offset, end.Epoch)
			}
			if end.Err == nil && e.SetEnd(tp, end.Offset) {
				end.Err = errUnfetched
			}
			if end.Err != nil && e.Owns(tp) {
				count++
				first = cmp.Or(first, fmt.Errorf("%s: %w", tp, end.Err))
			}
		}
	})
	switch {
	case stopping.Err() != nil:
	case count > 0:
		w.problems.Set(subjectFetch, fmt.Errorf("%d partitions cannot be read, such as %w", count, first))
	case all:
		w.problems.Set(subjectFetch, nil)
	}
	return count > 0
}

// startsOfUnread looks up where those logs start that end past what has been read.
func (w *watcher) startsOfUnread(stopping context.Context, ends group.Answers) group.Answers {
	var unread []engine.TopicPartition
	w.core.update(func(e *engine.Engine, _ time.Duration) {
		for tp, end := range ends {
			if position, active := e.Position(tp); active && end.Err == nil && end.Offset > position {
				unread = append(unread, tp)
			}
		}
	})
	if len(unread) == 0 {
		return nil
	}
	starts := w.member.Starts(stopping, unread)
	// A poll in hand may still have records from before the start.
	if w.core.outwaitPoll(stopping) != nil {
		return nil
	}
	return starts
}

var errUnfetched = errors.New("it has records, but no fetch brings them; check its leader")

// checkJoin reports a member that waits long for its partitions.
func (w *watcher) checkJoin(ctx context.Context) {
	var out time.Duration
	w.core.locked(func() { out = w.owned.outFor(time.Now()) })
	if out < joinPatience {
		w.problems.Set(subjectJoin, nil)
		return
	}
	err := cmp.Or(w.member.FindCoordinator(ctx),
		errors.New("it may wait for a topic, for another member's drain, or for an open transaction's offsets"))
	if ctx.Err() == nil {
		w.problems.Set(subjectJoin, fmt.Errorf("the member does not have its partitions yet: %w", err))
	}
}
