package window

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/engine/line"
)

// Never is a time that does not come.
const Never = time.Duration(math.MaxInt64)

// SparedWait is the longest backoff of a record that GiveUp has spared. The breaker
// paces its calls, and one soon after it closes settles the record's fate.
const SparedWait = time.Second

const (
	// A failure is slow if it takes slowFactor times the average success, and at
	// least quickFailure, below which a scheduler's hiccup would decide.
	slowFactor   = 4
	quickFailure = 5 * time.Millisecond
	// Slow lanes share one part in slowShare of the window.
	slowShare = 4
	// firstOverdue is how long calls hold a window that is cut, before any has succeeded.
	firstOverdue = time.Minute
	// The average moves by one part in smoothing with each success.
	smoothing = 16
	// freeRounds are the calls of a record, its first included, within which an
	// open breaker lets it be retried as usual.
	freeRounds = 3
)

// Window is the state of one route. T names a lane that waits.
type Window[T any] struct {
	breaker    breaker
	hasBreaker bool
	overload   overload

	calls                uint64 // begun so far
	running, runningSlow int
	lastStart            time.Duration
	average              time.Duration // of successful calls; 0 before the first

	slow line.Line[T] // fewest failures first
	held held[T]      // by the open breaker
}

// New returns a window that is fully open at size calls.
func New[T any](size int, withBreaker bool) *Window[T] {
	return &Window[T]{hasBreaker: withBreaker, overload: overload{size: float64(size), most: float64(size)}}
}

// Resize changes the full size. A window that refusals have cut grows to it by
// successes.
func (w *Window[T]) Resize(size int) {
	o := &w.overload
	if o.size == o.most || o.size > float64(size) {
		o.size = float64(size)
	}
	o.most = float64(size)
}

// Size is how many calls may run at once while the breaker is closed.
func (w *Window[T]) Size() int { return max(1, int(w.overload.size)) }

// Cut reports whether refusals keep the window below its full size.
func (w *Window[T]) Cut() bool { return w.overload.size < w.overload.most }

// Open reports whether the breaker is open.
func (w *Window[T]) Open() bool { return w.breaker.open }

// Outage reports whether the breaker's latest opening has lasted too long to be a
// false alarm.
func (w *Window[T]) Outage() bool { return w.breaker.probes > falseAlarmProbes }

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
	return w.lastStart + max(slowFactor*w.average, longestGap)
}

// pace is the length of a call, as a window below 1 counts it.
func (w *Window[T]) pace() time.Duration { return max(w.average, time.Millisecond) }

// least is the size at which starts are longestGap apart, or 1.
func (w *Window[T]) least() float64 { return min(1, w.pace().Seconds()/longestGap.Seconds()) }

func (w *Window[T]) pacedAt() time.Duration {
	return w.lastStart + min(time.Duration(float64(w.pace())/w.overload.size), longestGap)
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
	if w.breaker.open && w.breaker.probeAt > now {
		at = min(at, w.breaker.probeAt)
	}
	return at
}

func (w *Window[T]) breaks(round int) bool {
	return w.breaker.open && (round == 1 || round > freeRounds)
}

func (w *Window[T]) hasSlowRoom() bool { return w.runningSlow < max(1, w.Size()/slowShare) }

// Admits reports whether a lane may make a call that is no probe. Its head
// record has been in round-1 failed calls.
func (w *Window[T]) Admits(l Lane, round int) bool {
	return !w.breaks(round) && (!l.slow || w.hasSlowRoom())
}

// Hold makes a lane wait that Admits refused, until Next or Released returns it
// or it leaves its place. Its head record is at offset in the given source,
// which stands for its partition.
func (w *Window[T]) Hold(p *line.Place[T], l Lane, round int, source uint64, offset int64) {
	switch {
	case !w.breaks(round):
		w.slow.Join(p, int64(l.failures))
	case l.clean():
		w.held.addClean(p, source, offset)
	default:
		w.held.failing.Join(p, 0)
	}
}

// HasNext reports whether Next would return a lane.
func (w *Window[T]) HasNext(now time.Duration) bool {
	return w.slow.Len() > 0 && w.hasSlowRoom() || w.probeDue(now)
}

func (w *Window[T]) probeDue(now time.Duration) bool {
	return w.breaker.open && now >= w.breaker.probeAt && (w.held.failing.Len() > 0 || w.held.hasClean())
}

// MayProbe reports whether the breaker holds a record in that round, and has a probe due.
func (w *Window[T]) MayProbe(now time.Duration, round int) bool {
	return w.breaks(round) && now >= w.breaker.probeAt
}

// Next ends the wait of a lane whose turn has come. A probe needs no admission.
func (w *Window[T]) Next(now time.Duration) (lane T, probe, ok bool) {
	var p *line.Place[T]
	switch {
	case w.probeDue(now):
		p, probe = w.held.pick(w.breaker.probes%2 == 0), true
	case w.slow.Len() > 0 && w.hasSlowRoom():
		p = w.slow.Front()
	default:
		return lane, false, false
	}
	p.Leave()
	return p.Value, probe, true
}

// Released ends the waits for a breaker that has closed, and returns their lanes.
func (w *Window[T]) Released() []T {
	if w.breaker.open {
		return nil
	}
	return w.held.release()
}

// Call describes a call that starts.
type Call struct {
	// First is true if none of its records has spent an attempt, and its failure
	// would be news.
	First bool
	// Slow is true if it has a slow lane.
	Slow  bool
	Probe bool
}

// Ticket stands for a running call.
type Ticket struct {
	call, block uint64
	slow        bool
	extra       bool // see overdueAt
}

// Begin counts a call that starts.
func (w *Window[T]) Begin(now time.Duration, c Call) Ticket {
	extra := w.full()
	w.calls++
	w.running++
	w.lastStart = now
	t := Ticket{call: w.calls, slow: c.Slow, extra: extra}
	if c.Slow {
		w.runningSlow++
	}
	if c.Probe {
		w.breaker.probed(now)
	} else if c.First && w.hasBreaker {
		t.block = w.breaker.enter(t.call)
	}
	return t
}

// Result is what a call says about the downstream. A batch can say several
// things. The zero value says nothing, as a permanent failure, a requested retry
// and a cancelled call do.
type Result struct {
	Succeeded, Failed, Refused bool
	// Refusals is how often the lane had been refused before this call.
	Refusals int
	Took     time.Duration
}

// End takes the result of a call.
func (w *Window[T]) End(now time.Duration, t Ticket, r Result) {
	w.running--
	if t.slow {
		w.runningSlow--
	}
	if r.Succeeded {
		wasOpen := w.breaker.open
		if w.breaker.succeeded(now, t.call); wasOpen && !w.breaker.open {
			w.overload.size = w.overload.most
		}
		if w.average == 0 {
			w.average = r.Took
		}
		w.average = max(1, w.average+(r.Took-w.average)/smoothing)
	} else if t.block != 0 {
		w.breaker.missed(now, t.block, r.Failed)
	}
	if r.Failed {
		w.breaker.failed(now)
	}
	if t.extra && !r.Refused && (r.Succeeded || !w.IsSlow(r.Took)) {
		w.overload.widenTo(w.running + 1) // the downstream had room beside the calls that still run
	}
	switch {
	case r.Refused && t.extra: // the window was right to be full
	case r.Refused:
		w.overload.refused(r.Refusals, w.least())
	case r.Succeeded:
		w.overload.succeeded(r.Refusals > 0)
		if w.overload.size < 1 { // it may have been cut before the length of a call was known
			w.overload.size = max(w.overload.size, w.least())
		}
	}
}

// IsSlow reports whether a failure that took so long is slow.
func (w *Window[T]) IsSlow(took time.Duration) bool {
	return w.average > 0 && took > max(slowFactor*w.average, quickFailure)
}

// GiveUp reports whether a record that is out of attempts or time may be given
// up now. If not, it is to be retried. unseen says that there are runnable
// records which the window has not been asked about.
func (w *Window[T]) GiveUp(now time.Duration, unseen bool) bool {
	return !w.breaker.alarmed || !unseen && !w.held.hasClean() && w.breaker.letGo(now)
}
