package window

import "time"

// An opening that ends within so many probes was a false alarm.
const falseAlarmProbes = 12

// Breaker decides whether calls are held back. It opens when a block of first
// attempts fails and no later call has succeeded. Holding costs speed, so any sign
// of life closes it. Its owner picks the probes and sets their pace.
type Breaker struct {
	size   int
	blocks blocks // of first attempts; a score counts plain errors
	proven uint64 // the highest call that has succeeded

	// An alarm lasts from a failed block to an answer to its first call, since, or
	// to a later one. It opens the breaker once it has lasted for patience.
	alarmed, open     bool
	since             uint64
	alarmAt, patience time.Duration

	probes  int
	probeAt time.Duration
}

// NewBreaker returns a closed breaker that judges size first attempts at a time.
func NewBreaker(size int) Breaker { return Breaker{size: size} }

// Open reports whether calls are held back.
func (b *Breaker) Open() bool { return b.open }

// Lasted reports whether the latest opening has lasted too long to be a false alarm.
func (b *Breaker) Lasted() bool { return b.probes > falseAlarmProbes }

// Probes counts those of the latest opening.
func (b *Breaker) Probes() int { return b.probes }

// ProbeAt is when the next probe may start, or Never while the breaker is closed.
func (b *Breaker) ProbeAt() time.Duration {
	if !b.open {
		return Never
	}
	return b.probeAt
}

// Probed counts a probe that starts, and sets the time of the next.
func (b *Breaker) Probed(next time.Duration) { b.probes, b.probeAt = b.probes+1, next }

// Begin notes a call that starts. first is as in Call.
func (b *Breaker) Begin(first bool) Mark {
	if !first {
		return b.blocks.pass()
	}
	return b.blocks.enter(1, b.size)
}

// End takes the result of a call.
func (b *Breaker) End(now time.Duration, m Mark, r *Result) {
	if r.Succeeded {
		b.proven = max(b.proven, m.call)
	}
	if b.alarmed && m.call >= b.since && (r.Succeeded || r.Rejected && b.open) {
		b.clear(now)
	}
	if k := m.block; k != nil {
		if r.Failed {
			k.score++
		}
		if b.blocks.leave(k) && k.first > b.proven && 2*k.score >= b.size && !b.alarmed {
			b.alarmed, b.since, b.alarmAt, b.probes = true, k.first, now, 0
		}
	}
	if r.Failed && b.alarmed && !b.open && now-b.alarmAt >= b.patience {
		b.open, b.probeAt = true, now
	}
}

// clear ends an alarm. After a false one, the next must last twice as long to open
// the breaker.
func (b *Breaker) clear(now time.Duration) {
	if b.Lasted() {
		b.patience = 0
	} else if b.open {
		b.patience = min(2*(now-b.alarmAt), LongestGap)
	}
	b.alarmed, b.open = false, false
}
