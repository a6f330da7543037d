package ordering

import "math/rand/v2"

const (
	minSlots = 16
	// keptSlots is the size below which a table never shrinks. A partition whose calls all
	// end together would otherwise build it anew each time.
	keptSlots = 256
)

// scramble keeps anyone who knows a topic's ID from choosing keys that crowd the table.
var scramble = rand.Uint64()

// Line is the sorted records of one lane, from Head to Tail.
type Line[R, S any] struct {
	// Lane stands beside the nodes, so that a search touches none of them.
	Lane       Lane
	Head, Tail *Node[R, S]
	Len        int
}

// lanes finds the Line of each lane. It is a hash table with linear probing, at
// most half full. A Lane is a hash or a counter already, and a built-in map,
// which hashes it again, costs a tenth of a record's path.
type lanes[R, S any] struct {
	slots []Line[R, S] // a power of two of them; Len is 0 in an empty one
	count int
}

// home is where the search for a lane begins. The factor spreads offsets that
// have a regular stride.
func (t *lanes[R, S]) home(lane Lane) int {
	return int((uint64(lane)^scramble)*0x9E3779B97F4A7C15>>33) & (len(t.slots) - 1)
}

// find returns the index of a lane's slot, or of the empty one that it would get.
func (t *lanes[R, S]) find(lane Lane) int {
	i := t.home(lane)
	for t.slots[i].Len > 0 && t.slots[i].Lane != lane {
		i = (i + 1) & (len(t.slots) - 1)
	}
	return i
}

// link puts n at the end of its lane.
func (t *lanes[R, S]) link(n *Node[R, S]) {
	if 2*t.count >= len(t.slots) {
		t.resize(max(minSlots, 2*len(t.slots)))
	}
	line := &t.slots[t.find(n.Lane)]
	if line.Len == 0 {
		line.Lane, line.Head = n.Lane, n
		t.count++
	} else {
		n.ahead, line.Tail.behind = line.Tail, n
	}
	line.Tail = n
	line.Len++
}

// linkFirst puts n at the front of its lane.
func (t *lanes[R, S]) linkFirst(n *Node[R, S]) {
	if t.count == 0 || t.slots[t.find(n.Lane)].Len == 0 {
		t.link(n)
		return
	}
	line := &t.slots[t.find(n.Lane)]
	n.behind, line.Head.ahead = line.Head, n
	line.Head = n
	line.Len++
}

// unlink takes n out of its lane, and forgets the lane if that leaves it empty.
func (t *lanes[R, S]) unlink(n *Node[R, S]) {
	i := t.find(n.Lane)
	line := &t.slots[i]
	if n.ahead == nil {
		line.Head = n.behind
	} else {
		n.ahead.behind = n.behind
	}
	if n.behind == nil {
		line.Tail = n.ahead
	} else {
		n.behind.ahead = n.ahead
	}
	n.ahead, n.behind = nil, nil
	if line.Len--; line.Len == 0 {
		t.vacate(i)
	}
}

// vacate closes up the table around a slot that has become empty.
func (t *lanes[R, S]) vacate(hole int) {
	mask := len(t.slots) - 1
	// Each later slot whose search passes the hole moves back into it.
	for i := (hole + 1) & mask; t.slots[i].Len > 0; i = (i + 1) & mask {
		if (i-t.home(t.slots[i].Lane))&mask >= (i-hole)&mask {
			t.slots[hole], t.slots[i], hole = t.slots[i], Line[R, S]{}, i
		}
	}
	if t.count--; len(t.slots) > keptSlots && t.count < len(t.slots)/16 {
		t.resize(len(t.slots) / 2)
	}
}

func (t *lanes[R, S]) resize(size int) {
	old := t.slots
	t.slots = make([]Line[R, S], size)
	for _, line := range old {
		if line.Len > 0 {
			t.slots[t.find(line.Lane)] = line
		}
	}
}
