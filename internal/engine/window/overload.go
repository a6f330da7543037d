package window

import "time"

const (
	// A lane's first refusals cut the window. Later ones suggest that the lane is
	// the cause, and stubbornRefusals of them stop the cutting.
	cuttingRefusals  = 2
	stubbornRefusals = 8
	// successesPerStep undo one refusal, so about one call in nine is refused.
	successesPerStep = 8
	// A bystander's success undoes up to bystanderWorth refusals, but for the first sharedFor
	// of those successes after a sign that the overload is shared.
	bystanderWorth = 8
	sharedFor      = 64
)

// overload sizes the window by the refusals of the downstream.
type overload struct {
	size, most float64
	usual      float64 // the average size at the start of calls that succeeded
	stubborn   int     // late refusals since a refused lane last succeeded
	answered   bool    // a call has succeeded since stubborn last rose
	successAt  time.Duration
	unproven   float64 // what refusals have cut since the latest sign that the overload is shared
	shared     int     // what is left of sharedFor
}

func (o *overload) step() float64 { return min(1, o.size/2) }

// succeeded takes the success of a call that began in a window of size then. If that was far
// below the usual, or nothing had succeeded for a while, the refusals measured no capacity: they
// were an outage, and it is over. In case that is wrong, the usual size must then be learnt again.
func (o *overload) succeeded(now time.Duration, then float64, r *Result) {
	if max(then, o.size) < o.usual/slowFactor || now-r.Took-o.successAt > LongestGap {
		o.size, o.usual = min(o.most, max(o.size, o.usual)), then
	} else {
		o.usual += (then - o.usual) / smoothing
	}
	if o.answered, o.successAt = true, now; r.Refusals > 0 {
		o.stubborn = 0
	}
	if o.size < o.most {
		o.size = min(o.most, o.size+o.step()/successesPerStep)
	}
}

// review gives back what the refusals of some tenants have cut, while others succeed and they do not.
func (o *overload) review(r *Result) {
	switch o.unproven = min(o.unproven, o.most-o.size); {
	case r.Shared:
		o.unproven, o.shared = 0, sharedFor
	case r.Bystander && o.shared > 0:
		o.shared--
	case r.Bystander:
		back := min(o.unproven, bystanderWorth)
		o.size, o.unproven = o.most-(o.most-o.size-back), o.unproven-back
	}
}

func (o *overload) widenTo(calls int) { o.size = max(o.size, min(o.most, float64(calls))) }

// refused takes a refusal of a lane that has had so many before. The window
// shrinks no further than least.
func (o *overload) refused(before int, least float64) {
	switch {
	case before < cuttingRefusals && o.stubborn < stubbornRefusals:
		size := min(o.size, max(least, o.size-o.step()))
		o.size, o.unproven = size, o.unproven+o.size-size
	case before >= cuttingRefusals && o.answered:
		o.stubborn, o.answered = min(o.stubborn+1, stubbornRefusals), false
	}
}
