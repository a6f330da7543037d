package engine_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/rebalance"
)

// deployed is partition 0 of a log whose owner is replaced again and again.
type deployed struct {
	*script
	records int
	key     func(offset int64) int64
	stored  commit.Metadata
}

const deployedRetryFor = time.Minute

func newDeployed(t *testing.T, records, metadataBytes int, key func(int64) int64) *deployed {
	d := &deployed{records: records, key: key, script: newScript(t, func(c *Config) {
		c.Origin, c.RetryFor, c.DisableBreaker = time.Unix(1<<30, 0), deployedRetryFor, true
		c.MaxBufferedRecords, c.MaxBufferedBytes, c.MaxMetadataBytes = 100_000, 64<<20, metadataBytes
	})}
	d.fetchKeys(records, key)
	return d
}

// handOver stops the owner cleanly, and starts a new one that has fetched nothing yet.
func (d *deployed) handOver() {
	d.revokeFirst()
	commits := d.commit()
	c := commits[slices.IndexFunc(commits, func(c engine.Commit) bool { return c.Partition == 0 })]
	m, err := commit.Decode(c.Metadata)
	if err != nil || d.Owns(partition(0)) {
		d.t.Fatalf("the partition is not handed over: %v", err)
	}
	d.stored, d.next[0] = m, m.Next
	d.Activate(d.now, engine.Assignment{TopicPartition: partition(0), From: commit.Snapshot{Next: m.Next, Finished: m.Finished, Notes: m.Notes}})
}

func (d *deployed) deploy() {
	d.handOver()
	d.fetchKeys(d.records-int(d.next[0]), d.key)
}

// work runs all that can run now, and returns the offsets that are given up.
func (d *deployed) work(failure func(offset int64) *engine.Failure) (dead []int64) {
	for call := new(engine.Call); d.Start(d.now, call); {
		d.Return(d.now, call, engine.Result{Failure: failure(call.Records[0].Offset)})
		for _, send := range d.TakeSends() {
			dead = append(dead, send.Dead.Source.Offset)
			d.Acked(d.now, send)
		}
	}
	return dead
}

func TestRetryForOutlastsDeploysWithMoreFailingKeysThanNotes(t *testing.T) {
	const every = 40 * time.Second
	for name, c := range map[string]struct {
		records, metadataBytes int
		keys, oneIn            int64
	}{
		"a record for each key":       {6000, 4096, math.MaxInt64, 10},
		"several records for each":    {3000, 1024, 1000, 5},
		"every key, in little room":   {600, 200, 600, 1},
		"more than the set will hold": {6000, 1024, math.MaxInt64, 10},
	} {
		t.Run(name, func(t *testing.T) {
			// This puts the first records of some keys among the later ones of others.
			key := func(offset int64) int64 { return offset * (1 + offset%7) % c.keys }
			d := newDeployed(t, c.records, c.metadataBytes, key)
			since, givenUp := map[int64]time.Duration{}, 0
			for d.now < 8*every {
				dead := d.work(func(offset int64) *engine.Failure {
					if key(offset)%c.oneIn != 0 {
						return nil
					}
					if _, known := since[key(offset)]; !known {
						since[key(offset)] = d.now
					}
					return &engine.Failure{Wait: 10 * time.Second}
				})
				for _, offset := range dead {
					if took := d.now - since[key(offset)]; took < deployedRetryFor || took > deployedRetryFor+every {
						t.Fatalf("offset %d is given up after %v", offset, took)
					}
				}
				givenUp += len(dead)
				if d.wait(5 * time.Second); d.now%every == 0 {
					d.deploy()
				}
			}
			if d.stored.Next != int64(c.records) || givenUp < 600 {
				t.Errorf("%d records are given up, and the commit is at %d", givenUp, d.stored.Next)
			}
		})
	}
}

func TestAMarkCoversOnlyTheHeadsThatHaveFailed(t *testing.T) {
	const keys, waiting, recovering = 200, 100, 150
	// Each key has two records in a row. One key is asked to wait, which is no failure.
	d := newDeployed(t, 2*keys, 200, func(offset int64) int64 { return offset / 2 })
	plain := &engine.Failure{Wait: time.Hour}
	d.work(func(offset int64) *engine.Failure {
		if offset/2 == waiting {
			return &engine.Failure{Free: true, Wait: time.Second}
		}
		return plain
	})
	d.wait(50 * time.Second)
	d.handOver() // an owner that has read nothing passes the marks on
	d.deploy()
	if d.wait(20 * time.Second); !slices.ContainsFunc(d.stored.Notes, func(n commit.Note) bool { return n.Span > 0 }) {
		t.Fatalf("the notes %v have no mark", d.stored.Notes)
	}
	dead := d.work(func(offset int64) *engine.Failure {
		if offset == 2*recovering {
			return nil
		}
		return plain
	})
	for offset := range int64(2 * keys) {
		if want := offset/2 != waiting && offset/2 != recovering; slices.Contains(dead, offset) != want {
			t.Errorf("offset %d is given up: %t", offset, !want)
		}
	}
}

func alwaysFails(int64) *engine.Failure { return &engine.Failure{Wait: time.Hour} }

func TestMarksAreNotPassedOnOnceAHeadHasSucceeded(t *testing.T) {
	d := newDeployed(t, 400, 200, func(offset int64) int64 { return offset / 2 })
	d.work(alwaysFails)
	d.wait(2 * deployedRetryFor)
	d.handOver()
	d.fetchKeys(4, d.key) // only the start of the mark
	first := d.start(0, 0)
	d.succeed(d.start(0, 2))
	d.fail(first, engine.Failure{Free: true})
	d.deploy()
	if dead := d.work(alwaysFails); slices.Contains(dead, 3) {
		t.Error("a record is given up although its lane has just succeeded")
	}
}

func TestAMarkHasTheLatestTimeOfItsHeads(t *testing.T) {
	const seconds, each = 12, 50
	d := newDeployed(t, 0, 200, ownKey)
	for range seconds {
		d.fetchKeys(each, ownKey)
		d.work(alwaysFails)
		d.wait(time.Second)
	}
	d.records = seconds * each
	givenUp := 0
	for d.deploy(); d.now <= deployedRetryFor+deployedRetryFor/4+seconds*time.Second; d.wait(time.Second) {
		for _, offset := range d.work(alwaysFails) {
			if givenUp++; d.now < time.Duration(offset/each)*time.Second+deployedRetryFor {
				t.Fatalf("offset %d is given up early, at %v", offset, d.now)
			}
		}
	}
	if givenUp != d.records {
		t.Errorf("%d records are given up", givenUp)
	}
}

func TestAMarkCoversTheHeadOfAParkedLane(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Origin, c.RetryFor = time.Unix(1<<30, 0), time.Minute })
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), Unsaved: true, From: commit.Snapshot{
		Finished: []commit.Range{{End: 10}}, Parked: commit.Parked{Lanes: []commit.ParkedLane{{Lane: 7}, {Lane: 8, First: 5}, {Lane: 9, First: 6}}},
		Notes: []commit.Note{{Attempts: 1, Since: 1 << 29, Span: 5}},
	}})
	stored, err := commit.Decode(s.commit()[0].Metadata)
	if want := (commit.Note{Offset: 5, Attempts: 1, Since: 1 << 29}); err != nil || len(stored.Notes) != 2 || stored.Notes[1] != want {
		t.Errorf("the commit has the notes %v and the error %v, want the mark and %v", stored.Notes, err, want)
	}
}

func TestWithTransactionsAMarkLeavesOutAResultThatWasAborted(t *testing.T) {
	const records, aborted = 100, 50
	s := newScript(t, func(c *Config) {
		c.Origin, c.RetryFor, c.DisableBreaker, c.MaxMetadataBytes, c.Transactional = time.Unix(1<<30, 0), time.Minute, true, 200, true
	})
	s.fetchKeys(records, ownKey)
	for offset, call := range s.startAll() {
		if offset == aborted {
			s.Return(s.now, call, engine.Result{Output: []*kgo.Record{{}}})
		} else {
			s.fail(call, engine.Failure{Wait: time.Hour})
		}
	}
	send := s.joinOnlySend()
	s.wait(10 * time.Second)
	s.revokeFirst()
	s.wait(s.cfg.DrainTimeout + rebalance.Grace)
	s.Withdraw(s.now, send)
	stored, err := commit.Decode(s.commit()[0].Metadata)
	want := []commit.Note{{Attempts: 1, Since: 1 << 30, Span: aborted - 1}, {Offset: aborted + 1, Attempts: 1, Since: 1 << 30, Span: records - aborted - 2}}
	if err != nil || len(stored.Notes) < 2 || !slices.Equal(stored.Notes[:2], want) {
		t.Errorf("the commit has the notes %v and the error %v, want the marks %v", stored.Notes, err, want)
	}
}

// A changed KeyFunc, or compaction, can make a head of any record.
func TestAMarkStartsRetryForEarlyForNoRecordThatBecomesAHead(t *testing.T) {
	const records, follower, late = 300, 150, 5 * time.Second
	for name, failsAt := range map[string]time.Duration{"its lane is not failing": engine.Never, "its lane failed later": late} {
		t.Run(name, func(t *testing.T) {
			d := newDeployed(t, records, 200, func(offset int64) int64 { return offset % follower * (1 + offset/follower*records) })
			failure := func(offset int64) *engine.Failure {
				if offset == 0 && d.now < failsAt {
					return &engine.Failure{Free: true, Wait: late}
				}
				return alwaysFails(offset)
			}
			d.work(failure)
			d.wait(late)
			d.work(failure)
			d.wait(deployedRetryFor - late)
			d.key = ownKey
			d.deploy()
			dead := d.work(alwaysFails)
			if slices.Contains(dead, follower) {
				t.Error("a record that never ran is given up at its first failure")
			}
			if d.wait(late); len(dead)+len(d.work(alwaysFails)) < records-2 {
				t.Error("RetryFor has started again for the others")
			}
		})
	}
}
