package group

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
)

// recheckAfter is how long a MetadataCheck rests after a lookup that showed nothing.
const recheckAfter = time.Minute

// MetadataCheck notices a broker that accepts commit metadata, and then drops it or
// cuts it short. It reads the first commit back, and each whose metadata is twice as
// long as any that it has found whole. The zero value is ready for use.
type MetadataCheck struct {
	whole   int // the longest metadata that came back
	resting time.Time
	dropped bool
}

// Dropped takes commits that have just been answered, before the next are sent. It
// reports true once, when it finds that the broker has not kept the metadata.
func (mc *MetadataCheck) Dropped(ctx context.Context, m *Member, commits []engine.Commit) bool {
	var longest engine.Commit
	for _, c := range commits {
		if c.Err == nil && len(c.Metadata) > len(longest.Metadata) {
			longest = c
		}
	}
	if mc.dropped || len(longest.Metadata) <= 2*mc.whole || time.Now().Before(mc.resting) {
		return false
	}
	stored, found := m.readBack(ctx, longest)
	_, err := commit.Decode(stored)
	switch {
	case found && stored == longest.Metadata:
		mc.whole = len(stored)
	case found && err != nil:
		mc.dropped = true
	default: // no answer, or one about another commit
		mc.resting = time.Now().Add(recheckAfter)
	}
	return mc.dropped
}

// readBack returns the metadata that the coordinator has with c's offset.
func (m *Member) readBack(ctx context.Context, c engine.Commit) (metadata string, found bool) {
	ctx, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	for wait := time.Millisecond; ; wait *= 2 {
		commits, _ := m.fetchCommits(ctx, []engine.TopicPartition{c.TopicPartition}, map[string]Topic{c.Topic: {ID: c.TopicID}}, true)
		stored, listed := commits[c.TopicPartition]
		err := kerr.ErrorForCode(stored.ErrorCode)
		// A transaction's offsets count a moment after its end has been answered.
		if errors.Is(err, kerr.UnstableOffsetCommit) && clock.Sleep(ctx, wait) {
			continue
		}
		if stored.Metadata != nil {
			metadata = *stored.Metadata
		}
		return metadata, listed && err == nil && stored.Offset == c.Offset
	}
}
