package extent

import (
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

const (
	// Ages below leastAge count as none, and those above mostAge as that.
	leastAge = 2 * time.Second
	mostAge  = 365 * 24 * time.Hour
)

// Age returns how long ago the oldest of the records at these offsets came due, which is
// delay after it was written. It may be too low by a tenth.
//
// It reads no record, so it needs only the Describe permission. Instead it asks where
// the logs stood at some earlier time, and searches for the time at which they passed
// the offsets. It asks once if the records are new, and up to twelve times if not.
func Age(ctx context.Context, admin *kadm.Client, records kadm.Offsets, delay time.Duration) (time.Duration, error) {
	if len(records) == 0 {
		return 0, nil // kadm would take no names for all topics
	}
	now, topics := time.Now().Add(-delay), records.TopicsSet().Topics()
	reached, unreached := time.Duration(0), time.Duration(0)
	for age := leastAge; ; {
		stood, err := admin.ListOffsetsAfterMilli(ctx, now.Add(-age).UnixMilli(), topics...)
		if err != nil {
			return 0, err
		}
		older := false
		records.Each(func(r kadm.Offset) {
			at, ok := stood.Lookup(r.Topic, r.Partition)
			older = older || ok && at.Err == nil && at.Offset > r.At
		})
		if older {
			reached = age
		} else {
			unreached = age
		}
		switch {
		case reached == 0, reached == mostAge, unreached > 0 && unreached <= reached+reached/10:
			return reached, nil
		case unreached == 0:
			age = min(16*age, mostAge)
		default:
			age = time.Duration(math.Sqrt(float64(reached) * float64(unreached)))
		}
	}
}
