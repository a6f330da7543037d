package ordering_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/ordering"
)

type (
	entry = ordering.Entry[int64]
	node  = ordering.Node[int64, bool]
)

// queueModel drives a Queue beside a plain list, which it scans for every answer.
type queueModel struct {
	queue   ordering.Queue[int64, bool]
	entries []entry
	held    map[int64]bool
	next    int64
}

func (m *queueModel) runnable() (offsets []int64) {
	for i, e := range m.entries {
		waits := slices.ContainsFunc(m.entries[:i], func(earlier entry) bool { return earlier.Lane == e.Lane || earlier.Barrier || e.Barrier })
		if !waits && !m.held[e.Offset] {
			offsets = append(offsets, e.Offset)
		}
	}
	return offsets
}

func (m *queueModel) sorted() (nodes []*node) {
	for n := m.queue.Oldest(); n != nil; n = n.Newer() {
		nodes = append(nodes, n)
	}
	return nodes
}

func (m *queueModel) drawNode(t *rapid.T, wanted func(*node) bool) *node {
	nodes := slices.DeleteFunc(m.sorted(), func(n *node) bool { return !wanted(n) })
	if len(nodes) == 0 {
		t.Skip("no such record")
	}
	return nodes[rapid.IntRange(0, len(nodes)-1).Draw(t, "index")]
}

func (m *queueModel) Append(t *rapid.T) {
	var entries []entry
	for _, lane := range rapid.SliceOfN(rapid.IntRange(0, 5), 0, 10).Draw(t, "lanes") {
		m.next += rapid.Int64Range(1, 2).Draw(t, "step")
		barrier := rapid.IntRange(0, 20).Draw(t, "barrier if 9") == 9
		entries = append(entries, entry{Offset: m.next, Lane: ordering.Lane(lane), Barrier: barrier, Record: -m.next})
	}
	m.entries = append(m.entries, entries...)
	m.queue.Append(entries)
}

func (m *queueModel) Take(t *rapid.T) {
	for range rapid.IntRange(1, 4).Draw(t, "workers") {
		want, n := m.runnable(), m.queue.Take()
		if n == nil {
			if len(want) > 0 || m.queue.Candidates() > 0 {
				t.Fatalf("nothing is taken of %v, and %d candidates are left", want, m.queue.Candidates())
			}
			return
		}
		if len(want) == 0 || n.Offset != want[0] || n.State != m.wasTaken(n) {
			t.Fatalf("%d is taken with the state %t, want the first of %v", n.Offset, n.State, want)
		}
		n.State, m.held[n.Offset] = true, true
	}
}

func (m *queueModel) wasTaken(n *node) bool {
	_, was := m.held[n.Offset]
	return was
}

func (m *queueModel) HoldBehind(t *rapid.T) {
	n := m.drawNode(t, func(n *node) bool { return n.Held() && n.Behind() != nil && !n.Behind().Held() }).Behind()
	m.queue.Hold(n)
	n.State, m.held[n.Offset] = true, true
}

func (m *queueModel) Release(t *rapid.T) {
	n := m.drawNode(t, (*node).Held)
	m.queue.Release(n)
	m.held[n.Offset] = false
}

func (m *queueModel) Finish(t *rapid.T) { m.remove(m.drawNode(t, (*node).Held)) }

func (m *queueModel) Drop(t *rapid.T) { m.remove(m.drawNode(t, func(*node) bool { return true })) }

func (m *queueModel) remove(n *node) {
	m.entries = slices.DeleteFunc(m.entries, func(e entry) bool { return e.Offset == n.Offset })
	m.queue.Remove(n)
	m.queue.Recycle(n)
}

func (m *queueModel) DropUnsorted(t *rapid.T) {
	from, sorted := m.next-rapid.Int64Range(0, m.next).Draw(t, "depth"), len(m.sorted())
	kept := sorted + len(slices.DeleteFunc(slices.Clone(m.entries[sorted:]), func(e entry) bool { return e.Offset >= from }))
	var listed []entry
	for e := range m.queue.Unsorted(from) {
		listed = append(listed, *e)
	}
	if !slices.Equal(listed, m.entries[kept:]) {
		t.Fatalf("Unsorted(%d) is %v, want %v", from, listed, m.entries[kept:])
	}
	m.queue.DropUnsorted(from)
	m.entries = m.entries[:kept]
}

func (m *queueModel) Check(t *rapid.T) {
	var all []entry
	var older *node
	held, sorted := 0, m.sorted()
	for i, n := range sorted {
		sameLane := func(other *node) bool { return other.Lane == n.Lane }
		var behind *node
		if j := slices.IndexFunc(sorted[i+1:], sameLane); j >= 0 {
			behind = sorted[i+1+j]
		}
		if n.Older() != older || n.Behind() != behind || n.First() == slices.ContainsFunc(sorted[:i], sameLane) || n.Held() != m.held[n.Offset] {
			t.Fatalf("%d has the wrong place among %v", n.Offset, m.entries)
		}
		if all, older = append(all, n.Entry), n; n.Held() {
			held++
		}
	}
	for e := range m.queue.Unsorted(0) {
		all = append(all, *e)
	}
	if !slices.Equal(all, m.entries) || m.queue.Len() != len(all) || m.queue.Newest() != older {
		t.Fatalf("the queue has %v and counts %d, want %v", all, m.queue.Len(), m.entries)
	}
	if last := m.queue.Last(); (last == nil) != (len(all) == 0) || last != nil && *last != all[len(all)-1] {
		t.Fatalf("Last is %v of %v", last, all)
	}
	if c, b := m.queue.Candidates(), m.queue.Blocked(); c < len(m.runnable()) || b < 0 || c+b+held != len(all) {
		t.Fatalf("%d candidates and %d blocked, with %d held and %v runnable of %d", c, b, held, m.runnable(), len(all))
	}
}

func TestQueueHandsOutTheOldestRecordThatIsFirstInItsLane(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		t.Repeat(rapid.StateMachineActions(&queueModel{held: map[int64]bool{}}))
	})
}
