package engine_test

import (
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

// updates is a simulation of its own for LatestOnly, whose promises are about keys and
// not about each record. One partition passes from owner to owner, by crashes and
// clean hand-overs, while calls fail and hang and lanes are parked.
type updates struct {
	*engine.Engine
	t      *testing.T
	rand   *rand.Rand
	cfg    Config
	coarse bool // keys share lanes
	calm   bool
	now    time.Duration

	log      []string // each offset's key
	stored   commit.Snapshot
	position int64
	calls    []*engine.Call

	succeeded map[int64]bool
	// started is each key's latest call that no crash has undone, and lastRun its
	// latest success.
	started, lastRun map[string]int64
	// due is the offset of each key's last call that had its latest record.
	due    map[string]int64
	parked bool
}

func TestSimulatedUpdatesEndOnEachKeysLast(t *testing.T) {
	parked := 0
	for seed := range uint64(150) {
		u := &updates{t: t, rand: rand.New(rand.NewPCG(seed, 1)), succeeded: map[int64]bool{}, started: map[string]int64{}, lastRun: map[string]int64{}}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			u.t = t
			u.run()
		})
		if u.parked {
			parked++
		}
	}
	if parked < 15 {
		t.Errorf("lanes were parked in only %d histories", parked)
	}
}

func oneOf[T any](u *updates, values ...T) T { return values[u.rand.IntN(len(values))] }

func (u *updates) run() {
	u.cfg = Config{
		Concurrency: oneOf(u, 2, 4), MaxBufferedRecords: oneOf(u, 20, 60), MaxBufferedBytes: 1 << 20,
		MaxMetadataBytes: oneOf(u, roomyMetadata, 160), CommitInterval: time.Second, DrainTimeout: time.Hour, Transactional: oneOf(u, false, true),
	}
	u.cfg.LatestOnly, u.cfg.Ordering, u.coarse = true, oneOf(u, ordering.Key, ordering.Key, ordering.Key, ordering.Partition), oneOf(u, false, true)
	u.cfg.BatchSize, u.cfg.BatchWait = oneOf(u, 0, 0, 4), 20*ms
	u.stored = commit.Snapshot{Epoch: commit.NoEpoch, FinishedEpoch: commit.NoEpoch}
	u.takeOver()
	for range 600 {
		switch n := u.rand.IntN(200); {
		case n == 0:
			clear(u.started)
			u.takeOver()
		case n == 1:
			u.handOver()
		case n < 40:
			for range u.rand.IntN(12) {
				u.log = append(u.log, oneOf(u, "a", "a", "a", "a", "b", "c", "d", "e", "f", "g", ""))
			}
		default:
			u.step()
		}
	}
	u.calm = true
	u.handOver() // for the records that failed for good
	for steps := 0; u.stored.Next < int64(len(u.log)); steps++ {
		if u.step(); steps > 100_000 {
			u.t.Fatalf("the commit stays at %d of %d: %+v", u.stored.Next, len(u.log), u.Stats(u.now))
		}
	}
	for key, offset := range u.lastRun {
		if key != "" && u.hasSuccessor(offset) {
			u.t.Fatalf("key %q ends on offset %d, which is not its last", key, offset)
		}
	}
}

func (u *updates) takeOver() {
	a := engine.Assignment{TopicPartition: partition(0), From: u.stored}
	u.Engine, u.calls, u.due = newEngine(u.cfg), nil, map[string]int64{}
	u.position, _ = a.Start()
	u.Activate(u.now, a)
	u.commit()
}

func (u *updates) handOver() {
	u.Revoke(u.now, u.Owned(), errRevoked)
	for len(u.calls) > 0 {
		u.end(0)
	}
	for u.Owns(partition(0)) {
		u.commit()
	}
	if u.cfg.MaxMetadataBytes < roomyMetadata {
		clear(u.started) // the set may have been cut
	}
	u.takeOver()
}

func (u *updates) step() {
	if leaks := u.Leaks(); leaks != nil {
		u.t.Fatalf("leaks: %q", leaks)
	}
	switch u.rand.IntN(12) {
	case 0, 1:
		if f := u.Flow(u.now); f.Poll && u.Stats(u.now).Partitions[0].Pause != engine.PausedByBackpressure {
			entries := u.read(u.position)
			u.position += int64(len(entries))
			u.Fetched(u.now, engine.Fetch{TopicPartition: partition(0), Entries: entries, End: int64(len(u.log))})
		}
	case 2:
		if read, ok := u.NextRead(u.now); ok {
			entries := u.read(read.From)
			u.ReadDone(u.now, read, engine.ReadResult{Entries: entries, Next: read.From + int64(len(entries)), WireBytes: 10})
		}
	case 3, 4:
		u.now += oneOf(u, ms, 30*ms, 600*ms)
		u.Advance(u.now)
	case 5:
		u.commit()
	case 6, 7, 8:
		u.start()
	default:
		if len(u.calls) == 0 {
			return
		}
		// The calls of the hot key tend to hang.
		if i := u.rand.IntN(len(u.calls)); u.calm || string(u.calls[i].Records[0].Key) != "a" || u.rand.IntN(20) == 0 {
			u.end(i)
		}
	}
}

func (u *updates) lane(offset int64) ordering.Lane {
	key := []byte(u.log[offset])
	if u.coarse && len(key) > 0 {
		key[0] %= 4
	}
	return u.cfg.Ordering.Lane([16]byte{}, key, offset)
}

func (u *updates) read(from int64) (entries []engine.Entry) {
	for offset := from; offset < min(from+oneOf[int64](u, 3, 30), int64(len(u.log))); offset++ {
		r := &kgo.Record{Offset: offset, Key: []byte(u.log[offset])}
		entries = append(entries, engine.Entry{Offset: offset, Lane: u.lane(offset), Record: engine.Record{Kafka: r}})
	}
	return entries
}

func (u *updates) start() {
	call := new(engine.Call)
	if !u.Start(u.now, call) {
		return
	}
	u.calls = append(u.calls, call)
	neverParked := !u.parked && u.Stats(u.now).ParkedLanes == 0
	for _, r := range call.Records {
		key := string(r.Key)
		if key == "" {
			continue
		}
		if r.Offset < u.started[key] {
			u.t.Fatalf("offset %d of key %q starts after %d", r.Offset, key, u.started[key])
		}
		if neverParked {
			u.checkTurn(r.Offset, key)
		}
		u.started[key] = r.Offset
	}
}

// checkTurn lets a record with a successor start only if its key has been put off twice.
func (u *updates) checkTurn(offset int64, key string) {
	if !slices.Contains(u.log[offset+1:u.position], key) {
		u.due[key] = offset
		return
	}
	putOff := 0
	for earlier := u.due[key]; earlier < offset; earlier++ {
		if u.log[earlier] == key && !u.succeeded[earlier] {
			putOff++
		}
	}
	if putOff < 2 {
		u.t.Fatalf("offset %d of key %q starts, though a later one has been read", offset, key)
	}
}

func (u *updates) end(i int) {
	call := u.calls[i]
	u.calls = slices.Delete(u.calls, i, i+1)
	var result engine.Result
	if !u.calm && u.rand.IntN(5) == 0 {
		result.Failure = &engine.Failure{Permanent: u.rand.IntN(6) == 0, Free: u.rand.IntN(3) == 0, Wait: oneOf(u, 10*ms, 3*time.Second)}
	} else {
		for _, r := range call.Records {
			u.succeeded[r.Offset], u.lastRun[string(r.Key)] = true, r.Offset
		}
	}
	u.Return(u.now, call, result)
}

func (u *updates) hasSuccessor(offset int64) bool {
	return u.log[offset] != "" && slices.Contains(u.log[offset+1:], u.log[offset])
}

func (u *updates) commit() {
	plan, err := u.PlanCommit(u.now)
	if err != nil {
		u.t.Fatal(err)
	}
	for _, c := range plan.Commits {
		m, _ := commit.Decode(c.Metadata) // there may be none
		u.stored = commit.Snapshot{Next: c.Offset, Epoch: c.Epoch, Finished: m.Finished, FinishedEpoch: m.FinishedEpoch, Parked: m.Parked, Notes: m.Notes}
	}
	u.parked = u.parked || u.Stats(u.now).ParkedLanes > 0
	u.Committed(u.now, plan, time.Hour)
	for offset := range int64(len(u.log)) {
		if u.succeeded[offset] || !u.covers(offset) || u.hasSuccessor(offset) {
			continue
		}
		if offset < u.stored.Next || !slices.ContainsFunc(u.stored.Parked.Lanes, func(l commit.ParkedLane) bool {
			return l.Lane == uint64(u.lane(offset)) && offset >= l.First
		}) {
			u.t.Fatalf("the commit covers offset %d, the last of key %q, which has not run", offset, u.log[offset])
		}
	}
}

func (u *updates) covers(offset int64) bool {
	return offset < u.stored.Next || slices.ContainsFunc(u.stored.Finished, func(r commit.Range) bool { return r.Start <= offset && offset < r.End })
}
