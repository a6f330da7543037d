package fault

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// denialPatience is how long a denial is waited out. A broker that has just
	// started denies everything until it has loaded its ACLs.
	denialPatience = 20 * time.Second
	// startPatience replaces it at the start of a run, when the rights are more
	// likely to be missing.
	startPatience = 2 * time.Second
	// denialGap is the silence after which a denial counts as a new one. It is well
	// above the client's longest wait between retries.
	denialGap = 15 * time.Second
)

// Denied reports whether err is a refusal by the broker's authorizer that has not
// been found fatal yet.
func Denied(err error) bool {
	if _, fatal := errors.AsType[*Error](err); fatal {
		return false
	}
	return errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.GroupAuthorizationFailed) ||
		errors.Is(err, kerr.ClusterAuthorizationFailed) || errors.Is(err, kerr.TransactionalIDAuthorizationFailed)
}

// Graver returns the error that is more likely to end the run, and a if they are
// alike. Where one report stands for many partitions, it keeps a passing fault of
// one from hiding a fatal fault of another.
func Graver(a, b error) error {
	weight := func(err error) int {
		switch {
		case err == nil:
			return 0
		case Fatal(err) == nil:
			return 1
		case Denied(err):
			return 2
		}
		return 3
	}
	if weight(b) > weight(a) {
		return b
	}
	return a
}

// denials tells a denial that lasts from one that passes. It is passive.
type denials struct {
	began     time.Time // of the run
	served    bool
	bySubject map[string]denial
}

type denial struct{ first, last time.Time }

// note takes the latest outcome for subject, and reports whether it is a denial
// that has lasted too long.
func (d *denials) note(now time.Time, subject string, err error) (lasting bool) {
	if d.bySubject == nil {
		d.began, d.bySubject = now, map[string]denial{}
	}
	if err == nil {
		delete(d.bySubject, subject)
	}
	if !Denied(err) {
		return false
	}
	span, ok := d.bySubject[subject]
	if !ok || now.Sub(span.last) > denialGap {
		span.first = now
	}
	span.last = now
	d.bySubject[subject] = span
	if !d.served && span.first.Sub(d.began) < denialPatience {
		return now.Sub(span.first) >= startPatience
	}
	return now.Sub(span.first) >= denialPatience
}
