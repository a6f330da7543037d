package schedule_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel/schedule"
)

// fillRung writes requests to a rung in one batch, as a scheduler does that takes in a flood.
func (k *cluster) fillRung(rung int32, count int) {
	writer := k.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing())
	for range count {
		r := schedule.At(ladder, time.Now().Add(3*day), &kgo.Record{Topic: target, Value: make([]byte, 130)})
		r.Partition = rung
		writer.Produce(k.t.Context(), r, nil)
	}
	must(k.t, writer.Flush(k.t.Context()))
}

// askMany writes requests at once, with delays that are spread over a range.
func (k *cluster) askMany(count int, least, most time.Duration) {
	random, all := rand.New(rand.NewPCG(1, 2)), make([]*kgo.Record, count)
	for i := range all {
		due := time.Now().Add(least + time.Duration(random.Int64N(int64(most-least))).Truncate(50*time.Millisecond))
		all[i] = schedule.At(requests, due, &kgo.Record{Topic: target, Value: []byte(due.Format(time.RFC3339Nano))})
	}
	k.produce(all...)
}

func wantOnTime(t *testing.T, got []arrival, count int) {
	t.Helper()
	wantCount(t, got, count)
	var lateness []time.Duration
	for _, a := range got {
		lateness = append(lateness, a.lateness(t))
	}
	if least, most := slices.Min(lateness), slices.Max(lateness); least < 0 || most > time.Millisecond {
		t.Errorf("records are from %v to %v late, want all on time", least, most)
	}
}

func TestDeepRungsTakeLittleMemoryAndMakeNoOtherLate(t *testing.T) {
	onFakeTime(t, func(t *testing.T, k *cluster) {
		const deep, count = 8, 900
		for i := range int32(deep) {
			k.fillRung(15-i, 5000)
		}
		read, m := k.follow(target), k.start(schedule.Config{})
		time.Sleep(time.Second)
		if held := m.Stats().BufferedRecords; held > deep*600 {
			t.Errorf("%d records are in memory, want a few hundred for each of %d rungs", held, deep)
		}
		k.askMany(count, 2*time.Second, 4*time.Second)
		time.Sleep(8 * time.Second)
		wantOnTime(t, read(), count)
	})
}

func TestRequestsThatPassTheirLastSecondsInMemoryMakeNoneBehindThemLate(t *testing.T) {
	onFakeTime(t, func(t *testing.T, k *cluster) {
		const rounds, each = 3, 600
		read := k.follow(target)
		k.start(schedule.Config{})
		time.Sleep(time.Second)
		for range rounds - 1 {
			k.askMany(each, 3500*time.Millisecond, 4*time.Second)
			time.Sleep(10 * time.Millisecond)
		}
		k.askMany(each, 2*time.Second, 4*time.Second)
		time.Sleep(8 * time.Second)
		wantOnTime(t, read(), rounds*each)
	})
}
