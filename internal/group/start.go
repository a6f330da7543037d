package group

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/fault"
)

// The special timestamps of ListOffsets. kgo.Offset uses the first two as well.
const (
	logEnd       = -1
	logStart     = -2
	newestRecord = -3
)

// startFinder turns a kgo start offset into a number, as kgo would, so that it
// can be committed before anything is fetched.
type startFinder struct {
	member *Member
	listed map[listing]listed // one request serves all partitions of a topic
}

func (m *Member) newStartFinder() *startFinder {
	return &startFinder{member: m, listed: map[listing]listed{}}
}

type listing struct {
	topic     string
	timestamp int64
}

type listed struct {
	offsets kadm.ListedOffsets
	err     error
}

func (f *startFinder) find(ctx context.Context, tp engine.TopicPartition, o kgo.Offset) (int64, error) {
	// An Offset shows its fields only as JSON.
	var fields struct {
		At, Relative int64
		Lookback     string
	}
	text, err := o.MarshalJSON()
	if err := cmp.Or(err, json.Unmarshal(text, &fields)); err != nil {
		return 0, err
	}
	first, err := f.list(ctx, tp, logStart)
	if err != nil {
		return 0, err
	}
	end, err := f.list(ctx, tp, logEnd)
	if err != nil {
		return 0, err
	}

	at := kadm.ListedOffset{Offset: fields.At}
	switch back, notLookback := time.ParseDuration(fields.Lookback); {
	case notLookback == nil:
		if at, err = f.list(ctx, tp, newestRecord); err == nil {
			at, err = f.list(ctx, tp, max(1, at.Timestamp-back.Milliseconds()))
		}
	case o == o.AfterMilli(fields.At):
		at, err = f.list(ctx, tp, max(1, fields.At))
	case fields.At == logStart:
		at = first
	case fields.At == logEnd:
		at = end
	case fields.At < 0:
		return 0, &fault.Error{
			Err: errors.New("the group has no commit, and the start offset is AtCommitted"),
			Fix: "commit offsets for the group first, or choose another kgo.ConsumeStartOffset",
		}
	}
	if at.Offset < 0 { // no record is that new
		at = end
	}
	return max(first.Offset, min(at.Offset+fields.Relative, end.Offset)), err
}

func (f *startFinder) list(ctx context.Context, tp engine.TopicPartition, timestamp int64) (kadm.ListedOffset, error) {
	key := listing{tp.Topic, timestamp}
	l, ok := f.listed[key]
	if !ok {
		switch admin := f.member.admin; timestamp {
		case logEnd:
			l.offsets, l.err = f.member.Ends(ctx, tp.Topic)
		case logStart:
			l.offsets, l.err = f.member.Starts(ctx, tp.Topic)
		case newestRecord:
			l.offsets, l.err = admin.ListMaxTimestampOffsets(ctx, tp.Topic)
		default:
			l.offsets, l.err = admin.ListOffsetsAfterMilli(ctx, timestamp, tp.Topic)
		}
		f.listed[key] = l
	}
	if at, ok := l.offsets.Lookup(tp.Topic, tp.Partition); ok {
		return at, at.Err // another partition's leader may be down
	}
	f.member.client.ForceMetadataRefresh() // kadm may have read a cache from before the partition was added
	return kadm.ListedOffset{}, cmp.Or(l.err, errUnanswered)
}
