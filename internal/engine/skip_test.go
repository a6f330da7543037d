package engine_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// console is one partition of a member, with an operator who acts at random
// moments. The keys a and b fail until they are mended, so their lanes get parked.
type console struct {
	*script
	rand     *rand.Rand
	log      []*kgo.Record
	position int64
	stored   commit.Metadata
	mended   bool
	// inheritedTo is the top of the set that this assignment began with.
	inheritedTo                       int64
	draining, handedOver, mustAdvance bool

	calls         []*engine.Call
	sends, joined []*engine.Send
	orders        []*order
	// succeeded and lettered say what became of each offset. doomed is what a skip was given.
	succeeded, lettered, doomed map[int64]bool
	seen                        *coverage
}

type order struct {
	*engine.Skip
	offsets []int64
}

type coverage struct{ parked, running, committed, cutShort int }

func TestActionsAtAnyMomentTakeOnlyTheirRecords(t *testing.T) {
	var seen coverage
	for seed := range uint64(120) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			c := newConsole(t, seed, &seen)
			for range 400 {
				c.step()
			}
			c.finish()
		})
	}
	if !t.Failed() && min(seen.parked, seen.running, seen.committed, seen.cutShort) < 3 {
		t.Errorf("too few skips of some kind: %+v", seen)
	}
}

func newConsole(t *testing.T, seed uint64, seen *coverage) *console {
	c := &console{rand: rand.New(rand.NewPCG(seed, 1)), seen: seen, succeeded: map[int64]bool{}, lettered: map[int64]bool{}, doomed: map[int64]bool{}}
	c.script = newScript(t, func(cfg *Config) {
		cfg.Origin, cfg.MaxBufferedRecords, cfg.Concurrency = time.Unix(1<<30, 0), 24, 3
		cfg.DeadLetterTopic, cfg.Transactional = []string{"", "dead"}[seed&1], seed&2 != 0
		cfg.RetryFor = []time.Duration{0, 0, 24 * time.Hour}[seed%3]
		if seed&4 != 0 {
			cfg.BatchSize, cfg.BatchWait = 4, 20*ms
		}
		cfg.Ordering = []ordering.Mode{ordering.Key, ordering.Key, ordering.Key, ordering.Partition, ordering.Unordered}[seed/8%5]
	})
	for offset := range int64(150) {
		c.log = append(c.log, &kgo.Record{Topic: "t", Offset: offset, Key: []byte{"aaaabcdefghijk"[c.rand.IntN(14)]}})
	}
	return c
}

func (c *console) laneAt(offset int64) ordering.Lane {
	return c.cfg.Ordering.Lane([16]byte{}, c.log[offset].Key, offset)
}

func (c *console) entries(from, to int64) (entries []engine.Entry) {
	for _, r := range c.log[from:to] {
		entries = append(entries, engine.Entry{Offset: r.Offset, Lane: c.laneAt(r.Offset), Record: engine.Record{Kafka: r}})
	}
	return entries
}

// open reports whether a record must still run.
func (c *console) open(offset int64) bool { return !c.succeeded[offset] && !c.doomed[offset] }

func (c *console) covered(offset int64) bool {
	parked := slices.ContainsFunc(c.stored.Parked.Lanes, func(l commit.ParkedLane) bool { return l.Lane == uint64(c.laneAt(offset)) && offset >= l.First })
	return offset < c.stored.Next || !parked && slices.ContainsFunc(c.stored.Finished, func(r commit.Range) bool { return r.Start <= offset && offset < r.End })
}

func (c *console) step() {
	duties := []func(){c.poll, c.work, c.work, c.work, c.endCall, c.endCall, c.endCall, c.read, c.ack, c.tick}
	if c.rand.IntN(4) == 0 {
		duties = append(duties, c.store, c.store, c.store)
	}
	if !c.mended && c.rand.IntN(4) == 0 {
		duties = append(duties, c.act, c.act, func() { c.PauseAll(c.now, c.rand.IntN(4) == 0) })
	}
	if !c.mended && c.rand.IntN(15) == 0 {
		duties = append(duties, func() { c.revokeFirst(); c.draining = true })
	}
	duties[c.rand.IntN(len(duties))]()
	// A worker often comes before the clock's goroutine.
	if c.mustAdvance = c.mustAdvance || c.Signals()&engine.SignalAdvance != 0; c.mustAdvance && c.rand.IntN(3) == 0 {
		c.mustAdvance = false
		c.Advance(c.now)
	}
	if leaks := c.Leaks(); leaks != nil {
		c.t.Fatalf("leaks: %q", leaks)
	}
	c.TakeCancels()
	c.sends = append(c.sends, c.TakeSends()...)
	c.orders = slices.DeleteFunc(c.orders, c.ended)
	if !c.Owns(partition(0)) {
		c.takeBack()
	}
}

// takeBack gives the member its partition again. What was not committed is open again.
func (c *console) takeBack() {
	if len(c.orders) > 0 {
		c.t.Fatal("a skip outlasts its partition")
	}
	if len(c.joined) > 0 {
		c.Withdraw(c.now, takeAll(&c.joined)...)
	}
	for _, fates := range []map[int64]bool{c.succeeded, c.lettered, c.doomed} {
		maps.DeleteFunc(fates, func(offset int64, _ bool) bool { return !c.covered(offset) })
	}
	m := c.stored
	a := engine.Assignment{TopicPartition: partition(0), From: commit.Snapshot{Next: m.Next, Finished: m.Finished, Parked: m.Parked, Notes: m.Notes}}
	c.Activate(c.now, a)
	c.position, _ = a.Start()
	for _, r := range m.Finished {
		c.inheritedTo = r.End
	}
	c.draining, c.handedOver = false, true
}

func (c *console) tick() { c.wait([]time.Duration{ms, 100 * ms, 700 * ms}[c.rand.IntN(3)]) }

func (c *console) poll() {
	c.Flow(c.now)
	all := c.Stats(c.now).Partitions
	if s := all[slices.IndexFunc(all, func(p engine.PartitionStats) bool { return p.Partition == 0 })]; !c.draining && s.Pause != engine.PausedByBackpressure && int64(s.Records)-s.Parked.InMemory < 24 {
		to := min(c.position+8, int64(len(c.log)))
		c.Fetched(c.now, engine.Fetch{TopicPartition: partition(0), Entries: c.entries(c.position, to), End: int64(len(c.log))})
		c.position = to
	}
}

func (c *console) read() {
	if read, ok := c.NextRead(c.now); ok {
		to := min(read.From+20, int64(len(c.log)))
		c.ReadDone(c.now, read, engine.ReadResult{Entries: c.entries(read.From, to), Next: to})
	}
}

func (c *console) work() {
	call := new(engine.Call)
	if !c.Start(c.now, call) {
		return
	}
	for i, r := range call.Records {
		sameLane := func(other *kgo.Record) bool { return c.laneAt(other.Offset) == c.laneAt(r.Offset) }
		if c.doomed[r.Offset] {
			c.t.Fatalf("%d starts after it was skipped", r.Offset)
		}
		if slices.ContainsFunc(c.calls, func(other *engine.Call) bool { return slices.ContainsFunc(other.Records, sameLane) }) {
			c.t.Fatalf("%d starts beside a call in its lane", r.Offset)
		}
		for _, earlier := range c.log[:r.Offset] {
			if sameLane(earlier) && c.open(earlier.Offset) && !slices.ContainsFunc(call.Records[:i], func(in *kgo.Record) bool { return in.Offset == earlier.Offset }) {
				c.t.Fatalf("%d starts before %d", r.Offset, earlier.Offset)
			}
		}
	}
	c.calls = append(c.calls, call)
}

func (c *console) endCall() {
	if len(c.calls) == 0 {
		return
	}
	i := c.rand.IntN(len(c.calls))
	call := c.calls[i]
	if !c.mended && call.Records[0].Offset%7 == 0 && c.rand.IntN(20) > 0 {
		return // it is slow, and ignores a cancellation
	}
	c.calls = slices.Delete(c.calls, i, i+1)
	result := engine.Result{Each: map[int]*engine.Failure{}}
	for i, r := range call.Records {
		if !c.mended && r.Key[0] <= 'b' {
			result.Each[i] = &engine.Failure{Text: "broken", Wait: 2 * time.Second}
		} else {
			c.succeeded[r.Offset] = true
		}
	}
	c.Return(c.now, call, result)
}

// ack writes the sends that are offered. A transaction's only join it.
func (c *console) ack() {
	for _, s := range takeAll(&c.sends) {
		switch {
		case c.Discarded(s):
		case !c.cfg.Transactional:
			c.written(s)
		case c.Join(c.now, s) == engine.Joined:
			c.joined = append(c.joined, s)
		}
	}
}

func takeAll(sends *[]*engine.Send) (taken []*engine.Send) {
	taken, *sends = *sends, nil
	return taken
}

func (c *console) written(s *engine.Send) {
	if s.Dead != nil {
		offset := s.Dead.Source.Offset
		if !c.doomed[offset] || c.lettered[offset] {
			c.t.Fatalf("%d gets a dead letter that is not due", offset)
		}
		c.lettered[offset] = true
	}
	c.Acked(c.now, s)
}

// store commits, or now and then aborts the transaction.
func (c *console) store() {
	if len(c.joined) > 0 && c.rand.IntN(4) == 0 {
		c.Withdraw(c.now, takeAll(&c.joined)...)
		return
	}
	defer func() {
		for _, s := range takeAll(&c.joined) {
			c.written(s)
		}
	}()
	for _, one := range c.commit() {
		if one.Partition == 0 {
			c.stored, _ = commit.Decode(one.Metadata)
		}
	}
	for offset := range c.position {
		if c.covered(offset) && c.open(offset) {
			c.t.Fatalf("the commit covers %d, which neither succeeded nor was skipped", offset)
		}
	}
}

func (c *console) act() {
	lanes := c.Lanes(c.now, 10)
	if len(lanes) == 0 || c.draining || c.position < c.inheritedTo {
		return
	}
	l, kind := lanes[c.rand.IntN(len(lanes))], c.rand.IntN(4)
	var inLane []int64
	for offset := l.Offset; offset < c.position; offset++ {
		if c.laneAt(offset) == c.laneAt(l.Offset) {
			inLane = append(inLane, offset)
		}
	}
	if l.Key == nil {
		return // its head is being read
	}
	if l.Status != engine.WaitOutput && l.Behind != int64(len(inLane)-1) {
		c.t.Fatalf("%+v, want %d behind", l, len(inLane)-1)
	}
	if len(inLane) > 1 {
		if _, err := c.Skip(c.now, partition(0), inLane[1], true); !errors.Is(err, engine.ErrNotHead) {
			c.t.Fatalf("a skip of %d, which is behind %d, gave %v", inLane[1], l.Offset, err)
		}
	}
	if kind == 0 {
		if err := c.RetryNow(c.now, partition(0), l.Offset); err != nil {
			c.t.Fatal(err)
		}
		return
	}
	whole := kind == 1 || l.Parked && kind == 2
	if !whole {
		inLane = inLane[:1]
	}
	s, err := c.Skip(c.now, partition(0), l.Offset, whole)
	if err != nil {
		if !c.doomed[l.Offset] {
			c.t.Fatalf("a skip of %d gave %v", l.Offset, err)
		}
		return
	}
	for _, offset := range inLane {
		c.doomed[offset] = true
	}
	c.orders = append(c.orders, &order{s, inLane})
	if l.Parked && whole {
		c.seen.parked++
	}
	if l.Status == engine.Running {
		c.seen.running++
	}
}

// ended checks a skip that is over.
func (c *console) ended(o *order) bool {
	if !o.Over {
		return false
	}
	if errors.Is(o.Err, engine.ErrNotOwned) && c.draining {
		c.seen.cutShort++
		return true
	}
	for _, offset := range o.offsets {
		if !c.covered(offset) {
			c.t.Fatalf("the skip of %v is over with %v, and %d is not committed", o.offsets, o.Err, offset)
		}
		if c.cfg.DeadLetterTopic != "" && !c.lettered[offset] && !c.succeeded[offset] {
			c.t.Fatalf("%d was skipped without a dead letter", offset)
		}
	}
	c.seen.committed++
	return true
}

func (c *console) finish() {
	c.mended = true
	c.PauseAll(c.now, false)
	for steps := 0; c.stored.Next < int64(len(c.log)) || len(c.orders) > 0; steps++ {
		if c.step(); steps > 20_000 {
			c.t.Fatalf("it is stuck at %d with %d skips: %+v", c.stored.Next, len(c.orders), c.Lanes(c.now, 10))
		}
	}
	if skipped := c.Stats(c.now).Skipped; c.cfg.DeadLetterTopic != "" && !c.handedOver && skipped != int64(len(c.lettered)) {
		c.t.Errorf("%d are counted as skipped, and %d have dead letters", skipped, len(c.lettered))
	}
}

func TestSkipEndsWhenTheLogChangesUnderIt(t *testing.T) {
	s := newScript(t, nil)
	s.fetch(0, "aaa")
	s.fail(s.start(0, 0), engine.Failure{Wait: time.Hour})
	skip, _ := s.Skip(s.now, partition(0), 0, true)
	s.next[0] = 1
	s.fetch(0, "aa")
	s.Acked(s.now, s.TakeSends()[0])
	s.commit()
	s.wait(ms)
	if !skip.Over || !errors.Is(skip.Err, engine.ErrNotHead) {
		t.Errorf("the skip is %+v", skip)
	}
	s.start(0, 1)
}

func TestLanesAreTheLongestOfMany(t *testing.T) {
	s := newScript(t, nil)
	const keys = "abcdefghijklmnop"
	s.fetch(0, keys)
	var calls []*engine.Call
	for offset := range int64(len(keys)) {
		calls = append(calls, s.start(0, offset))
	}
	for _, call := range slices.Backward(calls) {
		s.fail(call, engine.Failure{Wait: time.Hour})
		s.wait(ms)
	}
	got := ""
	for _, l := range s.Lanes(s.now, 3) {
		got += string(l.Key)
	}
	if got != "pon" {
		t.Errorf("the lanes are %q", got)
	}
}

func BenchmarkLanesOfAFullBufferInLongCalls(b *testing.B) {
	const n = 100_000
	e := newEngine(Config{Ordering: ordering.Unordered, Concurrency: n, MaxBufferedRecords: n, MaxBufferedBytes: 1 << 30, MaxMetadataBytes: roomyMetadata})
	e.Activate(0, engine.Assignment{TopicPartition: partition(0), From: commit.Snapshot{Epoch: commit.NoEpoch}})
	plan, _ := e.PlanCommit(0)
	e.Committed(0, plan, time.Hour)
	f := engine.Fetch{TopicPartition: partition(0), End: n}
	for offset := range int64(n) {
		f.Entries = append(f.Entries, engine.Entry{Offset: offset, Lane: ordering.Lane(offset), Record: engine.Record{Kafka: &kgo.Record{}}})
	}
	e.Fetched(0, f)
	for range n {
		if !e.Start(0, new(engine.Call)) {
			b.Fatal("a call does not start")
		}
	}
	for b.Loop() {
		e.Lanes(time.Minute, 100)
	}
}
