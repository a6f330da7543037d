package engine_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/records"
)

// heir is an engine that has inherited parked lanes, and reads their records again.
type heir struct {
	*script
	end  int64
	keys map[int64]string // of the parked records; all others have the key "done"
	ran  map[string]int
}

// inherit activates a partition whose log is in the completed set up to its end,
// with a lane parked from each of firsts.
func (h *heir) inherit(p int32, firsts map[string]int64) {
	from := commit.Snapshot{Finished: []commit.Range{{End: h.end}}}
	for key, first := range firsts {
		from.Parked.Lanes = append(from.Parked.Lanes, commit.ParkedLane{Lane: uint64(h.cfg.Ordering.Lane([16]byte{}, []byte(key), 0)), First: first})
	}
	h.Activate(h.now, engine.Assignment{TopicPartition: partition(p), From: from})
}

// answer serves a read from producer batches of ten records, of 100 bytes each, and
// runs what it brings.
func (h *heir) answer(read engine.Read) {
	result := engine.ReadResult{Next: min(h.end, read.From+max(10, int64(read.MaxBytes/100)))}
	for offset := read.From; offset < result.Next; offset++ {
		key, parked := h.keys[offset]
		if !parked {
			key = "done"
		}
		r := &kgo.Record{Partition: read.Partition, Offset: offset, Key: []byte(key)}
		result.Entries = append(result.Entries, engine.Entry{Offset: offset, Lane: h.cfg.Ordering.Lane([16]byte{}, r.Key, 0), Record: engine.Record{Kafka: r}})
		result.WireBytes += 100
	}
	h.ReadDone(h.now, read, result)
	for call := new(engine.Call); h.Start(h.now, call); h.succeed(call) {
		h.ran[string(call.Records[0].Key)]++
	}
}

// readsUntil counts the reads until a record of that key has run.
func (h *heir) readsUntil(key string) (reads int) {
	for ; h.ran[key] == 0 && h.now < time.Minute; h.wait(ms) {
		if read, ok := h.NextRead(h.now); ok {
			h.answer(read)
			reads++
		}
	}
	if h.ran[key] == 0 {
		h.t.Fatalf("%q has not run after %d reads", key, reads)
	}
	return reads
}

func newHeir(t *testing.T, end int64, keys map[int64]string) *heir {
	return &heir{script: newScript(t, func(cfg *Config) { cfg.MaxBufferedBytes = 8 << 20 }), end: end, keys: keys, ran: map[string]int{}}
}

func TestALaneFarBehindDoesNotKeepTheReadsFromALaterOne(t *testing.T) {
	h := newHeir(t, 100_000, map[int64]string{0: "old", 99_000: "new"})
	h.inherit(2, map[string]int64{"old": 0, "new": 99_000})
	if reads := h.readsUntil("new"); reads > 10 {
		t.Errorf("the later lane waited for %d reads", reads)
	}
}

func TestAnInheritedLaneLooksForItsNextRecordWithWideReads(t *testing.T) {
	h := newHeir(t, 10_000, map[int64]string{9_000: "rare"})
	h.inherit(2, map[string]int64{"rare": 0})
	if reads := h.readsUntil("rare"); reads > 20 {
		t.Errorf("it took %d reads", reads)
	}
}

func TestReadsThatHangDoNotHoldThoseOfOtherPartitions(t *testing.T) {
	const healthy, timeout = 2, 5 * time.Second
	h := newHeir(t, 1<<40, nil)
	for p := range int32(21) {
		h.inherit(healthy+p, map[string]int64{"x": 0})
	}
	// The partitions' reads take 50 ms, or hang until their timeout.
	due, served, most := map[engine.Read]time.Duration{}, 0, 0
	for ; h.now < 20*time.Second; h.wait(10 * ms) {
		for read, at := range due {
			if at > h.now {
				continue
			}
			var result engine.ReadResult
			if delete(due, read); read.Partition == healthy {
				if result.Next = read.From + 1; h.now >= 10*time.Second {
					served++
				}
			}
			h.ReadDone(h.now, read, result)
		}
		if h.Signals()&engine.SignalReads == 0 {
			continue
		}
		for read, ok := h.NextRead(h.now); ok; read, ok = h.NextRead(h.now) {
			if due[read] = h.now + timeout; read.Partition == healthy {
				due[read] = h.now + 50*ms
			}
		}
		if h.now >= 15*time.Second {
			most = max(most, len(due))
		}
	}
	if served < 190 || most > 8 {
		t.Errorf("the healthy partition had %d reads of 200, and %d were under way at once", served, most)
	}
}

func TestAReadOfTinyRecordsTakesNoMoreMemoryThanOneOfLargeOnes(t *testing.T) {
	const wireBytes = 5 // of each record
	h := newHeir(t, 1<<40, nil)
	h.inherit(2, map[string]int64{"x": 0})
	read, _ := h.NextRead(h.now)
	result := engine.ReadResult{Next: 100, WireBytes: 100 * wireBytes}
	for offset := range result.Next {
		result.Entries = append(result.Entries, engine.Entry{Offset: offset, Record: engine.Record{Kafka: &kgo.Record{Value: []byte("1")}}})
	}
	h.ReadDone(h.now, read, result)
	read, _ = h.NextRead(h.now)
	if cost, most := int64(read.MaxBytes)/wireBytes*records.Overhead, h.cfg.MaxBufferedBytes/16; cost > most || cost < most/2 {
		t.Errorf("a read of %d bytes takes %d in memory, want about %d", read.MaxBytes, cost, most)
	}
}

// The log was cut at 10, and the inherited set with it. One entry lies above that.
func TestAnEntryAboveACutDoesNotKeepTheReadsFromOtherLanes(t *testing.T) {
	h := newHeir(t, 10, map[int64]string{0: "below"})
	from := commit.Snapshot{Finished: []commit.Range{{End: h.end}}}
	for key, first := range map[string]int64{"below": 0, "above": 50} {
		from.Parked.Lanes = append(from.Parked.Lanes, commit.ParkedLane{Lane: uint64(h.cfg.Ordering.Lane([16]byte{}, []byte(key), 0)), First: first, Count: 1})
	}
	h.Activate(h.now, engine.Assignment{TopicPartition: partition(2), From: from})
	h.commit()
	h.readsUntil("below")
}
