package engine

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/line"
	"github.com/sluice/sluice/ordering"
)

// troubled is a lane that is worth showing.
type troubled struct {
	p *partition
	ledger.Troubled
}

func longestFirst(a, b troubled) int {
	if a.Since != b.Since {
		return cmp.Compare(a.Since, b.Since)
	}
	return cmp.Or(cmp.Compare(a.p.Topic, b.p.Topic), cmp.Compare(a.p.Partition, b.p.Partition), cmp.Compare(a.Offset, b.Offset))
}

// Lanes returns up to limit troubled lanes, longest first. It looks at each lane
// once, and at each unsorted record once at most.
func (e *Engine) Lanes(now time.Duration, limit int) []LaneStats {
	if limit <= 0 {
		return nil
	}
	longest := line.NewLeast(limit, longestFirst)
	for _, p := range e.owned.all {
		for lane := range p.ledger.Troubled(now) {
			longest.Add(troubled{p, lane})
		}
	}
	found := longest.Sorted()

	list := make([]LaneStats, len(found))
	unsorted := map[*partition]map[ordering.Lane]*LaneStats{}
	for i, t := range found {
		if list[i] = t.p.ledger.Describe(t.Troubled, t.p.runnable(e.gate.runnableStatus(now))); t.p.ledger.Sorted() == t.p.ledger.Len() {
			continue
		}
		if unsorted[t.p] == nil {
			unsorted[t.p] = map[ordering.Lane]*LaneStats{}
		}
		unsorted[t.p][t.Lane] = &list[i]
	}
	for p, lanes := range unsorted {
		p.ledger.AddUnsorted(lanes)
	}
	return list
}
