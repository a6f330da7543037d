package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/report/printable"
	"github.com/sluice/sluice/parallel"
)

// maxLanes is how many lanes a report lists.
const maxLanes = 100

// report is all that the page shows. Its JSON is described in docs/status.md.
type report struct {
	Time    time.Time `json:"time"`
	Summary summary   `json:"summary"`
	Notice  string    `json:"notice,omitempty"`
	Ready   bool      `json:"ready"`
	// Remaining is the true lag of this member's partitions, and Lag what other tools show.
	Remaining int64  `json:"remaining"`
	Lag       int64  `json:"lag"`
	Lanes     []lane `json:"lanes"`
	// MoreLanes says that Lanes is cut short.
	MoreLanes bool `json:"more_lanes"`
	// Stats has its partitions worst first.
	Stats parallel.Stats `json:"stats"`
}

type lane struct {
	parallel.Lane
	// ShownKey is empty unless keys are shown. It is quoted if it is not plain text.
	ShownKey string `json:"key,omitempty"`
	// DeadLetterTopic is where a skipped record would go, if anywhere.
	DeadLetterTopic string `json:"dead_letter_topic"`
}

func newReport(c *parallel.Consumer, opts Options) report {
	lanes := c.Lanes(maxLanes + 1)
	r := report{Stats: c.Stats(), Ready: c.Ready() == nil, Time: time.Now(), Lanes: []lane{}, MoreLanes: len(lanes) > maxLanes}
	for _, l := range lanes[:min(len(lanes), maxLanes)] {
		r.Lanes = append(r.Lanes, newLane(l, &r.Stats, opts))
	}
	for _, p := range r.Stats.Partitions {
		r.Remaining, r.Lag = r.Remaining+p.Remaining, r.Lag+p.Lag
	}
	slices.SortStableFunc(r.Stats.Partitions, func(a, b parallel.PartitionStats) int {
		return cmp.Or(cmp.Compare(trouble(b), trouble(a)), cmp.Compare(b.Remaining, a.Remaining))
	})
	r.Summary = summarize(&r)
	return r
}

func newLane(l parallel.Lane, stats *parallel.Stats, opts Options) lane {
	shown := lane{Lane: l}
	if opts.ShowKeys && l.Key != nil {
		const most = 256
		if shown.ShownKey = printable.Key(l.Key[:min(len(l.Key), most)]); len(l.Key) > most {
			shown.ShownKey += "…"
		}
	}
	if i := slices.IndexFunc(stats.Partitions, func(p parallel.PartitionStats) bool { return p.Topic == l.Topic }); i >= 0 {
		shown.DeadLetterTopic = stats.Partitions[i].DeadLetterTopic
	}
	return shown
}

// trouble ranks a partition: the higher, the worse.
func trouble(p parallel.PartitionStats) int {
	failing := p.Oldest != nil && p.Oldest.LastError != ""
	switch {
	case held(p):
		return 3
	case failing:
		return 2
	case p.Parked != nil, p.PauseReason == "user", p.Draining, p.Oldest != nil && p.Oldest.State == "running" && p.Oldest.Age >= longCall:
		return 1
	}
	return 0
}

// held reports whether a stuck record keeps the partition's other lanes waiting.
func held(p parallel.PartitionStats) bool {
	failing := p.Oldest != nil && p.Oldest.LastError != ""
	return p.PauseReason == "metadata" || p.PauseReason == "backpressure" && failing && p.Waiting.Worker+p.Waiting.Token+p.Waiting.Window == 0
}
