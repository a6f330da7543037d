// Package mail holds what the engine's parts have to tell the engine's caller, and
// the few types that all of them share.
//
// A part never calls the engine or the caller. It leaves a [Signals] bit or a [Notice]
// in the [Box], and the caller empties that after each event.
package mail

import (
	"time"

	"github.com/sluice/sluice/rebalance"
)

// Never is a time that does not come.
const Never = rebalance.Never

// Signals says which of the caller's duties need attention.
type Signals uint16

// The signals, each named after the engine's method to call.
const (
	SignalFlow Signals = 1 << iota
	SignalCancels
	SignalSends
	SignalCommitAt
	SignalAdvance
	SignalNotices
	SignalOwns
	SignalReads // NextRead
	SignalSkips // a Skip is over
)

// maxNotices bounds the notices about single records that wait for the caller.
const maxNotices = 1024

// Box holds the signals and notices that the caller has yet to take.
type Box struct {
	signals   Signals
	notices   []Notice
	advanceAt time.Duration // when the caller will next call Advance
}

// NewBox returns an empty box.
func NewBox() *Box { return &Box{advanceAt: Never} }

// Raise adds signals.
func (b *Box) Raise(s Signals) { b.signals |= s }

// Lower takes back signals whose duty the caller is doing now.
func (b *Box) Lower(s Signals) { b.signals &^= s }

// AdvanceBy asks for an Advance no later than at.
func (b *Box) AdvanceBy(at time.Duration) {
	if at < b.advanceAt {
		b.advanceAt = at
		b.Raise(SignalAdvance)
	}
}

// Advanced notes that the caller has been told to call Advance next at that time.
func (b *Box) Advanced(next time.Duration) { b.advanceAt = next }

// Notify adds a notice.
func (b *Box) Notify(n Notice) {
	b.notices = append(b.notices, n)
	b.Raise(SignalNotices)
}

// NotifyRecord is Notify for a notice about one record. A flood of those is cut short.
func (b *Box) NotifyRecord(n Notice) {
	if len(b.notices) < maxNotices {
		b.Notify(n)
	}
}

// TakeSignals returns the signals raised since it was last called.
func (b *Box) TakeSignals() Signals {
	s := b.signals
	b.signals = 0
	return s
}

// Notices returns what TakeNotices would, and leaves it there.
func (b *Box) Notices() []Notice { return b.notices }

// TakeNotices returns the notices since it was last called.
func (b *Box) TakeNotices() []Notice { return Take(&b.notices) }

// Take empties a list and returns what it held.
func Take[T any](list *[]T) []T {
	taken := *list
	*list = nil
	return taken
}
