package limit

import "github.com/sluice/sluice/internal/engine/line"

// queue is the requests of one scope at one bucket. Each scope has its own, so that
// a request that only its own route holds back does not stand in the way of another.
type queue[T any] struct {
	scope    *Scope[T]
	requests line.Line[*Request[T]] // the most senior first
	timer    line.Place[*queue[T]]  // in Scope.due
}

func (b *bucket[T]) queueOf(scope *Scope[T]) *queue[T] {
	for _, q := range b.queues {
		if q.scope == scope {
			return q
		}
	}
	q := &queue[T]{scope: scope}
	q.timer.Value, b.queues = q, append(b.queues, q)
	return q
}

// hasSenior reports whether a request of that scope and seniority must let another go first.
func (b *bucket[T]) hasSenior(scope *Scope[T], seniority int64) bool {
	for _, q := range b.queues {
		if front := q.requests.Front(); front != nil && front.Rank() < seniority && (q.scope == scope || holdsAll(front)) {
			return true
		}
	}
	return false
}

// holdsAll reports whether the first request of a queue holds those of other scopes too.
func holdsAll[T any](front *line.Place[*Request[T]]) bool {
	c := front.Value
	return !c.aside.Waiting() && (&c.stop.place == front || c.moves >= patientMoves)
}

// schedule follows any change to b.
func (s *Set[T]) schedule(b *bucket[T]) {
	unused := b.calls == 0
	for _, q := range b.queues {
		front := q.requests.Front()
		unused = unused && front == nil
		if front != nil && &front.Value.stop.place == front && !front.Value.aside.Waiting() && !b.hasSenior(q.scope, front.Rank()) {
			q.scope.due.Join(&q.timer, int64(b.allowsAt(front.Value.stop.Cost)))
		} else {
			q.timer.Leave()
		}
	}
	if unused && b.limit.Keyed {
		s.idle.Join(&b.timer, int64(b.holdsAt(b.limit.burst)))
	} else {
		b.timer.Leave()
	}
}
