package main

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
)

func logOf(topic string, id byte, end int64) log {
	return log{topic: topic, id: kadm.TopicID{id}, spans: map[int32]commit.Range{0: {End: end}, 1: {End: end}}}
}

func TestProgressOfFormat2KeepsOpening(t *testing.T) {
	stored := &kgo.Record{Key: []byte("sluice-redrive-2 dead my name AQAAAAAAAAAAAAAAAAAAAA==:1:2048"), Value: append([]byte{0b11, 0b10}, make([]byte, 126)...)}
	p := newProgress("my name", logOf("dead", 1, 2058))
	if err := p.load(stored); err != nil || p.firstMissing(1, 2048) != 2050 || !p.has(1, 2057) || p.has(0, 2048) {
		t.Errorf("got %v and %v, want the offsets 2048, 2049 and 2057 of partition 1", p.blocks[block{1, 2048}], err)
	}
	for _, other := range []*progress{newProgress("my", p.of), newProgress("my name", logOf("dead2", 1, 2058))} {
		if err := other.load(stored); err != nil || len(other.blocks) > 0 {
			t.Errorf("%q of %q took it in, with the error %v", other.name, other.of.topic, err)
		}
	}
	for name, l := range map[string]log{"recreated": logOf("dead", 2, 2058), "cut": logOf("dead", 1, 2057)} {
		if err := newProgress("my name", l).load(stored); !errors.Is(err, errOtherLog) {
			t.Errorf("a log that was %s gave %v", name, err)
		}
	}
	if stored.Value = stored.Value[1:]; p.load(stored) == nil {
		t.Error("a short record was taken in")
	}
}

func TestSavedProgressHasExactlyWhatWasAdded(t *testing.T) {
	const end = 5 * blockOffsets
	random, l := rand.New(rand.NewPCG(1, 2)), logOf("dead", 1, end)
	written, read, want := newProgress("p", l), newProgress("p", l), [2][end]bool{}
	for range 500 {
		partition, start := random.Int32N(2), random.Int64N(end)
		stop := min(end, start+random.Int64N(20))
		written.add(partition, start, stop)
		for offset := start; offset < stop; offset++ {
			want[partition][offset] = true
		}
		for _, r := range written.takeChanges("") {
			if err := read.load(r); err != nil {
				t.Fatal(err)
			}
		}
	}
	for partition := range int32(2) {
		for offset, added := range want[partition] {
			if read.has(partition, int64(offset)) != added {
				t.Fatalf("offset %d of partition %d: got %v", offset, partition, !added)
			}
		}
	}
}

func TestASpoolGivesBackWhatOutgrewItsMemory(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	var s spool
	defer s.close()
	const size = spoolMemory/2 - 1
	var places []int64
	for i := range byte(5) {
		places = append(places, must(s.add(bytes.Repeat([]byte{i}, size))))
	}
	for i, at := range places {
		if got := bytes.Count(must(s.get(at, size)), []byte{byte(i)}); got != size || len(s.tail) > spoolMemory {
			t.Errorf("piece %d has %d of its %d bytes, and %d are in memory", i, got, size, len(s.tail))
		}
	}
}
