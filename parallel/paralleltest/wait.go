package paralleltest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/parallel"
)

// How long Wait goes on while no record is finished.
const (
	realPatience = 10 * time.Second
	fakePatience = 2 * time.Hour
	// mostWaits bounds how many of a record's attempts it allows for.
	mostWaits = 100
)

// mostLanes is how many lanes Wait looks at.
const mostLanes = 10

// Wait returns once every record in the consumer's topics is finished and committed, those that
// its own output has put there included.
//
// Otherwise it fails the test, and says what is stuck and why. It does so at once if Run has ended,
// or if all that is left waits for an operator. Else it gives up when nothing has got through for
// ten seconds. Inside testing/synctest that is two hours and the longest RetryFor, or more if
// a record's waits between attempts need it. Waits for a Delay or DueAt do not count there.
func (h *Harness) Wait() {
	h.t.Helper()
	patience, attempts := realPatience, h.cfg.MaxAttempts
	if h.fakeTime {
		patience = fakePatience + h.cfg.RetryFor
		for _, route := range h.cfg.Routes {
			patience, attempts = max(patience, fakePatience+route.RetryFor), max(attempts, route.MaxAttempts)
		}
	}
	began := time.Now()
	for finished, movedAt := int64(-1), began; ; time.Sleep(max(time.Millisecond, time.Since(began)/100)) {
		ended := h.member.ended()
		behind, stats := h.uncommitted(), h.member.Stats()
		// In an outage a record is given up now and then, which is no progress.
		spared := slices.ContainsFunc(stats.Problems, func(p parallel.Problem) bool { return strings.HasPrefix(p.Subject, "spared") })
		if stats.Finished != finished && !spared || h.fakeTime && stats.Waiting.Delay > 0 {
			finished, movedAt = stats.Finished, time.Now()
		}
		if h.fakeTime && stats.Waiting.Backoff > 0 {
			patience = max(patience, time.Duration(min(attempts, mostWaits)+2)*h.member.longestWait())
		}
		switch {
		case len(behind) == 0:
			return
		case ended:
			err := h.member.err
			h.member.err = nil
			h.t.Fatalf("paralleltest: Run has ended, with the error %v\n%s", err, h.describe(behind, &stats))
		case needsOperator(&stats):
			h.t.Fatalf("paralleltest: records have failed for good, and have no dead letter\n%s", h.describe(behind, &stats))
		case time.Since(movedAt) >= patience:
			h.t.Fatalf("paralleltest: nothing has got through for %v\n%s", patience, h.describe(behind, &stats))
		}
	}
}

// longestWait is the time until the furthest retry, among the lanes that are in most trouble.
func (m *member) longestWait() (longest time.Duration) {
	for _, l := range m.Lanes(mostLanes) {
		longest = max(longest, time.Until(l.NextAttempt))
	}
	return longest
}

func (m *member) ended() bool {
	select {
	case <-m.done:
		return true
	default:
		return false
	}
}

// uncommitted counts the offsets of each topic that the group has yet to commit. It reads the
// commits first, since a record's output is written before it is committed.
func (h *Harness) uncommitted() map[string]int64 {
	group := h.broker.GroupInfo(h.cfg.Group)
	behind := h.broker.ends(h.consumes)
	for topic := range behind {
		if group != nil {
			behind[topic] -= group.Commits[topic][0].Offset
		}
	}
	maps.DeleteFunc(behind, func(_ string, offsets int64) bool { return offsets <= 0 })
	return behind
}

// needsOperator reports whether every record in memory has failed for good or waits behind one
// that has, with nothing left to fetch.
func needsOperator(s *parallel.Stats) bool {
	unfetched := slices.ContainsFunc(s.Partitions, func(p parallel.PartitionStats) bool { return p.Unfetched > 0 })
	return s.Waiting.Failed > 0 && s.Waiting.Failed+s.Waiting.Lane == s.BufferedRecords && !unfetched
}

// describe says what is stuck, and why.
func (h *Harness) describe(behind map[string]int64, s *parallel.Stats) string {
	var b strings.Builder
	for _, topic := range slices.Sorted(maps.Keys(behind)) {
		fmt.Fprintf(&b, "%s: %d offsets are not committed\n", topic, behind[topic])
	}
	fmt.Fprintf(&b, "%d calls are running, and records wait for: %+v\n", s.Running, s.Waiting)
	if s.Paused {
		b.WriteString("the consumer is paused\n")
	}
	for _, p := range s.Problems {
		fmt.Fprintf(&b, "%s: %s\n", p.Subject, p.Error)
	}
	for _, l := range h.member.Lanes(mostLanes) {
		fmt.Fprintf(&b, "%s at offset %d, with %d behind it: %s after %d failed attempts: %q\n", l.Topic, l.Offset, l.Behind, l.State, l.Attempts, l.LastError)
	}
	if !h.fakeTime && s.Waiting.Backoff+s.Waiting.Delay > 0 {
		b.WriteString("inside testing/synctest, backoffs and delays take no real time\n")
	}
	return b.String()
}
