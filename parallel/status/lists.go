package status

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/parallel"
)

// How many rows one page of a list has, for a person and for a program.
const (
	pageSize     = 25
	jsonPageSize = 100
)

// list is one of the lists that can fill the lower part of the page.
type list string

const (
	listLanes      list = "lanes"
	listErrors     list = "errors"
	listTenants    list = "tenants"
	listPartitions list = "partitions"
	listRoutes     list = "routes"
	listFindings   list = "findings"
)

var lists = []list{listLanes, listErrors, listTenants, listPartitions, listRoutes, listFindings}

// query is the part of the lists that the reader has asked for.
type query struct {
	// List is empty if the verdict is to choose it.
	List   list
	Search string
	// Error and Tenant are the IDs of those whose lanes are wanted.
	Error, Tenant string
	Page          int // from 1
}

func parseQuery(values url.Values) (query, error) {
	q := query{List: list(strings.ToLower(field(values, "list"))), Search: field(values, "q"), Error: field(values, "error"), Tenant: field(values, "of"), Page: 1}
	if q.List != "" && !slices.Contains(lists, q.List) {
		return query{Page: 1}, fmt.Errorf("list is %q, want one of %v", values.Get("list"), lists)
	}
	if q.List == "" && q.Filtered() {
		q.List = listLanes
	}
	if field(values, "page") != "" {
		page, err := number(values, "page", 1<<30)
		q.Page = max(1, int(page))
		return q, err
	}
	return q, nil
}

// Filtered reports whether the reader has asked for only some rows.
func (q query) Filtered() bool { return q.Search != "" || q.Error != "" || q.Tenant != "" }

// Link leads to that page of the same rows.
func (q query) Link(page int) string {
	values := url.Values{"list": {string(q.List)}}
	for name, value := range map[string]string{"q": q.Search, "error": q.Error, "of": q.Tenant} {
		if value != "" {
			values.Set(name, value)
		}
	}
	if page > 1 {
		values.Set("page", strconv.Itoa(page))
	}
	return "?" + values.Encode()
}

// matches reports whether each word of the search is in one of a row's texts, in any case.
func (q query) matches(texts ...string) bool {
	row := strings.ToLower(strings.Join(texts, "\n"))
	for word := range strings.FieldsSeq(strings.ToLower(q.Search)) {
		if !strings.Contains(row, word) {
			return false
		}
	}
	return true
}

// paging says which part of a list a page has.
type paging struct {
	// Number counts from 1. First and Last are the places of its rows among Matches, from 1.
	Number, First, Last, Matches int
}

// Previous and Next are the numbers of the pages beside it, or 0.
func (p paging) Previous() int { return p.Number - 1 }

func (p paging) Next() int {
	if p.Last == p.Matches {
		return 0
	}
	return p.Number + 1
}

// pageOf returns a page of the rows that are wanted. Past the end it returns the last.
func pageOf[T any](rows []T, q query, size int, wanted func(*T) bool) ([]*T, paging) {
	matches := make([]*T, 0, len(rows))
	for i := range rows {
		if !q.Filtered() || wanted(&rows[i]) {
			matches = append(matches, &rows[i])
		}
	}
	number := min(q.Page, max(1, (len(matches)+size-1)/size))
	start, end := (number-1)*size, min(number*size, len(matches))
	return matches[start:end], paging{Number: number, First: start + 1, Last: end, Matches: len(matches)}
}

func (f *facts) lanes(q query, size int) ([]lane, paging) {
	of := f.survey.tenant(q.Tenant)
	some, paging := pageOf(f.survey.lanes, q, size, func(l *parallel.Lane) bool {
		if q.Error != "" && f.survey.kinds[l.LastError] != q.Error || q.Tenant != "" && (of == nil || l.Tenant != of.Name) {
			return false
		}
		return q.Search == "" || q.matches(recordName(l.Position), f.names.key(l), f.tenantOf(l), l.LastError, states[l.State])
	})
	lanes := make([]lane, len(some))
	for i, l := range some {
		lanes[i] = f.lane(l)
	}
	return lanes, paging
}

func (f *facts) errors(q query, size int) ([]*errorGroup, paging) {
	return pageOf(f.survey.errors, q, size, func(g *errorGroup) bool { return q.matches(g.Error) })
}

func (f *facts) partitions(q query, size int) ([]*parallel.PartitionStats, paging) {
	return pageOf(f.stats.Partitions, q, size, func(p *parallel.PartitionStats) bool { return q.matches(partitionName(p), condition(p)) })
}
