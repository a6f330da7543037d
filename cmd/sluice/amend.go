package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
)

// amendment adds one record to what a commit calls finished.
type amendment struct {
	topicID kadm.TopicID
	record  *kgo.Record
	limit   int // of the metadata, in bytes
	// epochEnd returns where the log's records of a leader epoch end.
	epochEnd func(epoch int32) (int64, error)
	// first returns the lowest offset from start up to the record's whose record is alike.
	first func(start int64, readCommitted bool, alike func(*kgo.Record) bool) (int64, error)
}

// apply returns the new commit, which is c if the record is finished already.
func (a amendment) apply(c kadm.Offset) (kadm.Offset, error) {
	offset := a.record.Offset
	m, err := commit.Decode(c.Metadata)
	switch {
	case err == nil && m.TopicID != a.topicID && m.TopicID != [16]byte{} && a.topicID != kadm.TopicID{}:
		return c, errors.New("the commit belongs to an earlier topic of this name")
	case offset < c.At:
		return c, nil
	case errors.Is(err, commit.ErrForeign) && offset == c.At:
		c.At, c.LeaderEpoch, c.Metadata = offset+1, a.record.LeaderEpoch, ""
		return c, nil
	case errors.Is(err, commit.ErrForeign):
		return c, fmt.Errorf("sluice did not write the group's last commit, so only the record at the committed offset, %d, can be skipped", c.At)
	case err != nil:
		return c, fmt.Errorf("the completed set cannot be kept, so nothing was changed: %w", err)
	}
	if m, err = a.trusted(m, c.At); err != nil {
		return c, err
	}
	inSet := slices.ContainsFunc(m.Finished, func(r commit.Range) bool { return r.Start <= offset && offset < r.End })
	entries, err := a.overruling(m, inSet)
	if err != nil || len(entries) == 0 && inSet {
		return c, err
	}
	for _, entry := range entries {
		entry.First = offset + 1
	}
	if inSet { // the record is counted once, under its tenant if that is parked
		entries[0].Count--
	}
	if inSet && !entries[0].Tenant {
		m.Parked.Sum -= commit.OffsetHash(offset)
	}

	switch {
	case offset == c.At:
		c.At, c.LeaderEpoch = offset+1, a.record.LeaderEpoch
		m = from(m, offset+1)
	case a.record.LeaderEpoch == commit.NoEpoch:
		return c, fmt.Errorf("the record has no leader epoch, so only the one at the committed offset, %d, can be skipped", c.At)
	default:
		m.Finished, m.FinishedEpoch = with(m.Finished, offset), max(m.FinishedEpoch, a.record.LeaderEpoch)
	}
	m.Notes = slices.DeleteFunc(m.Notes, func(n commit.Note) bool { return n.Offset == offset })
	m.Hunt.Accused = slices.DeleteFunc(m.Hunt.Accused, func(a commit.Accused) bool { return a.Offset == offset })
	if m.Hunt.Alone && m.Hunt.Running.Start == offset { // or the next owner would accuse it
		m.Hunt.Running = commit.Range{}
	}
	var whole bool
	if c.Metadata, whole = m.Encode(a.limit); !whole {
		return c, fmt.Errorf("the completed set would not fit in %d bytes with this record: raise --max-metadata-bytes if the broker allows more", a.limit)
	}
	return c, nil
}

// from returns m for a commit that has moved up to next.
func from(m commit.Metadata, next int64) commit.Metadata {
	m.Next, m.Finished = next, slices.DeleteFunc(m.Finished, func(r commit.Range) bool { return r.End <= next })
	if len(m.Finished) == 0 {
		m.Parked = commit.Parked{} // there is nothing left to overrule
		return m
	}
	m.Finished[0].Start = max(m.Finished[0].Start, next)
	for i := range m.Parked.Lanes {
		m.Parked.Lanes[i].First = max(m.Parked.Lanes[i].First, next)
	}
	return m
}

// trusted returns as much of m as the next owner would believe. The set may be
// about to take the record's epoch, and the owner could then no longer check it.
func (a amendment) trusted(m commit.Metadata, committed int64) (commit.Metadata, error) {
	switch {
	case m.Next != committed:
		return commit.Metadata{Scope: m.Scope, Next: committed, FinishedEpoch: commit.NoEpoch}, nil
	case m.FinishedEpoch == commit.NoEpoch, len(m.Finished) == 0:
		m.Finished, m.Parked = nil, commit.Parked{}
	case a.record.LeaderEpoch > m.FinishedEpoch:
		end, err := a.epochEnd(m.FinishedEpoch)
		m.Finished = commit.Below(m.Finished, end)
		return m, err
	}
	return m, nil
}

// with returns the ascending ranges with one more offset.
func with(ranges []commit.Range, offset int64) []commit.Range {
	added := commit.Range{Start: offset, End: offset + 1}
	var below, above []commit.Range
	for _, r := range ranges {
		switch {
		case r.End < offset:
			below = append(below, r)
		case r.Start > offset+1:
			above = append(above, r)
		default:
			added = commit.Range{Start: min(added.Start, r.Start), End: max(added.End, r.End)}
		}
	}
	return slices.Concat(below, []commit.Range{added}, above)
}
