package parallel

import (
	"testing"
	"time"
)

func TestOneLongCallDoesNotHideHangsForGood(t *testing.T) {
	const day, long = 24 * time.Hour, 6 * time.Hour
	for _, start := range []time.Duration{0, 17 * time.Hour, 100 * day} {
		var times callTimes
		now := start
		call := func(took time.Duration) {
			times.started(now)
			now += took
			times.returned(now, now-took)
		}
		for call(long); now < start+long+day-time.Minute; {
			if call(time.Minute); times.longest != long {
				t.Fatalf("after %v the longest call is %v, want %v for a day", now-start, times.longest, long)
			}
		}
		for now < start+long+2*day+2*time.Minute {
			call(time.Minute)
		}
		if times.longest != time.Minute {
			t.Errorf("two days later the longest call is still %v", times.longest)
		}
	}
}
