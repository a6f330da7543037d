package status

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/parallel"
)

// gather takes the facts from the consumer. Its partitions come worst first.
func (h *handler) gather() facts {
	f := facts{
		survey: h.surveyor.survey(), stats: h.consumer.Stats(), ready: h.consumer.Ready() == nil, history: h.consumer.History(),
		names: names{shown: h.opts.ShowKeys}, now: time.Now(),
	}
	slices.SortStableFunc(f.stats.Partitions, func(a, b parallel.PartitionStats) int {
		return cmp.Or(cmp.Compare(trouble(&b), trouble(&a)), cmp.Compare(magnitude(b.Backlog), magnitude(a.Backlog)))
	})
	return f
}

// magnitude ranks a backlog so coarsely that the order of the partitions seldom changes.
func magnitude(backlog int64) (rank int) {
	for ; backlog >= 100; backlog /= 10 {
		rank++
	}
	return rank
}

// trouble ranks a partition: the higher, the worse.
func trouble(p *parallel.PartitionStats) int {
	switch o := p.Oldest; {
	case isStopped(p):
		return 3
	case o != nil && o.LastError != "" && (o.Age >= stuckAfter || o.State == "failed"):
		return 2
	case p.Parked != nil, p.PauseReason == "user", p.Draining:
		return 1
	}
	return 0
}

// report is the page as JSON, which docs/status.md describes.
type report struct {
	Time     time.Time `json:"time"`
	Summary  summary   `json:"summary"`
	Findings []summary `json:"findings"`
	Notice   string    `json:"notice,omitempty"`
	Ready    bool      `json:"ready"`
	// Remaining is the true lag of this member's partitions, and Lag what other tools show.
	Remaining int64  `json:"remaining"`
	Lag       int64  `json:"lag"`
	Lanes     []lane `json:"lanes"`
	// MoreLanes says that the next page has more of them.
	MoreLanes bool              `json:"more_lanes"`
	Errors    []*errorGroup     `json:"errors"`
	Tenants   []tenant          `json:"tenants"`
	History   []parallel.Sample `json:"history"`
	Stats     parallel.Stats    `json:"stats"`
}

// summary is a finding with all its words in one text.
type summary struct {
	Verdict verdict `json:"verdict"`
	Level   level   `json:"level"`
	Text    string  `json:"text"`
}

func (f finding) summary() summary {
	parts := []string{f.Title, f.Detail}
	if f.Error != "" {
		parts = append(parts, "The error is "+quoted(f.Error)+".")
	}
	return summary{f.Verdict, f.Level, strings.TrimSpace(strings.Join(append(parts, f.Cure), " "))}
}

type lane struct {
	parallel.Lane
	// ShownKey is empty unless keys are shown.
	ShownKey string `json:"key,omitempty"`
	// ShownTenant is empty without a tenant. It is the name only if keys are shown.
	ShownTenant string `json:"tenant,omitempty"`
	// DeadLetterTopic is where a skipped record would go, if anywhere.
	DeadLetterTopic string `json:"dead_letter_topic"`
}

func (f *facts) lane(l *parallel.Lane) lane {
	shown := lane{Lane: *l, ShownKey: f.names.key(l), ShownTenant: f.tenantOf(l)}
	if p := f.partition(l.Topic, l.Partition); p != nil {
		shown.DeadLetterTopic = p.DeadLetterTopic
	}
	return shown
}

func (f *facts) tenantOf(l *parallel.Lane) string {
	if l.Tenant == "" {
		return ""
	}
	return f.names.tenant(l.Tenant)
}

// partition returns nil for one that the member does not own.
func (f *facts) partition(topic string, number int32) *parallel.PartitionStats {
	for i := range f.stats.Partitions {
		if p := &f.stats.Partitions[i]; p.Partition == number && p.Topic == topic {
			return p
		}
	}
	return nil
}

func newReport(f *facts, q query, a answer) report {
	r := report{Time: f.now, Notice: a.Notice, Ready: f.ready, Remaining: remaining(&f.stats), History: f.history, Stats: f.stats}
	for _, found := range diagnose(*f) {
		r.Findings = append(r.Findings, found.summary())
	}
	for _, p := range f.stats.Partitions {
		r.Lag += p.Lag
	}
	var lanes paging
	r.Lanes, lanes = f.lanes(q, jsonPageSize)
	r.Errors, _ = f.errors(query{Page: 1}, jsonPageSize)
	r.Tenants, _ = f.tenants(query{Page: 1}, jsonPageSize)
	r.Summary, r.MoreLanes = r.Findings[0], lanes.Next() != 0
	return r
}
