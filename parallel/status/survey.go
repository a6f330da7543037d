package status

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/report/printable"
	"github.com/sluice/sluice/parallel"
)

// survey is all the lanes and tenants that were in trouble at one moment. It does not change.
type survey struct {
	taken time.Time
	lanes []parallel.Lane // longest first
	// errors groups the failing lanes, most lanes first. kinds has the ID of each error text's group.
	errors  []errorGroup
	kinds   map[string]string
	tenants []tenant
}

// errorGroup is the lanes whose errors are the same but for their numbers.
type errorGroup struct {
	ID string `json:"id"`
	// Error is that of the lane that has failed for longest.
	Error   string    `json:"error"`
	Lanes   int       `json:"lanes"`
	Records int64     `json:"records"`
	Since   time.Time `json:"since"`
}

func newSurvey(now time.Time, lanes []parallel.Lane, tenants []parallel.Tenant) *survey {
	s := &survey{taken: now, lanes: lanes, errors: []errorGroup{}, kinds: kindsOf(lanes), tenants: tenantsOf(tenants, lanes)}
	places := map[string]int{}
	for i := range lanes {
		l := &lanes[i]
		if l.LastError == "" {
			continue
		}
		id := s.kinds[l.LastError]
		place, known := places[id]
		if !known {
			place, places[id] = len(s.errors), len(s.errors)
			s.errors = append(s.errors, errorGroup{ID: id, Error: l.LastError, Since: l.Since})
		}
		s.errors[place].Lanes++
		s.errors[place].Records += 1 + l.Behind
	}
	slices.SortStableFunc(s.errors, func(a, b errorGroup) int { return cmp.Compare(b.Lanes, a.Lanes) })
	return s
}

// kindsOf gives each error of the lanes the ID of its group. Numbers are ignored, since
// most are ids or times. But a few that look like HTTP statuses tell causes apart.
func kindsOf(lanes []parallel.Lane) map[string]string {
	const fewStatuses = 8
	type kind struct{ pattern, statuses string }
	kinds, ids, variants := make(map[string]kind, len(lanes)), map[kind]string{}, map[string]int{}
	for i := range lanes {
		text := lanes[i].LastError
		if _, known := kinds[text]; known || text == "" {
			continue
		}
		pattern, numbers := printable.Pattern(text)
		k := kind{pattern, strings.Join(slices.DeleteFunc(numbers, func(n string) bool { return len(n) != 3 || n < "300" || n > "599" }), " ")}
		if kinds[text] = k; ids[k] == "" {
			ids[k] = token(k.pattern + "\n" + k.statuses)
			variants[pattern]++
		}
	}
	byText := make(map[string]string, len(kinds))
	for text, k := range kinds {
		if byText[text] = ids[k]; variants[k.pattern] > fewStatuses {
			byText[text] = token(k.pattern + "\n")
		}
	}
	return byText
}

// commonest returns the error that most of some failing lanes have, and how many have it.
func (s *survey) commonest(some []*parallel.Lane) (text string, most int) {
	counts := map[string]int{}
	for _, l := range some {
		id := s.kinds[l.LastError]
		if counts[id]++; counts[id] > most {
			text, most = l.LastError, counts[id]
		}
	}
	return text, most
}

// find returns the first lane that is wanted, or nil.
func (s *survey) find(wanted func(*parallel.Lane) bool) *parallel.Lane {
	for i := range s.lanes {
		if wanted(&s.lanes[i]) {
			return &s.lanes[i]
		}
	}
	return nil
}

// keepPerLane is how long a survey is used again, for each of its lanes. To list the
// lanes holds up the consumer's workers, so all readers together get a small share of
// their time: 100,000 lanes are listed every 5 s, and a handful for each request.
const keepPerLane = 50 * time.Microsecond

// surveyor takes the surveys of one consumer.
type surveyor struct {
	consumer *parallel.Consumer
	mu       sync.Mutex
	latest   *survey
}

func (s *surveyor) survey() *survey {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest == nil || time.Since(s.latest.taken) >= keepPerLane*time.Duration(len(s.latest.lanes)) {
		lanes := s.consumer.Lanes(math.MaxInt)
		s.latest = newSurvey(time.Now(), lanes, s.consumer.Tenants(math.MaxInt))
		// Nobody may come back, and the survey must not keep its memory then.
		time.AfterFunc(keepPerLane*time.Duration(len(lanes)), s.forget)
	}
	return s.latest
}

// forget makes the next survey a new one, as it must be after an action.
func (s *surveyor) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = nil
}
