package main

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/report/printable"
)

// tally is the letters whose errors differ at most in their numbers.
type tally struct {
	// Error has a # for each number that takes many values, and lists one that takes a few, as in {422,503}.
	Error string    `json:"error"`
	Count int       `json:"count"`
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

// fewValues is how many values of one number a tally lists.
const fewValues = 4

// counter makes tallies, by the pattern of the error.
type counter map[string]*family

// family is a tally in the making, as yet without its error.
type family struct {
	tally
	values [][]string // of each number; more than fewValues stand for many
}

func (c counter) add(text string, at time.Time) {
	pattern, numbers := printable.Pattern(text)
	f := c[pattern]
	switch {
	case f == nil:
		f = &family{tally{First: at, Last: at}, make([][]string, len(numbers))}
		c[pattern] = f
	case at.Before(f.First):
		f.First = at
	case at.After(f.Last):
		f.Last = at
	}
	f.Count++
	for i, seen := range f.values {
		if len(seen) <= fewValues && !slices.Contains(seen, numbers[i]) {
			f.values[i] = append(seen, numbers[i])
		}
	}
}

// tallies lists the largest first.
func (c counter) tallies() (all []tally) {
	for pattern, f := range c {
		words := strings.Split(pattern, "0")
		for i, seen := range f.values {
			switch {
			case len(seen) == 1:
				words[i] += seen[0]
			case len(seen) <= fewValues:
				words[i] += "{" + strings.Join(slices.Sorted(slices.Values(seen)), ",") + "}"
			default:
				words[i] += "#"
			}
		}
		all = append(all, tally{strings.Join(words, ""), f.Count, f.First, f.Last})
	}
	slices.SortFunc(all, func(a, b tally) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Error, b.Error)) })
	return all
}
