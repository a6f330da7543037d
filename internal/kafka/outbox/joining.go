package outbox

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// admit lets every result join that can. Each one that joins may make the
// engine offer the next of its lane.
func (x *ExactlyOnce) admit(now time.Duration) {
	en := &x.entrance
	for joined := true; joined; {
		offered, swept := x.jobs.collect()
		if swept {
			x.topics.sweep()
			en.sweep()
		}
		arrived := append(take(&en.arrived), offered...)
		for _, j := range arrived {
			switch {
			case en.mustDefer(j):
				en.deferred = append(en.deferred, j)
			case x.topics.admit(now, &x.jobs, j, open):
				en.ready = append(en.ready, j)
			}
		}
		if x.txn.doom != nil || x.txn.trial != nil {
			return
		}
		if t := x.dueTrial(now); t != nil {
			joined = x.tryTopic(now, t)
		} else {
			joined = x.joinReady(now) || x.joinUnfit(now)
		}
	}
	if en.recovering && en.caughtUp() && !x.asked {
		x.commitSoon()
	}
}

// join asks the engine to take jobs into the completed set, all or none.
func (x *ExactlyOnce) join(e *engine.Engine, now time.Duration, list ...*job) engine.Joining {
	result := e.Join(now, sendsOf(list)...)
	if result != engine.Joined {
		return result
	}
	x.entrance.joined(now)
	for _, j := range list {
		if x.pace.promise(wireSize(j.records...)); len(j.records) == 0 {
			e.Written(j.send)
		}
	}
	if x.txn.plan == nil {
		x.txn.add(list...)
	} else {
		x.next = append(x.next, list...)
	}
	return result
}

// joinReady joins the admitted jobs in their order, as far as the pace allows.
// A suspect joins only when all before it is written, and nothing joins after it
// until it is answered, so that a refusal is its own.
func (x *ExactlyOnce) joinReady(now time.Duration) (joined bool) {
	en, t := &x.entrance, &x.txn
	if len(en.ready) == 0 {
		return false
	}
	x.jobs.host.Update(func(e *engine.Engine, at time.Duration) {
		for len(en.ready) > 0 && t.trial == nil && x.pace.allows(now) {
			if en.ready[0].suspect && (t.plan != nil || x.pace.pending > 0 || x.asked && len(t.jobs) > 0) {
				return
			}
			switch j := shift(&en.ready); x.join(e, at, j) {
			case engine.Joined:
				if joined = true; j.suspect {
					t.trial = j
				}
			case engine.NoRoom:
				en.noRoom(now, j)
			case engine.TakenBack:
			}
		}
	})
	return joined
}

// joinUnfit tries the jobs without room again. Batches that finish scattered
// offsets may fit only together, since each fills the holes of the others.
func (x *ExactlyOnce) joinUnfit(now time.Duration) (changed bool) {
	en := &x.entrance
	if !x.pace.allows(now) {
		return false
	}
	unfit := en.takeUnfit(now)
	if len(unfit) == 0 {
		return false
	}
	x.jobs.host.Update(func(e *engine.Engine, at time.Duration) {
		unfit = slices.DeleteFunc(unfit, func(j *job) bool {
			if !x.pace.allows(now) {
				en.ready = append(en.ready, j)
				return true
			}
			result := x.join(e, at, j)
			changed = changed || result == engine.Joined
			return result != engine.NoRoom
		})
		if len(unfit) > 1 && x.join(e, at, unfit...) == engine.Joined {
			unfit, changed = nil, true
		}
		if !changed && len(unfit) > 0 {
			changed = e.BreakDeadlock(at, sendsOf(unfit))
		}
	})
	for _, j := range unfit {
		en.noRoom(now, j)
	}
	return changed
}

// dueTrial returns the topic that has waited longest with output to try, or nil.
func (x *ExactlyOnce) dueTrial(now time.Duration) (due *topic) {
	if now < x.trialsAt {
		return nil
	}
	for _, t := range x.topics.list {
		if t.access == onTrial && len(t.held) > 0 && (due == nil || t.lookedAt < due.lookedAt) {
			due = t
		}
	}
	return due
}

// tryTopic lets one held job join an empty transaction, so that its failure
// wastes nothing else. It reports whether anything changed.
func (x *ExactlyOnce) tryTopic(now time.Duration, t *topic) bool {
	if x.txn.plan != nil || len(x.txn.jobs) > 0 {
		if !x.asked {
			x.commitSoon()
		}
		return false
	}
	var unfit []*job
	for len(t.held) > 0 && x.txn.trial == nil {
		j := shift(&t.held)
		if x.entrance.mustDefer(j) {
			x.entrance.deferred = append(x.entrance.deferred, j)
			continue
		}
		if !x.topics.admit(now, &x.jobs, j, onTrial) {
			if slices.Contains(t.held, j) { // its size needs a newer lookup
				t.access = closed
				break
			}
			continue
		}
		x.jobs.host.Update(func(e *engine.Engine, at time.Duration) {
			switch x.join(e, at, j) {
			case engine.Joined:
				x.txn.trial, x.txn.topicTrial, x.txn.topicTrialAt = j, j, now
			case engine.NoRoom:
				unfit = append(unfit, j)
			case engine.TakenBack:
			}
		})
	}
	if t.held = append(t.held, unfit...); x.txn.trial == nil && len(unfit) > 0 {
		// They may fit only together, so the topic gets its chance without a trial.
		x.entrance.arrived = append(x.entrance.arrived, t.open(now, &x.jobs)...)
	}
	return true
}
