package tenant

import (
	"time"

	"github.com/sluice/sluice/internal/engine/line"
	"github.com/sluice/sluice/internal/engine/window"
)

// mostSpare bounds the tenants that are kept for reuse.
const mostSpare = 64

// Config is the rules of a route.
type Config struct {
	// Breakers says that tenants can be down.
	Breakers bool
	// RetryFor is how long one stays so before its hold is lifted, or 0 for ever.
	RetryFor time.Duration
	// Paced says that a rate may be scarcer than the workers. The latest calls that have
	// returned then count toward a share as the running ones do.
	Paced bool
}

// Set is the tenants of one route. T names a lane's first record.
type Set[T comparable] struct {
	cfg    Config
	byName map[string]*tenant[T]
	last   *tenant[T] // the one that was found last, or nil
	spare  []*tenant[T]
	shares[T]

	suspects  []*tenant[T]          // those that have failed since the last Sweep, or still do
	down      int                   // how many of those are down
	deadlines line.Line[*tenant[T]] // those that are down, by when their hold can be lifted
	// Those with a lane to probe, by when. The second line has those whose latest failure was
	// slow, and runningSlow counts their probes that run.
	probes, slowProbes line.Line[*tenant[T]]
	runningSlow        int
	// succeededAt is when a call last succeeded while the route's downstream was seen to work.
	succeededAt time.Duration
	changes     []Change[T]
}

type tenant[T comparable] struct {
	name string
	share[T]
	health[T]
	part int // its place among the parts of the call that is being begun, from 1
}

// Head is a lane's first record, as it asks for a call.
type Head[T comparable] struct {
	Value  T
	Tenant string
	// Source stands for its partition, and Lane for its lane there.
	Source, Lane uint64
	Offset       int64
	// Since is when it was both in memory and due.
	Since time.Duration
	// Round is one more than the failed calls that it has been in.
	Round int
	// First says that its failure would be news, and Clean that its lane has not failed.
	First, Clean bool
	// Leftover says that an earlier owner could not finish it, and that the route's window is cut.
	// Its tenant is then taken to be strained, without a call to show it.
	Leftover bool
}

// Place is where a lane waits for its tenant. The zero value is in no line.
type Place[T comparable] struct {
	line.Place[T]
	tenant *tenant[T]
}

// New returns a set without tenants. Resize must follow.
func New[T comparable](cfg Config) *Set[T] {
	return &Set[T]{cfg: cfg, byName: map[string]*tenant[T]{}}
}

// Len counts the tenants that the set keeps something for.
func (s *Set[T]) Len() int { return len(s.byName) }

func (s *Set[T]) find(name string) *tenant[T] {
	if s.last == nil || s.last.name != name {
		s.last = s.byName[name]
	}
	return s.last
}

func (s *Set[T]) add(name string) (t *tenant[T]) {
	if last := len(s.spare) - 1; last >= 0 {
		t, s.spare = s.spare[last], s.spare[:last]
	} else {
		t = new(tenant[T])
	}
	t.name, t.breaker = name, window.NewBreaker(downAfter)
	t.byLoad.Value, t.byAge.Value = t, t
	s.byName[name] = t
	return t
}

// changed follows any change to t, and forgets it if nothing is left to know.
func (s *Set[T]) changed(t *tenant[T]) {
	if s.rank(t); !s.Quiet() {
		s.followCredit()
	}
	if t.isDown() {
		s.schedule(t)
	}
	if t.active || t.suspect {
		return
	}
	delete(s.byName, t.name)
	if s.last = nil; len(s.spare) < mostSpare {
		*t = tenant[T]{}
		s.spare = append(s.spare, t)
	}
}

// Holds reports whether a head may not start, whoever else waits: its tenant is down, or has
// all the calls that it has earned.
func (s *Set[T]) Holds(now time.Duration, h *Head[T]) bool {
	t := s.find(h.Tenant)
	return t != nil && !t.isProbe(h) && (t.breaks(now, h) || s.full(t))
}

// Hold makes a lane wait that Holds or Yields has refused, until Next or a Change returns it, or
// it leaves its place. It reports whether that is because its tenant is down.
func (s *Set[T]) Hold(now time.Duration, p *Place[T], h *Head[T]) (down bool) {
	t := s.find(h.Tenant)
	if t == nil {
		t = s.add(h.Tenant)
	}
	p.Value, p.tenant, t.leftover = h.Value, t, t.leftover || h.Leftover
	if down = t.breaks(now, h); down {
		t.trouble.hold(&p.Place, h)
	} else {
		t.waiting.Join(&p.Place, h.age())
	}
	s.changed(t)
	return down
}

// age ranks heads by their arrival, and those that arrived together by their offsets.
func (h *Head[T]) age() int64 { return int64(h.Since) + h.Offset%(1<<20) }

// Leave takes a lane out of its tenant's lines, if it is in one.
func (s *Set[T]) Leave(p *Place[T]) {
	if p.Waiting() {
		p.Leave()
		s.changed(p.tenant)
	}
}

// HasNext reports whether Next would return a lane.
func (s *Set[T]) HasNext(now time.Duration, others bool) bool {
	return s.probeDue(now) != nil || s.nextShare(now, others) != nil
}

// Next ends the wait of a lane whose turn has come, if HasNext. others says that there are runnable
// records which the set has not been asked about.
func (s *Set[T]) Next(now time.Duration, others bool) T {
	var p *line.Place[T]
	t := s.probeDue(now)
	if t != nil {
		p = t.pickProbe(now)
	} else {
		t = s.nextShare(now, others)
		p = t.waiting.Front()
	}
	p.Leave()
	s.changed(t)
	return p.Value
}

// WakeAt is the next time after now at which time alone lets a call start.
func (s *Set[T]) WakeAt(now time.Duration) time.Duration {
	at := window.Never
	for _, p := range [...]*line.Place[*tenant[T]]{s.probes.Front(), s.slowProbes.Front()} {
		if p != nil && time.Duration(p.Rank()) > now {
			at = min(at, time.Duration(p.Rank()))
		}
	}
	return at
}

// Quiet reports whether no lane waits for its share.
func (s *Set[T]) Quiet() bool {
	return s.byAge.Len()+s.onlyRefused.Len()+s.mayHang.Len()+s.atCeiling.Len() == 0
}

// Calm reports whether no lane waits here, and no tenant is down.
func (s *Set[T]) Calm() bool { return s.Quiet() && s.down == 0 }

// Watches reports whether the set needs to hear of each of a tenant's calls.
func (s *Set[T]) Watches(name string) bool {
	if len(s.suspects) == 0 {
		return false
	}
	t := s.find(name)
	return t != nil && t.trouble != nil
}
