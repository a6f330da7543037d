package engine_test

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/rebalance"
)

// lastCommitRetry is the longest that a refused commit waits.
const lastCommitRetry = 500 * ms

func (w *world) tight() bool { return min(w.MaxMetadataBytes, w.brokerLimit) < roomyMetadata }

// checkStored checks the stored commit as a new owner would read it now.
func (w *world) checkStored(l *partitionLog) {
	r := w.resume(l, l.stored)
	if r.distrusted && !l.truncated {
		w.t.Fatalf("promise 4: the set of %s is not trusted, though the log is whole", l.tp)
	}
	for _, rec := range l.records {
		switch skipped := w.passes(&r, rec); {
		case rec.control:
		case skipped && !rec.done:
			w.t.Fatalf("promise 1: the commit %v skips the unfinished %s", relative{w.decode(l.stored), l}, rec)
		case !w.Transactional:
		case skipped && rec.emits && !rec.excused && rec.written == 0:
			w.t.Fatalf("exactly once: %s is committed without its output", rec)
		case !skipped && rec.written > 0 && !r.distrusted:
			w.t.Fatalf("exactly once: the output of %s is committed, and the record is not", rec)
		}
	}
}

// write adds a record of a committed transaction to what readers see.
func (w *world) write(it *item) {
	if it.unwritten--; it.unwritten > 0 {
		return // the others follow in the same transaction
	}
	if it.done, it.written = true, it.written+1; it.written > 1 {
		w.t.Fatalf("exactly once: the output of %s is written twice", it)
	}
	if it.removed {
		return
	}
	for _, later := range it.log.records {
		if later.written > 0 && it.before(later) {
			w.t.Fatalf("promise 2: the output of %s follows that of %s", it, later)
		}
	}
}

// checkPlanned checks a plain commit against its ownership, whether or not it will arrive.
func (m *member) checkPlanned(t *ownership, c *engine.Commit) {
	s := m.w.decode(c)
	m.logf("commits %s at %v", c.TopicPartition, relative{s, t.log})
	if len(c.Metadata) > m.w.MaxMetadataBytes {
		m.failf("the metadata has %d bytes", len(c.Metadata))
	}
	var left []*item
	for _, it := range t.items {
		if it.gone() {
			continue
		}
		covered := m.w.covers(s, it.record)
		safe := it.state == finished
		switch {
		case covered && !safe:
			m.failf("promise 1: the commit covers %s, which is %s", it, it.state)
		case covered && !it.unbound() && !it.replaced && slices.ContainsFunc(left, func(earlier *item) bool { return earlier.before(it.record) }):
			m.failf("promise 2: the commit covers %s, and not all of its lane before it", it)
		case !covered && safe && !t.unordered && !m.lowered:
			m.failf("promise 4: the commit leaves out %s, which is %s", it, it.state)
		case !covered:
			left = append(left, it)
		}
	}
}

func (m *member) checkStart(c *call) {
	w := m.w
	switch {
	case m.expelled:
		m.failf("lease: %v starts after the member was expelled", c.items)
	case len(m.calls) >= m.concurrency, len(c.items) > max(1, w.Routes[c.Route].BatchSize):
		m.failf("%v starts beside %d calls, above a limit", c.items, len(m.calls))
	case w.tokenGap > 0 && m.tokens != 1:
		m.failf("%v starts on %d tokens", c.items, m.tokens)
	}
	for i, it := range c.items {
		switch t := it.ownership; {
		case it.state != waiting && !it.revived():
			m.failf("promise 4: %s starts, and is %s", it, it.state)
		case it.blocker(c.items[:i]) != nil:
			m.failf("promise 2: %s starts before %s is finished", it, it.blocker(c.items[:i]))
		case m.laneBusy(it):
			m.failf("promise 2: %s starts beside a call in its lane", it)
		case w.now < it.notBefore && !it.mayHurry:
			m.failf("%s starts before %v", it, it.notBefore)
		case m.barred(t):
			m.failf("%s starts while its partition is draining, paused or without its first commit", it)
		case c.Attempts[i] != it.attempts+1:
			m.failf("%s starts as attempt %d, want %d", it, c.Attempts[i], it.attempts+1)
		case it.log.tp.Topic != c.items[0].log.tp.Topic:
			m.failf("the batch %v has two topics", c.items)
		}
		m.checkOverlap(it)
	}
	for _, f := range w.features {
		if f.atStart != nil {
			f.atStart(m, c)
		}
	}
}

// checkOverlap holds other members' calls in an item's lane to the cases under "What can overlap".
func (m *member) checkOverlap(it *item) {
	for _, other := range m.w.group {
		if other != m && !other.expelled && slices.ContainsFunc(other.calls, func(c *call) bool { return !c.cancelled && c.hasLaneOf(it) }) {
			m.failf("promise 2: %s starts beside a call of %s that is not cancelled", it, other.name)
		}
	}
}

func (m *member) barred(t *ownership) bool {
	return t.draining || m.allPaused || m.userPaused[t.log.id] || t.savedRewinds < t.rewinds
}

// laneBusy counts abandoned calls too.
func (m *member) laneBusy(it *item) bool {
	return slices.ContainsFunc(m.calls, func(c *call) bool { return c.hasLaneOf(it) })
}

func (c *call) hasLaneOf(it *item) bool {
	return slices.ContainsFunc(c.items, func(other *item) bool { return other.log == it.log && other.lane == it.lane })
}

// checkRelease checks that a drain ended for a reason, and left nothing to repeat.
func (m *member) checkRelease(t *ownership) {
	w := m.w
	switch {
	case m.losing:
		return
	case !t.draining:
		m.failf("%s is released without a revoke", t.log.tp)
	case w.now >= t.cancelAt+rebalance.Grace+rebalance.CommitTime:
	case t.uncommitted && !t.shutOut:
		m.failf("promise 4: the last commit of %s is given up early", t.log.tp)
	case m.txn == nil && m.request != nil && slices.Contains(m.request.ownerships[:], t):
		m.failf("%s is released with a commit under way", t.log.tp)
	}
	m.checkDrained(t)
	for _, c := range m.calls {
		if slices.ContainsFunc(c.items, func(it *item) bool { return it.ownership == t && !it.standIn }) && (!c.cancelled || !t.timedOut(w.now)) {
			m.failf("promise 2: %s is released beside the call of %v, before that is drained and cancelled", t.log.tp, c.items)
		}
	}
	if t.uncommitted || t.unordered || m.expelled || m.lowered {
		return
	}
	stored := w.decode(t.log.stored)
	for _, it := range t.items {
		if (it.state == finished || it.state == joined && !it.dropped && !m.mayRepeat(it)) && !w.covers(stored, it.record) {
			m.failf("promise 4: %s would repeat after a clean hand-over at %v", it, relative{stored, t.log})
		}
	}
}

// checkDrained runs when a draining partition holds no record any more.
func (m *member) checkDrained(t *ownership) {
	t.drop(func(it *item) bool {
		if it.state == joined {
			return false
		}
		if (it.state == running || it.state == sending && !m.mayRepeat(it)) && !t.timedOut(m.w.now) {
			m.failf("promise 4: the drain does not wait for %s, which is %s", it, it.state)
		}
		return true
	})
}

// checkPoll checks that a poll cannot add to a partition that fills the buffer.
func (m *member) checkPoll() {
	for _, p := range m.engine.Stats(m.w.now).Partitions {
		records, bytes := int64(p.Records)-p.Parked.InMemory, p.Bytes-p.Parked.BytesInMemory
		if !p.Draining && !m.fetchPaused[p.Partition] && (records >= int64(m.w.MaxBufferedRecords) || bytes >= m.w.MaxBufferedBytes) {
			m.failf("promise 5: %s is polled with %d records and %d bytes", p.TopicPartition, p.Records, p.Bytes)
		}
	}
}

// check runs after each call of the engine, and whenever time has passed.
func (m *member) check() {
	if name, found := m.engine.Overlooked(); found {
		m.failf("promise 3: route %q is overlooked", name)
	}
	if leaks := m.engine.Leaks(); leaks != nil {
		m.failf("leaks: %q", leaks)
	}
	s := m.engine.Stats(m.w.now)
	m.w.transcribe(&s)
	m.checkSums(&s)
	for i := range s.Partitions {
		p := &s.Partitions[i]
		if t := m.ownerships[p.Partition]; t.draining {
			m.checkDrain(t, p)
		} else {
			m.checkBuffer(t, p, &s)
			m.checkIdle(t, p, &s)
		}
	}
	for _, f := range m.w.features {
		if f.always != nil {
			f.always(m, &s)
		}
	}
	if m.request == nil && m.commitAt > m.w.now && m.engine.CommitAt() < m.commitAt {
		m.failf("the committer sleeps until %v, and is needed at %v", m.commitAt, m.engine.CommitAt())
	}
}

func describe(p *engine.PartitionStats) string {
	return fmt.Sprintf("%d records of %d bytes, by status %v, pause %q, oldest %+v", p.Records, p.Bytes, p.Counts, p.Pause, p.Oldest)
}

func (m *member) checkSums(s *engine.Stats) {
	var counts [engine.Statuses]int
	records, bytes := 0, m.engine.OutputBytes()
	for i := range s.Partitions {
		p, sum := &s.Partitions[i], 0
		for status, n := range p.Counts {
			if n < 0 {
				m.failf("Stats counts %d records as %q", n, engine.Status(status))
			}
			counts[status] += n
			sum += n
		}
		if sum != p.Records || (p.Oldest == nil) != (p.Records == 0) {
			m.failf("the Stats of a partition do not add up: %s", describe(p))
		}
		records, bytes = records+p.Records, bytes+p.Bytes
	}
	if s.Counts != counts || s.Records != records || s.Bytes != bytes || s.Running != len(m.calls) {
		m.failf("Stats is %+v, want %d records, %d bytes and %d calls", *s, records, bytes, len(m.calls))
	}
}

func (m *member) checkDrain(t *ownership, p *engine.PartitionStats) {
	now := m.w.now
	if p.Records == 0 {
		m.checkDrained(t)
	}
	busy := slices.ContainsFunc(t.items, func(it *item) bool { return !it.dropped && it.state == sending }) ||
		slices.ContainsFunc(m.calls, func(c *call) bool {
			return slices.ContainsFunc(c.items, func(it *item) bool { return it.ownership == t })
		})
	if !busy && m.request == nil && !m.deciding && m.sendAt > now+lastCommitRetry && m.engine.CommitAt() > now+lastCommitRetry {
		m.failf("the drain of %s waits for nothing: %s", t.log.tp, describe(p))
	}
	if m.advanceAt <= now {
		return
	}
	if now >= t.cancelAt+rebalance.Grace+rebalance.CommitTime {
		m.failf("promise 7: %s is still not released", t.log.tp)
	}
	for _, c := range m.calls {
		if !c.cancelled && slices.ContainsFunc(c.items, func(it *item) bool { return it.ownership == t && m.overdue(it) }) {
			m.failf("%v is not cancelled after the drain timeout", c.items)
		}
	}
}

// checkBuffer compares an active partition's records with the model's, and
// checks that it is fetched when it runs low.
func (m *member) checkBuffer(t *ownership, p *engine.PartitionStats, s *engine.Stats) {
	var records, calls int
	var bytes int64
	for _, it := range t.items {
		if it.open() {
			records, bytes = records+1, bytes+int64(it.size+sizeOf(it.headers))
		}
		if it.state == running {
			calls++
		}
	}
	// Offsets without a record count as one while the set has no room for them.
	tooFew := p.Bytes < bytes || p.Records < records
	if t.parks { // only what was cut from the log or the set is counted roughly
		exact := t.log.whole() && !m.w.tight() && !m.w.keyFuncs
		tooFew = exact && int64(p.Records)-p.Parked.InMemory+p.Parked.Records < int64(records-p.Counts[engine.WaitOutput])
	}
	if tooFew || p.Bytes > bytes || p.Counts[engine.Running] != calls || p.Records > records && !m.w.tight() {
		m.failf("Stats is %s, want %d records, %d running and %d bytes", describe(p), records, calls, bytes)
	}
	shares := int64(2 * m.w.partitions * len(m.w.Routes))
	low := p.Records == 0 || shares*int64(p.Records+1) < int64(m.w.MaxBufferedRecords) && shares*(p.Bytes+1) < m.w.MaxBufferedBytes
	// It may wait a little for full partitions that have work for the workers.
	yields := !m.polling && (s.Running >= s.Concurrency || m.engine.Runnable() || s.Counts[engine.WaitWorker]+s.Counts[engine.WaitToken]+s.Counts[engine.WaitWindow] > 0)
	if low && !yields && !m.refills(t.log) && m.pollAt > m.w.now && (!m.polling || m.fetchPaused[t.log.id]) {
		m.failf("promise 3: %s has %d records and is not fetched", t.log.tp, p.Records)
	}
}

func sizeOf(headers []kgo.RecordHeader) int { return records.Size(&kgo.Record{Headers: headers}) }

// checkIdle is promise 3: no worker sleeps beside a runnable record.
func (m *member) checkIdle(t *ownership, p *engine.PartitionStats, s *engine.Stats) {
	w := m.w
	if p.Pause == engine.PausedByMetadata && !w.tight() {
		m.failf("promise 3: %s waits for metadata that has room", t.log.tp)
	}
	stopped := m.lent(t) || m.barred(t) || s.LeaseExpired || len(m.calls) >= m.concurrency || w.now < m.tokenAt
	for _, f := range w.features {
		stopped = stopped || f.holdsBack != nil && f.holdsBack(m, t, s, p)
	}
	if m.engine.StoppedByOutput(t.log.tp) && !m.engine.HeldByHunt(t.log.tp) {
		if stopped = true; m.engine.OutputBytes() <= w.MaxBufferedBytes/2 {
			m.failf("promise 3: %s waits for room for output, which there is", t.log.tp)
		}
	}
	lowest := true
	for _, it := range t.items {
		if it.passed() {
			continue
		}
		// The lowest record always has room, unless a transaction has yet to take one below it.
		setFull := p.Pause == engine.PausedByMetadata && (!lowest || p.Counts[engine.WaitOutput] > 0)
		// A barrier also waits for offsets without a record that had no room.
		setFull = setFull || it.barrier && w.tight() && p.Oldest != nil && p.Oldest.Offset < it.offset
		// A parked lane may wait for a read, and a barrier for that lane.
		parked := func() bool {
			return t.parks && (t.mayReplay || it.unbound() || it.barrier && p.Parked.Lanes+p.Parked.Tenants > 0 || m.isInLog(it) || m.engine.IsParked(t.log.tp, it.name) ||
				slices.ContainsFunc(t.items, func(other *item) bool { return other.gone() && (other == it || other.before(it.record)) }))
		}
		// An old hole may lie below its lane's parked records, and is then the lowest itself.
		lowest = lowest && it.offset != m.engine.LowestHole(t.log.tp) && (!it.barrier && m.engine.IsParked(t.log.tp, it.name) || m.isInLog(it))
		switch {
		case stopped || setFull || it.state != waiting || w.now < it.notBefore || it.mayBeSkipped() || parked() || it.blocker(nil) != nil || m.laneBusy(it):
			it.idle = false
			continue
		case m.recruited || m.advanceAt <= w.now || len(t.orders) > 0 && m.advanceAt <= w.now+ms: // a skip spaces its looks
			// One Start may hold a record for a tenant that is down and let it go as a probe. It is runnable from then.
			it.idle = it.idle && (it.tenant == nil || !m.engine.IsDown(t.log.tp, it.tenant.Name))
			continue
		case !it.idle:
			it.idle, it.idleSince = true, w.now
		}
		if w.now >= it.idleSince+t.log.route.BatchWait {
			m.failf("promise 3: %s has been runnable since %v, and a worker is idle: %s", it, it.idleSince, describe(p))
		}
	}
}
