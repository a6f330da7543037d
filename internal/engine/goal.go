package engine

import "time"

// goals is where the logs ended when a run with StopAtEnd began.
type goals map[TopicPartition]int64

// SetGoal notes where a lookup says that a log ends, and returns its goal. A fetch that
// came first may have stopped at an open transaction, or named a later end, up to which
// records have replaced others. So the higher one counts.
func (e *Engine) SetGoal(tp TopicPartition, end int64) int64 {
	e.goals[tp] = max(e.goals[tp], end)
	return e.goals[tp]
}

// Approach returns an active partition's stored commit, which is -1 if there is none,
// and whether it has read nothing beyond that. If a commit would now reach goal, it
// brings that commit forward.
func (e *Engine) Approach(now time.Duration, tp TopicPartition, goal int64) (committed int64, idle, active bool) {
	p := e.owned.active(tp)
	if p == nil {
		return 0, false, false
	}
	committed, _ = p.ledger.Committed()
	position := p.ledger.Position()
	if committed < goal && position >= goal {
		if c, err := p.ledger.Plan(now); err == nil && c.Offset >= goal {
			e.schedule.hurry()
		}
	}
	return committed, position == committed, true
}

// aim comes before a fetch of p is taken in, whose log then ended at end.
func (e *Engine) aim(p *partition, end int64) {
	if _, known := e.goals[p.TopicPartition]; !known {
		e.goals[p.TopicPartition] = end
	}
	e.tellGoal(p)
}

// tellGoal comes before p takes in any records. Second reads may bring some before the first fetch.
func (e *Engine) tellGoal(p *partition) {
	if goal, known := e.goals[p.TopicPartition]; known {
		p.ledger.Aim(goal)
	}
}
