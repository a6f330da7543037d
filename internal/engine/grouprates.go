package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/limit"
)

// groupRates divides the rates that are the whole group's. Members do not talk to each
// other: each takes the part that its active partitions are of all partitions
// that the limit covers.
type groupRates struct {
	sizes map[string]int // partitions of each consumed topic, as far as known
	// The assignments as of the last update, if that is still good.
	good                    bool
	owned, active, releases int
}

func (s *groupRates) update(now time.Duration, owned *assignments, limits *limit.Set[*node], routes *routes) {
	if s.good && s.owned == len(owned.all) && s.active == owned.activeCount() && s.releases == owned.releases {
		return
	}
	s.good, s.owned, s.active, s.releases = true, len(owned.all), owned.activeCount(), owned.releases
	mine := map[string]int{}
	for _, p := range owned.all {
		if p.active() {
			mine[p.Topic]++
		}
	}
	for _, l := range limits.Limits() {
		var part, whole int
		owner := routes.owning(l)
		for topic, size := range s.sizes {
			if owner == nil || owner == routes.of(topic) {
				part, whole = part+min(mine[topic], size), whole+size
			}
		}
		limits.SetShare(now, l, float64(part)/float64(max(1, whole)))
	}
}

// SharesLimits reports whether the engine needs SetTopicSizes.
func (e *Engine) SharesLimits() bool {
	return slices.ContainsFunc(e.limits.Limits(), func(l *limit.Limit[*node]) bool { return l.Group })
}

// SetTopicSizes notes how many partitions each consumed topic has. The engine
// takes the map over. A size of -1 is not known now, and keeps what was known.
func (e *Engine) SetTopicSizes(now time.Duration, sizes map[string]int) {
	e.now = now
	for topic, size := range sizes {
		if size < 0 {
			sizes[topic] = e.rates.sizes[topic]
		}
	}
	e.rates.good = e.rates.good && maps.Equal(sizes, e.rates.sizes)
	e.rates.sizes = sizes
}
