package engine_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// Under RetryFor each record of a failing lane is noted as it comes first. Those notes
// must go with their records, also while another key holds the commit back.
func TestARecordThatFinishesWithoutACallLeavesNoNote(t *testing.T) {
	for _, way := range []string{"skipped", "replaced"} {
		t.Run(way, func(t *testing.T) {
			s := newScript(t, func(c *Config) {
				c.Origin, c.RetryFor, c.DeadLetterTopic, c.LatestOnly = time.Unix(1<<30, 0), time.Hour, "", way == "replaced"
			})
			s.fetch(0, "ab")
			s.start(0, 0)
			s.fail(s.start(0, 1), engine.Failure{Wait: time.Minute})
			s.wait(10 * time.Second)
			s.fetch(0, strings.Repeat("b", 50))
			if way == "replaced" {
				s.succeed(s.start(0, 51))
			} else if _, err := s.Skip(s.now, partition(0), 1, true); err != nil {
				t.Fatal(err)
			}
			stored, err := commit.Decode(s.commit()[0].Metadata)
			if err != nil || len(stored.Finished) != 1 || stored.Finished[0] != (commit.Range{Start: 1, End: 52}) {
				t.Fatalf("the commit has %v finished, and the error %v; want offsets 1 to 51", stored.Finished, err)
			}
			if len(stored.Notes) > 0 {
				t.Errorf("the commit calls %d finished records failing", len(stored.Notes))
			}
		})
	}
}

func TestOfMoreNotesThanFitACommitHasThoseThatHaveFailedLongest(t *testing.T) {
	const records, early, limit = 900, 10, 300
	s := newScript(t, func(c *Config) {
		c.Origin, c.Ordering, c.MaxMetadataBytes = time.Unix(1<<30, 0), ordering.Unordered, limit
		c.Concurrency, c.DisableBreaker = records, true
	})
	s.fetch(0, strings.Repeat("-", records))
	var calls []*engine.Call
	for offset := range int64(records) {
		calls = append(calls, s.start(0, offset))
	}
	for i := range records { // the last few fail first
		if i == early {
			s.wait(2 * time.Second)
		}
		s.fail(calls[(records-early+i)%records], engine.Failure{Wait: time.Minute})
	}
	s.wait(10 * time.Second)
	metadata := s.commit()[0].Metadata
	stored, err := commit.Decode(metadata)
	if err != nil || len(metadata) < limit-15 {
		t.Fatalf("the commit has %d bytes, and the error %v; want it to be full", len(metadata), err)
	}
	for i, n := range stored.Notes {
		if want := int64(records-early+i) % records; n.Offset != want {
			t.Fatalf("note %d is for offset %d, want %d", i, n.Offset, want)
		}
	}
}

// Each later owner would inherit it, for as long as another key held the commit back.
func TestTheNoteOfARecordThatWasCompactedAwayGoes(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Origin = time.Unix(1<<30, 0) })
	notes := []commit.Note{{Offset: 0, Attempts: 3, Since: 1 << 29}, {Offset: 2, Attempts: 3, Since: 1 << 29}}
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), From: commit.Snapshot{Epoch: commit.NoEpoch, Notes: notes}})
	s.fetch(2, "ab")
	s.next[2]++
	s.fetch(2, "c")
	s.start(2, 0)
	s.succeed(s.start(2, 1))
	s.succeed(s.start(2, 3))
	if stored, err := commit.Decode(s.commit()[0].Metadata); err != nil || !slices.Equal(stored.Notes, notes[:1]) {
		t.Errorf("the commit has the notes %v and the error %v, want only the note of offset 0", stored.Notes, err)
	}
}

func TestAParkedLaneKeepsItsNoteUntilItsHeadIsReadAgain(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Origin = time.Unix(1<<30, 0) })
	from := commit.Snapshot{
		Finished: []commit.Range{{End: 100}}, Parked: commit.Parked{Lanes: []commit.ParkedLane{{Lane: 7, Count: 20}}},
		Notes: []commit.Note{{Attempts: 3, Since: 1 << 29}},
	}
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), From: from, Unsaved: true})
	if stored, err := commit.Decode(s.commit()[0].Metadata); err != nil || !slices.Equal(stored.Notes, from.Notes) {
		t.Errorf("the commit has the notes %v and the error %v", stored.Notes, err)
	}
}

func TestTheNoteOfAParkedRecordThatWasDeletedGoes(t *testing.T) {
	const end = 1000
	s := &stream{end: end, fails: isX, finished: map[string]int{}, script: newScript(t, func(c *Config) {
		c.Origin, c.RetryFor, c.DeadLetterTopic, c.MaxBufferedRecords = time.Unix(1<<30, 0), time.Hour, "", 100
	})}
	s.key = func(offset int64) string {
		if offset == 0 {
			return "x holds the commit back"
		}
		return []string{"a", "x"}[offset%2]
	}
	if stats := s.run(10 * time.Second); stats.ParkedLanes != 1 {
		t.Fatalf("%d lanes are parked, want 1", stats.ParkedLanes)
	}
	if _, err := s.Skip(s.now, partition(0), 1, true); err != nil { // the lane's standing passes to a record that is only in the log
		t.Fatal(err)
	}
	s.SetParkedStart(s.now, partition(0), end)
	s.wait(time.Second)
	if stored, err := commit.Decode(s.commit()[0].Metadata); err != nil || len(stored.Notes) != 1 || stored.Notes[0].Offset != 0 {
		t.Errorf("the commit has the notes %v and the error %v, want only the note of offset 0", stored.Notes, err)
	}
}

// The record is not yet the head when it fails, since the output of the one ahead is on its way.
func TestARetryAfterBehindOutputInABatchIsNoted(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Origin, c.BatchSize = time.Unix(1<<30, 0), 2 })
	s.fetch(0, "aa")
	each := map[int]*engine.Failure{1: {Free: true, Wait: time.Hour}}
	s.Return(s.now, s.start(0, 0, 1), engine.Result{Each: each, Output: []*kgo.Record{{}}, Owners: []int{0}})
	s.Acked(s.now, s.TakeSends()[0])
	s.start(0)
	s.revokeFirst()
	stored, err := commit.Decode(s.commit()[0].Metadata)
	if err != nil || len(stored.Notes) != 1 || stored.Notes[0].Offset != 1 || stored.Notes[0].Until < 1<<30+3600 {
		t.Errorf("the commit has the notes %v and the error %v, want the wait of offset 1", stored.Notes, err)
	}
}

// The record ahead is unfinished if its output was not written, or its transaction was aborted.
func TestAnInheritedRetryAfterKeepsARecordOutOfItsHeadsBatch(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Origin, c.BatchSize = time.Unix(1<<30, 0), 2 })
	notes := []commit.Note{{Offset: 1, Since: 1 << 30, Until: 1<<30 + 60}}
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), From: commit.Snapshot{Epoch: commit.NoEpoch, Notes: notes}})
	s.fetch(2, "aa")
	s.succeed(s.start(2, 0))
	s.start(2)
	s.wait(time.Minute)
	s.start(2, 1)
}

// toldToWaitBehind has offset 1 of a lane told to wait for an hour, while the output of offset 0 is on its way.
func (s *script) toldToWaitBehind(call *engine.Call) *engine.Send {
	each := map[int]*engine.Failure{1: {Free: true, Wait: time.Hour}}
	s.Return(s.now, call, engine.Result{Each: each, Output: []*kgo.Record{{}}, Owners: []int{0}})
	return s.TakeSends()[0]
}

func (s *script) expectStoredWait(p int32, offset int64) {
	s.t.Helper()
	s.Revoke(s.now, []engine.TopicPartition{partition(p)}, errRevoked)
	commits := s.commit()
	stored, err := commit.Decode(commits[slices.IndexFunc(commits, func(c engine.Commit) bool { return c.Partition == p })].Metadata)
	if !slices.ContainsFunc(stored.Notes, func(n commit.Note) bool { return n.Offset == offset && n.Until >= 1<<30+3600 }) {
		s.t.Errorf("the commit has the notes %v and the error %v, want the wait of offset %d", stored.Notes, err, offset)
	}
}

func TestNoSuccessorEndsARetryAfterBehindAHead(t *testing.T) {
	for _, headFirst := range []bool{true, false} {
		s := newScript(t, func(c *Config) { c.BatchSize, c.LatestOnly = 2, true })
		s.fetchInOneLane(0, "ab")
		send := s.toldToWaitBehind(s.start(0, 0, 1))
		if !headFirst {
			s.fetchInOneLane(0, "b")
		}
		s.Acked(s.now, send)
		if s.start(0); headFirst {
			s.fetchInOneLane(0, "b")
		}
		s.start(0)
		s.wait(time.Hour)
		s.commit()
		s.start(0, 2)
	}
}

func TestNoSuccessorInItsHeadsBatchEndsAnInheritedRetryAfter(t *testing.T) {
	s := newScript(t, func(c *Config) {
		c.Origin, c.BatchSize, c.LatestOnly, c.Ordering = time.Unix(1<<30, 0), 2, true, ordering.Partition
	})
	notes := []commit.Note{{Offset: 1, Since: 1 << 30, Until: 1<<30 + 60}}
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), From: commit.Snapshot{Epoch: commit.NoEpoch, Notes: notes}})
	s.fetch(2, "abb")
	s.succeed(s.start(2, 0))
	s.start(2)
	s.wait(time.Minute)
	s.start(2, 2)
}

func TestAHeadThatIsGivenUpLeavesTheRetryAfterBehindIt(t *testing.T) {
	s := newScript(t, func(c *Config) {
		c.Origin, c.RetryFor, c.MaxAttempts, c.DisableBreaker = time.Unix(1<<30, 0), time.Minute, 1, true
	})
	notes := []commit.Note{{Offset: 1, Since: 1 << 30, Until: 1<<30 + 3600}}
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), From: commit.Snapshot{Epoch: commit.NoEpoch, Notes: notes}})
	s.fetch(2, "aa")
	s.fail(s.start(2, 0), engine.Failure{})
	s.Acked(s.now, s.TakeSends()[0])
	s.start(2)
	s.expectStoredWait(2, 1)
}

// The completed set has the record, as it has one that compaction has taken.
func TestARetryAfterBehindAParkedHeadIsKept(t *testing.T) {
	for name, inherited := range map[string]bool{"inherited": true, "given": false} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, func(c *Config) { c.Origin, c.BatchSize = time.Unix(1<<30, 0), 2 })
			if inherited {
				s.inheritParkedLane(2, commit.Note{Offset: 1, Since: 1 << 30, Until: 1<<30 + 3600})
				s.readParkedLane(2)
				call := s.start(2, 0)
				s.commit()
				s.succeed(call)
			} else {
				s.inheritParkedLane(2)
				s.readParkedLane(2)
				send := s.toldToWaitBehind(s.start(2, 0, 1))
				s.commit()
				s.Acked(s.now, send)
			}
			s.start(2)
			s.expectStoredWait(2, 1)
		})
	}
}

// An abort puts the record back while the batch runs, and it waits for a worker to make its dead letter.
func TestABatchKeepsItsWaitBehindARecordWhoseOutputWasRefused(t *testing.T) {
	for _, free := range []bool{true, false} {
		s := newScript(t, func(c *Config) { c.BatchSize, c.Transactional = 2, true })
		s.fetch(0, "a")
		s.Return(s.now, s.start(0, 0), engine.Result{Output: []*kgo.Record{{}}})
		send := s.TakeSends()[0]
		s.Join(s.now, send)
		s.fetch(0, "aa")
		batch := s.start(0, 1, 2)
		s.Withdraw(s.now, send)
		s.Refused(s.now, s.TakeSends()[0], &engine.Failure{Permanent: true})
		s.fail(batch, engine.Failure{Free: free, Wait: time.Minute})
		s.start(0)
		s.Join(s.now, s.TakeSends()[0])
		s.start(0)
		s.wait(time.Minute)
		s.start(0, 1, 2)
	}
}

func TestARetryAfterBehindAHeadIsKeptWhileItsTenantIsParked(t *testing.T) {
	const keys, waiter = 100, 7000
	var ranAt time.Duration
	l := load{Config: Config{Concurrency: 256}, records: 20_000, keys: keys, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		switch id := idOf(call.Records[0]); {
		case id < keys:
			return engine.Result{}, 5 * time.Second // all behind the heads is sorted meanwhile
		case id == waiter:
			ranAt = l.now
		}
		return engine.Result{}, 20 * ms
	}}.withTenants(func(int) int { return 0 }).start(t)
	notes := []commit.Note{{Offset: waiter, Since: l.Origin.Unix(), Until: l.Origin.Unix() + 60}}
	l.Engine = newEngine(l.Config)
	l.Activate(0, engine.Assignment{TopicPartition: partition(0), From: commit.Snapshot{Epoch: commit.NoEpoch, Notes: notes}})
	if parked := l.runUntil(4 * time.Second).Stats(l.now).ParkedTenants; parked != 1 {
		t.Fatalf("%d tenants are parked", parked)
	}
	if l.runUntil(70 * time.Second); ranAt < time.Minute {
		t.Errorf("the record has run at %v, want it to wait for a minute", ranAt)
	}
}
