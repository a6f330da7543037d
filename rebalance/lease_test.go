package rebalance_test

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/rebalance"
)

func TestLeaseLastsTwoThirdsOfASessionFromTheLastCommitSent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		session := time.Duration(rapid.IntRange(1, 100).Draw(t, "session in thirds")) * 3 * time.Second
		var lease rebalance.Lease
		var now, sent time.Duration
		proven := false
		t.Repeat(map[string]func(*rapid.T){
			"wait": func(t *rapid.T) { now += session / 12 * time.Duration(rapid.IntRange(0, 9).Draw(t, "twelfths")) },
			"commit": func(t *rapid.T) {
				sent, proven = now, true
				now += session / 12 * time.Duration(rapid.IntRange(0, 9).Draw(t, "twelfths until the answer"))
				lease.Renew(sent, session)
			},
			"expire": func(*rapid.T) {
				lease.Expire()
				proven = false
			},
			"": func(t *rapid.T) {
				if want := proven && 3*(now-sent) < 2*session; lease.Valid(now) != want {
					t.Fatalf("Valid is %t at %v, after a commit at %v", !want, now, sent)
				}
				// A renewal comes early enough to fail a few times, and at once without a lease.
				if at := lease.RenewAt(); proven && (at <= sent || at > sent+session/3) || !proven && at > now {
					t.Fatalf("RenewAt is %v at %v, after a commit at %v", at, now, sent)
				}
			},
		})
	})
}
