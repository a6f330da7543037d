package engine_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/outbox"
)

var (
	errRevoked = errors.New("revoked")
	errLost    = errors.New("lost")
	zeroes     [64]byte
)

// member is one process. It drives its engine as package parallel does, and
// learns what to do only from signals and from the times that it is given.
type member struct {
	w      *world
	name   string
	engine *engine.Engine

	memberID, generation       int
	heardAt                    time.Duration
	frozen, expelled, stopping bool
	ownerships                 [3]*ownership

	// When each goroutine next wakes. A signal sets it to the present.
	advanceAt, commitAt, pollAt time.Duration
	polling                     bool
	fetchPaused                 [3]bool
	inHand                      []polled

	operator
	job
	workers
	tenantBook
	sender
	committer
	rereader
}

type polled struct {
	log     *partitionLog
	records []*record
	end     int64
}

func (w *world) newMember() *member {
	w.started++
	m := &member{w: w, name: fmt.Sprint("m", w.started), heardAt: w.now}
	m.concurrency = w.Concurrency
	cfg := w.Config
	if w.tokenGap > 0 {
		cfg.TakeToken = m.takeToken
	}
	if w.keyFuncs {
		m.naming = anyOf(w, 1, 1, 1, 2, 0)
	}
	cfg.Routes = slices.Clone(cfg.Routes)
	for i := range cfg.Routes {
		cfg.Routes[i].KeyFunc, cfg.Routes[i].Tenancy = m.naming > 0, w.tenancy(m.naming)
	}
	m.engine = engine.New(cfg)
	m.newSender()
	m.engine.SetRetention("a", w.retention())
	m.engine.SetRetention("b", w.retention())
	return m
}

func (m *member) logf(format string, args ...any) { m.w.logf(m.name+" "+format, args...) }

func (m *member) failf(format string, args ...any) {
	m.w.t.Helper()
	m.w.t.Fatalf("%s at %v: %s", m.name, m.w.now, fmt.Sprintf(format, args...))
}

// duties is what a member's goroutines and its client can do next.
var duties = []struct {
	due func(*member) bool
	do  func(*member)
}{
	{func(m *member) bool { return m.advanceAt <= m.w.now }, (*member).advance},
	{func(m *member) bool { return m.pollAt <= m.w.now && len(m.inHand) == 0 }, (*member).flow},
	{func(m *member) bool { return m.polling && slices.ContainsFunc(m.w.logs, m.canFetch) }, (*member).poll},
	{func(m *member) bool { return len(m.inHand) > 0 }, (*member).fetched},
	{func(m *member) bool { return m.recruited }, (*member).wakeWorker},
	{func(m *member) bool { return slices.ContainsFunc(m.calls, m.isQuick) }, (*member).endQuickCall},
	{func(m *member) bool { return m.readsChanged }, (*member).askForReads},
	{func(m *member) bool { return len(m.reads) > 0 }, (*member).stepRead},
	{func(m *member) bool { return m.sendAt <= m.w.now }, (*member).send},
	{func(m *member) bool { return len(m.writes) > 0 }, func(m *member) { m.answer(nil) }},
	{func(m *member) bool { return len(m.looks) > 0 }, (*member).look},
	{func(m *member) bool { return m.step != nil }, func(m *member) { m.takeStep(false) }},
	{(*member).canCommit, (*member).commit},
	{func(m *member) bool { return m.expelled && (m.w.calm || m.w.oneIn(6)) }, (*member).lose},
	{func(m *member) bool { return !m.expelled && m.generation != m.w.generation }, func(m *member) { m.generation = m.w.generation }},
	{func(m *member) bool { return slices.ContainsFunc(m.w.logs, m.mustRevoke) }, (*member).revokeMoving},
	{func(m *member) bool { return slices.ContainsFunc(m.w.logs, m.canActivate) }, (*member).activate},
	{func(m *member) bool { return m.stopping && m.ownerships == [3]*ownership{} }, func(m *member) { m.exit("has stopped") }},
}

// update is one hold of the consumer's lock.
func (m *member) update(f func(e *engine.Engine, now time.Duration)) {
	f(m.engine, m.w.now)
	m.deliver()
	m.check()
}

func (m *member) deliver() {
	e, now := m.engine, m.w.now
	m.followStreaks(m.calls...)
	signals := e.Signals()
	expect := func(signal engine.Signals, needed bool) {
		if needed && signals&signal == 0 {
			m.failf("signal %#b is missing from %#b", signal, signals)
		}
	}
	cancels, notices := e.TakeCancels(), e.TakeNotices()
	m.w.transcribe(signals, notices)
	expect(engine.SignalCancels, len(cancels) > 0)
	expect(engine.SignalNotices, len(notices) > 0)
	for _, c := range cancels {
		m.cancel(c)
	}
	for _, n := range notices {
		m.notice(n)
	}
	for _, t := range m.ownerships {
		if t != nil && !e.Owns(t.log.tp) {
			expect(engine.SignalOwns, true)
			m.released(t)
		} else if t != nil {
			m.follow(t)
		}
	}
	if signals&engine.SignalFlow != 0 {
		m.pollAt = now
	}
	if signals&engine.SignalCommitAt != 0 {
		m.commitAt = now
	}
	if signals&engine.SignalAdvance != 0 {
		m.advanceAt = now
	}
	if signals&engine.SignalSends != 0 {
		m.sendAt = now
	}
	m.readsChanged = m.readsChanged || signals&engine.SignalReads != 0
	m.recruited = m.recruited || e.Runnable()
}

func (m *member) notice(n engine.Notice) {
	switch t := m.ownerships[n.Partition]; n.Kind {
	case engine.Rewound:
		m.logf("rewinds %s to %d", n.TopicPartition, n.Offset-t.log.base)
		t.rewinds++
		t.forgetWaitsFrom(min(n.Offset, n.From))
	case engine.Parked:
		m.logf("parks %d lanes of %s", n.Count, n.TopicPartition)
		t.parks, m.w.parked = true, true
	case engine.ParkedVanished:
		if l := t.log; !l.truncated && !l.renamed && l.start == l.base && (!l.compacted || !m.w.keyFuncs) {
			m.failf("a parked lane of %s is said to have lost its last record", l.tp)
		}
	case engine.ParkedInDoubt:
		if l := t.log; l.whole() && !l.renamed {
			m.failf("a parked lane of %s is in doubt, and the log is whole", l.tp)
		}
	case engine.TenantsParked:
		m.logf("parks %d tenants of %s", n.Count, n.TopicPartition)
		t.parks, m.w.parkedTenants = true, true
	case engine.MetadataLowered:
		m.lowered = true
	case engine.Uncommitted:
		t.uncommitted = true
	}
}

func (m *member) advance() {
	m.update(func(e *engine.Engine, now time.Duration) {
		m.advanceAt = e.Advance(now)
		m.logf("advances, next at %v", m.advanceAt)
	})
}

func (m *member) flow() {
	m.update(func(e *engine.Engine, now time.Duration) {
		f := e.Flow(now)
		m.logf("flow: %+v", f)
		for _, tp := range f.Resume {
			m.fetchPaused[tp.Partition] = false
		}
		for _, tp := range f.Pause {
			m.fetchPaused[tp.Partition] = true
		}
		if m.polling, m.pollAt = f.Poll, engine.Never; f.Poll {
			m.checkPoll()
		}
	})
}

func (m *member) canFetch(l *partitionLog) bool {
	t := m.ownerships[l.id]
	return t != nil && !m.fetchPaused[l.id] && t.fetchFrom() < l.end
}

func (m *member) poll() {
	for _, l := range m.w.logs {
		if !m.canFetch(l) || m.w.oneIn(4) {
			continue
		}
		t := m.ownerships[l.id]
		from := t.fetchFrom()
		rest := l.records[slices.IndexFunc(l.records, func(r *record) bool { return r.offset >= from }):]
		rest = rest[:min(len(rest), anyOf(m.w, 1, 3, 10, 30))]
		t.position, t.epoch = rest[len(rest)-1].offset+1, rest[len(rest)-1].epoch
		m.inHand = append(m.inHand, polled{l, slices.Clone(rest), l.end})
	}
	m.polling, m.pollAt = false, m.w.now
}

func (m *member) fetched() {
	p := m.inHand[0]
	m.inHand = m.inHand[1:]
	m.logf("fetches %v", p.records)
	m.aim(p.log, p.end)
	f := engine.Fetch{TopicPartition: p.log.tp, LogStart: p.log.start, End: p.end}
	for _, r := range p.records {
		f.Entries = append(f.Entries, m.entry(r))
	}
	m.takeIn(p.log, p.records, true, func(e *engine.Engine, now time.Duration) { e.Fetched(now, f) })
}

// canActivate waits out the poll in hand, as the engine asks.
func (m *member) canActivate(l *partitionLog) bool {
	pending := slices.ContainsFunc(m.w.group, func(other *member) bool { return other.hasPending(l) })
	return l.owner == nil && !pending && m.w.group[l.heir] == m && !m.expelled && !m.stopping && len(m.inHand) == 0
}

func (m *member) activate() {
	w := m.w
	l := w.logs[slices.IndexFunc(w.logs, m.canActivate)]
	w.generation++
	l.owner, m.generation, m.heardAt = m, w.generation, w.now
	r := w.resume(l, l.stored)
	m.logf("gets %s from %v, unsaved %t", l.tp, relative{r.From, l}, r.Unsaved)
	t := m.w.newOwnership(l, r)
	m.ownerships[l.id] = t
	m.bypass(t, r.Assignment)
	m.update(func(e *engine.Engine, now time.Duration) {
		e.Activate(now, r.Assignment)
		m.followReplay(t)
	})
}

func (m *member) mustRevoke(l *partitionLog) bool {
	return l.owner == m && l.moving && !m.ownerships[l.id].draining
}

func (m *member) revokeMoving() { m.revoke(m.mustRevoke) }

func (m *member) stop() {
	m.stopping = true
	m.revoke(func(l *partitionLog) bool { return m.ownerships[l.id] != nil })
}

func (m *member) revoke(chosen func(*partitionLog) bool) {
	var tps []engine.TopicPartition
	for _, l := range m.w.logs {
		if chosen(l) {
			tps = append(tps, l.tp)
			m.ownerships[l.id].revoke(m.w.now + m.w.DrainTimeout)
		}
	}
	m.logf("revokes %v", tps)
	m.update(func(e *engine.Engine, now time.Duration) { e.Revoke(now, tps, errRevoked) })
}

func (m *member) released(t *ownership) {
	m.logf("releases %s", t.log.tp)
	m.checkRelease(t)
	t.drop(func(*item) bool { return true })
	m.ownerships[t.log.id] = nil
	if t.log.owner == m {
		t.log.owner, t.log.moving = nil, false
	}
}

// lose gives everything up, and joins again as a new member.
func (m *member) lose() {
	m.w.expel(m)
	m.logf("loses everything")
	m.losing = true
	m.update(func(e *engine.Engine, now time.Duration) { e.Lose(now, errLost) })
	if m.ownerships != [3]*ownership{} || slices.ContainsFunc(m.calls, func(c *call) bool { return !c.cancelled }) {
		m.failf("a partition or an uncancelled call is left after a loss")
	}
	m.losing, m.expelled, m.heardAt = false, false, m.w.now
	m.memberID++
}

// exit ends the process, and starts another in its seat.
func (m *member) exit(how string) {
	m.logf("%s", how)
	switch {
	case m.w.oneIn(2):
	case m.txn == nil && m.request != nil && !m.request.answered:
		m.w.receive(m, m.request)
	case m.step != nil && m.step.Kind == outbox.Commit:
		m.commitTransaction()
	}
	m.w.expel(m)
	m.w.group[slices.Index(m.w.group, m)] = m.w.newMember()
}
