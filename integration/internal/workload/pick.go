package workload

import (
	"fmt"
	"slices"
	"strings"
)

// SplitList splits at commas and drops spaces and empty items.
func SplitList(list string) []string {
	return strings.Fields(strings.ReplaceAll(list, ",", " "))
}

// Pick returns the items that list, a flag's value, names; all of them if it is
// empty. Letter case does not matter, and "w1" also names "W1-20".
func Pick[T any](list string, items []T, name func(T) string) ([]T, error) {
	wanted := SplitList(strings.ToLower(list))
	if len(wanted) == 0 {
		return items, nil
	}
	matches := func(want string, item T) bool {
		return strings.HasPrefix(strings.ToLower(name(item))+"-", want+"-")
	}
	var names []string
	var picked []T
	for _, item := range items {
		names = append(names, name(item))
		if slices.ContainsFunc(wanted, func(want string) bool { return matches(want, item) }) {
			picked = append(picked, item)
		}
	}
	for _, want := range wanted {
		if !slices.ContainsFunc(picked, func(item T) bool { return matches(want, item) }) {
			return nil, fmt.Errorf("%q is unknown, want some of %s", want, strings.Join(names, ", "))
		}
	}
	return picked, nil
}
