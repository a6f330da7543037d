package group

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// startKind is what a start offset counts from.
type startKind uint8

const (
	fromStart startKind = iota
	fromEnd
	fromOffset
	fromTime
	fromLookback
	fromCommit // the group must have a commit
)

// StartOffset is where the user wants a new group to start.
type StartOffset struct {
	kind     startKind
	at       int64 // an offset, or a time in milliseconds
	relative int64
	lookback time.Duration
}

// movesWithLog reports whether the start could pass over records that were written
// to a partition just before the group came to it. A fixed time cannot.
func (s StartOffset) movesWithLog() bool { return s != StartOffset{} && s.kind != fromTime }

// ReadStartOffset takes a kgo.Offset apart.
//
// kgo shows the relative part and the lookback only in an Offset's JSON. What is
// read there is built into an Offset again and compared with o, so a change to
// that JSON gives an error, and never a wrong start.
func ReadStartOffset(o kgo.Offset) (StartOffset, error) {
	var hidden struct {
		Relative int64
		Lookback string
	}
	text, err := o.MarshalJSON()
	err = cmp.Or(err, json.Unmarshal(text, &hidden))
	lookback, notLookback := time.ParseDuration(hidden.Lookback)

	at, base := o.EpochOffset().Offset, kgo.NewOffset()
	s := StartOffset{relative: hidden.Relative}
	understood := o.Relative(s.relative).WithEpoch(-1) == o.WithEpoch(-1)
	switch {
	case notLookback == nil:
		s = StartOffset{kind: fromLookback, lookback: lookback}
		understood = o.Relative(0).WithEpoch(-1) == kgo.LookbackOffset(lookback).Relative(0)
	case at == kgo.LookbackOffset(0).EpochOffset().Offset:
		understood = false
	case o == o.AfterMilli(at):
		s.kind, s.at = fromTime, at
	case at == base.AtStart().EpochOffset().Offset:
		s.kind = fromStart
	case at == base.AtEnd().EpochOffset().Offset:
		s.kind = fromEnd
	case at == base.AtCommitted().EpochOffset().Offset:
		s.kind = fromCommit
	default:
		s.kind, s.at = fromOffset, at
		understood = understood && at >= 0
	}
	if err != nil || !understood {
		return StartOffset{}, fmt.Errorf("the start offset %v is of a kind that this release does not know; choose another kgo.ConsumeStartOffset", o)
	}
	return s, nil
}
