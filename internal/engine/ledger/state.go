package ledger

import "fmt"

// Phase is how far a sorted record has come.
type Phase uint8

// The phases. From PhaseTaken to PhaseOutput the engine holds the record, and the queue
// does not hand it out.
const (
	PhaseQueued   Phase = iota // in its lane, and runnable if it is first there
	PhaseTaken                 // the engine is deciding on it, within one event
	PhaseWaiting               // it stands aside, and its Status says why
	PhaseBatched               // in a batch that is filling
	PhaseRunning               // in a call
	PhaseOutput                // it has a result that is not yet safe
	PhaseJoined                // its result is in the open transaction
	PhaseFinished              // its result is in the commit for good
	PhaseStray                 // it was dropped during its call, which has not returned
	PhaseDropped               // it is left to a later reading of the log
	phases
)

func (p Phase) String() string {
	return [phases]string{"queued", "taken", "waiting", "batched", "running", "output", "joined", "finished", "stray", "dropped"}[p]
}

// booking is what the completed set has of a record's offset.
type booking uint8

const (
	unclaimed booking = iota
	claimed           // the set keeps room for it
	inCommit          // its result is in the next commit
	disowned          // the log now has another record there
	bookings
)

func (b booking) String() string {
	return [bookings]string{"unclaimed", "claimed", "in the commit", "disowned"}[b]
}

// The legal moves: for each state, the set of those that may follow it.
var (
	phaseMoves = [phases]uint16{
		PhaseQueued:  setOf(PhaseTaken, PhaseDropped),
		PhaseTaken:   setOf(PhaseQueued, PhaseWaiting, PhaseBatched, PhaseRunning, PhaseOutput, PhaseFinished, PhaseDropped),
		PhaseWaiting: setOf(PhaseTaken, PhaseWaiting, PhaseBatched, PhaseRunning, PhaseDropped),
		PhaseBatched: setOf(PhaseTaken, PhaseRunning, PhaseDropped),
		PhaseRunning: setOf(PhaseTaken, PhaseOutput, PhaseFinished, PhaseStray),
		PhaseOutput:  setOf(PhaseTaken, PhaseWaiting, PhaseJoined, PhaseFinished, PhaseDropped),
		PhaseJoined:  setOf(PhaseOutput, PhaseFinished, PhaseDropped),
		PhaseStray:   setOf(PhaseDropped),
	}
	bookingMoves = [bookings]uint16{
		unclaimed: setOf(claimed, disowned),
		claimed:   setOf(unclaimed, inCommit, disowned),
		inCommit:  setOf(claimed, disowned),
	}
)

func setOf[S Phase | booking](states ...S) (set uint16) {
	for _, s := range states {
		set |= 1 << s
	}
	return set
}

// move is the only way in which a record's phase changes. status is how it is counted from now on.
func (r *Record[X]) move(to Phase, status Status) {
	s := &r.State
	if phaseMoves[s.phase]&(1<<to) == 0 {
		illegal(r.Offset, s.phase, to)
	}
	if status != s.status {
		s.ledger.counts[s.status]--
		s.ledger.counts[status]++
	}
	s.phase, s.status, s.timed = to, status, false
}

// book is the only way in which a record's booking changes.
func (r *Record[X]) book(to booking) {
	if bookingMoves[r.State.booked]&(1<<to) == 0 {
		illegal(r.Offset, r.State.booked, to)
	}
	r.State.booked = to
}

func illegal[S Phase | booking](offset int64, from, to S) {
	panic(fmt.Sprintf("sluice: the record at offset %d is %v, and cannot become %v", offset, from, to))
}

// Status is what an unfinished record is doing or waiting for, as an operator is told.
type Status uint8

// The statuses. Records that the queue has not handed out have none of their
// own: they are WaitLane or WaitWorker by their place in it.
const (
	Queued Status = iota
	Running
	WaitLane
	WaitBackoff
	WaitDelay
	WaitToken // for Config.Limiter, or a limit that all records share
	WaitLimit // for the allowance of its own key under a limit
	WaitWindow
	WaitWorker
	WaitOutput
	Failed
	WaitTenant // for its tenant, which is down
	WaitShare  // for a worker, in its tenant's line; shown as WaitWorker
	// Statuses is the length of an array indexed by Status.
	Statuses
)

func (s Status) String() string {
	return [Statuses]string{"", "running", "lane", "backoff", "delay", "token", "limit", "window", "worker", "output", "failed", "tenant", "worker"}[s]
}
