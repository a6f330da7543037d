package window

import (
	"time"

	"github.com/sluice/sluice/internal/engine/line"
	"github.com/sluice/sluice/rebalance"
)

// Never is a time that does not come.
const Never = rebalance.Never

// LongestGap is the most time between starts in a window that is cut, and the longest
// backoff of a record that GiveUp has spared.
const LongestGap = time.Second

const (
	// Calls are judged in blocks of so many records.
	blockSize = 20
	// Each gap between probes is a quarter longer than the one before.
	firstProbeGap = 10 * time.Millisecond
	lastProbeGap  = 5 * time.Second
	// A failure is slow if it takes slowFactor times the average success, and at
	// least quickFailure, below which a scheduler's hiccup would decide.
	slowFactor   = 4
	quickFailure = 5 * time.Millisecond
	// Slow lanes share one part in slowShare of the window.
	slowShare = 4
	// firstOverdue is how long calls hold a window that is cut, before any has succeeded.
	firstOverdue = time.Minute
	// An average moves by one part in smoothing with each success.
	smoothing = 16
	// freeRounds are the calls of a record, its first included, within which an
	// open breaker lets it be retried as usual.
	freeRounds = 3
)

// Window is the state of one route. T names a lane that waits.
type Window[T any] struct {
	hasBreaker bool
	breaker    Breaker
	evidence   Evidence
	overload   overload
	queueing   queueing

	running, runningSlow int
	recovered            int // slow lanes that have succeeded since a call last failed slowly
	lastStart            time.Duration
	average              time.Duration // of successful calls; 0 before the first

	slow   line.Line[T] // fewest failures first
	spared spared[T]
	held   held[T] // by the open breaker
}

// New returns a window that is fully open at size calls. Without a breaker it
// holds no lane back for an outage, and spares no record.
func New[T any](size int, withBreaker bool) *Window[T] {
	w := &Window[T]{hasBreaker: withBreaker, breaker: NewBreaker(blockSize)}
	w.Resize(size)
	return w
}

// Resize changes the full size. A window that is cut grows to it by successes.
func (w *Window[T]) Resize(size int) {
	o, q, most := &w.overload, &w.queueing, float64(size)
	for _, s := range []*float64{&o.size, &o.usual, &q.size} {
		if *s == o.most || *s > most {
			*s = most
		}
	}
	o.most, q.most = most, most
}

// Size is how many calls may run at once while the breaker is closed.
func (w *Window[T]) Size() int { return max(1, int(min(w.overload.size, w.queueing.size))) }

// Cut reports whether refusals or timeouts keep the window below its full size.
func (w *Window[T]) Cut() bool { return min(w.overload.size, w.queueing.size) < w.overload.most }

// Open reports whether the breaker is open.
func (w *Window[T]) Open() bool { return w.breaker.Open() }

// Outage reports whether the breaker's latest opening has lasted too long to be a
// false alarm.
func (w *Window[T]) Outage() bool { return w.breaker.Lasted() }

// Sparing reports whether there is no evidence that the downstream works.
func (w *Window[T]) Sparing() bool { return w.evidence.outage || w.breaker.alarmed }

// Calm reports whether no lane waits here, and only its size bounds the calls.
func (w *Window[T]) Calm() bool {
	return !w.Cut() && !w.Open() && w.slow.Len()+w.spared.line.Len() == 0
}

// HasRoom reports whether one more call may start.
func (w *Window[T]) HasRoom(now time.Duration) bool {
	if hasWorker := w.running < int(w.overload.most); !hasWorker || !w.Cut() {
		return hasWorker
	}
	if w.full() {
		return now >= w.overdueAt()
	}
	return w.overload.size >= 1 || now >= w.pacedAt()
}

func (w *Window[T]) full() bool { return w.running >= w.Size() }

// overdueAt is when one extra call may start beside those that fill a window that is
// cut. Only successes widen it, so calls that hang would otherwise keep it shut.
func (w *Window[T]) overdueAt() time.Duration {
	if w.average == 0 {
		return w.lastStart + firstOverdue
	}
	return w.lastStart + max(slowFactor*w.average, LongestGap)
}

// pace is the length of a call, as a window below 1 counts it.
func (w *Window[T]) pace() time.Duration { return max(w.average, time.Millisecond) }

// least is the size at which starts are LongestGap apart, or 1.
func (w *Window[T]) least() float64 { return min(1, w.pace().Seconds()/LongestGap.Seconds()) }

func (w *Window[T]) pacedAt() time.Duration {
	return w.lastStart + min(time.Duration(float64(w.pace())/w.overload.size), LongestGap)
}

// WakeAt is the next time after now at which time alone lets a call start.
func (w *Window[T]) WakeAt(now time.Duration) time.Duration {
	at := Never
	if w.overload.size < 1 && w.pacedAt() > now {
		at = w.pacedAt()
	}
	if w.Cut() && w.full() && w.overdueAt() > now {
		at = min(at, w.overdueAt())
	}
	if w.spared.line.Len() > 0 && w.spared.nextAt > now {
		at = min(at, w.spared.nextAt)
	}
	if w.breaker.ProbeAt() > now {
		at = min(at, w.breaker.ProbeAt())
	}
	return at
}

// Head is the first record of a lane that asks for a call.
type Head struct {
	Lane
	// Round is one more than the failed calls that it has been in.
	Round int
	// Spared is true if GiveUp has spared it.
	Spared bool
	// Parked is true if it has come from a lane or tenant that may be parked for failing. Only Hold asks.
	Parked bool
}

func (w *Window[T]) breaks(round int) bool {
	return w.breaker.Open() && (round == 1 || round > freeRounds)
}

func (w *Window[T]) hasSlowRoom() bool {
	return w.runningSlow < max(1, w.Size()/slowShare)+w.recovered
}

func (w *Window[T]) hasSparedRoom(now time.Duration) bool {
	return now >= w.spared.nextAt || !w.Sparing()
}

// Admits reports whether a lane may make a call that is no probe.
func (w *Window[T]) Admits(now time.Duration, h Head) bool {
	return !w.breaks(h.Round) && (!h.Spared || w.hasSparedRoom(now)) && (!h.slow || w.hasSlowRoom())
}

// Hold makes a lane wait that Admits refused, until Next or Released returns it
// or it leaves its place. Its head record is at offset in the given source,
// which stands for its partition, or for what is parked there and so lies far behind the rest.
func (w *Window[T]) Hold(p *line.Place[T], h Head, source uint64, offset int64) {
	switch {
	case w.breaks(h.Round) && h.clean():
		w.held.addClean(p, source, h.Parked, offset)
	case w.breaks(h.Round):
		w.held.failing.Join(p, 0)
	case h.slow && !w.hasSlowRoom():
		w.slow.Join(p, int64(h.failures))
	default:
		w.spared.line.Join(p, 0)
	}
}

// HasNext reports whether Next would return a lane.
func (w *Window[T]) HasNext(now time.Duration) bool {
	return w.waited(now) != nil || w.probeDue(now)
}

// waited returns a lane that is at the end of its wait and is no probe, or nil.
func (w *Window[T]) waited(now time.Duration) *line.Place[T] {
	switch {
	case w.slow.Len() > 0 && w.hasSlowRoom():
		return w.slow.Front()
	case w.spared.line.Len() > 0 && w.hasSparedRoom(now):
		return w.spared.line.Front()
	}
	return nil
}

func (w *Window[T]) probeDue(now time.Duration) bool {
	return now >= w.breaker.ProbeAt() && (w.held.failing.Len() > 0 || w.held.hasClean())
}

// MayProbe reports whether the breaker holds a record in that round, and has a probe due.
func (w *Window[T]) MayProbe(now time.Duration, round int) bool {
	return w.breaks(round) && now >= w.breaker.probeAt
}

// Next ends the wait of a lane whose turn has come. A probe needs no admission.
func (w *Window[T]) Next(now time.Duration) (lane T, probe, ok bool) {
	p := w.waited(now)
	if probe = w.probeDue(now); probe {
		p = w.held.pick(w.breaker.Probes()%2 == 0)
	}
	if p == nil {
		return lane, false, false
	}
	p.Leave()
	return p.Value, probe, true
}

// Released ends the waits for a breaker that has closed, and returns their lanes.
func (w *Window[T]) Released() []T {
	if w.breaker.Open() {
		return nil
	}
	return w.held.release()
}

// IsSlow reports whether a failure that took so long is slow.
func (w *Window[T]) IsSlow(took time.Duration) bool {
	return w.average > 0 && took > max(slowFactor*w.average, quickFailure)
}

// GiveUp reports whether a record that is out of attempts or time may be given
// up now. If not, it is spared, and is to be retried. unseen says that there are
// runnable records which the window has not been asked about.
func (w *Window[T]) GiveUp(now time.Duration, unseen bool) bool {
	if w.hasBreaker && w.queueing.settling(now) {
		return false // the route's own calls have used its attempts up
	}
	return w.evidence.GiveUp(now, w.breaker.alarmed, unseen || w.held.hasClean())
}
