package window

import (
	"slices"
	"time"
)

const (
	// First attempts are judged in blocks, in the order of their start. Failures
	// often return sooner than successes, so the order of return would mislead.
	blockSize   = 20
	blockErrors = 10

	firstProbeGap = 10 * time.Millisecond
	lastProbeGap  = 5 * time.Second

	// An opening that ends within so many probes was a false alarm.
	falseAlarmProbes = 12
	// After a false alarm, calls must go on failing for a while before the breaker
	// opens. That patience doubles with each further one, and ends after a calm.
	leastPatience = 100 * time.Millisecond
	mostPatience  = 2 * time.Second
	calm          = 10 * time.Second

	// With no clean lane to try, an outage looks like bad records. An open breaker
	// then lets freeGiveUps records go, and one more for each giveUpGap.
	freeGiveUps = 64
	giveUpGap   = 40 * time.Second
)

// breaker tells an outage from other failures. Calls are numbered from 1 in the
// order of their start.
type breaker struct {
	proven uint64 // the highest call that has succeeded

	block   uint64 // the first call of the block that is filling
	filled  int
	pending []block // those with a result, and no success since they began

	// An alarm lasts from a failed block to a success of its first call, since, or
	// of a later one. Records are spared throughout, and lanes wait once it is open.
	alarmed, open    bool
	since            uint64
	alarmAt, clearAt time.Duration
	patience         time.Duration
	givenUp          int

	probes            int
	probeAt, probeGap time.Duration
}

type block struct {
	first           uint64
	results, errors int
}

// enter puts a first attempt in a block, and returns that block's first call.
func (b *breaker) enter(call uint64) uint64 {
	if b.filled == 0 {
		b.block = call
	}
	if b.filled++; b.filled == blockSize {
		b.filled = 0
	}
	return b.block
}

func (b *breaker) succeeded(now time.Duration, call uint64) {
	b.proven = max(b.proven, call)
	if !b.alarmed || call < b.since {
		return
	}
	if b.probes > falseAlarmProbes {
		b.patience = 0
	} else if b.open {
		b.patience = min(max(2*b.patience, leastPatience), mostPatience)
	}
	b.alarmed, b.open, b.clearAt = false, false, now
}

// missed takes the result of a first attempt that did not succeed.
func (b *breaker) missed(now time.Duration, first uint64, failed bool) {
	if first <= b.proven {
		return
	}
	b.pending = slices.DeleteFunc(b.pending, func(k block) bool { return k.first <= b.proven })
	i := slices.IndexFunc(b.pending, func(k block) bool { return k.first == first })
	if i < 0 {
		i, b.pending = len(b.pending), append(b.pending, block{first: first})
	}
	k := &b.pending[i]
	if k.results++; failed {
		k.errors++
	}
	if k.results < blockSize {
		return
	}
	if k.errors >= blockErrors {
		b.alarm(now, first)
	}
	b.pending = slices.Delete(b.pending, i, i+1)
}

func (b *breaker) alarm(now time.Duration, first uint64) {
	if !b.alarmed {
		b.alarmed, b.since, b.alarmAt, b.probes, b.givenUp = true, first, now, 0, 0
		if now-b.clearAt > calm {
			b.patience = 0
		}
	}
}

// failed follows every plain error.
func (b *breaker) failed(now time.Duration) {
	if b.alarmed && !b.open && now-b.alarmAt >= b.patience {
		b.open, b.probeGap, b.probeAt = true, firstProbeGap, now+firstProbeGap
	}
}

func (b *breaker) probed(now time.Duration) {
	b.probes++
	b.probeGap = min(b.probeGap+b.probeGap/4, lastProbeGap)
	b.probeAt = now + b.probeGap
}

// letGo reports whether one more record may be given up, and counts it if so.
func (b *breaker) letGo(now time.Duration) bool {
	if b.givenUp >= freeGiveUps+int((now-b.alarmAt)/giveUpGap) {
		return false
	}
	b.givenUp++
	return true
}
