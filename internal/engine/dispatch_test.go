package engine_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

func batchesOf(size int) func(*Config) {
	return func(cfg *Config) { cfg.BatchSize, cfg.BatchWait = size, 50*ms }
}

func TestPartitionsTakeTurnsAndTheOldestRecordGoesFirst(t *testing.T) {
	s := newScript(t, nil)
	s.fetch(0, "aabc")
	s.fetch(1, "ab")
	hot := s.start(0, 0)
	s.start(1, 0)
	s.start(0, 2)
	s.start(1, 1)
	s.succeed(hot)
	s.start(0, 1)
	s.start(0, 3)
}

func TestARecordThatWaitsLongLetsGoOfItsFetch(t *testing.T) {
	s := newScript(t, nil)
	fetched := s.fetch(0, "aaab")
	call := s.start(0, 0)
	s.succeed(call)
	if s.Start(s.now, call); call.Records[0] != fetched[1] {
		t.Error("a record is copied although it did not wait, and its worker's calls are brief")
	}
	s.wait(2 * time.Second)
	s.succeed(call)
	for _, offset := range []int64{2, 3} {
		fetched[offset].Key[0] = '!' // which a copy does not see
		if s.start(0, offset).Records[0].Key[0] == '!' {
			t.Errorf("offset %d is not copied", offset)
		}
	}
}

func TestKeylessRecordsThatIdleWorkersAreReportedOnce(t *testing.T) {
	s := newScript(t, nil)
	for p, want := range []int{1, 0} {
		s.fetch(int32(p), strings.Repeat("-", 40))
		s.start(int32(p), 0)
		s.start(int32(p))
		if got := s.notices(engine.Keyless); len(got) != want {
			t.Errorf("partition %d gives %v", p, got)
		}
	}
}

func TestABatchTakesRunsOfLanesAndWaitsOnlyToFill(t *testing.T) {
	s := newScript(t, batchesOf(4))
	s.fetch(0, "aaaaa")
	full := s.start(0, 0, 1, 2, 3)
	s.start(0)
	s.succeed(full)
	s.wait(49 * ms)
	s.start(0)
	s.wait(ms)
	s.start(0, 4)
}

func TestAPermanentErrorOfABatchIsNarrowedToItsRecord(t *testing.T) {
	const bad = 5
	s := newScript(t, batchesOf(8))
	s.fetch(0, "abcabcab")
	var dead []int64
	for calls := 0; s.Stats(s.now).Records > 0; calls++ {
		if calls > 30 {
			t.Fatal("the batch never gets through")
		}
		var call engine.Call
		if !s.Start(s.now, &call) {
			s.wait(50 * ms)
			continue
		}
		var result engine.Result
		for _, r := range call.Records {
			if r.Offset == bad {
				result.Failure = &engine.Failure{Permanent: true}
			}
		}
		s.Return(s.now, &call, result)
		for _, send := range s.TakeSends() {
			dead = append(dead, send.Dead.Source.Offset)
			s.Acked(s.now, send)
		}
	}
	if totals := s.Stats(s.now).Totals; !slices.Equal(dead, []int64{bad}) || totals.Finished != 8 || totals.DeadLetters != 1 {
		t.Fatalf("the dead letters are %v, with %+v", dead, totals)
	}
}

func TestABatchThatKeepsFailingIsHalved(t *testing.T) {
	s := newScript(t, batchesOf(4))
	s.fetch(0, "aaaa")
	for range 3 {
		s.fail(s.start(0, 0, 1, 2, 3), engine.Failure{Wait: 100 * ms})
		s.wait(100 * ms)
	}
	if call := s.start(0, 0, 1); call.Attempt != 1 || call.Round != 4 {
		t.Fatalf("it is attempt %d and round %d", call.Attempt, call.Round)
	}
}

func TestALaneWithAQueueGoesOnOutOfTurnOnceBetweenTurns(t *testing.T) {
	s := newScript(t, nil)
	s.fetch(0, "aaabcd")
	s.fetch(1, "abcd")
	hot := s.start(0, 0)
	s.start(1, 0)
	s.start(0, 3)
	s.succeed(hot)
	s.succeed(s.start(0, 1))
	s.start(1, 1)
	s.start(0, 2)
}
