package group

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
)

// kgo checks an offset against the log's leader epochs when it is assigned, and when
// the leader changes. It does not when the offset is set by a seek. Records that have
// replaced a truncated log below that offset would then be passed over.

// CheckSeeks makes that check for the partitions of one call of Resume's found. It
// lowers FetchFrom to where the log was cut, or sets Err.
func (m *Member) CheckSeeks(ctx context.Context, resumed []Resumed) {
	epochs := map[engine.TopicPartition]int32{}
	l := leader{member: m}
	for _, r := range resumed {
		if from := r.FetchFrom(); r.Err == nil && from.Epoch >= 0 {
			epochs[r.TopicPartition], l.id = from.Epoch, r.leader
		}
	}
	if len(epochs) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	ends := l.epochEnds(ctx, slices.Collect(maps.Keys(epochs)), func(tp engine.TopicPartition) int32 { return epochs[tp] })
	for i := range resumed {
		r := &resumed[i]
		switch end, asked := ends[r.TopicPartition]; {
		case !asked, Unsupported(end.Err):
		case end.Err != nil:
			r.Err = end.Err
		case 0 <= end.Offset && end.Offset < r.FetchFrom().Offset:
			r.cutAt = &kgo.EpochOffset{Offset: end.Offset, Epoch: end.Epoch}
		}
	}
}

// SeekOutdated reports whether the client knows a later leader than the one that
// CheckSeeks asked. Call it after the seek, from when the client checks for itself.
func (m *Member) SeekOutdated(r Resumed) bool {
	_, epoch, _ := m.client.PartitionLeader(r.Topic, r.Partition)
	return r.FetchFrom().Epoch >= 0 && epoch > r.LeaderEpoch
}
