package engine

import (
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/rebalance"
)

const (
	firstCommitRetry = 10 * time.Millisecond
	lastCommitRetry  = 500 * time.Millisecond
)

// commitSchedule decides when the next commit goes out.
type commitSchedule struct {
	mail     *mail.Box
	interval time.Duration

	regularAt time.Duration // the next regular commit
	restUntil time.Duration // no regular commit before this
	urgent    bool
	retryAt   time.Duration // no commit at all before this
	retryWait time.Duration
	renewals  int
}

// hurry brings the next commit forward.
func (s *commitSchedule) hurry() {
	if !s.urgent {
		s.urgent = true
		s.mail.Raise(SignalCommitAt)
	}
}

// next is when to commit.
func (s *commitSchedule) next(lease *rebalance.Lease) time.Duration {
	if s.urgent {
		return s.retryAt
	}
	return max(s.retryAt, s.restUntil, min(s.regularAt, lease.RenewAt()))
}

// begin notes that a commit is being planned.
func (s *commitSchedule) begin(now time.Duration) {
	s.regularAt, s.urgent = after(now, s.interval), false
}

// succeeded notes a commit that was accepted whole. No output is written during a
// transaction's commit, so slow ones must not follow each other at once.
func (s *commitSchedule) succeeded(now, sentAt time.Duration, lease *rebalance.Lease) {
	s.restUntil = now + min(now-sentAt, s.interval, lease.Left(now)/2)
	s.retryAt, s.retryWait = 0, 0
}

// failed notes a commit that must be tried again, after a wait that doubles.
func (s *commitSchedule) failed(now time.Duration) {
	s.retryWait = clock.Doubled(s.retryWait, firstCommitRetry, lastCommitRetry)
	s.retryAt, s.urgent = now+s.retryWait, true
}

// renewer returns a partition to commit for the lease's sake, if that is due. One
// accepted partition is enough, so it avoids those whose last commit failed.
func (s *commitSchedule) renewer(now time.Duration, lease *rebalance.Lease, owned []*partition) *partition {
	if len(owned) == 0 || now < lease.RenewAt() {
		return nil
	}
	s.renewals++
	for i := range owned {
		if p := owned[(i+s.renewals)%len(owned)]; p.commits.err == nil {
			return p
		}
	}
	return owned[s.renewals%len(owned)]
}
