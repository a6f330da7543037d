package fault

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// forgetAfter is when a problem that nobody has met again counts as gone. The
// client reports errors, but never their end.
const forgetAfter = 30 * time.Second

// Problem is a fault that may pass.
type Problem struct {
	Subject string
	Err     error
	Since   time.Time
	seen    time.Time
}

// Board holds the present problems, one for each subject. The zero value is
// empty. It is safe for concurrent use, and takes no other lock.
type Board struct {
	mu       sync.Mutex
	problems map[string]Problem
	denials  denials
}

// Set notes the latest outcome for subject: a problem, or its end if err is nil.
// It returns how long the subject has had a problem.
func (b *Board) Set(subject string, err error) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		delete(b.problems, subject)
		return 0
	}
	now := time.Now()
	p, ok := b.problems[subject]
	if !ok {
		p = Problem{Subject: subject, Since: now}
	}
	p.Err, p.seen = err, now
	if b.problems == nil {
		b.problems = map[string]Problem{}
	}
	b.problems[subject] = p
	return now.Sub(p.Since)
}

// List returns the problems by subject.
func (b *Board) List() []Problem {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.problems, func(_ string, p Problem) bool { return time.Since(p.seen) > forgetAfter })
	return slices.SortedFunc(maps.Values(b.problems), func(a, b Problem) int { return cmp.Compare(a.Subject, b.Subject) })
}

// Fatal is the function Fatal with patience for a denial, which counts only once
// it has lasted for subject. Call it with every outcome, since nil ends a denial.
func (b *Board) Fatal(subject string, err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if lasting := b.denials.note(time.Now(), subject, err); Denied(err) && !lasting {
		return nil
	}
	return Fatal(err)
}

// Served notes that the brokers have delivered records, so the principal had its rights.
func (b *Board) Served() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.denials.served = true
}
