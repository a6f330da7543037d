package window

import "time"

const (
	// A lane's first refusals cut the window. Later ones suggest that the lane is
	// the cause, and stubbornRefusals of them stop the cutting.
	cuttingRefusals  = 2
	stubbornRefusals = 8
	// successesPerStep undo one refusal, so about one call in nine is refused.
	successesPerStep = 8
	// longestGap is the most time between starts, however small the window.
	longestGap = time.Second
)

// overload sizes the window by the refusals of the downstream.
type overload struct {
	size, most float64
	stubborn   int  // late refusals since a refused lane last succeeded
	answered   bool // a call has succeeded since stubborn last rose
}

func (o *overload) step() float64 { return min(1, o.size/2) }

func (o *overload) succeeded(wasRefused bool) {
	o.answered = true
	if wasRefused {
		o.stubborn = 0
	}
	if o.size < o.most {
		o.size = min(o.most, o.size+o.step()/successesPerStep)
	}
}

func (o *overload) widenTo(calls int) { o.size = max(o.size, min(o.most, float64(calls))) }

// refused takes a refusal of a lane that has had so many before. The window
// shrinks no further than least.
func (o *overload) refused(before int, least float64) {
	switch {
	case before < cuttingRefusals && o.stubborn < stubbornRefusals:
		o.size = min(o.size, max(least, o.size-o.step()))
	case before >= cuttingRefusals && o.answered:
		o.stubborn, o.answered = min(o.stubborn+1, stubbornRefusals), false
	}
}
