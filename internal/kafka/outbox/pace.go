package outbox

import (
	"math"
	"time"
)

const (
	paceMemory                = 10 * time.Second
	paceShare                 = 8
	leastPending, mostPending = 128 << 10, 8 << 20
)

// pace bounds the bytes that a transaction has promised and the broker has not
// yet taken, since the transaction cannot end before it has.
//
// The bound is an eighth of what was acknowledged in about the last ten seconds,
// which takes a little over a second to write. A quota lets a burst of ten
// seconds' worth through before it slows a client down, so the present rate
// would promise far too much.
type pace struct {
	pending int
	recent  float64 // acknowledged bytes, fading with paceMemory
	fadedAt time.Duration
}

// allows reports whether more may be promised. One job may pass the bound.
func (p *pace) allows(now time.Duration) bool {
	p.fade(now)
	return p.pending < min(max(int(p.recent/paceShare), leastPending), mostPending)
}

func (p *pace) promise(bytes int) { p.pending += bytes }

func (p *pace) acknowledge(now time.Duration, bytes int) {
	p.fade(now)
	p.pending, p.recent = p.pending-bytes, p.recent+float64(bytes)
}

// cancel takes back every promise.
func (p *pace) cancel() { p.pending = 0 }

// slowDown starts again from the least, after a transaction that ran out of time.
func (p *pace) slowDown() { p.recent = 0 }

func (p *pace) fade(now time.Duration) {
	if now > p.fadedAt {
		p.recent *= math.Exp(-float64(now-p.fadedAt) / float64(paceMemory))
		p.fadedAt = now
	}
}
