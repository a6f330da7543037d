package limit

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/engine/line"
	"github.com/sluice/sluice/rebalance"
)

// Never is a time that does not come.
const Never = rebalance.Never

const (
	// slack is how late a timer may fire without loss. A bucket that is waited for
	// holds that much more, or a small burst could not reach its rate.
	slack = 10 * time.Millisecond
	// longestWait keeps a tiny rate or a huge debt from overflowing a Duration.
	longestWait = 365 * 24 * time.Hour
	// crumb is the rounding error that a count of tokens may have.
	crumb = 1e-9
)

// Spec is a valid limit with its defaults. The fields mean what they do in
// parallel.Limit.
type Spec struct {
	Name         string
	Rate         float64 // 0 for none
	Burst, Calls int
	Group        bool
	// Keyed and Costed say whether it has those functions.
	Keyed, Costed bool
}

// PerRecord reports whether the limit charges each record, and not each call.
func (s Spec) PerRecord() bool { return s.Keyed || s.Costed }

// MostCalls is the lowest cap that those limits put on calls at once, or math.MaxInt.
func MostCalls(specs []Spec) int {
	most := math.MaxInt
	for _, s := range specs {
		if s.Calls > 0 && !s.PerRecord() {
			most = min(most, s.Calls)
		}
	}
	return most
}

// Limit is the state of one limit.
type Limit[T any] struct {
	Spec
	rate, burst float64 // this member's share
	buckets     map[string]*bucket[T]
	shared      *bucket[T] // the only one, unless Keyed
	waiting     int        // requests that it stops
}

// bucket is one allowance.
type bucket[T any] struct {
	limit  *Limit[T]
	key    string
	tokens float64
	at     time.Duration // when tokens was right
	wanted bool          // it was last found short of tokens, and has not caught up since
	calls  int

	queues []*queue[T]
	timer  line.Place[*bucket[T]] // in Set.idle
}

func (l *Limit[T]) newBucket(now time.Duration, key string) *bucket[T] {
	b := &bucket[T]{limit: l, key: key, tokens: l.burst, at: now}
	b.timer.Value = b
	return b
}

// find returns the bucket of key, or nil if that is as good as new.
func (l *Limit[T]) find(key string) *bucket[T] {
	if !l.Keyed {
		return l.shared
	}
	return l.buckets[key]
}

func (b *bucket[T]) refill(now time.Duration) {
	if now <= b.at {
		return
	}
	most := b.limit.burst
	if b.wanted {
		most += b.limit.rate * slack.Seconds()
	}
	b.tokens, b.at = min(most, b.tokens+b.limit.rate*(now-b.at).Seconds()), now
}

// holdsAt is when b will hold so many tokens.
func (b *bucket[T]) holdsAt(tokens float64) time.Duration {
	short := tokens - b.tokens
	switch {
	case b.limit.Rate == 0 || short <= crumb:
		return 0
	case short > b.limit.rate*longestWait.Seconds():
		return b.at + longestWait
	}
	return b.at + time.Duration(math.Ceil(short/b.limit.rate*float64(time.Second)))
}

// allowsAt is when b will allow cost, or Never if a call must end first. A cost
// above the burst needs a full bucket.
func (b *bucket[T]) allowsAt(cost int) time.Duration {
	if b.limit.Calls > 0 && b.calls >= b.limit.Calls {
		return Never
	}
	return b.holdsAt(min(float64(cost), b.limit.burst))
}

func (b *bucket[T]) allows(now time.Duration, cost int) bool {
	at := b.allowsAt(cost)
	if now < at && at < Never {
		b.wanted = true
	}
	return at <= now
}

func (b *bucket[T]) take(now time.Duration, cost int) {
	b.refill(now)
	b.calls++
	if b.limit.Rate > 0 {
		b.tokens -= float64(cost)
		b.wanted = b.wanted && b.holdsAt(min(float64(cost), b.limit.burst)) <= now
	}
}
