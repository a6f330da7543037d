package engine_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

var (
	errGeneration = errors.New("illegal generation")
	errNetwork    = errors.New("no answer")
)

// record is a record in a log, and what the whole group has done with it.
type record struct {
	id      int64
	log     *partitionLog
	offset  int64
	epoch   int32
	key     []byte
	size    int   // of its key and value
	origin  int64 // its offset, unless it is a dead letter that was sent back
	headers []kgo.RecordHeader
	lane    int64 // the model's own name for it
	delay   time.Duration
	dueAt   time.Duration // under a fixed delay

	control, emits, slow, invalid, barrier bool

	removed  bool // the log no longer has it
	done     bool // some member finished it
	replaced bool // a later record of its key took its place, so it may finish out of order
	excused  bool // it was skipped or replaced, and so needs no output
	written  int  // how many committed transactions hold its output or dead letter
}

func (r *record) String() string { return fmt.Sprintf("%s@%d", r.log.tp, r.offset-r.log.base) }

// before reports whether r must be finished before later, of the same log, starts.
func (r *record) before(later *record) bool {
	return r.offset < later.offset && (r.lane == later.lane || r.barrier || later.barrier)
}

type epochStart struct {
	epoch  int32
	offset int64
}

// partitionLog is a partition's log, and its state at the coordinator.
type partitionLog struct {
	id                   int
	tp                   engine.TopicPartition
	route                *engine.RouteConfig
	base, start, end     int64
	records              []*record
	epochs               []epochStart
	truncated, compacted bool
	renamed              bool // an owner has inherited parked lanes under another key function

	stored *engine.Commit
	owner  *member
	heir   int  // the seat in the group that gets it next
	moving bool // its owner must give it up
}

func (w *world) newLog(id int) *partitionLog {
	first := epochStart{}
	if w.huge {
		first = epochStart{1 << 30, 1 << 57}
	}
	topic := w.topicOf(id)
	return &partitionLog{
		id: id, tp: engine.TopicPartition{Topic: topic, Partition: int32(id)}, route: &w.Routes[w.RouteOf(topic)],
		base: first.offset, start: first.offset, end: first.offset, epochs: []epochStart{first}, heir: w.rand.IntN(w.members),
	}
}

func (w *world) produce(l *partitionLog, count int) {
	for range count {
		if w.oneIn(w.gaps) {
			l.end += anyOf[int64](w, 1, 2, 9, 200)
		}
		key := w.rand.IntN(w.keys)
		r := &record{
			id: int64(len(w.records)), log: l, offset: l.end, epoch: l.epochs[len(l.epochs)-1].epoch,
			size: anyOf(w, 8, 10, 40), control: w.oneIn(w.gaps), emits: w.oneIn(w.emitting),
			slow: w.oneIn(w.slow), invalid: w.oneIn(w.invalid),
		}
		if r.barrier = r.invalid && l.route.Ordering == ordering.Key && w.oneIn(2); key > 0 {
			r.key = []byte{byte(key), 0}
			if w.coarse {
				r.key[1] = byte(w.rand.IntN(3))
			}
		}
		if l.route.FixedDelay > 0 {
			r.dueAt = w.now + l.route.FixedDelay
		} else if w.oneIn(w.delayed) {
			r.delay = anyOf(w, 10*ms, 300*ms, 1500*ms)
		}
		r.lane = [...]int64{ordering.Key: int64(key), ordering.Partition: 0, ordering.Unordered: r.offset}[l.route.Ordering]
		w.giveOrigin(r)
		w.records, l.records = append(w.records, r), append(l.records, r)
		l.end++
		w.logf("%s is written: key %d, origin %d, control %t, invalid %t, barrier %t", r, r.key, r.origin-l.base, r.control, r.invalid, r.barrier)
	}
}

// elect begins a new leader epoch, whose leader has the log up to end.
func (w *world) elect(l *partitionLog, end int64) {
	w.logf("%s gets a new leader, which has %d of %d", l.tp, end-l.base, l.end-l.base)
	next := epochStart{l.epochs[len(l.epochs)-1].epoch + 1, end}
	l.epochs = append(slices.DeleteFunc(l.epochs, func(e epochStart) bool { return e.offset >= end }), next)
	l.remove(func(r *record) bool { return r.offset >= end })
	l.truncated, l.end = l.truncated || end < l.end, end
	w.produce(l, 1+w.rand.IntN(6))
	w.checkStored(l)
}

func (w *world) truncate(l *partitionLog) { w.elect(l, anyOf(w, l.records...).offset) }

func (w *world) deleteOldest(l *partitionLog) {
	l.start = anyOf(w, l.records...).offset
	l.remove(func(r *record) bool { return r.offset < l.start })
	w.logf("%s now starts at %d", l.tp, l.start-l.base)
}

func (l *partitionLog) remove(chosen func(*record) bool) {
	for _, r := range l.records {
		r.removed = chosen(r)
	}
	l.records = slices.DeleteFunc(l.records, func(r *record) bool { return r.removed })
}

// endOf answers as OffsetForLeaderEpoch does.
func (l *partitionLog) endOf(epoch int32) (known bool, end int64) {
	if epoch == commit.NoEpoch {
		return false, math.MaxInt64
	}
	for _, e := range l.epochs {
		if e.epoch > epoch {
			return known, e.offset
		}
		known = e.epoch == epoch
	}
	return known, l.end
}

// whole reports whether the log still has every record that was written to it.
func (l *partitionLog) whole() bool { return !l.truncated && !l.compacted && l.start == l.base }

func (l *partitionLog) caughtUp() bool {
	if l.stored == nil || l.stored.Offset != l.end {
		return false
	}
	_, end := l.endOf(l.stored.Epoch)
	return end >= l.end
}

// resumption is how a new owner reads a commit.
type resumption struct {
	engine.Assignment
	// fetchFrom is where its client begins, having checked for truncation.
	fetchFrom  int64
	distrusted bool
}

// resume follows the rules of docs/metadata.md.
func (w *world) resume(l *partitionLog, stored *engine.Commit) resumption {
	r := resumption{Assignment: engine.Assignment{TopicPartition: l.tp, Spare: w.spareOf(l), LeaderEpoch: l.epochs[len(l.epochs)-1].epoch}, fetchFrom: l.start}
	if stored == nil {
		r.From, r.Unsaved = commit.Snapshot{Next: l.start, Epoch: commit.NoEpoch}, true
		return r
	}
	r.From = w.decode(stored)
	_, end := l.endOf(r.From.Epoch)
	r.fetchFrom = min(r.From.Next, end)
	if len(r.From.Finished) == 0 {
		return r
	}
	switch known, end := l.endOf(r.From.FinishedEpoch); {
	case !known:
		r.From.Finished, r.Unsaved, r.distrusted = nil, true, true
	case end < r.From.Finished[len(r.From.Finished)-1].End:
		r.From.Finished, r.Unsaved = commit.Below(r.From.Finished, end), true
	}
	return r
}

// passes reports whether the new owner will not run rec.
func (w *world) passes(r *resumption, rec *record) bool {
	return rec.offset < r.fetchFrom || rec.offset >= r.From.Next && w.covers(r.From, rec)
}

// covers reports whether a commit says that rec is finished.
func (w *world) covers(s commit.Snapshot, rec *record) bool {
	inSet := slices.ContainsFunc(s.Finished, func(r commit.Range) bool { return r.Start <= rec.offset && rec.offset < r.End })
	return rec.offset < s.Next || inSet && !w.overruled(s, rec)
}

func (w *world) decode(c *engine.Commit) commit.Snapshot {
	if c.Metadata == "" {
		return commit.Snapshot{Next: c.Offset, Epoch: c.Epoch}
	}
	m, err := commit.Decode(c.Metadata)
	if err != nil || m.Next != c.Offset || m.Mode != uint8(w.logs[c.Partition].route.Ordering) {
		w.t.Fatalf("the commit of offset %d has the metadata %+v, %v", c.Offset, m, err)
	}
	return commit.Snapshot{Next: c.Offset, Epoch: c.Epoch, Finished: m.Finished, FinishedEpoch: m.FinishedEpoch, Parked: m.Parked, Notes: m.Notes, Hunt: m.Hunt}
}

// request is a commit, or a whole transaction, on its way.
type request struct {
	memberID, generation int
	plan                 engine.Plan
	// Each partition's ownership, and its count of rewinds, at the time of the plan.
	ownerships [3]*ownership
	rewinds    [3]int
	answered   bool
}

// fence is the coordinator's check. Like Kafka's it goes by generation, and does
// not ask who owns a partition.
func (w *world) fence(m *member, r *request) error {
	switch {
	case m.expelled || r.memberID != m.memberID:
		return engine.ErrShutOut
	case r.generation != w.generation:
		return errGeneration
	}
	m.heardAt = w.now
	return nil
}

// receive takes a plain commit.
func (w *world) receive(m *member, r *request) {
	fenced := w.fence(m, r)
	for i := range r.plan.Commits {
		c := &r.plan.Commits[i]
		if c.Err = fenced; c.Err == nil && len(c.Metadata) > w.brokerLimit {
			c.Err = engine.ErrMetadataTooLarge
		}
		m.logf("has its commit of %s arrive: %v", c.TopicPartition, c.Err)
		if stored := *c; c.Err == nil {
			w.logs[c.Partition].stored = &stored
		}
	}
	for _, l := range w.logs {
		w.checkStored(l)
	}
}

func (w *world) move(l *partitionLog) {
	l.heir, l.moving = w.rand.IntN(w.members), l.owner != nil
}

func (w *world) expel(m *member) {
	m.logf("is out of the group")
	m.expelled = true
	for _, l := range w.logs {
		if l.owner == m {
			l.owner, l.moving = nil, false
			w.move(l)
		}
	}
}
