package history_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testtools/history"
)

func at(second int64) time.Time { return time.Unix(second, 0) }

// Offsets 0, 1 and 2 share a lane, and 3 has its own.
func record(offset int64) history.Record {
	return history.Record{Topic: "t", Offset: offset, Lane: []string{"x", "x", "x", "y", "y"}[offset]}
}

func records(offsets ...int64) (all []history.Record) {
	for _, offset := range offsets {
		all = append(all, record(offset))
	}
	return all
}

func ok(member string, offset, start, end int64) history.Call {
	return history.Call{Record: record(offset), Member: member, Start: at(start), End: at(end), Finished: true}
}

func failed(member string, offset, start, end int64) history.Call {
	return history.Call{Record: record(offset), Member: member, Start: at(start), End: at(end)}
}

func hung(member string, offset, start int64) history.Call {
	return history.Call{Record: record(offset), Member: member, Start: at(start)}
}

func commit(next, second int64) history.Commit {
	return history.Commit{Topic: "t", Next: next, At: at(second)}
}

type (
	calls   = []history.Call
	commits = []history.Commit
	outages = []history.Outage
	counts  = map[history.Kind]int
)

func TestCheck(t *testing.T) {
	clean := calls{ok("a", 0, 10, 20), ok("a", 1, 20, 30), ok("a", 2, 30, 40)}
	replayed := append(calls{ok("b", 1, 60, 70), ok("b", 2, 70, 80)}, clean...)
	killed := outages{{Member: "a", From: at(50)}}
	for name, tc := range map[string]struct {
		calls            calls
		outages          outages
		commits          commits
		want             counts
		replays, excused int
	}{
		"clean":       {calls: clean, commits: commits{commit(0, 5), commit(2, 35), commit(4, 99)}},
		"retry":       {calls: append(calls{failed("a", 0, 1, 2)}, clean...)},
		"never run":   {calls: clean[:2], want: counts{history.Loss: 1}},
		"only failed": {calls: calls{clean[0], clean[1], failed("a", 2, 30, 40)}, want: counts{history.Loss: 1}},
		"committed while running": {
			calls: clean, commits: commits{commit(2, 25)}, want: counts{history.Loss: 1},
		},
		"commit goes back": {
			calls: clean, commits: commits{commit(2, 35), commit(1, 36)}, want: counts{history.Rewind: 1},
		},
		"swapped": {
			calls: calls{clean[0], ok("a", 2, 20, 30), ok("a", 1, 30, 40)}, want: counts{history.Order: 2},
		},
		"passes a failed record": {
			calls: calls{clean[0], failed("a", 1, 20, 30), clean[2], ok("a", 1, 40, 50)}, want: counts{history.Order: 2},
		},
		"overlap": {
			calls: calls{clean[0], ok("b", 1, 19, 30), clean[2]}, want: counts{history.Overlap: 1},
		},
		"overlap with a call before the last": {
			calls: append(calls{failed("b", 0, 1, 25)}, clean...), want: counts{history.Overlap: 2},
		},
		"overlap with a call that never returns": {
			calls: append(calls{hung("b", 0, 1)}, clean...), want: counts{history.Overlap: 3},
		},
		"killed inside a call": {
			calls: append(calls{hung("b", 0, 1)}, clean...), outages: outages{{Member: "b", From: at(2)}},
		},
		"frozen inside a call": {
			calls:   append(calls{ok("b", 0, 1, 15)}, clean...),
			outages: outages{{Member: "b", From: at(2), To: at(16)}}, replays: 1, excused: 1,
		},
		"an outage excuses no overlap within a member": {
			calls:   append(calls{failed("a", 0, 1, 15)}, clean...),
			outages: outages{{Member: "a", From: at(2), To: at(16)}}, want: counts{history.Overlap: 1},
		},
		"repeat":               {calls: replayed, want: counts{history.Repeat: 2}},
		"replay after a crash": {calls: replayed, outages: killed, replays: 2},
		"replay that skips": {
			calls:   append(calls{ok("b", 0, 60, 70), ok("b", 2, 70, 80)}, clean...),
			outages: killed, replays: 2, want: counts{history.Order: 1},
		},
		"replay after other outages": {
			calls: replayed, want: counts{history.Repeat: 2},
			outages: outages{{Member: "c", From: at(50)}, {Member: "a", From: at(1), To: at(2)}, {Member: "a", From: at(90)}},
		},
		"replay below the committed offset": {
			calls: replayed, outages: killed, commits: commits{commit(2, 35)}, replays: 1, want: counts{history.Repeat: 1},
		},
		"replay of what a completed set had to list": {
			calls: replayed, outages: killed, commits: commits{commit(0, 35), commit(0, 45), commit(0, 65)},
			replays: 1, want: counts{history.Repeat: 1},
		},
		"unexpected record": {calls: append(calls{ok("a", 4, 50, 60)}, clean...), want: counts{history.Stray: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			report := history.History{
				Records: records(3, 2, 1, 0),
				Calls:   append(calls{ok("a", 3, 5, 45)}, tc.calls...), // another lane, beside them all
				Outages: tc.outages,
				Commits: tc.commits,
			}.Check()
			wantCounts(t, report, tc.want)
			if report.Replays != tc.replays || report.ExcusedOverlaps != tc.excused {
				t.Errorf("%d replays and %d excused overlaps, want %d and %d", report.Replays, report.ExcusedOverlaps, tc.replays, tc.excused)
			}
		})
	}
}

func TestCheckOutput(t *testing.T) {
	inputs := records(0, 1, 2, 3)
	wantCounts(t, history.CheckOutput(inputs, records(0, 3, 1, 2)), nil)
	wantCounts(t, history.CheckOutput(inputs, records(0, 1, 2)), counts{history.Loss: 1})
	wantCounts(t, history.CheckOutput(inputs, records(0, 1, 1, 2, 3)), counts{history.Repeat: 1})
	wantCounts(t, history.CheckOutput(inputs, records(0, 2, 1, 3)), counts{history.Order: 2})
}

func wantCounts(t *testing.T, report history.Report, want counts) {
	t.Helper()
	got := counts{}
	for _, v := range report.Violations {
		got[v.Kind] = report.Count(v.Kind)
	}
	err := report.Err()
	if !maps.Equal(got, want) || (err == nil) != (len(want) == 0) {
		t.Fatalf("got %v, want %v", err, want)
	}
	for kind := range want {
		if !strings.Contains(err.Error(), string(kind)+": t/0@") {
			t.Errorf("the error names no record that is %s: %v", kind, err)
		}
	}
}

func TestOptionalRecordsMayBePassedButNotRunLate(t *testing.T) {
	killed := outages{{Member: "a", From: at(50)}}
	for name, tc := range map[string]struct {
		calls   calls
		outages outages
		want    counts
	}{
		"all passed":                  {calls: calls{ok("a", 2, 10, 20)}},
		"a failed one passed":         {calls: calls{failed("a", 0, 1, 2), ok("a", 2, 10, 20)}},
		"the last never runs":         {calls: calls{ok("a", 1, 10, 20)}, want: counts{history.Loss: 1}},
		"a step back":                 {calls: calls{ok("a", 1, 10, 20), ok("a", 0, 20, 30), ok("a", 2, 30, 40)}, want: counts{history.Order: 1}},
		"a step back after a crash":   {calls: calls{ok("a", 1, 10, 20), ok("b", 0, 60, 70), ok("b", 2, 70, 80)}, outages: killed},
		"a step back that is to stay": {calls: calls{ok("a", 2, 10, 20), ok("b", 0, 60, 70)}, outages: killed, want: counts{history.Loss: 1}},
	} {
		h := history.History{Records: records(0, 1, 2), Optional: map[history.Record]bool{record(0): true, record(1): true}, Calls: tc.calls, Outages: tc.outages}
		got := counts{}
		for _, v := range h.Check().Violations {
			got[v.Kind]++
		}
		if !maps.Equal(got, tc.want) {
			t.Errorf("%s: the violations are %v, want %v", name, got, tc.want)
		}
	}
}
