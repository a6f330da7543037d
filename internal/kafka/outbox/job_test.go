package outbox

import (
	"runtime"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestTheRoomOfABurstIsLetGoButNotAfterEachOfMany(t *testing.T) {
	const slack = 100 << 10
	js, before := newJobs(nil), liveHeap()
	burst := func() {
		for range 20_000 {
			js.of(&engine.Send{})
		}
		for _, j := range js.all {
			js.end(j, nil)
		}
	}
	shrink := func(now time.Duration) (kept int64, wakeAt time.Duration) {
		o := newOrders()
		js.shrink(now, &o)
		return liveHeap() - before, o.WakeAt
	}
	burst()
	if kept, _ := shrink(0); kept > slack {
		t.Errorf("%d bytes are kept after a burst", kept)
	}
	burst()
	kept, wakeAt := shrink(time.Millisecond)
	if kept < slack || wakeAt == engine.Never {
		t.Fatalf("%d bytes are kept until %v after the next burst, want its room for a while", kept, wakeAt)
	}
	if kept, _ := shrink(wakeAt); kept > slack {
		t.Errorf("%d bytes are kept after that while", kept)
	}
	runtime.KeepAlive(&js)
}
