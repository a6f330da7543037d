package engine

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/ordering"
)

// readAheadPatience is how long a partition that reads ahead waits for its next fetch.
const readAheadPatience = 500 * time.Millisecond

// versions knows which records of a partition are replaced, under LatestOnly: those
// for which one with the same record key and a later origin has been read. It goes by
// the keys themselves, since two keys may share a lane. It knows only the keys of the
// records in memory, so it is as bounded as they are.
//
// A replaced record is finished when it comes up in its lane, in place of a call. So
// it takes the same way into the commit as any other, parked or not, and its
// successor is either finished or holds the commit back.
type versions struct {
	keys map[string]*version
	// goal is where StopAtEnd stops. Records from there on may be left unfinished, so
	// they replace none below it.
	goal  int64
	woken []*node // they wait, and have just been replaced
	ahead readAhead
	// spare is how many turns may be kept. Each call of a key's latest record earns one,
	// so that a burst of updates is still swept away at no less than half the speed.
	spare int
}

// version is the latest record of one key.
type version struct {
	key string
	// The offset and the timestamp of the latest record that was first written here.
	latest, writtenAt int64
	// sentBack is the latest origin of the key's other records, which were dead letters.
	// It is nil while there are none.
	sentBack *records.Place
	records  int   // of the key, in memory
	waiter   *node // the latest record, if it has had to wait
	turn     turn
}

// turn is a key's place in the queue. Behind a backlog, a busy key has a newer record
// each time that one comes up, and would never run. So once it has been put off twice,
// the record that is then its latest keeps its turn, whatever is read after it.
type turn struct {
	offset int64 // of the record that was the latest when the key was last put off
	missed int32 // turns since a call had the key's latest record
	kept   bool
}

// readAhead keeps a new assignment from calling the handler until it has read the
// log to its end, or can hold no more. An earlier owner may have run records that
// it never committed, and an older one of their key should not follow them.
type readAhead struct {
	over     bool
	end      int64         // of the log, at the first fetch
	giveUpAt time.Duration // 0 until a record waits for the next fetch
}

func newVersions() *versions { return &versions{keys: map[string]*version{}, goal: math.MaxInt64} }

// count notes that entry comes into memory, or with sign -1 leaves it.
func (vs *versions) count(entry *Entry, sign int) {
	switch v, r := entry.Record.version, entry.Record.Kafka; {
	case v != nil && v.records == 0:
		vs.link(entry, v.key) // an aborted transaction has brought it back
	case v != nil:
	case r == nil || len(r.Key) == 0 || entry.Offset >= vs.goal || sign < 0:
		return
	default:
		vs.link(entry, string(r.Key))
	}
	v := entry.Record.version
	if v.waiter != nil && &v.waiter.Entry == entry {
		v.waiter = nil
	}
	if v.records += sign; v.records == 0 {
		delete(vs.keys, v.key)
	}
}

func (vs *versions) link(entry *Entry, key string) {
	v := vs.keys[key]
	if v == nil {
		v = &version{key: key, latest: -1}
		vs.keys[key] = v
	}
	entry.Record.version = v
	vs.raise(v, entry)
}

// sawFinished notes a record that an earlier owner has finished. A KeyFunc may have
// left an older one of its key in another lane.
func (vs *versions) sawFinished(entry *Entry) {
	if v := vs.keys[string(entry.Record.Kafka.Key)]; v != nil && !entry.Record.Control {
		vs.raise(v, entry)
	}
}

// raise notes that a record of v's key has been read.
func (vs *versions) raise(v *version, entry *Entry) {
	r := entry.Record.Kafka
	switch origin, own := records.Origin(r), records.PlaceOf(r); {
	case origin == own:
		if entry.Offset > v.latest {
			v.latest, v.writtenAt = entry.Offset, r.Timestamp.UnixMilli()
		}
	case origin.SameLog(own) && origin.Offset >= own.Offset:
		// It comes from an earlier log of this name, whose offsets mean nothing here.
	case v.sentBack == nil || !origin.Before(*v.sentBack):
		v.sentBack = new(origin)
	}
	if v.waiter != nil && replaced(v.waiter) {
		vs.woken, v.waiter = append(vs.woken, v.waiter), nil
	}
}

// outdates reports whether a record of v's key has a later origin than r, by what the
// headers of dead letters say.
func (v *version) outdates(r *kgo.Record) bool {
	origin, latest := records.Origin(r), records.PlaceOf(r)
	latest.Offset, latest.Time = v.latest, time.UnixMilli(v.writtenAt)
	return origin.Before(latest) || origin.Before(*v.sentBack)
}

// putOff notes that n is replaced when its turn has come.
func (vs *versions) putOff(n *node, now time.Duration) {
	if !vs.ahead.over || n.Record.Due > now {
		return
	}
	v := n.Record.version
	if n.Offset >= v.turn.offset {
		v.turn = turn{offset: v.latest, missed: min(v.turn.missed+1, 2)}
	}
	if v.turn.missed == 2 && !v.turn.kept && vs.spare > 0 {
		v.turn.offset, v.turn.kept = v.latest, true
		vs.spare--
	}
}

// begin notes that a call of n starts.
func (vs *versions) begin(n *node) {
	if v := n.Record.version; v == nil || n.Offset >= v.latest {
		vs.spare = min(vs.spare+1, len(vs.keys))
		if v != nil {
			v.turn = turn{}
		}
	}
}

// forgetFrom notes that the log may no longer have what was read from offset up.
func (vs *versions) forgetFrom(offset int64) {
	for _, v := range vs.keys {
		if v.sentBack, v.turn = nil, (turn{}); v.latest >= offset {
			v.latest = -1
		}
	}
}

// replaced reports whether n has a successor to give way to. An operator's skip goes
// first, and so does the first attempt of a record that keeps its turn.
func replaced(n *node) bool {
	v := n.Record.version
	if v == nil || n.State.skipped || v.turn.kept && v.turn.offset == n.Offset && n.State.failure == nil && needsHandler(n) {
		return false
	}
	return v.latest > n.Offset || v.sentBack != nil && v.outdates(n.Record.Kafka)
}

// givesWay reports whether a successor ends n's wait. A wait that the downstream
// asked for is the lane's, whichever record comes next.
func givesWay(n *node, why Status) bool {
	return !n.State.skipped && (why == Failed || why == WaitDelay || why == WaitBackoff && !n.State.failure.Free)
}

// awaitSuccessor comes before n waits. It reports whether n should, which is not so
// if it has a successor to give way to.
func awaitSuccessor(n *node, why Status) bool {
	v := n.Record.version
	if v == nil || !givesWay(n, why) {
		return true
	}
	if !replaced(n) {
		v.waiter = n
	}
	return !replaced(n)
}

// fetchedVersions follows a fetch of p, whose log then ended at end.
func (e *Engine) fetchedVersions(p *partition, end int64) {
	a := &p.held.versions.ahead
	if a.giveUpAt = 0; a.end == 0 {
		a.end = min(end, p.held.versions.goal)
	}
	if p.progress.offsets.Position() >= a.end {
		e.endReadAhead(p)
	}
	e.wakeReplaced(p)
}

func (e *Engine) endReadAhead(p *partition) {
	vs := p.held.versions
	if vs.ahead.over {
		return
	}
	vs.ahead.over = true
	for line := range p.queue.Lines() {
		if line.Head.State.status == WaitDelay {
			vs.woken = append(vs.woken, line.Head)
		}
	}
	e.wakeReplaced(p)
}

// wakeReplaced ends the waits of p's records that have just been replaced.
func (e *Engine) wakeReplaced(p *partition) {
	if p.held.versions == nil {
		return
	}
	for _, n := range take(&p.held.versions.woken) {
		if !n.State.dropped && givesWay(n, n.State.status) {
			e.putBack(n)
		}
	}
}

// keepLatest deals with a head that is replaced or may soon be, and reports whether
// n was one.
func (e *Engine) keepLatest(n *node) bool {
	p := n.State.p
	switch a := &p.held.versions.ahead; {
	case !replaced(n):
		if a.over {
			return false
		}
		if a.giveUpAt == 0 {
			a.giveUpAt = e.now + readAheadPatience
		}
		if e.now >= a.giveUpAt {
			e.endReadAhead(p)
			return false
		}
		e.wait(n, wait{WaitDelay, a.giveUpAt})
	case e.claim(n):
		e.replace(n)
	default:
		p.queue.Release(n)
		p.progress.full = true
	}
	return true
}

// readAheadIsFull ends the reading ahead of a partition that has nothing left to
// replace and no room to read on. It reports whether it did.
func (e *Engine) readAheadIsFull(p *partition) bool {
	vs := p.held.versions
	if vs == nil || vs.ahead.over || vs.ahead.giveUpAt == 0 || e.flow.below(p, 9) {
		return false
	}
	e.endReadAhead(p)
	return true
}

// replace finishes a claimed record without a call.
func (e *Engine) replace(n *node) {
	n.State.p.held.versions.putOff(n, e.now)
	if n.State.replaced = true; !e.finishAtOnce(n) {
		e.outbox.offer(e.send(&Send{}, n))
	}
}

// replaceBehind finishes the replaced records that wait right behind one in a batch,
// so that they do not end its run. A lane that can be parked finishes in order only,
// since a commit then says no more of it than where it goes on.
func (e *Engine) replaceBehind(ahead *node) {
	p := ahead.State.p
	if p.route.ordering == ordering.Key {
		return
	}
	for n := ahead.Behind(); n != nil && replaced(n) && !n.Held() && !p.skips.bars(n); n = ahead.Behind() {
		if n.State.p = p; !e.claim(n) {
			return
		}
		if e.cfg.Transactional && (p.results.joined > 0 || !p.progress.finishIfFits(n)) {
			p.progress.unclaim(n)
			return
		}
		p.held.versions.putOff(n, e.now)
		n.State.replaced = true
		e.finish(n)
	}
}

// refresh fills a batch anew if records of it were replaced while it waited, and
// reports whether it did. It stays due, or a key that is always being written would
// put it off for ever.
func (e *Engine) refresh(r *route, b *batch) bool {
	if !slices.ContainsFunc(b.nodes, replaced) {
		return false
	}
	var from []*partition
	for _, n := range take(&b.nodes) {
		if n.State.p.untake(n); !slices.Contains(from, n.State.p) {
			from = append(from, n.State.p)
		}
	}
	b.limit, b.startBy = r.batches.size, e.now
	for _, p := range from {
		p.progress.full = false
		e.fill(p)
	}
	if len(b.nodes) == 0 {
		r.batches.remove(b)
	}
	return true
}
