package engine_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
)

func TestStatsSayWhatHoldsAPartitionBack(t *testing.T) {
	s := newScript(t, nil)
	s.fetch(0, "baaca")
	s.succeed(s.start(0, 0))
	s.fail(s.start(0, 1), engine.Failure{Text: "no luck", Wait: time.Minute})
	s.start(0, 3)
	s.start(0)
	s.commit()
	s.Pause(s.now, partition(0), true)
	s.wait(3 * time.Second)
	s.SetEnd(partition(0), 9)

	p := s.Stats(s.now).Partitions[0]
	want := engine.Oldest{Offset: 1, Status: engine.WaitBackoff, Age: 3 * time.Second, Attempts: 1, LastError: "no luck", Behind: 2, Lane: p.Oldest.Lane}
	counts := [engine.Statuses]int{engine.Running: 1, engine.WaitBackoff: 1, engine.WaitLane: 2}
	if *p.Oldest != want || p.Counts != counts {
		t.Errorf("got %s", describe(&p))
	}
	if p.Committed != 1 || p.Lag() != 8 || p.Pause != engine.PausedByUser || p.PausedFor != 3*time.Second {
		t.Errorf("committed %d, lag %d, paused by %v for %v", p.Committed, p.Lag(), p.Pause, p.PausedFor)
	}
}

func TestAFetchThatHasWaitedDoesNotLowerTheBacklog(t *testing.T) {
	s := newScript(t, nil)
	for _, end := range []int64{100, 50} { // a lookup may lower it, as after a truncation
		s.SetEnd(partition(0), end)
		s.fetch(0, "abc")
		if p := s.Stats(s.now).Partitions[0]; p.Remaining != end || p.Backlog.Records != end {
			t.Errorf("the log ends at %d, and the backlog is %+v: %s", end, p.Backlog, describe(&p))
		}
	}
}

func TestRecordsDeletedUnreadAreReportedAndPassed(t *testing.T) {
	s := newScript(t, nil)
	s.Fetched(s.now, engine.Fetch{TopicPartition: partition(0), LogStart: 40, End: 41, Entries: []engine.Entry{
		{Offset: 40, Record: engine.Record{Kafka: &kgo.Record{Offset: 40}}},
	}})
	if got := s.notices(engine.Jumped); len(got) != 1 || got[0].From != 0 || got[0].Offset != 40 {
		t.Errorf("%d notices: %#v", len(got), got)
	}
	if got := s.commit()[0].Offset; got != 40 {
		t.Errorf("the commit is %d", got)
	}
}
