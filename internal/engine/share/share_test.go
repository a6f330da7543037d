package share_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine/share"
)

// load is a route with an endless backlog, from some time on.
type load struct {
	weight, limit int
	call, from    time.Duration
}

// run returns each route's part of the workers' time between from and until.
func run(workers int, from, until time.Duration, loads ...load) []float64 {
	type call struct {
		route int
		end   time.Duration
	}
	var pool share.Pool
	var routes []*share.Route
	for _, l := range loads {
		routes = append(routes, pool.Add(l.weight, l.limit))
	}
	random := rand.New(rand.NewPCG(1, 2))
	parts := make([]float64, len(loads))
	var calls []call
	for now := time.Duration(0); now < until; {
		for i, r := range routes {
			if now >= loads[i].from {
				r.Want(now)
			}
		}
		if i := pool.Pick(now, workers, func(i int) bool { return now >= loads[i].from }); i >= 0 {
			end := now + loads[i].call/2 + time.Duration(random.Int64N(int64(loads[i].call)))
			routes[i].Begin(now)
			calls = append(calls, call{i, end})
			parts[i] += float64(max(0, min(end, until)-max(now, from))) / float64(until-from) / float64(workers)
			continue
		}
		slices.SortFunc(calls, func(a, b call) int { return int(a.end - b.end) })
		now = calls[0].end
		routes[calls[0].route].End(now)
		calls = calls[1:]
	}
	return parts
}

func TestRoutesShareTheWorkersTimeByWeight(t *testing.T) {
	const quick, slow, never = 50 * time.Millisecond, time.Second, time.Hour
	for name, c := range map[string]struct {
		workers int
		loads   []load
		want    []float64
	}{
		"equal weights":        {16, []load{{1, 0, quick, 0}, {1, 0, slow, 0}}, []float64{0.5, 0.5}},
		"a heavy quick route":  {16, []load{{3, 0, quick, 0}, {1, 0, slow, 0}}, []float64{0.75, 0.25}},
		"a heavy slow route":   {16, []load{{1, 0, quick, 0}, {3, 0, slow, 0}}, []float64{0.25, 0.75}},
		"an odd worker":        {3, []load{{1, 0, quick, 0}, {1, 0, slow, 0}}, []float64{0.5, 0.5}},
		"one worker":           {1, []load{{2, 0, quick, 0}, {1, 0, slow, 0}}, []float64{0.67, 0.33}},
		"three routes":         {8, []load{{1, 0, quick, 0}, {2, 0, slow, 0}, {3, 0, quick, 0}}, []float64{0.17, 0.33, 0.5}},
		"a cap":                {10, []load{{8, 2, quick, 0}, {1, 0, slow, 0}, {1, 0, quick, 0}}, []float64{0.2, 0.4, 0.4}},
		"idle routes keep one": {10, []load{{1, 0, slow, 0}, {5, 0, quick, never}, {5, 0, quick, never}}, []float64{0.8, 0, 0}},
		"a light route's one":  {4, []load{{100, 0, slow, 0}, {1, 0, quick, 0}}, []float64{0.75, 0.25}},
		"idle time is no debt": {1, []load{{1, 0, quick, 0}, {1, 0, quick, 55 * time.Second}}, []float64{0.5, 0.5}},
	} {
		got := run(c.workers, time.Minute, 2*time.Minute, c.loads...)
		if !slices.EqualFunc(got, c.want, func(a, b float64) bool { return math.Abs(a-b) < 0.03 }) {
			t.Errorf("%s: the parts are %.2f, want %.2f", name, got, c.want)
		}
	}
}

func TestManyRoutesShareTheWorkersTimeByWeight(t *testing.T) {
	const routes = 60
	var loads []load
	var weights float64
	for i := range routes {
		loads = append(loads, load{weight: 1 + i%3, call: []time.Duration{500 * time.Millisecond, 3 * time.Second}[i%2]})
		weights += float64(loads[i].weight)
	}
	for _, workers := range []int{10, 40, 200} {
		for i, part := range run(workers, time.Minute, time.Minute+6*time.Hour/time.Duration(workers), loads...) {
			if want := float64(loads[i].weight) / weights; math.Abs(part/want-1) > 0.1 {
				t.Errorf("of %d workers, route %d has %.4f, want %.4f", workers, i, part, want)
			}
		}
	}
}

func TestAPickAsksFewOfManyRoutesForWork(t *testing.T) {
	const picks, workers = 10_000, 256
	var pool share.Pool
	var routes, calls []*share.Route
	for i := range 1000 {
		routes = append(routes, pool.Add(1, 0))
		routes[i].Want(0)
	}
	asked := 0
	for now := range time.Duration(picks) {
		if len(calls) == workers {
			calls[0].End(now)
			calls = calls[1:]
		}
		r := routes[pool.Pick(now, workers, func(int) bool { asked++; return true })]
		r.Begin(now)
		calls = append(calls, r)
	}
	if asked > 10*picks {
		t.Errorf("a pick asks %d routes, want 10 at most", asked/picks)
	}
}

func TestRoutesTakeScarceStartsByWeightWhateverTheirCallsLast(t *testing.T) {
	var pool share.Pool
	routes := []*share.Route{pool.Add(1, 0), pool.Add(3, 0)}
	routes[0].Want(0)
	routes[1].Want(0)
	var starts [2]int
	for now := range 40 * time.Nanosecond {
		i := pool.Pick(now, 100, func(int) bool { return true })
		routes[i].Begin(now)
		if starts[i]++; i == 1 { // the other's calls never end
			routes[i].End(now)
		}
	}
	if starts[0] < 9 || starts[0] > 11 {
		t.Errorf("the routes have %v starts, want a quarter for the first", starts)
	}
}
