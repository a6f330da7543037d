package engine_test

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/outbox"
)

const (
	transactionTimeout = 15 * time.Second
	deadTopic          = "dead"
)

var resultsTopics = []string{"out", "audit", deadTopic}

// sender drives the real outbox, as package output does, against the model broker.
type sender struct {
	box outbox.Outbox
	txn *outbox.ExactlyOnce // the same, or nil without transactions

	sendAt   time.Duration
	deciding bool     // inside Next
	writes   []*write // in flight, oldest first
	looks    [][]string
	step     *outbox.Step
	// begun, and what the open transaction holds.
	begun   bool
	written []*kgo.Record
	pending []engine.Commit

	// payloads says what each record of output stands for.
	payloads map[*kgo.Record]*payload
}

// payload is an output or a dead letter.
type payload struct {
	*item
	bad bool // the broker refuses it, and any batch that it is in
}

type write struct {
	*outbox.Write
	recalled bool
}

func (m *member) newSender() {
	m.payloads, m.sendAt = map[*kgo.Record]*payload{}, engine.Never
	if m.box = outbox.NewAtLeastOnce(host{m}); m.w.Transactional {
		m.txn = outbox.NewExactlyOnce(host{m}, transactionTimeout)
		m.box = m.txn
	}
}

func (m *member) newPayload(it *item, topic string) *kgo.Record {
	r := &kgo.Record{Topic: topic, Value: zeroes[:it.size]}
	m.payloads[r] = &payload{it, !m.w.calm && m.w.oneIn(m.w.badOutput)}
	it.badOutput = it.badOutput && it.unwritten > 0 || m.payloads[r].bad
	it.unwritten++
	return r
}

type host struct{ m *member }

func (h host) Update(f func(*engine.Engine, time.Duration)) { h.m.update(f) }

func (h host) Letter(d *engine.DeadLetter) *kgo.Record {
	m := h.m
	it := m.ownerships[d.Source.Partition].find(d.Source.ProducerID)
	if it == nil || !it.dead || d.Topic != deadTopic || it.blocker(nil) != nil || d.Attempts != it.attempts {
		m.failf("a dead letter after %d attempts is not due for %s", d.Attempts, m.w.records[d.Source.ProducerID])
	}
	it.unwritten = 0
	return m.newPayload(it, deadTopic)
}

func (host) Ended(*engine.DeadLetter, error) {}

// Oversize knows some of the bad records, as it would those that are far too large.
func (h host) Oversize(r *kgo.Record, _ int) error {
	if p := h.m.payloads[r]; p.bad && p.id%3 == 0 {
		return kerr.MessageTooLarge
	}
	return nil
}

func (host) Fail(error) bool { return false }

// send is one round of the sender's loop.
func (m *member) send() {
	r := m.request
	cutting := m.txn != nil && m.txn.AwaitsPlan()
	if cutting {
		r.memberID, r.generation = m.memberID, m.generation
		for i, t := range m.ownerships {
			if r.ownerships[i] = t; t != nil {
				r.rewinds[i] = t.rewinds
			}
		}
	}
	m.sendAt, m.deciding = engine.Never, true
	o := m.box.Next(m.w.now)
	m.sendAt, m.deciding = min(m.sendAt, o.WakeAt), false
	for _, w := range m.writes {
		w.recalled = w.recalled || o.Recall || o.Step.Kind == outbox.Abort
	}
	for _, w := range o.Writes {
		if m.txn != nil && !m.begun {
			m.failf("output is written outside a transaction")
		}
		m.logf("writes %v", m.itemsOf(w.Records))
		m.writes = append(m.writes, &write{Write: w})
	}
	if len(o.Look) > 0 {
		m.looks = append(m.looks, o.Look)
	}
	if o.Step.Kind != outbox.NoStep {
		m.step = &o.Step
	}
	switch {
	case o.Outcome == nil:
	case o.Outcome.Fatal == nil:
		r.plan, r.answered = o.Outcome.Plan, true
	default:
		m.failf("PlanCommit: %v", o.Outcome.Fatal)
	}
}

func (m *member) itemsOf(records []*kgo.Record) (items []*item) {
	for _, r := range records {
		items = append(items, m.payloads[r].item)
	}
	return items
}

// answer has the broker take one write, or with err fail it.
func (m *member) answer(err error) {
	i := 0
	if m.txn == nil {
		i = m.w.rand.IntN(len(m.writes)) // no two share a lane, so they may overtake
	}
	w := m.writes[i]
	m.writes = slices.Delete(m.writes, i, i+1)
	if w.recalled && m.w.oneIn(2) {
		err = context.Canceled
	}
	failFrom := m.w.rand.IntN(len(w.Records))
	for at, r := range w.Records {
		sharesBatch := func(other *kgo.Record) bool { return other.Topic == r.Topic && m.payloads[other].bad }
		switch result := &w.Results[at]; {
		case err != nil && at >= failFrom:
			result.Err = err
		case m.w.missing[r.Topic]:
			result.Err = kerr.UnknownTopicOrPartition
		case slices.ContainsFunc(w.Records, sharesBatch),
			m.w.oneIn(2) && slices.ContainsFunc(m.writes, func(other *write) bool {
				sameClient := m.txn != nil || other.Alone == w.Alone
				return sameClient && slices.ContainsFunc(other.Records, sharesBatch)
			}):
			if result.Err = kerr.InvalidRecord; w.Alone && !m.payloads[r].bad {
				m.failf("the output of %s is refused for another's sake, though it should be alone", m.payloads[r].item)
			}
		case m.begun:
			m.written = append(m.written, r)
		case m.txn == nil:
			m.payloads[r].written(r)
		}
	}
	m.logf("has %v answered: %v", m.itemsOf(w.Records), w.Results)
	m.box.Answered(m.w.now, w.Write)
	m.sendAt = m.w.now
}

// written notes an acknowledgement outside a transaction.
func (p *payload) written(r *kgo.Record) {
	if r.Offset++; r.Offset == 1 {
		p.unwritten--
	}
}

func (m *member) failWrite() {
	if len(m.writes) > 0 {
		m.answer(errNetwork)
	}
}

func (m *member) look() {
	found := map[string]outbox.Topic{}
	for _, name := range m.looks[0] {
		if found[name] = (outbox.Topic{}); m.w.missing[name] {
			found[name] = outbox.Topic{Err: kerr.UnknownTopicOrPartition}
		}
	}
	m.logf("looks up %v", found)
	m.looks = m.looks[1:]
	m.box.Looked(m.w.now, found)
	m.sendAt = m.w.now
}

// takeStep has the coordinators answer the transaction's step. If it fails, the
// offsets may have arrived all the same.
func (m *member) takeStep(fails bool) {
	step, w := m.step, m.w
	var err error
	if m.step = nil; fails && step.Kind != outbox.Abort {
		err = errNetwork
	}
	switch {
	case step.Kind == outbox.Begin:
		m.begun = err == nil
	case step.Kind == outbox.SendOffsets:
		if len(m.writes) > 0 || step.OffsetsOnly == m.begun {
			m.failf("offsets are sent beside writes, or for the wrong producer")
		}
		refused, only := w.fence(m, m.request), w.rand.IntN(2*len(step.Commits)+1)
		for i := range step.Commits {
			c := &step.Commits[i]
			if c.Err = refused; fails && (only == i || only >= len(step.Commits)) {
				c.Err = errNetwork
			}
			if refused == nil && (c.Err == nil || w.oneIn(2)) {
				m.pending = append(m.pending, *c)
			}
		}
	case step.Kind == outbox.Abort:
		m.begun, m.written, m.pending = false, nil, nil
	case err == nil:
		m.commitTransaction()
	}
	m.logf("has step %d answered: %v %+v", step.Kind, err, step.Commits)
	m.txn.Done(w.now, err)
	m.sendAt = w.now
}

func (m *member) commitTransaction() {
	for _, r := range m.written {
		m.w.write(m.payloads[r].item)
	}
	for _, c := range m.pending {
		m.w.logs[c.Partition].stored = &c
	}
	m.begun, m.written, m.pending = false, nil, nil
	for _, l := range m.w.logs {
		m.w.checkStored(l)
	}
}

// hasPending reports whether a new owner of l would wait for m's transaction.
func (m *member) hasPending(l *partitionLog) bool {
	return slices.ContainsFunc(m.pending, func(c engine.Commit) bool { return c.TopicPartition == l.tp })
}

func (it *item) underWay() bool {
	return !it.dropped && it.state != finished && (it.state != waiting && it.state != held || it.needsNoCall())
}

func (m *member) followAll() {
	for _, t := range m.ownerships {
		if t != nil && m.engine.Owns(t.log.tp) {
			m.follow(t)
		}
	}
}

// follow moves each result of the model to where the engine has it, if it may go there.
func (m *member) follow(t *ownership) {
	if !slices.ContainsFunc(t.items, (*item).underWay) {
		return
	}
	lookUp := m.engine.Standings(t.log.tp)
	standings := func(it *item) engine.Standing {
		return lookUp(it.entry())
	}
	underWay := slices.DeleteFunc(slices.Clone(t.items), func(it *item) bool { return !it.underWay() })
	for _, it := range underWay {
		m.followSkip(it, standings(it))
		m.followReplacement(it, standings(it))
	}
	for _, it := range underWay {
		s := standings(it)
		if s.Spoiled && !it.spoiled && !m.mayRepeat(it) {
			m.failf("promise 4: the call of %s will not count, for no reason", it)
		}
		if it.spoiled = s.Spoiled; s.InLane && s.InCommit != s.Joined || s.Joined && !s.InCommit {
			m.failf("%s is %s, and stands %+v", it, it.state, s)
		}
		switch {
		case it.state == running, it.state == ran, it.state == waiting, it.state == held:
		case it.state == doomed && !s.Dead && (!s.InCommit || it.gone() || t.parks && !s.InLane):
		case s.Joined:
			if it.state != joined && !it.replaced && it.blocker(t.sharing(standings, it)) != nil {
				m.failf("promise 2: %s joins before %s", it, it.blocker(nil))
			}
			it.state, it.dead = joined, s.Dead
			it.done = it.done || !it.emits && !it.dead
		case s.InLane && s.Status == engine.WaitOutput:
			t.reopened = t.reopened || it.state == joined
			it.state, it.dead = sending, s.Dead
		case s.InCommit:
			if it.unwritten > 0 || it.state == doomed {
				m.failf("promise 1: %s is finished, and its output is not written", it)
			}
			it.finish()
		default:
			m.setBack(it, s)
		}
	}
}

// sharing lists the items that may be in one result with it.
func (t *ownership) sharing(standings func(*item) engine.Standing, it *item) []*item {
	return slices.DeleteFunc(slices.Clone(t.items), func(other *item) bool { return !standings(it).Shared || !standings(other).Joined })
}

// setBack follows a result that the engine has given up.
func (m *member) setBack(it *item, s engine.Standing) {
	m.logf("gives up the result of %s: %+v", it, s)
	if !it.dead && it.outcome != nil && !m.mayRepeat(it) {
		m.failf("promise 4: the result of %s is given up for no reason", it)
	}
	it.unwritten = 0
	switch t := it.ownership; {
	case !s.InLane && t.parks && !t.draining && m.engine.IsParked(t.log.tp, it.name):
		it.state = waiting // in the same event its lane was parked, and it went back to the log
	case !s.InLane && !it.ownership.draining && !it.removed && m.engine.IsParked(it.log.tp, it.name):
		it.state = waiting // in the log
	case !s.InLane:
		it.dropped = true
	case s.Status == engine.Failed && it.dead:
		it.state, it.askedUntil = held, 0 // a skip has ended that wait, although its dead letter is refused
	case s.Invalid && !it.dead && it.outcome != nil:
		it.attempts++
		fallthrough
	case s.Invalid:
		it.state = doomed
	default:
		it.state = waiting
	}
}

// commit takes the committer one step on.
func (m *member) commit() {
	switch r := m.request; {
	case r == nil:
		if m.commitAt = m.engine.CommitAt(); m.commitAt <= m.w.now {
			m.plan()
		}
	case r.answered:
		m.committed()
	default:
		m.arrive()
	}
}

func (m *member) canCommit() bool {
	if m.request == nil {
		return m.commitAt <= m.w.now
	}
	return m.txn == nil || m.request.answered
}

// arrive hands a plain commit to the coordinator, after any that came before it.
func (m *member) arrive() {
	if m.straggler != nil {
		m.w.receive(m, m.straggler)
		m.straggler = nil
	}
	m.w.receive(m, m.request)
	m.request.answered = true
}

func (m *member) plan() {
	r := &request{memberID: m.memberID, generation: m.generation}
	if m.txn != nil {
		m.request, m.sendAt = r, m.w.now
		m.txn.AskCommit(m.w.now)
		return
	}
	var err error
	if r.plan, err = m.engine.PlanCommit(m.w.now); err != nil {
		m.failf("PlanCommit: %v", err)
	}
	m.deliver()
	for i := range r.plan.Commits {
		c := &r.plan.Commits[i]
		t := m.ownerships[c.Partition]
		m.checkPlanned(t, c)
		r.ownerships[c.Partition], r.rewinds[c.Partition] = t, t.rewinds
	}
	if len(r.plan.Commits) > 0 {
		m.request = r
	}
	m.check()
}

// failCommit fails a transaction's step. Without transactions it loses a request
// or its answer, or lets it arrive after its timeout.
func (m *member) failCommit() {
	r := m.request
	if m.step != nil {
		m.takeStep(true)
	}
	if m.txn != nil || r == nil || r.answered {
		return
	}
	switch m.w.rand.IntN(3) {
	case 0:
		m.arrive()
	case 1:
		late := *r
		late.plan.Commits = slices.Clone(r.plan.Commits)
		m.straggler = &late
	}
	m.logf("gets no answer to its commit")
	r.answered = true
	for i := range r.plan.Commits {
		r.plan.Commits[i].Err = errNetwork
	}
}

func (m *member) committed() {
	r, shutOut := m.request, false
	if m.request, m.commitAt = nil, m.w.now; len(r.plan.Commits) == 0 {
		return
	}
	for _, c := range r.plan.Commits {
		m.logf("learns of its commit of %s: %v", c.TopicPartition, c.Err)
		m.w.transcribe(c.Offset, c.Epoch, []byte(c.Metadata))
		t := r.ownerships[c.Partition]
		if c.Err == nil {
			t.savedRewinds = r.rewinds[c.Partition]
		}
		t.shutOut = errors.Is(c.Err, engine.ErrShutOut)
		shutOut = shutOut || t.shutOut
	}
	m.update(func(e *engine.Engine, now time.Duration) { e.Committed(now, r.plan, session) })
	if shutOut {
		for _, t := range m.ownerships {
			if t != nil && t.draining { // beforehand, since its batches may have records of partitions that stay
				t.drop(func(*item) bool { return true })
			}
		}
		m.losing = true
		m.update(func(e *engine.Engine, now time.Duration) { e.LoseDraining(now, errLost) })
		m.losing = false
	}
}

// committer is the goroutine that commits.
type committer struct {
	request *request
	// straggler is a plain commit that was given up on, and may still arrive.
	straggler *request
	lowered   bool
}
