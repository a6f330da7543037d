package ordering

const minSlots = 16

// tails finds the last record of each lane. It is a hash table with linear
// probing, at most half full. A Lane is a hash or a counter already, and a
// built-in map, which hashes it again, costs a tenth of a record's path.
type tails[R, S any] struct {
	slots []slot[R, S] // a power of two of them
	count int
}

// slot has the lane beside the node, so that a search touches no node.
type slot[R, S any] struct {
	lane Lane
	tail *Node[R, S]
}

// home is where the search for a lane begins. The factor spreads offsets that
// have a regular stride.
func (t *tails[R, S]) home(lane Lane) int {
	return int(uint64(lane)*0x9E3779B97F4A7C15>>33) & (len(t.slots) - 1)
}

// find returns the index of a lane's slot, or of the empty one that it would get.
func (t *tails[R, S]) find(lane Lane) int {
	i := t.home(lane)
	for t.slots[i].tail != nil && t.slots[i].lane != lane {
		i = (i + 1) & (len(t.slots) - 1)
	}
	return i
}

// put makes n its lane's tail, and returns the one before, or nil.
func (t *tails[R, S]) put(n *Node[R, S]) *Node[R, S] {
	if 2*t.count >= len(t.slots) {
		t.resize(max(minSlots, 2*len(t.slots)))
	}
	s := &t.slots[t.find(n.Lane)]
	old := s.tail
	if *s = (slot[R, S]{n.Lane, n}); old == nil {
		t.count++
	}
	return old
}

// delete forgets a lane that is in the table.
func (t *tails[R, S]) delete(lane Lane) {
	mask := len(t.slots) - 1
	hole := t.find(lane)
	// Each later slot whose search passes the hole moves back into it.
	for i := (hole + 1) & mask; t.slots[i].tail != nil; i = (i + 1) & mask {
		if (i-t.home(t.slots[i].lane))&mask >= (i-hole)&mask {
			t.slots[hole], hole = t.slots[i], i
		}
	}
	t.slots[hole].tail = nil
	if t.count--; len(t.slots) > minSlots && t.count < len(t.slots)/16 {
		t.resize(len(t.slots) / 2)
	}
}

func (t *tails[R, S]) resize(size int) {
	old := t.slots
	t.slots = make([]slot[R, S], size)
	for _, s := range old {
		if s.tail != nil {
			t.slots[t.find(s.lane)] = s
		}
	}
}
