package engine_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
)

// written returns records of partition 2 from an offset on, with a letter of keys for each.
func (s *script) written(from int64, epoch int32, keys string) (entries []engine.Entry) {
	for i, key := range []byte(keys) {
		r := &kgo.Record{Partition: 2, Offset: from + int64(i), LeaderEpoch: epoch, Key: []byte{key}}
		entries = append(entries, engine.Entry{Offset: r.Offset, Lane: s.cfg.Ordering.Lane([16]byte{}, r.Key, r.Offset), Record: engine.Record{Kafka: r}})
	}
	return entries
}

// runOut serves second reads from log and runs every record, and returns the keys that ran.
func (s *script) runOut(log func(from int64) engine.ReadResult) (ran []byte) {
	for range 100 {
		s.commit()
		if read, ok := s.NextRead(s.now); ok {
			s.ReadDone(s.now, read, log(read.From))
		}
		for call := new(engine.Call); s.Start(s.now, call); s.succeed(call) {
			ran = append(ran, call.Records[0].Key...)
		}
		s.wait(100 * ms)
	}
	slices.Sort(ran)
	return ran
}

func TestAReadFromBeforeATruncationIsNotUsed(t *testing.T) {
	// The log keeps three records, and a new leader writes three more.
	truncate := func(s *script) func(int64) engine.ReadResult {
		s.Fetched(s.now, engine.Fetch{TopicPartition: partition(2), Entries: s.written(3, 1, "xyz"), End: 6})
		return func(from int64) engine.ReadResult {
			return engine.ReadResult{Entries: append(s.written(0, 0, "xab"), s.written(3, 1, "xyz")...)[from:], Next: 6}
		}
	}
	t.Run("it would pass a parked record", func(t *testing.T) {
		h := newHeir(t, 6, nil)
		h.inherit(2, map[string]int64{"x": 0})
		read, _ := h.NextRead(h.now)
		log := truncate(h.script)
		h.commit()
		h.succeed(h.start(2, 4))
		h.ReadDone(h.now, read, engine.ReadResult{Entries: h.written(0, 0, "xab"), Next: 6}) // the old log had a gap there
		if ran := string(h.runOut(log)); ran != "xxz" {
			t.Errorf("the keys %q ran, want both records of x, and z", ran)
		}
	})
	t.Run("it would refill a replay with records that are gone", func(t *testing.T) {
		s := newScript(t, func(c *Config) { c.KeyFunc = true })
		parked := commit.Parked{KeyFunc: true, Sum: 1, Lanes: []commit.ParkedLane{{Lane: 7, Count: 1}}}
		s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), From: commit.Snapshot{Finished: []commit.Range{{End: 6}}, Parked: parked}})
		audit, _ := s.NextRead(s.now)
		s.ReadDone(s.now, audit, engine.ReadResult{Entries: s.written(0, 0, "xabcde"), Next: 6})
		s.wait(time.Second)
		refill, _ := s.NextRead(s.now)
		log := truncate(s)
		s.ReadDone(s.now, refill, engine.ReadResult{Entries: s.written(0, 0, "xabcde"), Next: 6})
		if ran := string(s.runOut(log)); ran != "abxxyz" {
			t.Errorf("the keys %q ran, want those of the new log", ran)
		}
	})
}

func TestTheFirstRecordsOfParkedLanesTakeHalfTheBufferAtMost(t *testing.T) {
	const lanes, size, buffer = 100, 10_000, 200_000
	h := &heir{end: lanes, script: newScript(t, func(c *Config) { c.MaxBufferedBytes = buffer })}
	firsts := map[string]int64{}
	for offset := range int64(lanes) {
		firsts[fmt.Sprint(offset)] = offset
	}
	h.inherit(2, firsts)
	for range 50 {
		if read, ok := h.NextRead(h.now); ok {
			result := engine.ReadResult{Next: lanes}
			for offset := read.From; offset < lanes; offset++ {
				r := &kgo.Record{Partition: 2, Offset: offset, Key: fmt.Append(nil, offset), Value: make([]byte, size)}
				result.Entries = append(result.Entries, engine.Entry{Offset: offset, Lane: h.cfg.Ordering.Lane([16]byte{}, r.Key, 0), Record: engine.Record{Kafka: r}})
			}
			h.ReadDone(h.now, read, result)
		}
		h.wait(100 * ms)
	}
	if held := h.Stats(h.now).Bytes; held < buffer/4 || held > buffer/2+2*size {
		t.Errorf("the parked lanes hold %d bytes of a buffer of %d", held, buffer)
	}
}
