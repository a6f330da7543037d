package engine_test

import (
	"cmp"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/engine/line"
	"github.com/sluice/sluice/ordering"
)

// load runs one engine on a backlog in fake time, with brokers that answer at once,
// to measure rates and counts. Record i has the key i % keys, and key k is in
// partition k % partitions.
type load struct {
	Config
	records, keys, partitions int
	gap                       time.Duration // between the arrivals of records; 0 for a backlog
	readSize                  int           // the records in a second read, if not 250
	// handle says how a call ends, and when.
	handle   func(l *load, call *engine.Call) (engine.Result, time.Duration)
	keyOf    func(id int) int // in place of i % keys
	charges  func(id int) []limit.Charge
	tenantOf func(id int) int
	dueOf    func(id int) time.Duration
	gone     func(id int) bool // the records that compaction has taken

	*engine.Engine
	t                      *testing.T
	now, advanceAt, pollAt time.Duration
	rand                   *rand.Rand
	returns                line.Line[func()]
	fetched                []int // of each partition
	paused                 []bool
	calls                  int
	dead                   []*engine.DeadLetter
	lastCommit             engine.Commit
	inherited              commit.Snapshot
}

const endless = 1 << 40

func idOf(r *kgo.Record) int { return int(r.ProducerID) }

// start fills in the defaults of parallel.Config.
func (l load) start(t *testing.T) *load {
	l.Config.Concurrency = cmp.Or(l.Config.Concurrency, 64)
	l.MaxBufferedRecords, l.MaxBufferedBytes, l.MaxMetadataBytes = cmp.Or(l.MaxBufferedRecords, 10_000), 64<<20, roomyMetadata
	l.Origin = time.Unix(1_700_000_000, 0)
	l.CommitInterval, l.DrainTimeout, l.BatchWait, l.DeadLetterTopic = time.Second, cmp.Or(l.DrainTimeout, time.Second), 50*ms, "dead"
	l.t, l.rand, l.Engine = t, rand.New(rand.NewPCG(1, 2)), newEngine(l.Config)
	l.partitions = max(1, l.partitions)
	l.fetched, l.paused = make([]int, l.partitions), make([]bool, l.partitions)
	for p := range l.partitions {
		l.Activate(0, engine.Assignment{TopicPartition: partition(int32(p)), From: commit.Snapshot{Epoch: commit.NoEpoch}})
	}
	return &l
}

// deploy hands the one partition over to a new engine.
func (l *load) deploy() *load {
	l.Revoke(l.now, []engine.TopicPartition{partition(0)}, errRevoked)
	m, err := commit.Decode(l.runUntil(l.now + 3*l.DrainTimeout).lastCommit.Metadata)
	if err != nil {
		l.t.Fatal(err)
	}
	a := engine.Assignment{TopicPartition: partition(0), Spare: 1000, From: commit.Snapshot{
		Next: l.lastCommit.Offset, Finished: m.Finished, FinishedEpoch: m.FinishedEpoch, Parked: m.Parked,
	}}
	start, _ := a.Start()
	l.Engine, l.fetched[0], l.paused[0], l.returns = newEngine(l.Config), int(start), false, line.Line[func()]{}
	l.inherited = a.From
	l.Activate(l.now, a)
	return l
}

// deployEvery runs for d before each of n deploys.
func (l *load) deployEvery(d time.Duration, n int) {
	for range n {
		l.runUntil(l.now + d).deploy()
	}
}

// about is d, give or take a tenth.
func (l *load) about(d time.Duration) time.Duration {
	return d - d/10 + time.Duration(l.rand.Int64N(int64(d/5)))
}

// failure is a plain error with the default backoff.
func (l *load) failure(call *engine.Call) *engine.Failure {
	step := max(call.Round, call.Probes+1) + call.Refusals
	wait := min(100*ms<<min(step-1, 10), 30*time.Second)
	return &engine.Failure{Text: "down", Backoff: step, Wait: wait - time.Duration(l.rand.Int64N(int64(wait/5)))}
}

func (l *load) runUntil(end time.Duration) *load {
	for {
		l.act()
		next := min(l.advanceAt, l.CommitAt())
		event := l.returns.Front()
		if event != nil {
			next = min(next, time.Duration(event.Rank()))
		}
		if l.gap > 0 {
			next = min(next, l.pollAt)
		}
		if l.now = max(l.now, min(next, end)); next > end {
			return l
		}
		if event != nil && time.Duration(event.Rank()) == next {
			event.Leave()
			event.Value()
		}
	}
}

// rate runs on for d, and returns the records per second that succeeded.
func (l *load) rate(d time.Duration) float64 {
	before := l.succeeded()
	return float64(l.runUntil(l.now+d).succeeded()-before) / d.Seconds()
}

func (l *load) succeeded() int { return int(l.Stats(l.now).Finished) - len(l.dead) }

// act does the duties that are due.
func (l *load) act() {
	for {
		signals := l.Signals()
		if signals&engine.SignalAdvance != 0 || l.now >= l.advanceAt {
			l.advanceAt = l.Advance(l.now)
		}
		if signals&engine.SignalFlow != 0 || l.gap > 0 && l.now >= l.pollAt {
			l.pollAt = l.now + max(l.gap, 100*ms)
			l.poll()
		}
		for more := signals&engine.SignalReads != 0; more; {
			var read engine.Read
			if read, more = l.NextRead(l.now); more {
				l.reread(read)
			}
		}
		for _, s := range l.TakeSends() {
			l.dead = append(l.dead, s.Dead)
			l.Acked(l.now, s)
			signals |= engine.SignalSends
		}
		if l.now >= l.CommitAt() {
			plan, err := l.PlanCommit(l.now)
			if err != nil {
				l.t.Fatal(err)
			}
			for _, c := range plan.Commits {
				l.lastCommit = c
			}
			l.Committed(l.now, plan, time.Hour)
		}
		if l.Runnable() {
			l.work()
		} else if signals == 0 {
			return
		}
	}
}

func (l *load) work() {
	call := new(engine.Call)
	if l.Start(l.now, call) {
		l.calls++
		result, took := l.handle(l, call)
		l.after(took, func() { l.Return(l.now, call, result) })
	}
}

func (l *load) poll() {
	for more := true; more; {
		flow := l.Flow(l.now)
		for _, tp := range flow.Resume {
			l.paused[tp.Partition] = false
		}
		for _, tp := range flow.Pause {
			l.paused[tp.Partition] = true
		}
		more = false
		for p := range l.partitions {
			more = flow.Poll && !l.paused[p] && l.fetch(p) || more
		}
	}
}

// arrived counts the records in the log.
func (l *load) arrived() int {
	if l.gap == 0 {
		return l.records
	}
	return min(l.records, int(l.now/l.gap)+1)
}

func (l *load) fetch(p int) bool {
	var entries []engine.Entry
	entries, l.fetched[p] = l.entries(p, l.fetched[p], 250)
	l.Fetched(l.now, engine.Fetch{TopicPartition: partition(int32(p)), End: int64(l.arrived() / l.partitions), Entries: entries})
	return len(entries) > 0
}

// reread answers after a while, so that a parked lane can run out of records.
func (l *load) reread(read engine.Read) {
	l.after(100*ms, func() {
		entries, next := l.entries(int(read.Partition), int(read.From), cmp.Or(l.readSize, 250))
		l.ReadDone(l.now, read, engine.ReadResult{Entries: entries, Next: int64(next), End: int64(l.arrived() / l.partitions), WireBytes: 1000})
	})
}

func (l *load) after(d time.Duration, event func()) {
	l.returns.Join(&line.Place[func()]{Value: event}, int64(l.now+d))
}

// entries returns up to n of a partition's records, from that offset, and the offset after them.
func (l *load) entries(p, offset, n int) (entries []engine.Entry, next int) {
	for ; len(entries) < n && offset*l.partitions+p < l.arrived(); offset++ {
		id := offset*l.partitions + p
		if l.gone != nil && l.gone(id) {
			continue
		}
		key := id % l.keys
		if l.keyOf != nil {
			key = l.keyOf(id)
		}
		r := &kgo.Record{Topic: "t", Partition: int32(p), Offset: int64(offset), Key: strconv.AppendInt(nil, int64(key), 10), ProducerID: int64(id)}
		entry := engine.Entry{Offset: r.Offset, Lane: l.Ordering.Lane([16]byte{}, r.Key, r.Offset), Record: engine.Record{Kafka: r}}
		if l.tenantOf != nil {
			name := strconv.Itoa(l.tenantOf(id))
			entry.Record.Tenant = &engine.Tenant{Name: name, ID: ordering.TenantOf([16]byte{}, []byte(name))}
		}
		if l.dueOf != nil {
			entry.Record.Due = l.dueOf(id)
		}
		if l.charges != nil {
			entry.Record.Charges = new(l.charges(id))
		}
		entries = append(entries, entry)
	}
	return entries, offset
}
