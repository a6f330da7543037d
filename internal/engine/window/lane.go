package window

// Lane is what a window knows of one lane. The zero value is a clean lane, which
// is what a success makes of any. A dead letter leaves it as it is.
type Lane struct {
	failures uint16 // plain errors
	refusals uint16
	slow     bool // the latest plain error was slow
}

// clean reports whether no call of the lane has failed since its last success.
func (l Lane) clean() bool { return l.failures == 0 }

// Slow reports whether the lane's last failure took far longer than a success.
func (l Lane) Slow() bool { return l.slow }

// Refusals counts the lane's refused calls since its last success.
func (l Lane) Refusals() int { return int(l.refusals) }

// Failures counts its plain errors.
func (l Lane) Failures() int { return int(l.failures) }

// Fail notes a plain error.
func (l *Lane) Fail(slow bool) {
	l.failures, l.slow = max(l.failures, l.failures+1), slow
}

// Refuse notes that an overloaded downstream refused a call.
func (l *Lane) Refuse() { l.refusals = max(l.refusals, l.refusals+1) }
