package ledger

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/mail"
)

// Rewind forgets what is known from offset up, where the log now holds other records. It
// returns those that it has dropped from their lanes. Nothing starts until a commit has
// erased the old completed set.
func (l *Ledger[X]) Rewind(offset int64) (dropped []*Record[X]) {
	l.notify(mail.Notice{Kind: mail.Rewound, Offset: offset, From: l.offsets.Position()})
	return l.forgetFrom(offset)
}

// Replay is Rewind for inherited lanes that have not passed their audit. All from the lowest
// parked offset up runs again, and second reads refill the ledger up to where the client is.
func (l *Ledger[X]) Replay() (dropped []*Record[X]) {
	from := l.parked.Audit().From
	l.notify(mail.Notice{Kind: mail.Replayed, Offset: min(from, l.offsets.Position())})
	if !l.Refilling() {
		l.refill = refill{to: l.offsets.Position(), epoch: l.offsets.LastEpoch()}
	}
	l.set.mail.Raise(mail.SignalReads)
	return l.forgetFrom(from)
}

func (l *Ledger[X]) forgetFrom(offset int64) (dropped []*Record[X]) {
	l.dropUnsorted(offset)
	dropped = slices.Collect(l.backward(offset))
	for _, r := range dropped {
		r.disown()
		r.Drop()
	}
	l.rewindResults(offset)
	l.offsets.Rewind(offset)
	offset = l.offsets.Position()
	l.parked.Truncate(offset)
	l.tenants.inheritedTo, l.measuredEnd = 0, -1
	for _, a := range l.tenants.accounts {
		a.high = min(a.high, offset-1)
	}
	if l.versions != nil {
		l.versions.forgetFrom(offset)
	}
	l.notes.eraseOutside(0, offset)
	l.reread.generation, l.reread.cut = l.reread.generation+1, false
	l.refill.diverged = false
	if last := l.queue.Last(); last != nil {
		last.Record.end = min(last.Record.end, offset)
	}
	l.copied.below = min(l.copied.below, offset)
	l.stalled, l.crowded = false, false
	l.sorted()
	l.unparkEmpty()
	l.requireCommit()
	return dropped
}
