package commit

import (
	"slices"
	"time"
)

// A delay is stored as the last note, without attempts. Its last number is delayBase and the
// delay in seconds, which a reader that knows nothing of it takes for a wait that ended long ago.
const (
	delayBase = huntEnd
	// delaySince lies in the future, so such a reader counts no time in which the record has failed.
	delaySince = 1 << 33
	// MaxDelay is the longest Metadata.Delay, which is over eight years.
	MaxDelay = MaxSpan * time.Second
)

// withDelay returns the notes of a commit of offset next, and one for its delay if it has any.
func withDelay(notes []Note, next int64, delay time.Duration) []Note {
	if delay <= 0 {
		return notes
	}
	seconds := int64((min(delay, MaxDelay) + time.Second - 1) / time.Second)
	return append(slices.Clip(notes), Note{Offset: next, Since: delaySince, Until: delayBase + seconds})
}

// splitDelay undoes withDelay.
func splitDelay(notes []Note) (others []Note, delay time.Duration) {
	for _, n := range notes {
		if n.Since == delaySince && n.Until > delayBase && n.Until <= delayBase+MaxSpan {
			delay = time.Duration(n.Until-delayBase) * time.Second
		} else {
			others = append(others, n)
		}
	}
	return others, delay
}
