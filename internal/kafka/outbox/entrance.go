package outbox

import (
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
)

// Results that found no room in the completed set try again after the first of
// these times, and less and less often while nothing else joins.
const firstRoomCheck, lastRoomCheck = 5 * time.Millisecond, 500 * time.Millisecond

// entrance holds the jobs that wait to join a transaction, other than those that
// a topic holds, and decides which must wait for a commit.
type entrance struct {
	// arrived have yet to be admitted by their topics. ready are admitted.
	arrived, ready []*job
	// deferred wait for the end of a commit.
	deferred []*job
	// unfit found no room in the completed set.
	unfit             []*job
	checkAt, checkGap time.Duration

	// recovering lasts from an abort that wasted output until that output is
	// committed. No untried job joins meanwhile, so that a stream of bad records
	// cannot waste the same output again and again.
	recovering bool
	// refused lasts from the refusal of a suspect until the next commit. Each refusal
	// aborts, so the other suspects wait meanwhile, or a run of them would starve all else.
	refused bool
	// barred are the partitions whose offsets were refused. Their results would
	// only be aborted again, so they wait until a commit without them is accepted.
	barred map[engine.TopicPartition]bool
}

func (en *entrance) mustDefer(j *job) bool {
	if en.refused && j.suspect || en.recovering && !j.proven && len(j.records) > 0 {
		return true
	}
	if len(en.barred) > 0 {
		for tp := range j.send.Partitions() {
			if en.barred[tp] {
				return true
			}
		}
	}
	return false
}

// caughtUp reports whether everything that may join has done so.
func (en *entrance) caughtUp() bool { return len(en.arrived)+len(en.ready) == 0 }

// noRoom keeps a job until the completed set may have room.
func (en *entrance) noRoom(now time.Duration, j *job) {
	if len(en.unfit) == 0 {
		en.checkAt = now + max(en.checkGap, firstRoomCheck)
	}
	en.unfit = append(en.unfit, j)
}

// joined notes that the completed set has changed.
func (en *entrance) joined(now time.Duration) {
	en.checkAt, en.checkGap = min(en.checkAt, now+firstRoomCheck), 0
}

// takeUnfit returns the jobs without room, if it is time to try them again.
func (en *entrance) takeUnfit(now time.Duration) []*job {
	if len(en.unfit) == 0 || now < en.checkAt {
		return nil
	}
	en.checkGap = clock.Doubled(en.checkGap, firstRoomCheck, lastRoomCheck)
	return take(&en.unfit)
}

// reconsider has every job admitted anew, since an abort may have closed a topic.
func (en *entrance) reconsider() {
	en.arrived = append(append(append(take(&en.ready), take(&en.unfit)...), take(&en.deferred)...), en.arrived...)
}

func (en *entrance) sweep() {
	en.arrived, en.ready = withoutEnded(en.arrived), withoutEnded(en.ready)
	en.deferred, en.unfit = withoutEnded(en.deferred), withoutEnded(en.unfit)
}
