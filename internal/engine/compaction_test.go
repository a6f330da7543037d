package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// The count in a parked lane's entry still has the records that compaction has taken.
func TestADeployWhileACompactedLaneCatchesUpReportsOnlyARealLoss(t *testing.T) {
	const last, records = 2995, 9000 // the stuck key has every fifth record up to last
	for _, vanishes := range []bool{false, true} {
		for wait := 300 * ms; wait < 4*time.Second; wait += 700 * ms {
			t.Run(fmt.Sprint(vanishes, "/", wait), func(t *testing.T) {
				mended, ran := false, false
				stuck := func(id int) bool { return id%5 == 0 && id <= last }
				l := load{
					Config: Config{MaxBufferedRecords: 200}, records: records, keys: endless,
					keyOf: func(id int) int { return map[bool]int{false: id}[stuck(id)] },
					handle: failsIf(ms, func(_ *load, _ *engine.Call, id int) bool {
						ran = ran || id == last
						return stuck(id) && !mended
					}),
				}.start(t)
				l.runUntil(10 * time.Second)
				mended, l.gone = true, func(id int) bool { return stuck(id) && (id < last || vanishes) }
				var lost int64
				for range 3 {
					old := l.Engine
					l.deploy().runUntil(l.now + wait)
					lost += old.Stats(l.now).ParkedLost
				}
				s := l.runUntil(l.now + time.Minute).Stats(l.now)
				if lost += s.ParkedLost; ran == vanishes || lost != map[bool]int64{true: 1}[vanishes] || s.Partitions[0].Committed != records {
					t.Errorf("the last record ran: %v; %d are said to be lost, and the commit is at %d", ran, lost, s.Partitions[0].Committed)
				}
			})
		}
	}
}

func TestALaneWhoseParkedRecordsALaterOneHasReplacedHasLostNone(t *testing.T) {
	const last, later = 2995, 11_000
	stuck := func(id int) bool { return id%5 == 0 && id <= last }
	l := load{
		Config: Config{MaxBufferedRecords: 200}, records: 12_000, keys: endless, readSize: 5000,
		keyOf:  func(id int) int { return map[bool]int{false: id}[stuck(id) || id == later] },
		handle: failsIf(ms, func(_ *load, _ *engine.Call, id int) bool { return stuck(id) }),
	}.start(t)
	l.runUntil(2500 * ms).deploy().gone = stuck
	if s := l.runUntil(time.Minute).Stats(l.now); len(l.inherited.Parked.Lanes) != 1 || s.ParkedLost != 0 || s.Partitions[0].Committed != 12_000 {
		t.Errorf("%d lanes were inherited, %d records are said to be lost, and the commit is at %d", len(l.inherited.Parked.Lanes), s.ParkedLost, s.Partitions[0].Committed)
	}
}

// No list covers an inherited lane, so the way to its next record can take longer than an owner lasts.
func TestDeploysKeepALanesWayThroughALogThatIsNotCompacted(t *testing.T) {
	const records = 40_000
	mended, stuck := false, func(id int) bool { return id%5 == 0 && (id < 3000 || id >= records-100) }
	l := load{
		Config: Config{MaxBufferedRecords: 200}, records: records, keys: endless,
		keyOf:  func(id int) int { return map[bool]int{false: id}[stuck(id)] },
		handle: failsIf(ms, func(_ *load, _ *engine.Call, id int) bool { return stuck(id) && !mended }),
	}.start(t)
	l.runUntil(20 * time.Second)
	mended = true
	for range 8 {
		l.deploy().SetRetention("t", engine.Retention{})
		l.runUntil(l.now + 6*time.Second)
	}
	if at := l.lastCommit.Offset; at != records {
		t.Errorf("the commit is at %d", at)
	}
}
