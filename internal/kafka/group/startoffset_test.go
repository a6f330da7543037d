package group

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// This test fails if a new franz-go shows an Offset in another way.
func TestEveryKindOfStartOffsetIsRead(t *testing.T) {
	from := kgo.NewOffset()
	for offset, want := range map[kgo.Offset]StartOffset{
		from.AtStart():                             {},
		kgo.NoResetOffset().AtStart():              {},
		from.AtStart().Relative(3):                 {relative: 3},
		from:                                       {kind: fromEnd},
		from.AtEnd().Relative(-3):                  {kind: fromEnd, relative: -3},
		from.At(0):                                 {kind: fromOffset},
		from.At(7).Relative(2).WithEpoch(4):        {kind: fromOffset, at: 7, relative: 2},
		from.AfterMilli(1234):                      {kind: fromTime, at: 1234},
		from.AtCommitted():                         {kind: fromCommit},
		kgo.LookbackOffset(0):                      {kind: fromLookback},
		kgo.LookbackOffset(time.Hour):              {kind: fromLookback, lookback: time.Hour},
		kgo.LookbackOffset(time.Hour).Relative(10): {kind: fromLookback, lookback: time.Hour},
	} {
		if got, err := ReadStartOffset(offset); got != want || err != nil {
			t.Errorf("%v is read as %+v, %v; want %+v", offset, got, err, want)
		}
	}
}

func TestAnOffsetThatIsNoStartOffsetIsRefused(t *testing.T) {
	if got, err := ReadStartOffset(kgo.RewindOffset(time.Hour)); err == nil {
		t.Errorf("it is read as %+v, want an error", got)
	}
}
