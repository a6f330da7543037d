package status

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

var noon = time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)

func ago(d time.Duration) time.Time { return noon.Add(-d) }

// day is the facts of a member that finishes 100 records a second, as a test changes them.
type day struct {
	facts
	route     *parallel.RouteStats
	partition *parallel.PartitionStats
	lanes     []parallel.Lane
	tenants   []parallel.Tenant
}

func newDay() *day {
	d := &day{facts: facts{now: noon, ready: true, stats: parallel.Stats{
		State: "running", Concurrency: 50, Running: 5, Window: 50,
		Routes:     []parallel.RouteStats{{Topics: []string{"orders"}, Window: 50, Finished: 6000, LastSuccess: noon}},
		Partitions: []parallel.PartitionStats{{Topic: "orders", BufferedRecords: 1000}},
	}}}
	d.route, d.partition = &d.stats.Routes[0], &d.stats.Partitions[0]
	for s := int64(0); s <= 60; s += 2 {
		totals := parallel.Totals{Finished: 100 * s}
		d.history = append(d.history, parallel.Sample{Time: ago(time.Duration(60-s) * time.Second), Totals: totals, Running: 5, Routes: []parallel.Totals{totals}})
	}
	return d
}

func (d *day) diagnose(changes ...change) []finding {
	for _, c := range changes {
		c(d)
	}
	slices.SortStableFunc(d.lanes, func(a, b parallel.Lane) int { return a.Since.Compare(b.Since) })
	d.survey = newSurvey(noon, d.lanes, d.tenants)
	return diagnose(d.facts)
}

type change = func(*day)

// backlog gives it for each second of the last minute.
func backlog(at func(second int64) int64) change {
	return func(d *day) {
		for i := range d.history {
			d.history[i].Backlog = at(2 * int64(i))
		}
		d.stats.Backlog, d.partition.Backlog = at(60), at(60)
	}
}

func failing(n int, lasted time.Duration, attempts int, text string) change {
	return func(d *day) {
		for range n {
			d.lanes = append(d.lanes, parallel.Lane{
				Position: parallel.Position{Topic: "orders", Offset: int64(len(d.lanes))}, Key: []byte("acme"),
				State: "backoff", Attempts: attempts, LastError: text, Since: ago(lasted), Behind: 9,
			})
		}
	}
}

// down is a tenant with five lanes that have been failing for a minute.
func down(name string) change {
	return func(d *day) {
		failing(5, time.Minute, 3, "no such host")(d)
		for i := range 5 {
			d.lanes[len(d.lanes)-1-i].Tenant = name
		}
		d.tenants = append(d.tenants, parallel.Tenant{Name: name, State: "down", Records: 700, Since: ago(time.Minute), LastError: "no such host"})
	}
}

func lane1(l parallel.Lane) change {
	l.Topic = "orders"
	return func(d *day) { d.lanes = append(d.lanes, l) }
}

func problem(subject, text string) change {
	return func(d *day) {
		d.stats.Problems = append(d.stats.Problems, parallel.Problem{Subject: subject, Error: text, Since: ago(time.Minute)})
	}
}

func letters(n int64) change {
	return func(d *day) { d.route.DeadLetters, d.route.LastDeadLetter = n, "invalid address" }
}

func busy(d *day) {
	for i := range d.history {
		d.history[i].Running = 50
	}
	d.stats.Running = 50
}

func limited(d *day) {
	for i := range d.history {
		d.history[i].Throttled, d.history[i].Backlog = d.history[i].Backlog, 0
	}
	d.stats.Throttled, d.stats.Backlog = d.stats.Backlog+d.stats.Throttled, 0
	d.stats.Limits = []parallel.LimitStats{{Name: "quota", Waiting: 7}}
}

func failures(d *day) {
	for i := range d.history {
		d.history[i].FailedAttempts = d.history[i].Finished
	}
}

func breaker(d *day)   { d.route.BreakerOpen = true; problem("breaker", "refused")(d) }
func narrowed(d *day)  { d.route.Narrowed, d.route.Window, d.route.Waiting.Window = true, 4, 300 }
func noSuccess(d *day) { d.route.LastSuccess = ago(5 * time.Minute) }
func pause(d *day)     { d.stats.Paused, d.route.Remaining = true, 1234 }

func stopped(d *day) {
	d.partition.PauseReason, d.partition.PausedFor = "metadata", time.Minute
	d.partition.Oldest = &parallel.OldestRecord{Age: time.Hour, LastError: "no such user"}
}

var (
	growing = backlog(func(s int64) int64 { return 1000 + 40*s })
	stuck   = failing(1, 3*time.Minute, 9, "answered 403")
	refusal = lane1(parallel.Lane{State: "backoff", Overloaded: true, LastError: "answered 503", Since: ago(time.Minute)})
	hung    = lane1(parallel.Lane{State: "running", Since: ago(3 * time.Minute), CallStarted: ago(3 * time.Minute)})

	advisesSkip    = regexp.MustCompile(`skip (it|them)`)
	advisesWorkers = regexp.MustCompile(`Raise (the|that route's own) concurrency|add members`)
	goName         = regexp.MustCompile(`\b[A-Z][a-z]+[A-Z]\w+|\w\.[A-Z]\w|%!`)
)

func TestDiagnosis(t *testing.T) {
	const none, skip, workers = "", "a skip", "more workers"
	for name, c := range map[string]struct {
		changes []change
		verdict verdict
		level   level
		says    string
		advises string
	}{
		"a good day":          {nil, verdictWell, levelOK, "All is well.", none},
		"no partitions":       {[]change{func(d *day) { d.stats.Partitions = nil }}, verdictWell, levelOK, "has no partitions", none},
		"no history":          {[]change{func(d *day) { d.history = nil }}, verdictWell, levelOK, "All is well.", none},
		"a passing failure":   {[]change{failing(2, time.Second, 1, "timeout")}, verdictWell, levelOK, "2 lanes failed a moment ago", none},
		"a rare dead letter":  {[]change{letters(20)}, verdictWell, levelOK, "All is well.", none},
		"skipped letters":     {[]change{letters(5000), func(d *day) { d.route.Skipped = 5000 }}, verdictWell, levelOK, "All is well.", none},
		"a second of backlog": {[]change{backlog(func(s int64) int64 { return 2 * s })}, verdictWell, levelOK, "All is well.", none},
		"a refused commit": {[]change{func(d *day) { d.stats.Problems = []parallel.Problem{{Subject: "commit", Since: noon}} }},
			verdictWell, levelOK, "All is well.", none},

		"a backlog that falls": {[]change{busy, backlog(func(s int64) int64 { return 12000 - 50*s })}, verdictCatchingUp, levelOK, "done in about 3 min, at 12:03:00 UTC", none},
		"a burst of 10 s ago": {[]change{busy, backlog(func(s int64) int64 { return min(1, s/50) * (9000 - 80*s) })},
			verdictCatchingUp, levelOK, "falls by 80 a second", none},
		"a burst this moment": {[]change{busy, backlog(func(s int64) int64 { return s / 60 * 9000 })}, verdictCatchingUp, levelWatch, "too early to tell", none},
		"partitions that have just come": {[]change{busy, growing, func(d *day) { d.history[len(d.history)-1].Rebalanced = true }},
			verdictCatchingUp, levelWatch, "too early to tell", none},
		"a parked lane that is mended": {[]change{
			lane1(parallel.Lane{State: "running", Parked: true, Since: ago(time.Hour), CallStarted: noon, Behind: 900}), backlog(func(s int64) int64 { return 1500 - 10*s }),
		}, verdictCatchingUp, levelOK, "done in about 90 s", none},

		"too few workers":    {[]change{busy, growing}, verdictFallingBehind, levelAct, "grows by 40 a second. Every worker is busy", workers},
		"a steady backlog":   {[]change{busy, backlog(func(s int64) int64 { return 9000 + s%4 })}, verdictFallingBehind, levelWatch, "not gaining", workers},
		"workers that fail":  {[]change{busy, growing, failures}, verdictFallingBehind, levelAct, "Many calls fail", none},
		"a limit":            {[]change{growing, limited}, verdictFallingBehind, levelAct, "“quota” sets the pace", none},
		"a hot key":          {[]change{growing}, verdictFallingBehind, levelAct, "Only 5 of 50 workers are busy, because most of the records share a few keys", none},
		"no keys":            {[]change{growing, func(d *day) { d.partition.Oldest = &parallel.OldestRecord{Keyless: true} }}, verdictFallingBehind, levelAct, "without a key", none},
		"partition order":    {[]change{growing, func(d *day) { d.route.Ordering = ordering.Partition }}, verdictFallingBehind, levelAct, "one at a time", none},
		"slow fetches":       {[]change{growing, func(d *day) { d.partition.BufferedRecords = 0 }}, verdictFallingBehind, levelAct, "Look at the brokers", none},
		"a route at its cap": {[]change{growing, func(d *day) { d.route.Concurrency, d.route.Running = 5, 5 }}, verdictFallingBehind, levelAct, "may use only 5", workers},

		"a stuck key":             {[]change{stuck}, verdictStuck, levelAct, "offset 0 of orders/0 has been failing for 3 min, since 11:57:00 UTC, and holds 10 records. The error is “answered 403”", skip},
		"its name":                {[]change{stuck, func(d *day) { d.names.shown = true }}, verdictStuck, levelAct, "The lane of “acme” on orders/0", skip},
		"stuck since yesterday":   {[]change{failing(1, 24*time.Hour, 9, "no")}, verdictStuck, levelAct, "since Jan 30 12:00 UTC", skip},
		"the only lane fails":     {[]change{stuck, noSuccess}, verdictStuck, levelAct, "keep them", none},
		"a key is asked to wait":  {[]change{failing(1, time.Minute, 0, "answered 429")}, verdictStuck, levelAct, "keep them", none},
		"a record is bad":         {[]change{noSuccess, lane1(parallel.Lane{State: "failed", LastError: "bad", Since: noon})}, verdictStuck, levelAct, "1 lane is stuck", skip},
		"many keys, and one more": {[]change{failing(130, time.Hour, 9, "answered 500"), stuck}, verdictStuck, levelAct, "the latest is the lane at offset 130 of orders/0. Of their errors, 130 have this one", skip},
		"a tenant is down":        {[]change{down("acme"), func(d *day) { d.names.shown = true }}, verdictStuck, levelAct, "1 tenant is down. Calls for the tenant “acme” have been failing for 60 s", skip},
		"a tenant has stopped": {[]change{failing(1, time.Minute, 9, "declined"), func(d *day) {
			d.stats.Problems = []parallel.Problem{{Subject: "stopped tenants", Since: ago(time.Minute)}}
		}}, verdictStuck, levelAct, "A tenant has stopped.", skip},
		"the only busy tenant is": {[]change{down("acme"), noSuccess}, verdictStuck, levelAct, "its 700 records wait", none},
		"all tenants are down":    {[]change{down("a"), down("b"), down("c"), noSuccess}, verdictOutage, levelAct, "no such host", none},
		"a long call":             {[]change{hung}, verdictHung, levelWatch, "in one call for 3 min", skip},
		"all calls are long":      {[]change{hung, hung, noSuccess}, verdictHung, levelWatch, "2 calls are taking long", none},
		"the workers hang":        {[]change{hung, problem("workers", "all hang")}, verdictHung, levelAct, "all hang", none},

		"an open breaker":           {[]change{breaker, stuck, stopped, growing, busy}, verdictOutage, levelAct, "“answered 403”. Mend what the error names, and skip nothing", none},
		"eight keys fail":           {[]change{noSuccess, failing(8, time.Minute, 5, "refused")}, verdictOutage, levelAct, "No call has succeeded for 60 s", none},
		"all are asked to wait":     {[]change{noSuccess, failing(80, time.Minute, 0, "answered 429")}, verdictOutage, levelAct, "answered 429", none},
		"records are being spared":  {[]change{problem("spared", "12 are spared"), stuck}, verdictOutage, levelAct, "not given up. The error is “answered 403”", none},
		"an overload":               {[]change{narrowed, refusal, refusal, refusal}, verdictOverload, levelWatch, "only 4 of 50 may run at once. The error is “answered 503”", none},
		"one key is always refused": {[]change{refusal}, verdictOverload, levelWatch, "latest call of 1 lane", none},
		"all are refused":           {[]change{narrowed, noSuccess, refusal, refusal, refusal}, verdictOutage, levelAct, "answered 503", none},
		"an overload, and a lag":    {[]change{narrowed, growing, limited}, verdictOverload, levelAct, "would make it worse", none},
		"every record is given up":  {[]change{letters(6000), growing, busy}, verdictDeadLetters, levelAct, "6,000 of the 6,000 records that finished in the last 60 s", none},
		"a tenth is given up":       {[]change{letters(600)}, verdictDeadLetters, levelWatch, "invalid address", none},
		"a partition has stopped":   {[]change{failing(1200, time.Hour, 9, "no such user"), stopped}, verdictStopped, levelAct, "more stuck records than its commit can list", skip},
		"a pause":                   {[]change{pause, growing, busy}, verdictPaused, levelWatch, "1,234 records", none},
		"a paused partition":        {[]change{func(d *day) { d.partition.PauseReason = "user" }}, verdictPaused, levelWatch, "paused orders/0", none},
		"a crash is being hunted":   {[]change{problem("crash in orders/0", "3 suspects"), growing, stuck}, verdictCrash, levelWatch, "crash in orders/0: 3 suspects", none},
		"an outage during a hunt":   {[]change{problem("crash", "3 suspects"), breaker}, verdictOutage, levelAct, "skip nothing", none},
		"the commits fail":          {[]change{problem("commit", "no coordinator"), growing, busy}, verdictProblem, levelAct, "no coordinator", none},
		"the member has not joined": {[]change{func(d *day) { d.ready = false }}, verdictNotRunning, levelWatch, "taken into its group", none},
		"the member has stopped":    {[]change{stuck, func(d *day) { d.stats.State = "stopped" }}, verdictNotRunning, levelAct, "restart", none},
		"one route of two is down": {[]change{func(d *day) {
			d.stats.Routes = append(d.stats.Routes, parallel.RouteStats{Topics: []string{"mail", "sms"}, BreakerOpen: true})
			for i := range d.history {
				d.history[i].Routes = append(d.history[i].Routes, parallel.Totals{})
			}
		}, problem("breaker of mail,sms", "refused")}, verdictOutage, levelAct, "Every call for mail, sms has failed", none},
	} {
		found := newDay().diagnose(c.changes...)
		if got := found[0].summary(); got.Verdict != c.verdict || got.Level != c.level || !strings.Contains(got.Text, c.says) {
			t.Errorf("%s: got %+v\nwant %s, %s and %q", name, got, c.verdict, c.level, c.says)
		}
		all := fmt.Sprint(found)
		if advisesSkip.MatchString(all) != (c.advises == skip) || advisesWorkers.MatchString(all) != (c.advises == workers) {
			t.Errorf("%s: want it to advise %q and no other of the two, got %s", name, c.advises, all)
		}
	}
}

func TestNoMixOfTroublesGetsHarmfulAdviceOrPassesForWell(t *testing.T) {
	troubles := map[string]change{
		"growing": growing, "stuck": stuck, "hung": hung, "breaker": breaker, "spared": problem("spared", "x"), "narrowed": narrowed, "letters": letters(6000),
		"pause": pause, "stopped": stopped, "crash": problem("crash", "x"), "commit": problem("commit", "x"), "many": failing(8, time.Minute, 3, "x"),
		"tenant": down("acme"),
	}
	settings := map[string]change{"busy": busy, "limited": limited, "failures": failures, "no success": noSuccess}
	maps.Copy(settings, troubles)
	rapid.Check(t, func(t *rapid.T) {
		d, mix := newDay(), rapid.SliceOfNDistinct(rapid.SampledFrom(slices.Sorted(maps.Keys(settings))), 1, 6, rapid.ID).Draw(t, "mix")
		has := func(names ...string) bool {
			return slices.ContainsFunc(names, func(n string) bool { return slices.Contains(mix, n) })
		}
		for _, name := range mix {
			settings[name](d)
		}
		found := d.diagnose()
		var all string
		for _, f := range found {
			all += f.summary().Text + "\n"
		}
		switch {
		case advisesSkip.MatchString(all) && has("breaker", "spared", "no success", "narrowed", "crash", "commit"):
			t.Fatalf("it advises a skip:\n%s", all)
		case advisesWorkers.MatchString(all) && (!has("busy") || has("breaker", "spared", "narrowed", "letters", "pause", "crash", "commit", "failures")):
			t.Fatalf("it advises more workers:\n%s", all)
		case (found[0].Verdict == verdictWell) == has(slices.Collect(maps.Keys(troubles))...):
			t.Fatalf("the verdict is wrong:\n%s", all)
		case goName.MatchString(all):
			t.Fatalf("it says %q:\n%s", goName.FindString(all), all)
		}
	})
}

func TestErrorsAreGroupedByCause(t *testing.T) {
	var lanes []parallel.Lane
	for i := range 1000 {
		for _, format := range []string{"order %d: no such user", "the call took 1.%ds, and was answered 500", "the call took 1.%ds, and was answered 403"} {
			lanes = append(lanes, parallel.Lane{LastError: fmt.Sprintf(format, i), Behind: 1})
		}
	}
	groups := newSurvey(noon, lanes, nil).errors
	if len(groups) != 3 || slices.ContainsFunc(groups, func(g errorGroup) bool { return g.Lanes != 1000 || g.Records != 2000 }) {
		t.Errorf("got %d groups, the first of them %+v", len(groups), groups[0])
	}
}
