package group

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/commit"
)

// This file decides how much of a stored commit to believe. Only inherit, cutSet
// and discardSet write the completed set.

// ErrUncheckable marks a completed set that this broker gives no means to check.
var ErrUncheckable = errors.New("the broker gives no leader epochs by which to tell whether the log was truncated")

// read takes the commit, and its completed set if that was written for it.
func (r *Resumed) read(scope commit.Scope, rules Rules) {
	at := r.Arrival.stored
	r.From = commit.Snapshot{Next: at.Offset, Epoch: max(at.LeaderEpoch, commit.NoEpoch), FinishedEpoch: commit.NoEpoch}
	if at.Metadata == nil {
		return
	}
	stored, err := commit.Decode(*at.Metadata)
	switch {
	case errors.Is(err, commit.ErrForeign):
	case err != nil:
		r.discardSet(err)
	case stored.Next != at.Offset:
		r.Unsaved = true // a tool moved the offset, and asks for what follows it
	case otherTopic(stored.TopicID, scope.TopicID):
		r.otherTopic = &stored
	case len(stored.Finished) == 0:
		if r.From.Hunt = stored.Hunt; stored.Mode == scope.Mode { // a mark speaks of lanes, which another mode draws differently
			r.From.Notes = stored.Notes
		}
	case !SameTopic(stored.TopicID, scope.TopicID, at.LeaderEpoch):
		r.discardSet(errors.New("the topic has gained or lost its id, and without a leader epoch the commit may be a copy from another cluster"))
	case stored.Mode != scope.Mode || stored.ReadCommitted != scope.ReadCommitted:
		r.discardSet(errors.New("the completed set was written under another ordering mode or isolation level"))
	case rules.NoRepeats && len(stored.Parked.Lanes) > 0 && stored.Parked.Tenancy != rules.Tenancy:
		r.discardSet(errors.New("records are parked under another TenantHeader or TenantFunc, so only running them again could tell which those are"))
	case rules.NoRepeats && stored.Parked.NeedsAudit(rules.KeyFunc, rules.Tenancy):
		r.discardSet(errors.New("lanes are parked, and with a KeyFunc, then or now, only running their records again could tell which those are"))
	default:
		r.inherit(stored)
	}
}

// SameTopic reports whether a commit's metadata was written for the topic that has that id
// now. An upgrade of the brokers can give a topic its first id. A mirror's commit has no epoch.
func SameTopic(stored, now [16]byte, committedEpoch int32) bool {
	return stored == now || !otherTopic(stored, now) && committedEpoch >= 0
}

// CheckCopy is for a commit whose metadata names another topic id. It returns nil
// if a tool such as MirrorMaker has copied the commit along with the topic, so that
// its offset holds. Otherwise the topic may have been created again, and the error says why.
//
// MirrorMaker leaves the leader epoch out, while sluice commits one wherever the log has them.
// The metadata must have an epoch, or the commit may never have had one either.
func CheckCopy(stored commit.Metadata, committedEpoch int32, end Answer) error {
	const other = "the commit belongs to another topic of this name"
	switch {
	case committedEpoch >= 0:
		return errors.New(other + ", which was deleted")
	case stored.Next > end.Offset:
		return errors.New(other + ", and lies past the end of this one")
	case end.Epoch < 0, stored.FinishedEpoch == commit.NoEpoch:
		return errors.New(other + ", and without leader epochs nothing shows whether this one is a copy of it or was created anew")
	}
	return nil
}

// checkSet keeps of the completed set what the log has not lost since it was written.
func (r *Resumed) checkSet(logs logs, rules Rules) error {
	epoch, end := r.From.FinishedEpoch, Answer{Err: ErrUnsupported}
	if epoch != commit.NoEpoch {
		end = logs.epochEnds(r.TopicPartition)
	}
	switch {
	case Unsupported(end.Err):
		r.FetchEpoch, r.noEpochs = commit.NoEpoch, true // kgo would ask the same, for ever
	case end.Err != nil:
		return end.Err
	case end.Offset >= 0 && end.Epoch >= epoch:
		r.cutSet(end.Offset)
		return nil
	case end.Offset >= 0, 0 <= r.LeaderEpoch && r.LeaderEpoch < epoch:
		r.discardSet(fmt.Errorf("the log has lost leader epoch %d, in which the completed set ends", epoch))
		return nil
	}

	// The broker cannot say where the epoch ends. But two logs that have a record of the
	// same epoch at one offset are the same up to there.
	written, err := logs.epochAt(r.TopicPartition, r.From.Finished[len(r.From.Finished)-1].End-1)
	if err != nil || written == epoch && epoch != commit.NoEpoch {
		return err
	}
	// Failing that, only a change of leader truncates a log.
	if epoch == commit.NoEpoch || epoch != r.LeaderEpoch {
		r.Uncheckable = true
		// Under transactions, to discard the set would double output for certain.
		if !rules.NoRepeats {
			r.discardSet(ErrUncheckable)
			return nil
		}
	}
	if end = logs.ends(r.TopicPartition); end.Err != nil {
		return end.Err
	}
	if end.Epoch < 0 && written == commit.NoEpoch {
		r.From.FinishedEpoch = commit.NoEpoch // it was the leader's, and the records have none
	}
	r.cutSet(end.Offset)
	return nil
}

func (r *Resumed) hasSet() bool { return len(r.From.Finished) > 0 }

func (r *Resumed) inherit(stored commit.Metadata) {
	r.From.Finished, r.From.FinishedEpoch = stored.Finished, stored.FinishedEpoch
	r.From.Parked, r.From.Notes = stored.Parked, stored.Notes
	r.From.Hunt = stored.Hunt
	if len(stored.Parked.Lanes) > 0 {
		r.TopicID = stored.TopicID // it names them, though the broker may since have given the topic its first
	}
}

// cutSet forgets what the set says from end up.
func (r *Resumed) cutSet(end int64) {
	if end < r.From.Finished[len(r.From.Finished)-1].End {
		r.From.Finished, r.Unsaved = commit.Below(r.From.Finished, end), true
	}
}

// discardSet leaves only the offset and its epoch.
func (r *Resumed) discardSet(why error) {
	r.From = commit.Snapshot{Next: r.From.Next, Epoch: r.From.Epoch, FinishedEpoch: commit.NoEpoch}
	r.Unsaved, r.Distrusted = true, why
}
