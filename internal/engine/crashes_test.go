package engine_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// service is a member that is started again whenever it dies, at sizes that the simulation
// does not reach. Record i is in partition i%partitions, and has the key i%keys.
type service struct {
	t                         *testing.T
	partitions, records, keys int
	concurrency, batch        int
	// takes is how long a record's call lasts, and kills says whether that ends in a death.
	takes func(id int) time.Duration
	kills func(id int) bool
	// lifetime, if set, is how long the host lets each process live.
	lifetime func() time.Duration
	noTopic  bool // for dead letters
	// batchWait is added to the usual, and each process stays paused for its warmUp.
	batchWait, warmUp time.Duration

	e       *engine.Engine
	now     time.Duration
	calls   []timedCall
	stored  map[int32]engine.Commit
	done    map[int]bool
	dead    []int
	deaths  int
	commits int
	// slowed is the time spent in rounds.
	slowed time.Duration
}

type timedCall struct {
	*engine.Call
	ends  time.Duration
	kills bool
}

const commitTakes = 5 * ms

var errCrashed = errors.New("it kills the process")

func newService(t *testing.T, change func(*service)) *service {
	s := &service{
		t: t, partitions: 4, records: 400, keys: 200, concurrency: 20, stored: map[int32]engine.Commit{}, done: map[int]bool{},
		takes: func(int) time.Duration { return time.Second }, kills: func(int) bool { return false },
	}
	change(s)
	return s
}

func among(ids ...int) func(int) bool { return func(id int) bool { return slices.Contains(ids, id) } }

func (s *service) idOf(r *kgo.Record) int { return int(r.Offset)*s.partitions + int(r.Partition) }

// boot starts a process, which fetches all that is left.
func (s *service) boot() {
	route := engine.RouteConfig{BatchSize: s.batch, BatchWait: 10*ms + s.batchWait, DeadLetterTopic: "dead"}
	if s.noTopic {
		route.DeadLetterTopic = ""
	}
	s.calls, s.e = nil, engine.New(engine.Config{
		Routes: []engine.RouteConfig{route}, RouteOf: func(string) int { return 0 }, Origin: time.Unix(1<<30, 0), Crashed: errCrashed,
		Concurrency: s.concurrency, MaxBufferedRecords: 1 << 20, MaxBufferedBytes: 1 << 30, MaxMetadataBytes: roomyMetadata,
		CommitInterval: time.Second, DrainTimeout: time.Second,
	})
	for p := range int32(s.partitions) {
		m, _ := commit.Decode(s.stored[p].Metadata) // there is none at first
		s.e.Activate(s.now, engine.Assignment{TopicPartition: partition(p), From: commit.Snapshot{Next: m.Next, Finished: m.Finished, Hunt: m.Hunt}})
		f := engine.Fetch{TopicPartition: partition(p), End: int64(s.records / s.partitions)}
		for offset := m.Next; offset < f.End; offset++ {
			r := &kgo.Record{Partition: p, Offset: offset}
			f.Entries = append(f.Entries, engine.Entry{Offset: offset, Lane: ordering.Lane(1 + s.idOf(r)%s.keys), Record: engine.Record{Kafka: r}})
		}
		s.e.Fetched(s.now, f)
		s.e.SetEnd(f.TopicPartition, f.End)
	}
	if s.warmUp > 0 {
		s.e.PauseAll(s.now, true)
		s.live(s.now + s.warmUp)
		s.e.PauseAll(s.now, false)
	}
}

func (s *service) commit() {
	plan, err := s.e.PlanCommit(s.now)
	if err != nil {
		s.t.Fatal(err)
	}
	for _, c := range plan.Commits {
		s.stored[c.Partition] = c
	}
	if len(plan.Commits) > 0 {
		s.now, s.commits = s.now+commitTakes, s.commits+1
		s.e.Committed(s.now, plan, time.Hour)
	}
}

func (s *service) startCalls() {
	for s.e.Signals(); s.e.Runnable(); s.e.Signals() {
		c := timedCall{Call: new(engine.Call)}
		if !s.e.Start(s.now, c.Call) {
			continue
		}
		for _, r := range c.Records {
			c.ends, c.kills = max(c.ends, s.now+s.takes(s.idOf(r))), c.kills || s.kills(s.idOf(r))
		}
		s.calls = append(s.calls, c)
	}
}

func (s *service) finish(r *kgo.Record) {
	id := s.idOf(r)
	if id >= s.keys && !s.done[id-s.keys] {
		s.t.Fatalf("record %d is finished before the one ahead of it in its key", id)
	}
	s.done[id] = true
}

// live runs the process until that time, or until all is finished. It reports false if it dies first.
func (s *service) live(until time.Duration) bool {
	for s.now < until && len(s.done) < s.records {
		s.e.Advance(s.now)
		s.startCalls()
		sends := s.e.TakeSends()
		for _, send := range sends {
			if send.Dead != nil {
				if !errors.Is(send.Dead.Failure.Err, errCrashed) {
					s.t.Fatalf("a dead letter has the error %v", send.Dead.Failure.Err)
				}
				s.finish(send.Dead.Source)
				s.dead = append(s.dead, s.idOf(send.Dead.Source))
			}
			s.e.Acked(s.now, send)
		}
		if len(sends) > 0 {
			continue
		}
		next := min(until, s.e.Advance(s.now), s.e.CommitAt())
		for _, c := range s.calls {
			next = min(next, c.ends)
		}
		if next = max(next, s.now); s.e.HeldByHunt(partition(0)) {
			s.slowed += next - s.now + commitTakes
		}
		s.now = next
		var running []timedCall
		for _, c := range s.calls {
			switch {
			case c.ends > s.now:
				running = append(running, c)
			case c.kills:
				return false
			default:
				for _, r := range c.Records {
					s.finish(r)
				}
				s.e.Return(s.now, c.Call, engine.Result{})
			}
		}
		s.calls = running
		if s.startCalls(); s.e.CommitAt() <= s.now {
			s.commit()
		}
	}
	return true
}

// run starts processes until all is finished, or so many have died, or one has lasted that long.
func (s *service) run(mostDeaths int, longest time.Duration) {
	for ; s.deaths < mostDeaths; s.deaths++ {
		s.boot()
		if s.lifetime == nil && s.live(s.now+longest) {
			return
		}
		if s.lifetime != nil && s.live(s.now+s.lifetime()) && len(s.done) == s.records {
			return
		}
	}
}

func (s *service) stop() {
	s.e.Revoke(s.now, s.e.Owned(), errRevoked)
	s.commit()
}

func (s *service) wantFound(killers ...int) {
	s.t.Helper()
	s.run(6*len(killers)+1, 100*time.Hour)
	slices.Sort(s.dead) // a death can repeat a dead letter
	if len(s.done) < s.records || !slices.Equal(slices.Compact(s.dead), killers) {
		s.t.Fatalf("after %d deaths, %d of %d records are finished and %v are put aside, want %v", s.deaths, len(s.done), s.records, s.dead, killers)
	}
}

func TestARecordThatKillsIsPutAsideAfterSixDeathsAtMost(t *testing.T) {
	for _, concurrency := range []int{1, 7, 300} {
		for _, batch := range []int{0, 5} {
			for _, killsAfter := range []time.Duration{0, time.Minute, 12 * time.Minute} {
				for _, killers := range [][]int{{0}, {399}, {150, 151, 350}} {
					t.Run(fmt.Sprint(concurrency, batch, killsAfter, killers), func(t *testing.T) {
						newService(t, func(s *service) {
							s.concurrency, s.batch, s.kills = concurrency, batch, among(killers...)
							s.takes = func(id int) time.Duration {
								if s.kills(id) {
									return killsAfter
								}
								return 300 * ms
							}
						}).wantFound(killers...)
					})
				}
			}
		}
	}
}

func TestManyRecordsThatKillAreAllFoundOnceAnotherSucceeds(t *testing.T) {
	killers := []int{8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19}
	newService(t, func(s *service) {
		s.partitions, s.concurrency, s.kills = 1, 7, among(killers...)
	}).wantFound(killers...)
}

func TestAHuntAmongQuickCallsReachesFarBeyondTheCommit(t *testing.T) {
	newService(t, func(s *service) {
		s.records, s.keys, s.concurrency, s.kills = 8000, 4, 4, among(3001)
		s.takes = func(int) time.Duration { return ms }
	}).wantFound(3001)
}

func TestAHuntAmong2000CallsSlowsItsMemberForUnderTenMinutes(t *testing.T) {
	for _, partitions := range []int{1, 100} {
		s := newService(t, func(s *service) {
			s.partitions, s.records, s.keys, s.concurrency, s.kills = partitions, 12_000, 12_000, 2000, among(3999)
		})
		s.wantFound(3999)
		if t.Logf("%d partitions: %d deaths, slowed for %v, done at %v", partitions, s.deaths, s.slowed, s.now); s.slowed > 10*time.Minute {
			t.Error("that is too long")
		}
	}
}

func TestAHostThatKeepsKillingConvictsNone(t *testing.T) {
	for seed := range uint64(9) {
		random, mean := rand.New(rand.NewPCG(seed, 0)), []time.Duration{2, 5, 30}[seed%3]*time.Second
		s := newService(t, func(s *service) {
			s.takes = func(id int) time.Duration {
				return []time.Duration{time.Second, 100 * ms, 3 * time.Second, 40 * time.Second}[id%23%4]
			}
			if s.lifetime = func() time.Duration { return mean }; seed > 2 {
				s.lifetime = func() time.Duration { return time.Duration(random.ExpFloat64() * float64(mean)) }
			}
		})
		s.run(60, 0)
		s.lifetime = nil // the host is mended
		if s.run(61, 100*time.Hour); len(s.dead) > 0 || len(s.done) < s.records {
			t.Errorf("seed %d: %v are convicted, and %d of %d are finished", seed, s.dead, len(s.done), s.records)
		}
	}
}

func TestABuildThatDiesOnEveryRecordConvictsThreeAtMost(t *testing.T) {
	for _, shape := range [][2]int{{1, 1}, {1, 200}, {4, 4}, {4, 200}} {
		s := newService(t, func(s *service) { s.partitions, s.keys, s.kills = shape[0], shape[1], func(int) bool { return true } })
		if s.run(100, time.Hour); s.deaths < 100 || len(s.dead) > 3 {
			t.Fatalf("%v: %d deaths have convicted %v", shape, s.deaths, s.dead)
		}
		s.kills = among() // it is rolled back
		if s.run(101, time.Hour); len(s.dead) > 3 || len(s.done) < s.records {
			t.Errorf("%v: after the rollback %v are convicted, and %d are finished", shape, s.dead, len(s.done))
		}
	}
}

func TestDeathsFarApartChangeNothing(t *testing.T) {
	lives := []time.Duration{50 * ms, 15 * time.Second, 15 * time.Second, time.Hour}
	s := newService(t, func(s *service) {
		s.concurrency, s.lifetime = 5, func() time.Duration { return lives[s.deaths] }
	})
	if s.run(4, 0); s.slowed > 4*commitTakes || len(s.done) < s.records {
		t.Errorf("the member was slowed for %v, and finished %d records", s.slowed, len(s.done))
	}
}

func TestCleanStopsAreNoDeaths(t *testing.T) {
	s := newService(t, func(s *service) { s.records = 0 })
	for range 3 {
		s.boot()
		s.commit()
		s.stop()
	}
	if m, err := commit.Decode(s.stored[0].Metadata); err != nil || m.Hunt.Owned || m.Hunt.Deaths > 0 || s.commits != 6 {
		t.Errorf("after %d commits the mark is %+v, and the error %v", s.commits, m.Hunt, err)
	}
}

func TestACallThatHangsDoesNotStopTheHunt(t *testing.T) {
	s := newService(t, func(s *service) {
		s.keys, s.kills = 400, among(9)
		s.takes = func(id int) time.Duration {
			return map[bool]time.Duration{true: 1000 * time.Hour, false: time.Second}[id == 2]
		}
	})
	if s.run(7, 2*time.Hour); !slices.Equal(s.dead, []int{9}) || len(s.done) != s.records-1 {
		t.Errorf("after %d deaths %v are convicted, and %d are finished", s.deaths, s.dead, len(s.done))
	}
}

func TestWithoutADeadLetterTopicAConvictedRecordHoldsItsLaneUntilItIsRetried(t *testing.T) {
	s := newService(t, func(s *service) { s.noTopic, s.kills = true, among(9) })
	for range 3 { // and through deploys
		if s.run(7, 5*time.Minute); s.deaths > 6 || len(s.done) != s.records-2 {
			t.Fatalf("after %d deaths, %d are finished", s.deaths, len(s.done))
		}
		s.stop()
	}
	retry := func() (survived bool) {
		s.boot()
		s.live(s.now + time.Second)
		if err := s.e.RetryNow(s.now, partition(1), 2); err != nil {
			t.Fatal(err)
		}
		return s.live(s.now + 5*time.Second)
	}
	if retry() {
		t.Fatal("the retry has not run the record")
	}
	if s.boot(); !s.live(s.now + time.Hour) {
		t.Fatal("one more death has not convicted it again")
	}
	if s.kills = among(); !retry() || len(s.done) < s.records {
		t.Errorf("after the fix, %d are finished", len(s.done))
	}
}
