package line

import "slices"

// Least keeps the first few of many values in some order, in memory for twice as many. To sort
// them all could hold up every worker.
type Least[T any] struct {
	most    int
	compare func(a, b T) int
	values  []T
	cut     bool // values begins with the first most of all so far, in order
}

// NewLeast returns one that keeps most values, which is 1 or more.
func NewLeast[T any](most int, compare func(a, b T) int) *Least[T] {
	return &Least[T]{most: most, compare: compare}
}

// Add offers a value.
func (l *Least[T]) Add(value T) {
	if l.cut && l.compare(value, l.values[l.most-1]) > 0 {
		return
	}
	if l.values = append(l.values, value); len(l.values)/2 >= l.most {
		l.values, l.cut = l.Sorted(), true
	}
}

// Sorted returns those that it keeps, in order.
func (l *Least[T]) Sorted() []T {
	slices.SortFunc(l.values, l.compare)
	return l.values[:min(len(l.values), l.most)]
}
