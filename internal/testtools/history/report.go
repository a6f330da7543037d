package history

import (
	"errors"
	"fmt"
)

// Kind is a way of breaking a promise.
type Kind string

// The kinds of Violation.
const (
	Loss    Kind = "lost"         // a record never finished, or a commit passed it before it had
	Order   Kind = "out of order" // a lane skipped a record, or went back to one that it had skipped
	Overlap Kind = "overlap"      // two calls of one lane ran at once
	Repeat  Kind = "repeat"       // a finished record ran again, and no outage excuses that
	Stray   Kind = "stray"        // a call got a record that is not among History.Records
	Rewind  Kind = "rewind"       // a commit was lower than the one before it
)

// Violation is one broken promise.
type Violation struct {
	Kind   Kind
	Record Record
	Detail string
}

func (v Violation) Error() string { return fmt.Sprintf("%s: %s %s", v.Kind, v.Record, v.Detail) }

// Report is the verdict on a History.
type Report struct {
	Violations []Violation
	// Replays and ExcusedOverlaps count the repeats and overlaps that an
	// outage allows. They are no violations.
	Replays, ExcusedOverlaps int
}

// Count returns the number of violations of one kind.
func (r Report) Count(kind Kind) (n int) {
	for _, v := range r.Violations {
		if v.Kind == kind {
			n++
		}
	}
	return n
}

// Err returns nil if every promise held, and otherwise the first few
// violations of each kind.
func (r Report) Err() error {
	const shownPerKind = 5
	if len(r.Violations) == 0 {
		return nil
	}
	counts := map[Kind]int{}
	var shown []error
	for _, v := range r.Violations {
		if counts[v.Kind]++; counts[v.Kind] <= shownPerKind {
			shown = append(shown, v)
		}
	}
	return fmt.Errorf("broken promises %v:\n%w", counts, errors.Join(shown...))
}

func (r *Report) add(kind Kind, record Record, format string, args ...any) {
	r.Violations = append(r.Violations, Violation{kind, record, fmt.Sprintf(format, args...)})
}
