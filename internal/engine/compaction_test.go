package engine_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
)

// The count in a parked lane's entry still has the records that compaction has taken.
func TestADeployWhileACompactedLaneCatchesUpReportsOnlyARealLoss(t *testing.T) {
	const last, records = 2995, 9000 // the stuck key has every fifth record up to last
	for name, retention := range map[string]engine.Retention{"compacted": {Compacted: true}, "unanswered": {Unanswered: true}, "denied": {Denied: true}} {
		for _, vanishes := range []bool{false, true} {
			for wait := 300 * ms; wait < 3*time.Second; wait += 700 * ms {
				t.Run(fmt.Sprint(name, "/", vanishes, "/", wait), func(t *testing.T) {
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
					var lost, doubted int64
					count := func(e *engine.Engine) {
						lost += e.Stats(l.now).ParkedLost
						doubted += int64(len(slices.DeleteFunc(e.TakeNotices(), func(n engine.Notice) bool { return n.Kind != engine.ParkedInDoubt })))
					}
					for range 3 {
						old := l.Engine
						l.deploy().runUntil(l.now+wait/2).SetRetention("t", retention)
						l.runUntil(l.now + wait/2)
						count(old)
					}
					count(l.runUntil(l.now + time.Minute).Engine)
					if ran == vanishes || lost != map[bool]int64{true: 1}[vanishes && !retention.Denied] || doubted > 0 && !retention.Denied || l.lastCommit.Offset != records {
						t.Errorf("the last record ran: %v; %d are said to be lost and %d in doubt, and the commit is at %d", ran, lost, doubted, l.lastCommit.Offset)
					}
				})
			}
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
	for _, retention := range []engine.Retention{{}, {Denied: true}} {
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
			l.deploy().SetRetention("t", retention)
			l.runUntil(l.now + 6*time.Second)
		}
		if at := l.lastCommit.Offset; at != records {
			t.Errorf("under %+v the commit is at %d", retention, at)
		}
	}
}

// The report waits for the lookup of the topic's settings.
func TestADeployBeforeALossIsReportedHandsTheEntryOn(t *testing.T) {
	s := newScript(t, nil)
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), From: commit.Snapshot{
		Next: 5, Finished: []commit.Range{{Start: 5, End: 9}}, Parked: commit.Parked{Lanes: []commit.ParkedLane{{Lane: 1, First: 5, Count: 2}}},
	}})
	read, _ := s.NextRead(s.now)
	s.ReadDone(s.now, read, engine.ReadResult{Next: 9, End: 9})
	s.Revoke(s.now, []engine.TopicPartition{partition(2)}, errRevoked)
	commits := s.commit()
	if stored, err := commit.Decode(commits[len(commits)-1].Metadata); len(stored.Parked.Lanes) != 1 || stored.Parked.Lanes[0].First != 5 {
		t.Errorf("the commit has the entries %v and the error %v, want the one that it inherited", stored.Parked.Lanes, err)
	}
}

// The lane waits for sorting to reach the log's end, since a later record would explain those that are missing.
func TestALaneIsSettledAlthoughTheLogIsCutBeforeItsEndIsFetched(t *testing.T) {
	s := newScript(t, nil)
	s.SetRetention("t", engine.Retention{Compacted: true})
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), From: commit.Snapshot{
		Finished: []commit.Range{{End: 9}}, Parked: commit.Parked{Lanes: []commit.ParkedLane{{Lane: 1, Count: 2}}},
	}})
	read, _ := s.NextRead(s.now)
	s.ReadDone(s.now, read, engine.ReadResult{Next: 9, End: 500})
	s.SetEnd(partition(2), 9)
	s.wait(time.Second)
	if commits := s.commit(); commits[len(commits)-1].Offset != 9 {
		t.Errorf("the commit is at %d, want 9", commits[len(commits)-1].Offset)
	}
}
