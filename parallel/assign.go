package parallel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/group"
	"github.com/sluice/sluice/internal/report/fault"
)

const (
	// assignPatience is how long the partitions of an assignment wait for each other's leaders.
	assignPatience = time.Second
	// Partitions that were left waiting are tried again after a time that doubles between these two.
	firstResumeRetry = 50 * time.Millisecond
	lastResumeRetry  = 500 * time.Millisecond
)

type offsetMap = map[string]map[int32]kgo.Offset

// assigner takes partitions on. It does so when their offsets are fetched, and
// not in kgo's OnPartitionsAssigned, because a new rebalance can cancel the fetch
// that follows that call. kgo never overlaps its calls.
//
// A partition runs once it is known where it goes on. If that cannot be found at
// once, as when it has no leader, it waits: kgo has it paused, the engine does not
// know it, and run keeps trying.
type assigner struct {
	*shared
	callbacks  *callbacks
	rules      func(topic string) group.Rules
	serverSide bool   // the user asked for KIP-848
	wake       signal // partitions are waiting

	// kgo may call before NewClient has returned, so adjust waits until ready is
	// closed, which connected does once it has set client and member.
	ready  chan struct{}
	client *kgo.Client
	member *group.Member

	response                      *kmsg.OffsetFetchResponse
	learnSession, noteUncheckable sync.Once
}

func (a *assigner) options() []kgo.Opt {
	return []kgo.Opt{kgo.OnPartitionsAssigned(a.onJoined), kgo.OnOffsetsFetched(a.onFetched), kgo.AdjustFetchOffsetsFn(a.adjust)}
}

func (a *assigner) connected(client *kgo.Client, member *group.Member) {
	a.client, a.member = client, member
	close(a.ready)
}

// onJoined ends the member's wait for its group, unless it has gained
// partitions. Then the wait goes on until it has taken them on.
func (a *assigner) onJoined(_ context.Context, _ *kgo.Client, added Partitions) {
	if len(flatten(added)) == 0 {
		a.joined()
		return
	}
	a.core.locked(func() { a.owned.markOut(time.Now()) })
}

func (a *assigner) joined() {
	a.problems.Set(subjectGroup, nil)
	a.problems.Set(subjectJoin, nil)
	a.core.locked(a.owned.markIn)
}

// onFetched keeps the group's commits for adjust, which kgo calls next.
func (a *assigner) onFetched(_ context.Context, _ *kgo.Client, resp *kmsg.OffsetFetchResponse) error {
	a.response = resp
	return nil
}

// adjust takes on the partitions of an assignment, and sets where kgo fetches them.
// The context ends when the next rebalance begins; its error then tells kgo to ask
// again for those that stay.
func (a *assigner) adjust(rebalancing context.Context, offsets offsetMap) (offsetMap, error) {
	<-a.ready
	ctx, cancel := context.WithCancel(rebalancing)
	defer cancel()
	defer context.AfterFunc(a.life.stopping, cancel)()

	if a.serverSide {
		a.learnSession.Do(func() { a.member.LearnSessionTimeout(a.life.stopping) })
	}
	// After the second round the poller has also carried out what the engine told it
	// to resume of an earlier assignment, so a pause that is set from here on holds.
	for range 2 {
		if a.core.outwaitPoll(ctx) != nil {
			return offsets, rebalancing.Err() // nil on a stop, after which nothing is polled
		}
	}
	arrivals, err := a.member.Arrivals(a.response, offsets)
	if err != nil {
		return offsets, err // kgo joins again, where it would otherwise drop partitions for good
	}
	resumed := a.resume(ctx, arrivals, offsets)
	if ctx.Err() != nil || a.failIfFatal(resumed) || !a.callbacks.takeTurn(a.life.stopping) {
		return offsets, rebalancing.Err()
	}
	defer a.callbacks.endTurn()

	var found, waiting []engine.TopicPartition
	for _, r := range resumed {
		if r.Err == nil {
			found = append(found, r.TopicPartition)
			from := r.FetchFrom()
			offsets[r.Topic][r.Partition] = kgo.NewOffset().At(from.Offset).WithEpoch(from.Epoch)
		} else {
			waiting = append(waiting, r.TopicPartition)
			offsets[r.Topic][r.Partition] = kgo.NewOffset().At(0) // any number does while it is paused
		}
	}
	a.client.PauseFetchPartitions(byTopic(waiting))
	a.client.ResumeFetchPartitions(byTopic(found)) // one may have waited during an earlier assignment
	a.takeOn(resumed)
	return offsets, nil
}

// resume makes the first attempt to find where the new partitions go on.
func (a *assigner) resume(ctx context.Context, arrivals []*group.Arrival, offsets offsetMap) (resumed []group.Resumed) {
	a.core.update(func(e *engine.Engine, _ time.Duration) {
		arrivals = slices.DeleteFunc(arrivals, func(arrival *group.Arrival) bool {
			position, active := e.ClientPosition(arrival.TopicPartition)
			if active {
				offsets[arrival.Topic][arrival.Partition] = kgo.NewOffset().At(position)
			}
			return active
		})
	})
	ctx, cancel := context.WithTimeout(ctx, assignPatience)
	defer cancel()
	var mu sync.Mutex
	a.member.Resume(ctx, arrivals, a.rules, func(some []group.Resumed) {
		mu.Lock()
		defer mu.Unlock()
		resumed = append(resumed, some...)
	})
	return resumed
}

// failIfFatal ends the run if one of the partitions can never go on.
func (a *assigner) failIfFatal(resumed []group.Resumed) bool {
	err := whyWaiting(resumed)
	if fault.Fatal(err) == nil || fault.Denied(err) {
		return false
	}
	a.problems.report(subjectAssignment, err)
	return true
}

// takeOn tells the user of the partitions, and then lets the engine work on those
// that can run. The caller has the turn.
func (a *assigner) takeOn(resumed []group.Resumed) {
	var tps []engine.TopicPartition
	a.core.locked(func() {
		for _, r := range resumed {
			if !a.owned.holds(r.TopicPartition) {
				tps = append(tps, r.TopicPartition)
			}
		}
	})
	a.joined()
	if len(resumed) == 0 || a.life.stopping.Err() != nil {
		return
	}
	if len(tps) > 0 {
		if err := a.callbacks.assigned(byTopic(tps)); err != nil {
			if a.life.stopping.Err() == nil || !errors.Is(err, a.life.stopping.Err()) {
				a.life.fail(fmt.Errorf("Config.OnAssigned: %w", err))
			}
			return
		}
	}
	a.logResumed(resumed)
	a.core.update(func(e *engine.Engine, now time.Duration) {
		for _, r := range resumed {
			if r.Err != nil {
				a.owned.addWaiting(r.Arrival)
				a.wake.wake()
				continue
			}
			a.owned.add(r.TopicPartition)
			if a.life.running() {
				e.Activate(now, r.Assignment)
			}
		}
	})
	a.log.Info("partitions assigned", "partitions", byTopic(tps))
}

// run is the assigner goroutine. It starts the partitions that were left waiting.
func (a *assigner) run(stopping context.Context) {
	a.member.NoteNewTopics(stopping)
	for {
		select {
		case <-stopping.Done():
			return
		case <-a.wake:
		}
		for wait := firstResumeRetry; a.retry(stopping) && clock.Sleep(stopping, wait); {
			wait = min(2*wait, lastResumeRetry)
		}
	}
}

// retry tries the waiting partitions once, and reports whether one still waits.
func (a *assigner) retry(stopping context.Context) bool {
	var arrivals []*group.Arrival
	a.core.locked(func() { arrivals = a.owned.waiting() })
	var mu sync.Mutex
	var all []group.Resumed
	a.member.Resume(stopping, arrivals, a.rules, func(some []group.Resumed) {
		a.member.CheckSeeks(stopping, some)
		a.startLate(slices.DeleteFunc(slices.Clone(some), func(r group.Resumed) bool { return r.Err != nil }))
		mu.Lock()
		defer mu.Unlock()
		all = append(all, some...)
	})
	err := whyWaiting(all)
	if stopping.Err() == nil {
		a.problems.report(subjectAssignment, err)
	}
	a.core.locked(func() { arrivals = a.owned.waiting() })
	return err != nil || len(arrivals) > 0
}

// startLate lets the engine work on partitions that have waited. While it has the
// turn, none of them can be given up and assigned again, so the seek cannot reach
// a later assignment.
func (a *assigner) startLate(found []group.Resumed) {
	if len(found) == 0 || !a.callbacks.takeTurn(a.life.stopping) {
		return
	}
	defer a.callbacks.endTurn()
	ended := func(r group.Resumed) bool { return !a.owned.waits(r.Arrival) || !a.life.running() }
	a.core.locked(func() { found = slices.DeleteFunc(found, ended) })
	seeks := map[string]map[int32]kgo.EpochOffset{}
	for _, r := range found {
		if seeks[r.Topic] == nil {
			seeks[r.Topic] = map[int32]kgo.EpochOffset{}
		}
		seeks[r.Topic][r.Partition] = r.FetchFrom()
	}
	a.client.SetOffsets(seeks)
	found = slices.DeleteFunc(found, a.member.SeekOutdated)
	a.logResumed(found)
	a.core.update(func(e *engine.Engine, now time.Duration) {
		found = slices.DeleteFunc(found, ended)
		for _, r := range found {
			a.owned.add(r.TopicPartition)
			r.Seeking = true
			e.Activate(now, r.Assignment)
		}
	})
	_ = a.core.outwaitPoll(a.life.stopping)
	a.core.update(func(e *engine.Engine, _ time.Duration) {
		for _, r := range found {
			e.Sought(r.TopicPartition)
		}
	})
}

// whyWaiting sums up the partitions that cannot go on, or returns nil if all can.
func whyWaiting(resumed []group.Resumed) error {
	var gravest error
	count := 0
	for _, r := range resumed {
		if r.Err != nil {
			count++
			gravest = fault.Graver(gravest, fmt.Errorf("finding where %s goes on: %w", r.TopicPartition, r.Err))
		}
	}
	if count > 1 && fault.Fatal(gravest) == nil {
		return fmt.Errorf("%d partitions wait, such as this one: %w", count, gravest)
	}
	return gravest
}

// logResumed says why partitions do not simply go on from their commits.
func (a *assigner) logResumed(resumed []group.Resumed) {
	for _, r := range resumed {
		if r.Err != nil {
			continue
		}
		where := []any{"topic", r.Topic, "partition", r.Partition, "offset", r.From.Next}
		switch {
		case r.Uncheckable:
			a.noteUncheckable.Do(func() {
				outcome := "they are discarded, and records that finished above the committed offset run again"
				if r.Distrusted == nil {
					outcome = "they are trusted, or output would double; keep unclean leader election off"
				}
				a.log.Warn("completed sets cannot be checked on this broker, so "+outcome, append(where, "error", group.ErrUncheckable)...)
			})
		case r.Distrusted != nil:
			a.log.Warn("stored progress is discarded, so finished records may run again", append(where, "error", r.Distrusted)...)
		case r.Copied:
			a.log.Info("the commit was copied with its topic from another cluster, and the partition goes on from it", where...)
		case r.Added:
			a.log.Info("the group has read this topic before or is older than it, so a partition with no commit is read from its start", where...)
		}
	}
}
