package workload

import "fmt"

// Target is a bound on a figure. The zero value is no bound.
type Target struct {
	// Text states the bound, as in "at least 0.97".
	Text  string
	holds func(float64) bool
}

// AtLeast is met by bound and above.
func AtLeast(bound float64) Target {
	return Target{fmt.Sprint("at least ", bound), func(v float64) bool { return v >= bound }}
}

// AtMost is met by bound and below.
func AtMost(bound float64) Target {
	return Target{fmt.Sprint("at most ", bound), func(v float64) bool { return v <= bound }}
}

// Under is met below bound.
func Under(bound float64) Target {
	return Target{fmt.Sprint("under ", bound), func(v float64) bool { return v < bound }}
}

// Missed reports whether there is a bound and value breaks it. NaN breaks any.
func (t Target) Missed(value float64) bool { return t.holds != nil && !t.holds(value) }

// Verdict returns "met" or "MISSED", or "" if there is no bound.
func (t Target) Verdict(value float64) string {
	switch {
	case t.holds == nil:
		return ""
	case t.Missed(value):
		return "MISSED"
	}
	return "met"
}
