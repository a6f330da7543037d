package ledger

import (
	"math"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/internal/records"
)

// versions knows which records are outdated, under LatestOnly: those for which one with the
// same record key and a later origin has been read. It goes by the keys themselves, since two
// keys may share a lane. It knows only the keys of the records in memory, so it is as bounded
// as they are.
type versions[X any] struct {
	keys map[string]*version
	// goal is where StopAtEnd stops. Records from there on may be left unfinished, so
	// they outdate none below it.
	goal    int64
	waiters map[*version]*Record[X] // the latest record of each key, if it has had to wait
	woken   []*Record[X]            // they wait, and have just been outdated
	// spare is how many turns may be kept. Each call of a key's latest record earns one,
	// so that a burst of updates is still swept away at no less than half the speed.
	spare int
	// repeatsEnd is the offset after the highest record that was read while its key had another.
	repeatsEnd int64
}

// version is the latest record of one key.
type version struct {
	key string
	// The offset and the timestamp of the latest record that was first written here.
	latest, writtenAt int64
	// sentBack is the latest origin of the key's other records, which were dead letters.
	// It is nil while there are none.
	sentBack *records.Place
	records  int // of the key, in memory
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

func newVersions[X any]() *versions[X] {
	return &versions[X]{keys: map[string]*version{}, goal: math.MaxInt64, waiters: map[*version]*Record[X]{}}
}

// count notes that entry comes into memory, or with sign -1 leaves it.
func (vs *versions[X]) count(entry *Entry, sign int) {
	switch v, r := entry.Record.version, entry.Record.Kafka; {
	case v != nil && v.records == 0:
		vs.link(entry, v.key) // an aborted transaction has brought it back
	case v != nil:
	case r == nil || len(r.Key) == 0 || entry.Offset >= vs.goal || sign < 0:
		return
	default:
		vs.link(entry, versionKey(entry))
	}
	v := entry.Record.version
	if waiter := vs.waiters[v]; waiter != nil && &waiter.Entry == entry {
		delete(vs.waiters, v)
	}
	if v.records += sign; v.records == 0 {
		delete(vs.keys, v.key)
	}
}

// versionKey tells the keys of different tenants apart.
func versionKey(entry *Entry) string {
	if t := entry.Record.Tenant; t != nil {
		return strconv.Itoa(len(t.Name)) + ":" + t.Name + string(entry.Record.Kafka.Key)
	}
	return string(entry.Record.Kafka.Key)
}

func (vs *versions[X]) link(entry *Entry, key string) {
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
func (vs *versions[X]) sawFinished(entry *Entry) {
	if v := vs.keys[versionKey(entry)]; v != nil && !entry.Record.Control {
		vs.raise(v, entry)
	}
}

// raise notes that a record of v's key has been read.
func (vs *versions[X]) raise(v *version, entry *Entry) {
	if v.records > 0 {
		vs.repeatsEnd = max(vs.repeatsEnd, entry.Offset+1)
	}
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
	if waiter := vs.waiters[v]; waiter != nil && waiter.Outdated() {
		vs.woken = append(vs.woken, waiter)
		delete(vs.waiters, v)
	}
}

// outdates reports whether a record of v's key has a later origin than r, by what the
// headers of dead letters say.
func (v *version) outdates(r *kgo.Record) bool {
	origin, latest := records.Origin(r), records.PlaceOf(r)
	latest.Offset, latest.Time = v.latest, time.UnixMilli(v.writtenAt)
	return origin.Before(latest) || origin.Before(*v.sentBack)
}

// begin notes that a call of r starts.
func (vs *versions[X]) begin(r *Record[X]) {
	if v := r.Record.version; v == nil || r.Offset >= v.latest {
		vs.spare = min(vs.spare+1, len(vs.keys))
		if v != nil {
			v.turn = turn{}
		}
	}
}

// await has a successor wake r. It reports false if r has one already.
func (vs *versions[X]) await(r *Record[X]) bool {
	if r.Outdated() {
		return false
	}
	if v := r.Record.version; v != nil {
		vs.waiters[v] = r
	}
	return true
}

// forgetFrom notes that the log may no longer have what was read from offset up.
func (vs *versions[X]) forgetFrom(offset int64) {
	for _, v := range vs.keys {
		if v.sentBack, v.turn = nil, (turn{}); v.latest >= offset {
			v.latest = -1
		}
	}
}

// Outdated reports whether the record has a successor to yield to. The first attempt of a
// record that keeps its turn goes first.
func (r *Record[X]) Outdated() bool {
	v := r.Record.version
	if v == nil || v.turn.kept && v.turn.offset == r.Offset && r.History().Round() == 1 && r.History().Failure() == nil && r.Record.NeedsHandler() {
		return false
	}
	return v.latest > r.Offset || v.sentBack != nil && v.outdates(r.Record.Kafka)
}

// PastRepeats reports whether it is known under LatestOnly that no record from this one on is outdated.
func (r *Record[X]) PastRepeats() bool {
	vs := r.State.ledger.versions
	return vs != nil && r.Offset >= vs.repeatsEnd
}

// PutOff notes that an outdated record is replaced when its turn has come.
func (r *Record[X]) PutOff() {
	vs, v := r.State.ledger.versions, r.Record.version
	if r.Offset >= v.turn.offset {
		v.turn = turn{offset: v.latest, missed: min(v.turn.missed+1, 2)}
	}
	if v.turn.missed == 2 && !v.turn.kept && vs.spare > 0 {
		v.turn.offset, v.turn.kept = v.latest, true
		vs.spare--
	}
}

// Aim notes where a run with StopAtEnd stops, before a fetch is appended.
func (l *Ledger[X]) Aim(goal int64) {
	if l.versions != nil {
		l.versions.goal = goal
	}
}

// TakeWoken returns the records that have been outdated since they began a wait that Yields.
// Their wait may have ended since.
func (l *Ledger[X]) TakeWoken() []*Record[X] {
	if l.versions == nil {
		return nil
	}
	return mail.Take(&l.versions.woken)
}
