package engine_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// mark is what the stored commit of partition 0 says of deaths.
func (s *service) mark() commit.Hunt {
	s.t.Helper()
	m, err := commit.Decode(s.stored[0].Metadata)
	if err != nil {
		s.t.Fatal(err)
	}
	return m.Hunt
}

// idle runs the process for so long, also if it has nothing to do.
func (s *service) idle(d time.Duration) {
	s.records++
	s.live(s.now + d)
	s.records--
}

func TestAStopWhileACommitIsOnItsWayIsNoDeath(t *testing.T) {
	s := newService(t, func(s *service) { s.partitions, s.records = 1, 0 })
	s.boot()
	plan, err := s.e.PlanCommit(s.now)
	if err != nil {
		t.Fatal(err)
	}
	s.e.Revoke(s.now, s.e.Owned(), errRevoked)
	s.stored[0] = plan.Commits[0]
	s.e.Committed(s.now, plan, time.Hour)
	if s.commit(); s.mark().Owned || len(s.e.Owned()) > 0 {
		t.Errorf("the mark is %+v, and the member owns %v", s.mark(), s.e.Owned())
	}
}

func TestACallThatHangsHoldsUpOnlyOneRound(t *testing.T) {
	s := newService(t, func(s *service) {
		s.keys, s.lifetime = 400, func() time.Duration { return 100 * ms }
		s.takes = func(id int) time.Duration {
			return map[bool]time.Duration{true: 1000 * time.Hour, false: time.Second}[id == 0]
		}
	})
	s.run(2, 0)
	s.boot()
	if s.live(s.now + 10*time.Minute); len(s.done) != s.records-1 {
		t.Errorf("after ten minutes, %d of %d records are finished", len(s.done), s.records)
	}
}

func TestAJobThatGetsThroughItsSuspectsLeavesNoHuntToTheNext(t *testing.T) {
	s := newService(t, func(s *service) {
		s.records, s.takes, s.lifetime = 40, func(int) time.Duration { return 100 * ms }, func() time.Duration { return 50 * ms }
	})
	s.run(2, 0)
	s.boot()
	s.live(s.now + time.Hour)
	s.commit()
	if s.stop(); s.mark().Deaths > 0 {
		t.Errorf("all is finished, and the mark is %+v", s.mark())
	}
}

func TestABuildThatDiesOnEveryRecordOfAQuietTopicConvictsThreeAtMost(t *testing.T) {
	s := newService(t, func(s *service) { s.partitions, s.records, s.kills = 1, 0, func(int) bool { return true } })
	for range 5 {
		s.records++
		if s.run(s.deaths+7, time.Hour); len(s.done) == s.records {
			s.idle(time.Hour)
		}
	}
	if len(s.dead) > 3 {
		t.Fatalf("%v are convicted", s.dead)
	}
	s.kills = among() // it is rolled back
	s.run(s.deaths+1, time.Hour)
	if s.idle(time.Minute); len(s.done) < s.records || s.mark().InARow > 0 || s.mark().Deaths > 0 {
		t.Errorf("after the rollback %d are finished, and the mark is %+v", len(s.done), s.mark())
	}
}

func TestARecordThatKillsIsFoundThoughTheFirstCallComesLate(t *testing.T) {
	for name, change := range map[string]func(*service){
		"a batch fills": func(s *service) { s.batch, s.batchWait = 100, 30*time.Second },
		"a pause":       func(s *service) { s.warmUp = 30 * time.Second },
	} {
		t.Run(name, func(t *testing.T) {
			newService(t, func(s *service) {
				s.records, s.kills = 20, among(9)
				change(s)
			}).wantFound(9)
		})
	}
}

// newHuntingScript returns an engine that has partition 0, whose last two owners died, and partition 1.
func newHuntingScript(t *testing.T, change func(*engine.Config)) *script {
	cfg := engine.Config{
		Routes: []engine.RouteConfig{{DisableBreaker: true, DeadLetterTopic: "dead"}}, RouteOf: func(string) int { return 0 }, Origin: time.Unix(1<<30, 0),
		Crashed: errCrashed, Concurrency: 100, MaxBufferedRecords: 1 << 20, MaxBufferedBytes: 1 << 30, MaxMetadataBytes: roomyMetadata,
		CommitInterval: time.Second, DrainTimeout: time.Second,
	}
	change(&cfg)
	s := &script{t: t, next: map[int32]int64{}, Engine: engine.New(cfg)}
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(0), From: commit.Snapshot{Epoch: commit.NoEpoch, Hunt: commit.Hunt{Owned: true, Deaths: 1}}})
	s.activate(1)
	s.commit()
	return s
}

// work makes calls and commits for as long as there are any. The records of partition 0 with the key x fail.
func (s *script) work() (commits int) {
	for call := new(engine.Call); ; {
		switch s.Signals(); {
		case s.Runnable():
			if !s.Start(s.now, call) {
				continue
			}
			if r := call.Records[0]; r.Partition == 0 && r.Key[0] == 'x' {
				s.fail(call, engine.Failure{Wait: time.Second})
			} else {
				s.succeed(call)
			}
		case s.CommitAt() <= s.now:
			s.commit()
			commits++
		default:
			return commits
		}
	}
}

func TestASuspectWithoutRoomInTheCompletedSetCallsNoRound(t *testing.T) {
	s := newHuntingScript(t, func(c *engine.Config) {
		c.MaxMetadataBytes, c.Concurrency, c.Routes[0].Ordering = 512, 10_000, ordering.Unordered
	})
	s.cfg.Ordering = ordering.Unordered
	keys := make([]byte, 4000)
	for i := range keys {
		keys[i] = "ax"[i%2]
	}
	s.fetch(0, string(keys))
	s.SetEnd(partition(0), 4000)
	s.SetEnd(partition(1), 0)
	for range 30 {
		s.wait(time.Second)
		s.work()
	}
	p := s.Stats(s.now).Partitions[0]
	if p.Pause != engine.PausedByMetadata {
		t.Fatalf("the completed set is not full: the pause is %q", p.Pause)
	}
	if s.wait(time.Second); s.work() > 1 || p.Hunt.Searching {
		t.Errorf("rounds go on, although no suspect can run: %+v", p.Hunt)
	}
}

// The member has had no call for longer than a round waits for one. Then it gets a healthy
// partition, whose batch begins to fill, and one whose owners have died.
func TestABatchThatWasFillingBeforeARoundTakesNoSuspect(t *testing.T) {
	s := &script{t: t, next: map[int32]int64{}, now: time.Hour, Engine: engine.New(engine.Config{
		Routes: []engine.RouteConfig{{BatchSize: 3, BatchWait: time.Second}}, RouteOf: func(string) int { return 0 }, Origin: time.Unix(1<<30, 0), Crashed: errCrashed,
		Concurrency: 4, MaxBufferedRecords: 100, MaxBufferedBytes: 1 << 20, MaxMetadataBytes: roomyMetadata, CommitInterval: time.Second,
	})}
	s.activate(0)
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(1), From: commit.Snapshot{Hunt: commit.Hunt{Owned: true, Deaths: commit.MaxDeaths}}})
	s.commit()
	s.fetch(0, "a")
	s.fetch(1, "b")
	suspects := 0
	for range 50 {
		for call := new(engine.Call); s.Start(s.now, call); s.succeed(call) {
			if call.Suspect && len(call.Records) > 1 {
				t.Fatal("a suspect has company")
			} else if call.Suspect {
				suspects++
			}
		}
		s.wait(100 * ms)
		s.commit()
	}
	if finished := s.Stats(s.now).Finished; finished != 2 || suspects != 1 {
		t.Errorf("%d records are finished, %d of them as suspects", finished, suspects)
	}
}

// huntFrom returns a script whose partition 2 has inherited that mark, and has those keys.
func huntFrom(t *testing.T, mark commit.Hunt, keys string) *script {
	s := newHuntingScript(t, func(*engine.Config) {})
	s.Activate(0, engine.Assignment{TopicPartition: partition(2), From: commit.Snapshot{Hunt: mark}})
	s.commit()
	s.fetch(2, keys)
	return s
}

// nextSuspect goes through a round's commit, and returns the first call that starts.
func (s *script) nextSuspect() *engine.Call {
	call := new(engine.Call)
	for range 5 {
		if s.Start(s.now, call) {
			return call
		}
		s.wait(10 * ms)
		s.commit()
	}
	return nil
}

func TestNoGroupOfSuspectsReachesIntoTheOneThatWasFatal(t *testing.T) {
	for first := range int64(12) {
		s := huntFrom(t, commit.Hunt{Owned: true, Deaths: commit.MaxDeaths, Running: commit.Range{Start: first, End: 14}}, "abcdefghijklmn")
		for range 14 {
			call := s.nextSuspect()
			if offset := call.Records[0].Offset; offset >= first && !call.Suspect {
				t.Errorf("the fatal group began at %d, and the record at %d does not run alone", first, offset)
			}
			s.succeed(call)
		}
	}
}

func TestARecordThatTakesASuspectsOffsetDoesNotStartBesideItsCall(t *testing.T) {
	s := huntFrom(t, commit.Hunt{Owned: true, Deaths: commit.MaxDeaths}, "a")
	old := s.nextSuspect()
	s.next[2] = 0
	if s.fetch(2, "b"); s.nextSuspect() != nil {
		t.Fatal("it has started")
	}
	if s.succeed(old); s.nextSuspect() == nil {
		t.Error("it does not start once that call has returned")
	}
}

// A bad host has had so many records accused that none can be convicted until one succeeds.
func TestLastTrialsTakeTurnsWhileNoneCanConvict(t *testing.T) {
	accused := []commit.Accused{{Offset: 0, Strikes: commit.Convicted - 1}, {Offset: 1, Strikes: commit.Convicted - 1}}
	s := huntFrom(t, commit.Hunt{Owned: true, InARow: 5, Running: commit.Range{End: 1}, Alone: true, Accused: accused}, "ab")
	var call *engine.Call
	for ; call == nil && s.now < time.Minute; call = s.nextSuspect() {
		s.wait(time.Second)
	}
	if call == nil || call.Records[0].Offset != 1 {
		t.Error("the record that has just killed the process goes first again")
	}
}

// Each partition has one accused record, and only one of them is sound.
func TestLastTrialsTakeTurnsAmongPartitions(t *testing.T) {
	const partitions = 4
	for sound := range partitions {
		s := newService(t, func(s *service) {
			s.partitions, s.records, s.kills = partitions, partitions, func(id int) bool { return id != sound }
		})
		for p := range int32(partitions) {
			mark := commit.Hunt{Owned: true, InARow: 5, Lived: int64(20 * p), Accused: []commit.Accused{{Strikes: commit.Convicted - 1}}}
			metadata, _ := (&commit.Metadata{Hunt: mark}).Encode(roomyMetadata)
			s.stored[p] = engine.Commit{Metadata: metadata}
		}
		if s.run(partitions, time.Hour); !s.done[sound] {
			t.Errorf("the sound record of partition %d has had no trial in %d lives", sound, s.deaths)
		}
	}
}
