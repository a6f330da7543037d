package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice/sluice/parallel"
)

// This file has all that the page says of tenants, and does with them.

// stateFailing is that of a tenant that is neither down nor parked, and has failing lanes.
const stateFailing = "failing"

// tenant is one that is in trouble.
type tenant struct {
	parallel.Tenant
	// ID stands for its name in links and forms. ShownName is the name only if keys are shown.
	ID        string `json:"id"`
	ShownName string `json:"name"`
	// Lanes counts those that are failing.
	Lanes int `json:"lanes"`
}

// Skippable is false for a tenant whose other lanes are sound, since a skip would take those too.
func (t tenant) Skippable() bool { return t.State != stateFailing }

// tenantsOf adds the tenants of failing lanes to those that the consumer has listed.
// They are in the order of their states, and within each the longest in trouble come first, as the lanes do.
func tenantsOf(listed []parallel.Tenant, lanes []parallel.Lane) []tenant {
	rank := func(t *parallel.Tenant) int { return slices.Index([]string{"down", "behind", "catching_up"}, t.State) }
	slices.SortFunc(listed, func(a, b parallel.Tenant) int {
		return cmp.Or(rank(&a)-rank(&b), a.Since.Compare(b.Since), cmp.Compare(a.Name, b.Name))
	})
	tenants, places := make([]tenant, len(listed)), map[string]int{}
	for i, t := range listed {
		tenants[i], places[t.Name] = tenant{Tenant: t, ID: token(t.Name)}, i
	}
	for i := range lanes {
		l := &lanes[i]
		place, known := places[l.Tenant]
		if l.LastError == "" || l.Tenant == "" && !known {
			continue
		}
		if !known {
			place, places[l.Tenant] = len(tenants), len(tenants)
			tenants = append(tenants, tenant{Tenant: parallel.Tenant{Name: l.Tenant, State: stateFailing, Since: l.Since}, ID: token(l.Tenant)})
		}
		t := &tenants[place]
		if t.Lanes, t.LastError = t.Lanes+1, cmp.Or(t.LastError, l.LastError); t.State == stateFailing {
			t.Records += 1 + l.Behind
		}
	}
	return tenants
}

// tenant returns nil unless one with that ID is in trouble.
func (s *survey) tenant(id string) *tenant {
	if i := slices.IndexFunc(s.tenants, func(t tenant) bool { return t.ID == id }); i >= 0 {
		return &s.tenants[i]
	}
	return nil
}

func (f *facts) tenants(q query, size int) ([]tenant, paging) {
	some, paging := pageOf(f.survey.tenants, q, size, func(t *tenant) bool { return q.matches(f.names.tenant(t.Name), t.LastError, states[t.State]) })
	tenants := make([]tenant, len(some))
	for i, t := range some {
		tenants[i] = *t
		tenants[i].ShownName = f.names.tenant(t.Name)
	}
	return tenants, paging
}

// downTenants leaves out those that an outage explains.
func (x *examination) downTenants() []finding {
	var down []*tenant
	var records int64
	own := true // their trouble is known to be theirs
	for i := range x.survey.tenants {
		t := &x.survey.tenants[i]
		r := x.tenantRoutes[t.Name]
		if t.State == "down" && x.now.Sub(t.Since) >= lastingProblem && (r == nil || !r.down) {
			down, records, own = append(down, t), records+t.Records, own && r != nil && x.works(r, t.Since)
		}
	}
	if len(down) == 0 {
		return nil
	}
	first, latest := down[0], down[len(down)-1]
	f := finding{
		Verdict: verdictStuck, Level: levelAct, Title: are(len(down), "tenant") + " down.", Error: latest.LastError, list: listTenants,
		Detail: fmt.Sprintf("Calls for %s have been failing %s, so its %s.", x.names.tenantPhrase(first.Name), x.since(first.Since), counted(records, "record waits", "records wait")),
		Cure:   "Mend what the error names, and work goes on by itself; Retry tries it at once.",
	}
	if len(down) > 1 {
		f.Detail = fmt.Sprintf("They hold %s. The first has been failing %s. The latest is %s, with this error.", plural(records, "record"), x.since(first.Since), x.names.tenantPhrase(latest.Name))
	}
	if own {
		f.Cure += " If a tenant has left for good, skip it."
	}
	return []finding{f}
}

func (x *examination) stoppedTenants() []finding {
	i := slices.IndexFunc(x.stats.Problems, func(p parallel.Problem) bool { return p.Subject == subjectStopped+" tenants" })
	if i < 0 || slices.ContainsFunc(x.routes, func(r route) bool { return r.down }) {
		return nil
	}
	return []finding{{
		Verdict: verdictStuck, Level: levelAct, Title: "A tenant has stopped.", list: listTenants,
		Detail: "It has as many stuck records as a commit can list for it, so its sound records have waited too " + x.since(x.stats.Problems[i].Since) + ".",
		Cure:   "Mend what its errors name. To keep it from happening again, give records up sooner, or use a retry topic.",
	}}
}

func (f *facts) askAboutTenant(id string) answer {
	t := f.survey.tenant(id)
	if t == nil || !t.Skippable() || len(t.Ends) == 0 {
		return refused(http.StatusConflict, "That tenant is no longer down or parked on this member.")
	}
	x := examine(*f)
	q := &question{
		Title:   "Skip the records of " + f.names.tenantPhrase(t.Name) + "?",
		Facts:   []string{fmt.Sprintf("It has %s on %s of this member, under any keys.", plural(t.Records, "unfinished record"), plural(len(t.Ends), "partition"))},
		Choices: []choice{{"skip-tenant", "Skip all " + plural(t.Records, "record")}},
	}
	if r := x.tenantRoutes[t.Name]; r != nil && r.down {
		q.Warning = warningOfOutage
	} else if t.State != "down" && t.Lanes == 0 {
		q.Warning = "This tenant is not failing. Its records will be handled if you leave them."
	}
	if t.Running > 0 {
		q.Facts = append(q.Facts, "Its calls that are running will be cancelled.")
	}
	q.Facts = append(q.Facts, "Its records that this member has not read yet are left, as are those on other members' partitions.")
	var ends []string
	for _, end := range t.Ends {
		ends = append(ends, fmt.Sprintf("%s/%d/%d", end.Topic, end.Partition, end.Offset))
		if p := f.partition(end.Topic, end.Partition); p != nil && !slices.Contains(q.Facts, destination(p.DeadLetterTopic)) {
			q.Facts = append(q.Facts, destination(p.DeadLetterTopic))
		}
	}
	q.Fields = url.Values{"tenant": {t.ID}, "ends": {strings.Join(ends, " ")}}
	return answer{status: http.StatusOK, Question: q}
}

func (h *handler) actOnTenant(ctx context.Context, form url.Values, skip bool) answer {
	if field(form, "tenant") == "" {
		return badForm(errors.New("no tenant is given"))
	}
	t := h.surveyor.survey().tenant(field(form, "tenant"))
	if t == nil || skip && !t.Skippable() {
		return refused(http.StatusConflict, "Nothing was done: that tenant is no longer down or parked on this member.")
	}
	name := names{shown: h.opts.ShowKeys}.tenantPhrase(t.Name)
	if !skip {
		if err := h.consumer.RetryTenant(t.Name); err != nil {
			return refused(http.StatusConflict, "Could not retry "+name+": "+reason(err))
		}
		return done("Asked to try %s again now.", name)
	}
	listed := t.Tenant
	if form.Has("ends") {
		var err error
		if listed.Ends, err = parseEnds(form.Get("ends")); err != nil {
			return badForm(err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, skipPatience)
	defer cancel()
	count, err := h.consumer.SkipListedTenant(ctx, listed)
	return skipped(count, "of "+name, err)
}

func parseEnds(text string) (ends []parallel.Position, _ error) {
	for end := range strings.FieldsSeq(text) {
		topic, numbers, _ := strings.Cut(end, "/")
		partition, offset, _ := strings.Cut(numbers, "/")
		at, err := position(url.Values{"topic": {topic}, "partition": {partition}, "offset": {offset}})
		if err != nil {
			return nil, fmt.Errorf("ends has %q, want topic/partition/offset", end)
		}
		ends = append(ends, at)
	}
	return ends, nil
}
