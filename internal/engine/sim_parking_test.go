package engine_test

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// namings is how many key functions there are, counting none as number 0. They
// all part the records alike, so the order to keep is the same under each, but
// give the lanes different names.
const namings = 3

// rereader is the goroutine that reads the log a second time.
type rereader struct {
	naming       int
	readsChanged bool
	reads        []*read
}

// read is a request for part of a log. The broker may answer long before the
// member takes the answer in.
type read struct {
	engine.Read
	answered bool
	records  []*record
	result   engine.ReadResult
}

func (w *world) laneName(r *record, naming int) ordering.Lane {
	key := r.key[:min(1, len(r.key))]
	if naming > 0 {
		key = append([]byte{'f', byte(naming)}, key...)
	}
	return r.log.route.Ordering.Lane([16]byte{}, key, r.offset)
}

// overruled reports whether a parked lane or tenant says that r is not finished.
func (w *world) overruled(s commit.Snapshot, r *record) bool {
	return !r.control && slices.ContainsFunc(s.Parked.Lanes, func(l commit.ParkedLane) bool {
		for naming := range namings {
			if w.isUnder(l, r, naming) && r.offset >= l.First && (l.Tenant || !r.barrier) {
				return true
			}
		}
		return false
	})
}

// entry describes a record as the poller does, and as it did before.
func (m *member) entry(r *record) engine.Entry {
	entry := engine.Entry{Offset: r.offset, Lane: m.w.laneName(r, m.naming), Barrier: r.barrier}
	entry.Record = engine.Record{Control: r.control, Tenant: m.w.tenantOf(r, m.naming), Due: max(m.w.now+r.delay, r.dueAt), Kafka: &kgo.Record{
		Topic: r.log.tp.Topic, Partition: r.log.tp.Partition, Offset: r.offset, LeaderEpoch: r.epoch, Timestamp: m.w.Origin,
		Key: r.key, Value: zeroes[:r.size-len(r.key)], Headers: slices.Clone(r.headers), ProducerID: r.id,
	}}
	invalid := r.invalid && !m.w.calm
	if it := m.ownerships[r.log.id].find(r.id); it != nil {
		invalid, entry.Record.Due = it.invalidWhenRead, it.due
	}
	if invalid {
		entry.Record.Invalid = &engine.Failure{Text: "invalid", Permanent: true}
	}
	entry.Record.Charges = m.w.charges(r)
	return entry
}

func (m *member) askForReads() {
	m.readsChanged = false
	m.update(func(e *engine.Engine, now time.Duration) {
		for r, ok := e.NextRead(now); ok; r, ok = e.NextRead(now) {
			m.logf("asks to read %s from %d", r.TopicPartition, r.From-m.w.logs[r.Partition].base)
			m.reads = append(m.reads, &read{Read: r})
		}
	})
}

// stepRead takes one read a step on.
func (m *member) stepRead() {
	w, r := m.w, anyOf(m.w, m.reads...)
	l := w.logs[r.Partition]
	switch {
	case r.answered:
		m.takeRead(r)
	case !w.calm && w.oneIn(8):
	case r.From >= l.end:
		r.result.PastEnd = true
	case r.From < l.start:
		r.result.LogStart = l.start
	default:
		rest := l.records[slices.IndexFunc(l.records, func(rec *record) bool { return rec.offset >= r.From }):]
		r.records = slices.Clone(rest[:min(len(rest), anyOf(w, 1, 3, 10, 30))])
		r.result = engine.ReadResult{End: l.end, Next: r.records[len(r.records)-1].offset + 1, WireBytes: int64(10 * len(r.records))}
	}
	r.answered = true
}

func (m *member) takeRead(r *read) {
	m.reads = slices.DeleteFunc(m.reads, func(other *read) bool { return other == r })
	m.logf("reads %v again, up to %d", r.records, r.result.Next)
	for _, rec := range r.records {
		r.result.Entries = append(r.result.Entries, m.entry(rec))
	}
	l := m.w.logs[r.Partition]
	if len(r.records) > 0 && m.engine.Refills(r.Read) {
		m.aim(l, r.result.End)
	}
	m.takeIn(l, r.records, false, func(e *engine.Engine, now time.Duration) { e.ReadDone(now, r.Read, r.result) })
}

// takeIn gives the engine records. The model takes those on that the engine's
// position has then passed, which after a replay need not be all.
func (m *member) takeIn(l *partitionLog, records []*record, polled bool, give func(*engine.Engine, time.Duration)) {
	var entries []engine.Entry
	for _, r := range records {
		entries = append(entries, m.entry(r))
	}
	m.update(func(e *engine.Engine, now time.Duration) {
		before, _ := e.Position(l.tp)
		give(e, now)
		t := m.ownerships[l.id]
		position, active := e.Position(l.tp)
		if !active {
			return
		}
		m.followReplay(t)
		wentBack := slices.ContainsFunc(e.PeekNotices(), func(n engine.Notice) bool { return n.Kind == engine.Rewound || n.Kind == engine.Replayed })
		for i, r := range records {
			if r.offset < position && (polled || r.offset >= t.fetchedTo && position != before) {
				if !wentBack {
					m.leap(t, r.offset)
				}
				t.fetched(r, entries[i])
			}
		}
		if wentBack {
			t.leapable = nil
		}
		m.leap(t, position)
	})
}

// followReplay has the model forget what the engine has decided to run again.
func (m *member) followReplay(t *ownership) {
	for _, n := range m.engine.PeekNotices() {
		if n.Kind != engine.Replayed {
			continue
		}
		if m.logf("replays %s from %d", t.log.tp, n.Offset-t.log.base); !m.w.keyFuncs {
			m.failf("a replay without a key function")
		}
		if !t.log.renamed && t.log.whole() && !m.w.tight() {
			m.failf("promise 4: %s is replayed, though neither the key function nor the log has changed", t.log.tp)
		}
		t.forgetFrom(n.Offset)
		t.leapable = nil
		t.fetchedTo = min(t.fetchedTo, n.Offset)
		t.rewinds, t.unordered = t.rewinds+1, false
		for r := range t.inherited {
			if r.offset >= n.Offset {
				delete(t.inherited, r)
			}
		}
	}
}

// bypass models an owner that begins above the commit: the parked records below
// that are its own without having been fetched.
func (m *member) bypass(t *ownership, a engine.Assignment) {
	t.position, t.epoch = a.Start()
	t.parks = len(a.From.Parked.Lanes) > 0
	for _, stored := range a.From.Parked.Lanes {
		t.log.renamed = t.log.renamed || !slices.ContainsFunc(m.w.records, func(r *record) bool { return r.log == t.log && m.w.isUnder(stored, r, m.naming) })
	}
	t.mayReplay = t.parks && m.w.keyFuncs
	t.unordered = t.parks && t.log.renamed
	m.findLeaps(t, a.From)
}

// gone reports whether a record that is unfinished may rightly never run, because
// it was parked and has left the log.
func (it *item) gone() bool {
	return it.ownership.parks && (it.state == waiting || it.state == doomed) && it.removed
}

// unbound reports whether no order is promised for an item, because the key
// function has changed or the log has lost it.
func (it *item) unbound() bool {
	t := it.ownership
	return t.unordered || t.parks && t.log.truncated && it.removed
}

// retention is what lookups find. Any log may be compacted, but a key function would then park nothing.
func (w *world) retention() engine.Retention {
	if w.keyFuncs {
		return engine.Retention{}
	}
	return []engine.Retention{{Unanswered: true}, {Compacted: true}, {Denied: true}}[w.salt>>8%3]
}

// compact removes some records that a later one with their key follows.
func (w *world) compact(l *partitionLog) {
	l.remove(func(r *record) bool {
		goes := slices.ContainsFunc(l.records, func(later *record) bool {
			return later.offset > r.offset && !later.control && !later.barrier && slices.Equal(later.key, r.key)
		}) && w.oneIn(3)
		if goes {
			w.logf("%s is compacted away", r)
		}
		return goes
	})
	l.compacted = true
}

// isStuck reports whether every call for r fails at present.
func (w *world) isStuck(r *record) bool {
	return !w.calm && (r.lane < int64(w.stuckKeys) || w.ofDeadTenant(r))
}
