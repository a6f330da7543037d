package history

import (
	"cmp"
	"slices"
	"time"
)

const clock = "15:04:05.000"

type partition struct {
	topic string
	id    int32
}

func (r Record) partition() partition { return partition{r.Topic, r.Partition} }

type laneID struct {
	partition
	lane string
}

// lane is how far one lane has come.
type lane struct {
	records []Record
	last    Call   // the latest to start
	next    int    // the rank of the record that is due
	running []Call // calls not yet known to have returned
}

// checker goes through the calls in the order of their starts.
type checker struct {
	Report
	outages  []Outage
	optional map[Record]bool
	commits  map[partition][]Commit
	lanes    map[laneID]*lane
	rank     map[Record]int       // a record's place in its lane
	latest   map[Record]Call      // its latest call that finished it
	doneAt   map[Record]time.Time // when it first finished
}

// Check judges the history.
func (h History) Check() Report {
	c := &checker{
		outages:  h.Outages,
		optional: h.Optional,
		commits:  map[partition][]Commit{},
		lanes:    map[laneID]*lane{},
		rank:     map[Record]int{},
		latest:   map[Record]Call{},
		doneAt:   map[Record]time.Time{},
	}
	for _, commit := range h.Commits {
		c.addCommit(commit)
	}
	records := slices.SortedStableFunc(slices.Values(h.Records), func(a, b Record) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, r := range records {
		id := laneID{r.partition(), r.Lane}
		if c.lanes[id] == nil {
			c.lanes[id] = &lane{}
		}
		c.rank[r] = len(c.lanes[id].records)
		c.lanes[id].records = append(c.lanes[id].records, r)
	}
	for _, call := range slices.SortedStableFunc(slices.Values(h.Calls), func(a, b Call) int { return a.Start.Compare(b.Start) }) {
		c.checkCall(call)
	}
	for _, r := range records {
		c.checkLoss(r)
	}
	return c.Report
}

func (c *checker) addCommit(commit Commit) {
	at := Record{Topic: commit.Topic, Partition: commit.Partition, Offset: commit.Next}
	earlier := c.commits[at.partition()]
	if n := len(earlier); n > 0 && earlier[n-1].Next > commit.Next {
		c.add(Rewind, at, "was committed at %s, after %d", commit.At.Format(clock), earlier[n-1].Next)
	}
	c.commits[at.partition()] = append(earlier, commit)
}

func (c *checker) checkCall(call Call) {
	rank, expected := c.rank[call.Record]
	if !expected {
		c.add(Stray, call.Record, "ran on %s", call.Member)
		return
	}
	l := c.lanes[laneID{call.partition(), call.Lane}]
	c.checkOverlap(l, call)

	// A replay may begin anywhere, but from there it may skip only what is optional.
	first, repeated := c.latest[call.Record]
	replayed := repeated || c.optional[call.Record] && len(c.outagesBetween(l.last, call)) > 0
	if rank > l.next && c.anyRequired(l.records[l.next:rank]) || rank < l.next && !replayed {
		c.add(Order, call.Record, "started on %s at %s as number %d of its lane, when number %d was due",
			call.Member, call.Start.Format(clock), rank, l.next)
	}
	if repeated {
		c.checkRepeat(first, call)
	}

	l.next, l.last = rank, call
	if call.Finished {
		l.next++
		c.latest[call.Record] = call
		if !repeated || call.End.Before(c.doneAt[call.Record]) {
			c.doneAt[call.Record] = call.End
		}
	}
}

func (c *checker) anyRequired(records []Record) bool {
	return slices.ContainsFunc(records, func(r Record) bool { return !c.optional[r] })
}

func (c *checker) checkOverlap(l *lane, call Call) {
	l.running = slices.DeleteFunc(l.running, func(earlier Call) bool {
		if earlier.End.IsZero() { // it died with its member, if that is gone for good
			return slices.ContainsFunc(c.outagesBetween(earlier, call), func(o Outage) bool { return o.To.IsZero() })
		}
		return !earlier.End.After(call.Start)
	})
	for _, earlier := range l.running {
		if earlier.Member != call.Member && len(c.outagesBetween(earlier, call)) > 0 {
			c.ExcusedOverlaps++
			continue
		}
		c.add(Overlap, call.Record, "started on %s at %s, while %s ran offset %d",
			call.Member, call.Start.Format(clock), earlier.Member, earlier.Offset)
	}
	l.running = append(l.running, call)
}

func (c *checker) checkRepeat(first, again Call) {
	why := "with no outage between"
	for _, outage := range c.outagesBetween(first, again) {
		if !c.committed(first, outage.From, again.Start) {
			c.Replays++
			return
		}
		why = "though it had been committed"
	}
	c.add(Repeat, again.Record, "finished on %s at %s and started on %s at %s, %s",
		first.Member, first.End.Format(clock), again.Member, again.Start.Format(clock), why)
}

// outagesBetween returns those outages of the earlier call's member that were
// not over when that call started, and had begun when the later one did.
func (c *checker) outagesBetween(earlier, later Call) (found []Outage) {
	for _, o := range c.outages {
		if o.Member == earlier.Member && !o.From.After(later.Start) && (o.To.IsZero() || !o.To.Before(earlier.Start)) {
			found = append(found, o)
		}
	}
	return found
}

// committed reports whether a finished call must have been in a commit by the
// time of its repeat. That is so if a committed offset had passed it, or if two
// commits were accepted between its end and the outage: the first may have been
// on its way already, but the second was put together after that.
func (c *checker) committed(call Call, outage, repeat time.Time) bool {
	since := 0
	for _, commit := range c.commits[call.partition()] {
		if commit.Next > call.Offset && commit.At.Before(repeat) {
			return true
		}
		if commit.At.After(call.End) && commit.At.Before(outage) {
			since++
		}
	}
	return since >= 2
}

func (c *checker) checkLoss(r Record) {
	doneAt, done := c.doneAt[r]
	switch last := c.lanes[laneID{r.partition(), r.Lane}].last; {
	case c.optional[r]:
		return
	case !done:
		c.add(Loss, r, "never finished")
		return
	case c.optional[last.Record] && last.Offset < r.Offset:
		c.add(Loss, r, "was undone by offset %d, on which its lane ends", last.Offset)
		return
	}
	for _, commit := range c.commits[r.partition()] {
		if commit.Next > r.Offset && commit.At.Before(doneAt) {
			c.add(Loss, r, "finished at %s, but %d was committed at %s", doneAt.Format(clock), commit.Next, commit.At.Format(clock))
			return
		}
	}
}
