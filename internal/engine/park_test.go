package engine_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
)

// stream feeds one partition of an engine from an endless log, and works on it in
// steps of fake time, with calls that take one step.
type stream struct {
	*script
	key   func(offset int64) string
	fails func(key string) bool
	end   int64

	paused   bool
	running  []*engine.Call
	finished map[string]int
	reread   int64 // records
}

const streamStep = 10 * ms

func newStream(t *testing.T, end int64, key func(int64) string, fails func(string) bool) *stream {
	s := newScript(t, func(cfg *Config) { cfg.MaxBufferedRecords, cfg.MaxBufferedBytes = 2000, 64<<20 })
	s.Revoke(s.now, []engine.TopicPartition{partition(1)}, errRevoked)
	s.commit()
	return &stream{script: s, key: key, fails: fails, end: end, finished: map[string]int{}}
}

func (s *stream) entries(from int64) (entries []engine.Entry) {
	for offset := from; offset < min(from+500, s.end); offset++ {
		r := &kgo.Record{Offset: offset, Key: []byte(s.key(offset))}
		entries = append(entries, engine.Entry{Offset: offset, Lane: s.cfg.Ordering.Lane([16]byte{}, r.Key, offset), Record: engine.Record{Kafka: r}})
	}
	return entries
}

func (s *stream) run(d time.Duration) engine.Stats {
	for until := s.now + d; s.now < until; s.wait(streamStep) {
		for _, call := range s.running {
			if key := string(call.Records[0].Key); s.fails != nil && s.fails(key) {
				s.fail(call, engine.Failure{Wait: 500 * ms})
			} else {
				s.finished[key]++
				s.succeed(call)
			}
		}
		s.running = nil
		for busy := true; busy; {
			flow := s.Flow(s.now)
			s.paused = s.paused && len(flow.Resume) == 0 || len(flow.Pause) > 0
			if busy = flow.Poll && !s.paused && s.next[0] < s.end; busy {
				entries := s.entries(s.next[0])
				s.next[0] += int64(len(entries))
				s.Fetched(s.now, engine.Fetch{TopicPartition: partition(0), Entries: entries, End: s.end})
			}
			if read, ok := s.NextRead(s.now); ok {
				entries := s.entries(read.From)
				s.reread, busy = s.reread+int64(len(entries)), true
				s.ReadDone(s.now, read, engine.ReadResult{Entries: entries, Next: read.From + int64(len(entries)), WireBytes: 100 * int64(len(entries))})
			}
			for call := new(engine.Call); s.Start(s.now, call); call = new(engine.Call) {
				s.running = append(s.running, call)
			}
		}
	}
	return s.Stats(s.now)
}

// mixed gives share of every hundred records to that many keys named "x", and the
// others keys of their own.
func mixed(share, keys int64) func(int64) string {
	return func(offset int64) string {
		if offset%100 < share {
			return fmt.Sprint("x", (offset/100*share+offset%100)%keys)
		}
		return fmt.Sprint(offset)
	}
}

func isX(key string) bool { return key[0] == 'x' }

func (s *stream) others() (count int) {
	for key, n := range s.finished {
		if !isX(key) {
			count += n
		}
	}
	return count
}

func TestLanesThatHoldOthersUpAreParked(t *testing.T) {
	burst := func(offset int64) string {
		if offset < 20_000 {
			return "x"
		}
		return fmt.Sprint(offset)
	}
	for name, c := range map[string]struct {
		key          func(int64) string
		fails        func(string) bool
		lanes, other int
	}{
		"one stuck key":                           {mixed(20, 1), isX, 1, 24_000},
		"128 stuck keys":                          {mixed(20, 128), isX, 128, 24_000},
		"stuck keys with most of the traffic":     {mixed(95, 40), isX, 40, 1500},
		"a burst of one healthy key":              {burst, nil, 1, 10_000},
		"eight hot keys with most of the traffic": {mixed(80, 8), nil, 8, 6000},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStream(t, 30_000, c.key, c.fails)
			if stats := s.run(6 * time.Second); stats.ParkedLanes != c.lanes || s.others() != c.other {
				t.Errorf("%d lanes are parked and %d other records finished, want %d and %d", stats.ParkedLanes, s.others(), c.lanes, c.other)
			}
		})
	}
}

// A backlog on fewer keys cannot be told from a burst that other keys follow.
func TestAnEvenBacklogOnManyKeysAndAnOutageParkNothing(t *testing.T) {
	everything := func(string) bool { return true }
	for _, keys := range []int64{8, 20, 40, 100, 5000} {
		for name, fails := range map[string]func(string) bool{"backlog": nil, "outage": everything} {
			if fails == nil && keys < 40 {
				continue
			}
			s := newStream(t, 1_000_000, mixed(100, keys), nil)
			s.run(time.Second)
			s.fails = fails
			if s.run(3 * time.Second); len(s.notices(engine.Parked)) > 0 {
				t.Errorf("lanes of %d keys are parked in an even %s", keys, name)
			}
		}
	}
}

func TestBeyondTheLanesThatFitThePartitionWaitsAndSaysWhy(t *testing.T) {
	s := newStream(t, 100_000, mixed(50, 200), isX)
	p := s.run(5 * time.Second).Partitions[0]
	if p.Parked.Lanes < 128 || p.Parked.Obstacle != engine.ObstacleMetadata || p.Pause == engine.NotPaused {
		t.Errorf("%+v, paused by %q", p.Parked, p.Pause)
	}
	if _, err := commit.Decode(s.commit()[0].Metadata); err != nil {
		t.Error(err)
	}
}

func TestMemoryAndTheCommitDoNotGrowWithAParkedBacklog(t *testing.T) {
	s := newStream(t, 20_000, mixed(99, 1), isX)
	before, small := s.run(3*time.Second), s.commit()[0].Metadata
	s.end = 200_000
	after, large := s.run(3*time.Second), s.commit()[0].Metadata
	if after.ParkedRecords != 198_000 || after.Records > before.Records || len(large) > len(small)+8 { // numbers grow by a byte
		t.Errorf("%d parked records take %d in memory and %d bytes, where %d took %d and %d",
			after.ParkedRecords, after.Records, len(large), before.ParkedRecords, before.Records, len(small))
	}
}

func TestLanesThatRecoverTogetherShareOneSweep(t *testing.T) {
	s := newStream(t, 30_000, mixed(20, 100), isX)
	s.run(4 * time.Second)
	s.fails = nil
	if stats := s.run(4 * time.Second); stats.Finished != 30_000 || s.reread > 2*30_000 {
		t.Errorf("%d records are finished after %d were read again", stats.Finished, s.reread)
	}
}

func TestARecordThatChangesItsLaneOnTheSecondReadStillRuns(t *testing.T) {
	s := newStream(t, 30_000, mixed(20, 1), isX)
	s.run(4 * time.Second)
	s.end, s.fails, s.key = 30_000, nil, func(int64) string { return "y" }
	if s.run(200 * ms); s.run(time.Second).ParkedRecords < 5000 || s.finished["y"] < 50 {
		t.Errorf("%d records came back", s.finished["y"])
	}
}

func TestAQuietTransactionalPartitionWritesNoNotes(t *testing.T) {
	for _, transactional := range []bool{false, true} {
		s := newScript(t, func(cfg *Config) { cfg.Transactional, cfg.Origin = transactional, time.Unix(1<<30, 0) })
		s.fetch(0, "a")
		s.fail(s.start(0, 0), engine.Failure{Free: true, Wait: time.Minute + ms})
		m, err := commit.Decode(s.commit()[0].Metadata)
		want := []commit.Note{{Since: 1 << 30, Until: 1<<30 + 61}}
		if transactional {
			want = nil
		}
		if err != nil || !slices.Equal(m.Notes, want) {
			t.Errorf("with transactions %t the notes are %v, %v", transactional, m.Notes, err)
		}
	}
}

func TestARecordWithoutALaneWaitsForParkedRecordsThatAreOnlyInTheLog(t *testing.T) {
	s := newScript(t, nil)
	tp, lane := partition(2), s.cfg.Ordering.Lane([16]byte{}, []byte("a"), 0)
	s.Activate(s.now, engine.Assignment{TopicPartition: tp, From: commit.Snapshot{
		Finished: []commit.Range{{End: 1}}, Parked: commit.Parked{Lanes: []commit.ParkedLane{{Lane: uint64(lane), Count: 1}}},
	}})
	barrier := engine.Entry{Offset: 1, Barrier: true, Record: engine.Record{Kafka: &kgo.Record{Partition: 2, Offset: 1}}}
	s.Fetched(s.now, engine.Fetch{TopicPartition: tp, Entries: []engine.Entry{barrier}, End: 2})
	s.start(2)
	read, _ := s.NextRead(s.now)
	s.ReadDone(s.now, read, engine.ReadResult{Next: 1, Entries: []engine.Entry{{Lane: lane, Record: engine.Record{Kafka: &kgo.Record{Partition: 2}}}}})
	s.succeed(s.start(2, 0))
	s.start(2, 1)
}

func TestAParkedRecordThatADrainDropsAheadOfARunningOneIsNotCommitted(t *testing.T) {
	s := newScript(t, func(cfg *Config) { cfg.Transactional = true })
	tp, lane := partition(2), s.cfg.Ordering.Lane([16]byte{}, []byte("a"), 0)
	s.Activate(s.now, engine.Assignment{TopicPartition: tp, From: commit.Snapshot{
		Finished: []commit.Range{{End: 3}}, Parked: commit.Parked{Lanes: []commit.ParkedLane{{Lane: uint64(lane), Count: 3}}},
	}})
	readOn := func() {
		read, ok := s.NextRead(s.now)
		result := engine.ReadResult{Next: 3}
		for offset := read.From; ok && offset < 3; offset++ {
			result.Entries = append(result.Entries, engine.Entry{Offset: offset, Lane: lane, Record: engine.Record{Kafka: &kgo.Record{Partition: 2, Offset: offset}}})
		}
		if ok {
			s.ReadDone(s.now, read, result)
		}
	}
	readOn()
	s.succeed(s.start(2, 0))
	s.wait(time.Second)
	readOn()
	s.Return(s.now, s.start(2, 1), engine.Result{Output: []*kgo.Record{{Topic: "out"}}})
	send := s.TakeSends()[0]
	s.Join(s.now, send)
	s.start(2, 2)
	s.Withdraw(s.now, send)
	s.Revoke(s.now, []engine.TopicPartition{tp}, errRevoked)
	s.Refused(s.now, send, &engine.Failure{Permanent: true})

	commits := s.commit()
	c := commits[slices.IndexFunc(commits, func(c engine.Commit) bool { return c.TopicPartition == tp })]
	m, err := commit.Decode(c.Metadata)
	if err != nil || c.Offset != 1 || len(m.Parked.Lanes) != 1 || m.Parked.Lanes[0].First != 1 {
		t.Errorf("the commit is %d with the parked lanes %v, %v; want both to go on from 1", c.Offset, m.Parked.Lanes, err)
	}
}
