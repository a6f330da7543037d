package flow_test

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/mail"
)

var first = []mail.TopicPartition{{Topic: "t"}}

// pair is two partitions of one route with ten workers, in a buffer of 1,000 records.
type pair struct {
	*flow.Control
	box  *mail.Box
	a, b *flow.Partition
}

func newPair(seeking bool) *pair {
	box := mail.NewBox()
	c := flow.New(box, flow.Usage{Records: 1000, Bytes: 1 << 30}, 500*time.Millisecond)
	r := c.AddRoute()
	r.Resize(10, 1)
	return &pair{c, box, c.Add(first[0], r, seeking), c.Add(mail.TopicPartition{Topic: "t", Partition: 1}, r, false)}
}

func load(held, candidates int) flow.Load {
	return flow.Load{Active: true, MayRun: true, Held: held, OwnRecords: int64(held), Candidates: candidates, Running: 1}
}

func (p *pair) decide(now time.Duration, a, b flow.Load) flow.Decision {
	p.a.Report(a, false)
	p.b.Report(b, false)
	return p.Decide(now, flow.Usage{Records: a.OwnRecords + b.OwnRecords})
}

func TestNothingIsPausedWhileNoPartitionNeedsRecordsUrgently(t *testing.T) {
	for other := 250; other < 2000; other += 50 {
		if d := newPair(false).decide(0, load(1000, 1000), load(other, other)); d.Poll || len(d.Pause) > 0 {
			t.Errorf("beside %d records the decision is %+v", other, d)
		}
	}
}

func TestAFullPartitionGetsAMomentAndIsThenPausedUntilItsLowWatermark(t *testing.T) {
	p := newPair(false)
	if d := p.decide(0, load(1000, 1000), load(0, 0)); d.Poll {
		t.Fatalf("at first the decision is %+v", d)
	}
	if d := p.decide(100*time.Millisecond, load(1000, 1000), load(0, 0)); !d.Poll || !slices.Equal(d.Pause, first) {
		t.Fatalf("after the wait it is %+v", d)
	}
	for held := 1000; held >= 449; held-- {
		p.Use(flow.Usage{Records: int64(held)})
		p.box.TakeSignals()
		if p.Recheck(p.a, load(held, held), true); (p.box.TakeSignals() == mail.SignalFlow) != (held == 449) {
			t.Fatalf("with %d records the poller is woken: %t", held, held != 449)
		}
	}
	if d := p.decide(time.Second, load(449, 449), load(0, 0)); !slices.Equal(d.Resume, first) {
		t.Errorf("at its low watermark the decision is %+v", d)
	}
}

func TestAPartitionWithNothingToRunBorrowsOnlyWhileTheBufferHasRoom(t *testing.T) {
	for held := 500; held < 1200; held += 20 {
		p := newPair(false)
		if p.decide(0, load(held, 0), load(0, 0)); p.a.Full() != (held >= 1000) {
			t.Errorf("with %d records it is full: %t", held, p.a.Full())
		}
	}
}

func TestASeekingPartitionIsPausedAndAStoppedOneIsResumed(t *testing.T) {
	p := newPair(true)
	if d := p.decide(0, load(0, 0), load(0, 0)); !slices.Equal(d.Pause, first) {
		t.Fatalf("while it seeks the decision is %+v", d)
	}
	p.Stop(p.a)
	if d := p.decide(0, flow.Load{}, load(0, 0)); !slices.Equal(d.Resume, first) {
		t.Errorf("after its stop the decision is %+v", d)
	}
}

func TestPollsTakePortionsWhileMemoryIsShort(t *testing.T) {
	p := newPair(false)
	p.a.Report(load(100, 0), false)
	p.b.Report(load(0, 0), false)
	for _, bytes := range []int64{1 << 30, 2 << 30, 1 << 29} {
		if d := p.Decide(0, flow.Usage{Records: 100, Bytes: bytes}); (d.Limit > 0) != (bytes == 2<<30) {
			t.Errorf("with %d bytes the limit is %d", bytes, d.Limit)
		}
	}
}

func TestBesideBusyWorkersOnlyAPartitionThatIsKnownToKeepUpGetsPortions(t *testing.T) {
	for end, gets := range map[int64]bool{-1: false, 1: true, 1 << 20: false} {
		p, empty := newPair(false), load(0, 0)
		empty.End = end
		p.a.Report(load(600, 600), false)
		p.b.Report(empty, false)
		if p.Decide(0, flow.Usage{Records: 600, Bytes: 2 << 30}); p.b.Full() == gets {
			t.Errorf("with its log's end at %d, that it gets portions is %t", end, !gets)
		}
	}
}

// One lane works through a backlog in portions, so workers are free all the while.
func TestAnIdlePartitionWaitsForAllPortionsAboutAsLongAsForOneLongPoll(t *testing.T) {
	const began, step = time.Minute, 50 * time.Millisecond
	p, short := newPair(false), flow.Usage{Records: 100, Bytes: 2 << 30}
	p.decide(0, load(0, 0), load(0, 0))
	working, done := load(100, 0), load(0, 0)
	working.OwnBytes, working.End, done.End = 1<<29, 1<<20, 1<<20
	for waited := time.Duration(0); waited <= time.Second; waited += step {
		p.a.Report(done, false)
		p.Decide(began+waited, short)
		p.a.Report(working, false)
		if d := p.Decide(began+waited, short); d.Poll {
			if waited < 500*time.Millisecond || !slices.Equal(d.Pause, first) {
				t.Errorf("after %v the decision is %+v", waited, d)
			}
			return
		}
	}
	t.Error("the idle partition is never polled")
}
