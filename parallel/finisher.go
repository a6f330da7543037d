package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/group"
	"github.com/sluice/sluice/internal/kafka/reread"
	"github.com/sluice/sluice/internal/report/fault"
)

const (
	// The finisher looks at the member's own commits every lookInterval. It asks brokers
	// at intervals that double from there up to askInterval.
	lookInterval = 100 * time.Millisecond
	askInterval  = time.Second
	// standstill is how long a commit stays short of its goal before the log is asked why.
	standstill = 2 * time.Second
)

var (
	errOpenTransaction = errors.New("a producer's transaction is open there, and the job waits until it ends or times out")
	errNotReset        = errors.New("the job waits for the records that follow its reset")
)

// finisher stops a run with StopAtEnd, once the group has committed every partition
// up to where it ended at the beginning. It goes by the group's commits, so a member
// stays while another still works, and takes over if that one dies.
//
// Members do not stop reading at their goals. Two that began together may each see
// the later end of the other's partition, and would wait for each other for ever.
type finisher struct {
	*shared
	member *group.Member
	reader *reread.Reader

	listed  bool
	unknown []string // topics whose goals are not all known yet
	topics  map[string]group.Topic
	left    map[engine.TopicPartition]*approach
}

// approach is how near one partition's commit is to its goal.
type approach struct {
	goal      int64 // -1 while unknown
	committed int64 // -1 while unknown
	since     time.Time
	// readable says that a record is known to lie between the two.
	readable bool
	// found says that the commit was there when the finisher first looked, and has not
	// been compared with the log, which may have been cut below it.
	found bool
}

func (a *approach) note(committed int64) {
	if committed != a.committed {
		a.found = a.committed < 0
		a.committed, a.since, a.readable = committed, time.Now(), false
	}
}

func (a *approach) reached() bool { return a.goal >= 0 && a.committed >= a.goal && !a.inDoubt() }

func (a *approach) inDoubt() bool { return a.found && a.goal >= 0 && a.committed > a.goal }

func (a *approach) standsStill() bool {
	return a.committed >= 0 && a.committed < a.goal && !a.readable && time.Since(a.since) >= standstill
}

// run is the finisher goroutine.
func (f *finisher) run(stopping context.Context) {
	f.topics, f.left = map[string]group.Topic{}, map[engine.TopicPartition]*approach{}
	var askAt time.Time
	for wait := lookInterval; ; {
		others, idle, busy := f.lookAtOwn()
		if !time.Now().Before(askAt) {
			err := f.findGoals(stopping)
			if !busy {
				err = fault.Graver(err, f.lookAtOthers(stopping, others))
				idle = append(idle, others...)
			}
			err = fault.Graver(err, f.settleDoubts(stopping))
			if err = fault.Graver(err, f.passUnreadable(stopping, idle)); stopping.Err() == nil {
				f.problems.report(subjectEnd, err)
			}
			askAt, wait = time.Now().Add(wait), min(2*wait, askInterval)
		}
		maps.DeleteFunc(f.left, func(_ engine.TopicPartition, a *approach) bool { return a.reached() })
		if f.listed && len(f.unknown)+len(f.left) == 0 {
			f.log.Info("all that was in the log when the run began is committed, so it stops")
			f.life.finish()
		}
		if !clock.Sleep(stopping, lookInterval) {
			return
		}
	}
}

// findGoals looks up whatever is not known yet of the topics and their ends.
func (f *finisher) findGoals(ctx context.Context) (err error) {
	if !f.listed {
		if f.unknown = slices.Clone(f.member.Consumed); f.member.Patterns {
			if f.unknown, err = f.member.MatchingTopics(ctx); err != nil {
				return fmt.Errorf("listing the topics: %w", err)
			}
		}
		// Like a missing topic, a pattern that matches nothing is a mistake to wait out.
		f.listed = len(f.unknown) > 0
	}
	if len(f.unknown) == 0 {
		return nil
	}
	topics, err := f.member.Topics(ctx, f.unknown)
	if err != nil {
		return nil // the watcher reports that, as it does a missing topic
	}
	for name, topic := range topics {
		if _, seen := f.topics[name]; seen || topic.Err != nil || len(topic.Leaders) == 0 {
			continue
		}
		f.topics[name] = topic
		for partition := range topic.Leaders {
			f.left[engine.TopicPartition{Topic: name, Partition: partition}] = &approach{goal: -1, committed: -1}
		}
	}
	tps := slices.DeleteFunc(slices.Collect(maps.Keys(f.left)), func(tp engine.TopicPartition) bool { return f.left[tp].goal >= 0 })
	unanswered := map[string]bool{}
	for tp, end := range f.member.Watermarks(ctx, tps, topics) {
		if end.Err != nil {
			err, unanswered[tp.Topic] = fault.Graver(err, fmt.Errorf("finding where %s ends: %w", tp, end.Err)), true
			continue
		}
		f.core.update(func(e *engine.Engine, _ time.Duration) { f.left[tp].goal = e.SetGoal(tp, end.Offset) })
	}
	f.unknown = slices.DeleteFunc(f.unknown, func(name string) bool {
		_, seen := f.topics[name]
		return seen && !unanswered[name]
	})
	return err
}

// lookAtOwn notes the commits of the member's partitions. It returns the others, its
// own that have nothing to work on, and whether one of its own has.
func (f *finisher) lookAtOwn() (others, idle []engine.TopicPartition, busy bool) {
	f.core.update(func(e *engine.Engine, now time.Duration) {
		for tp, a := range f.left {
			committed, nothingRead, own := e.Approach(now, tp, a.goal)
			if !own {
				others = append(others, tp)
				continue
			}
			if a.note(committed); nothingRead {
				idle = append(idle, tp)
			} else if !a.reached() {
				busy = true
			}
		}
	})
	return others, idle, busy
}

func (f *finisher) lookAtOthers(ctx context.Context, tps []engine.TopicPartition) (err error) {
	if len(tps) == 0 {
		return nil
	}
	for tp, commit := range f.member.Committed(ctx, tps, f.topics) {
		switch {
		case commit.Err == nil:
			f.left[tp].note(commit.Offset)
		case !errors.Is(commit.Err, kerr.CoordinatorNotAvailable): // as in a new cluster; the watcher reports it
			err = fault.Graver(err, commit.Err)
		}
	}
	return err
}

// settleDoubts believes the commits beyond their goals that lie within their logs. One
// past the end is about to be reset. It goes back once the records from there on have
// come, and stays where it is if there are none.
func (f *finisher) settleDoubts(ctx context.Context) (err error) {
	tps := slices.DeleteFunc(slices.Collect(maps.Keys(f.left)), func(tp engine.TopicPartition) bool { return !f.left[tp].inDoubt() })
	if len(tps) == 0 {
		return nil
	}
	var pastEnd []engine.TopicPartition
	for tp, end := range f.member.Watermarks(ctx, tps, nil) {
		switch a := f.left[tp]; {
		case end.Err != nil:
			err = fault.Graver(err, fmt.Errorf("finding where %s ends: %w", tp, end.Err))
		case a.committed <= end.Offset:
			a.found = false
		default:
			pastEnd = append(pastEnd, tp)
		}
	}
	if len(pastEnd) == 0 {
		return err
	}
	for tp, reset := range f.member.Resets(ctx, pastEnd, f.topics) {
		if a := f.left[tp]; reset.Err == nil && reset.Offset >= a.goal {
			a.found = false
		} else {
			err = fault.Graver(err, fmt.Errorf("the commit of %s lies past the end of its log: %w", tp, cmp.Or(reset.Err, errNotReset)))
		}
	}
	return err
}

// passUnreadable lowers the goals that no poll will ever reach: a log can end in
// aborted records, or in offsets that compaction or truncation has emptied.
func (f *finisher) passUnreadable(ctx context.Context, tps []engine.TopicPartition) (err error) {
	for _, tp := range tps {
		if a := f.left[tp]; a.standsStill() {
			if failure := f.readOn(ctx, tp, a); failure != nil {
				err = fault.Graver(err, fmt.Errorf("reading the end of %s: %w", tp, failure))
			}
		}
	}
	return err
}

// readOn looks for a record between a partition's commit and its goal.
func (f *finisher) readOn(ctx context.Context, tp engine.TopicPartition, a *approach) error {
	for from := a.committed; from < a.goal; {
		records, result, err := f.reader.Read(ctx, engine.Read{TopicPartition: tp, TopicID: f.topics[tp.Topic].ID, From: from, MaxBytes: 1})
		next := max(result.Next, result.LogStart)
		switch {
		case err != nil:
			return err
		case len(records) > 0 && records[0].Offset < a.goal:
			a.readable = true
			return nil
		case next > from:
			from = next
		default:
			end := f.member.Watermarks(ctx, []engine.TopicPartition{tp}, nil)[tp]
			if end.Err != nil || end.Offset > from {
				return cmp.Or(end.Err, errOpenTransaction)
			}
			a.goal = from
		}
	}
	a.goal = a.committed
	return nil
}
