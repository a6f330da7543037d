package rebalance

import "time"

// Lease says whether the member is surely still in its group. An accepted
// commit proves that it was when the commit was sent, and the coordinator
// cannot expel it until nearly a session timeout later. The zero value is
// expired.
type Lease struct {
	renewAt, expiresAt time.Duration
}

// Renew notes an accepted commit that was sent at sent.
//
// The last third of the session is a margin. Under KIP-848 a commit is no
// heartbeat, so the session may have begun one heartbeat interval earlier.
func (l *Lease) Renew(sent, session time.Duration) {
	l.renewAt, l.expiresAt = sent+session/6, sent+session*2/3
}

// Expire ends the lease at once.
func (l *Lease) Expire() { *l = Lease{} }

// Valid reports whether records may start.
func (l *Lease) Valid(now time.Duration) bool { return now < l.expiresAt }

// Left is how much longer the lease is valid.
func (l *Lease) Left(now time.Duration) time.Duration { return max(0, l.expiresAt-now) }

// RenewAt is when to commit even with nothing new.
func (l *Lease) RenewAt() time.Duration { return l.renewAt }
