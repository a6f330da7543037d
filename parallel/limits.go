package parallel

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
)

// Limit is one quota of the downstream: a rate, a cap on calls at once, or both.
// Every attempt counts, retries included. A record starts only when all of its
// limits allow it. Until then it takes nothing from any, and holds no worker.
//
// In a batch, a limit with Key or Cost charges each record, also against Calls.
// Any other charges each call.
//
// Key and Cost run each time that a record is read, which may be more than once.
// They must be quick, and give the same answer each time. If one panics, or the
// cost is negative, the record fails for good.
type Limit struct {
	// Name is required. It stands for the limit in Stats, metrics and errors.
	Name string
	// Rate is the tokens that come each second. With 0 or rate.Inf there is no rate.
	Rate rate.Limit
	// Burst is the most tokens that are saved up. The default is 1.
	Burst int
	// Calls is the most calls at once in this Consumer. The default is no cap.
	Calls int
	// Key gives each key, such as a tenant, an allowance of its own. By default all
	// records share one.
	Key func(*kgo.Record) string
	// Cost gives the tokens that a record takes; the default is 1. A record that
	// costs more than Burst runs from a full bucket, and leaves a debt.
	Cost func(*kgo.Record) int
	// Group makes Rate and Burst those of the whole group. A member takes the share
	// that it owns of the partitions of the consumed topics, or of its route's.
	Group bool
}

// LimitStats describes one Limit.
type LimitStats struct {
	Name string `json:"name"`
	// Route is the topics of the route whose limit it is, with commas. It is empty for
	// one of Config.Limits.
	Route string `json:"route,omitempty"`
	// Waiting counts the records that it holds back, without those that wait behind
	// them in their lanes.
	Waiting int `json:"waiting"`
	// Rate is the tokens a second that this member may use, or 0 without a rate.
	Rate float64 `json:"rate"`
	// Keys counts the keys whose allowance is in use.
	Keys int `json:"keys"`
}

func limitStatsOf(from []engine.LimitStats) []LimitStats {
	stats := make([]LimitStats, len(from))
	for i, s := range from {
		stats[i] = LimitStats{Name: s.Name, Route: s.Route, Waiting: s.Waiting, Rate: s.Rate, Keys: s.Keys}
	}
	return stats
}

func (l Limit) spec() limit.Spec {
	s := limit.Spec{Name: l.Name, Burst: cmp.Or(l.Burst, 1), Calls: l.Calls, Group: l.Group, Keyed: l.Key != nil, Costed: l.Cost != nil}
	if l.Rate < rate.Inf {
		s.Rate = float64(l.Rate)
	}
	return s
}

func specsOf(limits []Limit) (specs []limit.Spec) {
	for _, l := range limits {
		specs = append(specs, l.spec())
	}
	return specs
}
