package window

import (
	"time"

	"github.com/sluice/sluice/internal/engine/line"
)

// spared paces the retries of records that GiveUp has spared, while the outage lasts.
// Any number of them may gather. They would hammer the downstream, and crowd out the
// new records that could show that it works. Each success lets several more go.
type spared[T any] struct {
	line   line.Line[T] // the longest wait first
	nextAt time.Duration
	took   time.Duration // their latest failure
}

// round is the time in which a window's worth of them may start, if all fail.
func (s *spared[T]) round() time.Duration { return max(LongestGap, slowShare*s.took) }

func (s *spared[T]) begin(now time.Duration, size int) {
	s.nextAt = max(s.nextAt, now-s.round()) + s.round()/time.Duration(size)
}

func (s *spared[T]) end(now time.Duration, size int, r *Result) {
	if r.Succeeded {
		s.nextAt = min(s.nextAt, now) - successWorth*s.round()/time.Duration(size)
	} else {
		s.took = r.Took
	}
}
