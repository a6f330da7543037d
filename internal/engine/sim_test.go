package engine_test

// The simulation runs a group of real engines against a model broker, in fake
// time. A history is a list of numbers, each of which seeds one event, so rapid
// shrinks a failure by leaving events out and then prints what is left.
//
//	sim_themes_test.go     the tests, and what each leans towards
//	sim_events_test.go     what can happen, and how often
//	sim_broker_test.go     the logs and the coordinator
//	sim_member_test.go     the driver, with the files for workers, streaks, output and parking
//	sim_ownership_test.go  what should have become of each record
//	sim_check_test.go      the promises, with sim_repeats_test.go
//	sim_feature_test.go    the list of features, each of which has a file for its settings, events and checks
//
// A seed always gives the same history. "make simulate" searches for longer, and
// the flag -transcripts shows whether a change has altered what the engine does.

import (
	"hash"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

const (
	ms            = time.Millisecond
	session       = 6 * time.Second
	roomyMetadata = 4096

	// Once faults stop, the group gets this long to finish, and this many
	// actions at one instant before it counts as spinning.
	settleTime  = 10 * time.Minute
	spinActions = 20_000
)

func play(t *rapid.T, s settings) *world {
	w := newWorld(t, s)
	// Nested, since rapid's own lists are short.
	history := rapid.SliceOfN(rapid.SliceOf(rapid.SliceOf(rapid.Uint64())), 1, -1).Draw(t, "history")
	for _, seed := range slices.Concat(slices.Concat(history...)...) {
		w.happen(seed)
	}
	w.finish()
	w.saveTranscript()
	return w
}

// settings is what stays the same throughout a history.
type settings struct {
	engine.Config
	tenancies
	oldHoles
	crashes
	salt                      uint64
	members, partitions, keys int
	backlog                   int
	// huge offsets and epochs fill the metadata's header, which leaves the
	// completed set no more room than the engine counts on.
	huge        bool
	brokerLimit int
	tokenGap    time.Duration
	// windowed histories have refusals, a breaker, and spells in which every call fails.
	windowed  bool
	streaks   bool
	stuckKeys int  // how many keys fail until faults stop
	keyFuncs  bool // each process has one of the namings
	coarse    bool // several keys share each lane
	operated  bool // an operator retries and skips records
	steady    bool // partitions stay, and there are few kinds of fault
	brisk     bool // more is done between faults
	// One in so many records or calls is like that; 0 for none.
	gaps, emitting, delayed, slow, invalid, failing, badOutput, sentBack int
}

func pick[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func drawSettings(t *rapid.T, mode ordering.Mode, v variant) settings {
	s := settings{
		Config: engine.Config{
			Routes: []engine.RouteConfig{drawRoute(t, mode, v.batches)}, Origin: time.Unix(1<<30, 0), Transactional: v.transactional, MaxMetadataBytes: roomyMetadata,
			Concurrency:        pick(t, "Concurrency", 4, 2, 12, 1),
			MaxBufferedRecords: pick(t, "MaxBufferedRecords", 1000, 20, 6, 1),
			MaxBufferedBytes:   pick[int64](t, "MaxBufferedBytes", 1<<20, 20_000, 400, 60),
			CommitInterval:     pick(t, "CommitInterval", time.Second, 100*ms, time.Minute),
			DrainTimeout:       pick(t, "DrainTimeout", 2*time.Second, 50*ms, 10*time.Second),
		},
		salt:        rapid.Uint64().Draw(t, "salt"),
		members:     pick(t, "members", 1, 2, 3),
		partitions:  pick(t, "partitions", 1, 2, 3),
		keys:        pick(t, "keys", 3, 8, 1),
		backlog:     pick(t, "backlog", 4, 12, 24),
		brokerLimit: roomyMetadata,
		tokenGap:    pick(t, "tokenGap", 0, 0, 30*ms),
		gaps:        pick(t, "gaps", 0, 3, 8),
		emitting:    pick(t, "emitting", 0, 1, 2),
		delayed:     pick(t, "delayed", 0, 5),
		slow:        pick(t, "slow", 0, 4, 10),
		invalid:     pick(t, "invalid", 0, 0, 12),
		badOutput:   pick(t, "badOutput", 0, 0, 4, 12),
		failing:     pick(t, "failing", 0, 3, 8),
	}
	s.streaks = !v.transactional && s.salt%3 != 0
	for _, f := range features() {
		if f.draw != nil {
			f.draw(t, &s)
		}
	}
	if v.tight {
		s.huge = pick(t, "huge", true, false)
		// These leave the set 1, 3 and 6 bytes, no byte, and no header.
		s.MaxMetadataBytes = pick(t, "MaxMetadataBytes", 53, 55, 59, 51, 16)
		if !v.transactional && pick(t, "brokerIsStricter", false, false, true) {
			s.brokerLimit, s.MaxMetadataBytes = s.MaxMetadataBytes, roomyMetadata
		}
	}
	return s
}

// world is one history's cluster and group.
type world struct {
	settings
	t    *rapid.T
	seed rand.PCG
	rand *rand.Rand
	now  time.Duration
	// calm is true once faults have stopped.
	calm bool
	// Whether these have happened at all.
	parked, parkedTenants, streaked, skipped bool

	logs        []*partitionLog
	records     []*record // by id, deleted ones included
	generation  int
	group       []*member
	missing     map[string]bool       // output topics
	firstErrors map[int]time.Duration // by tenant
	started     int                   // members so far
	events      []event
	features    []feature
	transcript  hash.Hash64 // nil unless it is asked for
}

func newWorld(t *rapid.T, s settings) *world {
	w := &world{settings: s, t: t, missing: map[string]bool{}, firstErrors: map[int]time.Duration{}, features: features()}
	if *transcripts != "" {
		w.transcript = fnv.New64a()
	}
	w.rand = rand.New(&w.seed)
	w.seed.Seed(s.salt, 0)
	w.events = w.chooseEvents()
	for range s.members {
		w.group = append(w.group, w.newMember())
	}
	for i := range s.partitions {
		l := w.newLog(i)
		w.logs = append(w.logs, l)
		w.produce(l, s.backlog)
	}
	return w
}

func (w *world) oneIn(n int) bool { return n > 0 && w.rand.IntN(n) == 0 }

func anyOf[T any](w *world, values ...T) T { return values[w.rand.IntN(len(values))] }

// act carries out one of the duties that are due, and reports whether there was any.
func (w *world) act() bool {
	type task struct {
		m  *member
		do func(*member)
	}
	due := make([]task, 0, 32)
	for _, m := range w.group {
		for _, d := range duties {
			if !m.frozen && d.due(m) {
				due = append(due, task{m, d.do})
			}
		}
	}
	if len(due) == 0 {
		return false
	}
	chosen := due[w.rand.IntN(len(due))]
	chosen.do(chosen.m)
	return true
}

// nextTimer is when a timer of some member next fires.
func (w *world) nextTimer() time.Duration {
	next := engine.Never
	for _, m := range w.group {
		for _, at := range []time.Duration{m.advanceAt, m.commitAt, m.sendAt} {
			if at > w.now {
				next = min(next, at)
			}
		}
	}
	return next
}

func (w *world) sleepUntil(at time.Duration) {
	w.now = at
	w.logf("-- %v", at)
	for _, m := range w.group {
		m.check()
	}
}

// finish stops the faults, and expects every record to be committed. Records
// that failed for good stay until an operator acts, or their member restarts.
func (w *world) finish() {
	w.logf("-- faults stop")
	w.calm = true
	clear(w.missing)
	w.seed.Seed(w.salt, 1)
	for _, m := range w.group {
		m.frozen = false
		m.resumeAll()
	}
	w.settle(func(l *partitionLog) bool {
		return l.caughtUp() || !w.operated && l.owner != nil && l.owner.ownerships[l.id].holds()
	})
	for _, m := range slices.Clone(w.group) {
		m.stop()
	}
	w.settle((*partitionLog).caughtUp)
	for _, l := range w.logs {
		w.checkStored(l)
	}
	for _, m := range w.group {
		if m.engine.OutputBytes() != 0 {
			m.failf("%d bytes of output are left", m.engine.OutputBytes())
		}
		for _, f := range w.features {
			if f.atEnd != nil {
				f.atEnd(m)
			}
		}
	}
}

// settle acts on signals and timers alone, until nothing is due and each log is done.
func (w *world) settle(done func(*partitionLog) bool) {
	for deadline := w.now + settleTime; ; {
		for actions := 0; w.act() || w.mend(); actions++ {
			if actions > spinActions {
				w.t.Fatalf("liveness: the group spins at %v", w.now)
			}
		}
		behind := slices.IndexFunc(w.logs, func(l *partitionLog) bool { return !done(l) })
		if behind < 0 && !slices.ContainsFunc(w.group, func(m *member) bool { return m.stopping }) {
			return
		}
		if w.nextTimer() > deadline {
			deadline += w.timeForTrials()
		}
		if w.nextTimer() > deadline {
			for _, m := range w.group {
				for _, p := range m.engine.Stats(w.now).Partitions {
					m.logf("has %s with %s", p.TopicPartition, describe(&p))
				}
			}
			w.t.Fatalf("liveness: the group is stuck at %v; the first log that is behind is %d", w.now, behind)
		}
		w.sleepUntil(w.nextTimer())
	}
}
