package ordering

const minBuckets = 16

// tails finds the last record of each lane. It is a hash table chained through
// the nodes. A Lane is a hash or a counter already, and a built-in map, which
// hashes it again three times for each record, costs a tenth of a record's path.
type tails[R, S any] struct {
	buckets []*Node[R, S] // a power of two of them
	count   int
}

// slot returns the link that points to a lane's tail, or to nil.
func (t *tails[R, S]) slot(lane Lane) **Node[R, S] {
	// Offsets with a regular stride would otherwise share buckets.
	link := &t.buckets[uint64(lane)*0x9E3779B97F4A7C15>>32&uint64(len(t.buckets)-1)]
	for *link != nil && (*link).Lane != lane {
		link = &(*link).sameBucket
	}
	return link
}

// put makes n its lane's tail, and returns the one before, or nil.
func (t *tails[R, S]) put(n *Node[R, S]) *Node[R, S] {
	if t.count >= len(t.buckets) {
		t.resize(max(minBuckets, 2*len(t.buckets)))
	}
	link := t.slot(n.Lane)
	old := *link
	if *link = n; old == nil {
		t.count++
	} else {
		n.sameBucket, old.sameBucket = old.sameBucket, nil
	}
	return old
}

// delete forgets the lane whose tail is n.
func (t *tails[R, S]) delete(n *Node[R, S]) {
	*t.slot(n.Lane), n.sameBucket = n.sameBucket, nil
	if t.count--; len(t.buckets) > minBuckets && t.count < len(t.buckets)/8 {
		t.resize(len(t.buckets) / 2)
	}
}

func (t *tails[R, S]) resize(buckets int) {
	old := t.buckets
	t.buckets = make([]*Node[R, S], buckets)
	for _, n := range old {
		for n != nil {
			next := n.sameBucket
			*t.slot(n.Lane), n.sameBucket = n, nil
			n = next
		}
	}
}
