package status

import (
	"cmp"
	"html/template"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/parallel"
)

// view is what the template is given.
type view struct {
	Now      time.Time
	Host     string
	Options  Options
	Answer   answer
	Stats    parallel.Stats
	Findings []finding

	Rate              string
	Remaining         int64
	RatePlot, LagPlot plot

	Tabs   []tab
	Query  query
	Paging paging
	// One of these has the rows of Query.List.
	Lanes      []lane
	Errors     []*errorGroup
	Tenants    []tenant
	Partitions []*parallel.PartitionStats

	Style  template.CSS
	Script template.JS
}

// tab leads to a list.
type tab struct {
	List  list
	Name  string
	Count int
}

func newView(f *facts, q query, a answer, opts Options) view {
	host, _ := os.Hostname() // the page does without
	v := view{
		Now: f.now, Host: host, Options: opts, Answer: a, Stats: f.stats, Findings: diagnose(*f),
		Rate: figure(trend(f.history[max(0, len(f.history)-3):]).rate()), Remaining: remaining(&f.stats),
		RatePlot: newPlot(f.history, rateBetween), LagPlot: newPlot(f.history, remainingAt),
		Style: template.CSS(style), Script: template.JS(script),
	}
	v.Tabs = []tab{
		{listLanes, "Lanes", len(f.survey.lanes)}, {listErrors, "Errors", len(f.survey.errors)}, {listTenants, "Tenants", len(f.survey.tenants)},
		{listPartitions, "Partitions", len(f.stats.Partitions)}, {listRoutes, "Routes", len(f.stats.Routes)}, {listFindings, "Findings", len(v.Findings)},
	}
	switch q.List = cmp.Or(q.List, v.Findings[0].list, listLanes); q.List {
	case listLanes:
		v.Lanes, v.Paging = f.lanes(q, pageSize)
	case listErrors:
		v.Errors, v.Paging = f.errors(q, pageSize)
	case listTenants:
		v.Tenants, v.Paging = f.tenants(q, pageSize)
	case listPartitions:
		v.Partitions, v.Paging = f.partitions(q, pageSize)
	}
	v.Query = q
	return v
}

var formats = template.FuncMap{
	"clock":     clock,
	"condition": condition,
	"count":     grouped[int],
	"count64":   grouped[int64],
	"join":      strings.Join,
	"plural":    plural[int64],
	"rate":      func(r float64) string { return strconv.FormatFloat(math.Round(r*1e4)/1e4, 'f', -1, 64) },
	"span":      span,
	"state":     func(state string) string { return states[state] },
	"text":      text,
	"trouble":   trouble,
}

func condition(p *parallel.PartitionStats) string {
	var words []string
	switch {
	case p.Draining:
		words = append(words, "being handed over")
	case p.PauseReason == "user":
		words = append(words, "paused")
	case isStopped(p):
		words = append(words, "stopped")
	case p.Oldest != nil && p.Oldest.LastError != "":
		words = append(words, "has a failing lane")
	case p.Remaining == 0:
		words = append(words, "caught up")
	case p.Remaining == p.NotDue:
		words = append(words, "nothing is due yet")
	default:
		words = append(words, "working")
	}
	if k := p.Parked; k != nil && k.Lanes > 0 {
		words = append(words, plural(k.Lanes, "lane")+" parked")
	}
	if k := p.Parked; k != nil && k.Tenants > 0 {
		words = append(words, plural(k.Tenants, "tenant")+" parked")
	}
	if k := p.Parked; k != nil && k.Obstacle != "" {
		words = append(words, strings.NewReplacer("KeyFunc", "key function", "TenantFunc", "tenant function").Replace(k.Obstacle))
	}
	return strings.Join(words, ", ")
}
