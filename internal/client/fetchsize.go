package client

import (
	"cmp"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// recordOverhead is what a fetched record takes in memory beside its bytes.
	recordOverhead = 280
	// firstGrowth is assumed until a fetch has shown the true one.
	firstGrowth = 16
)

// FetchSizer fits fetch sizes to the buffer. Kafka's limits count compressed
// bytes, so it follows how much fetched data grows in memory.
type FetchSizer struct {
	buffer         int64
	user           Settings
	wire, inMemory atomic.Int64 // since the last Adjust
	growth         float64
}

// NewFetchSizer returns a sizer for a buffer of that many bytes. Sizes that the
// user set stay as they are.
func NewFetchSizer(buffer int64, user Settings) *FetchSizer {
	return &FetchSizer{buffer: buffer, user: user, growth: firstGrowth}
}

// Options sets the first sizes, and the hook that measures.
func (s *FetchSizer) Options() []kgo.Opt {
	total, partition := s.sizes()
	return []kgo.Opt{kgo.FetchMaxBytes(total), kgo.FetchMaxPartitionBytes(partition), kgo.WithHooks(s)}
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (s *FetchSizer) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	s.wire.Add(int64(m.CompressedBytes))
	s.inMemory.Add(int64(m.UncompressedBytes + m.NumRecords*recordOverhead))
}

// Adjust sizes the client's next fetches. One goroutine calls it.
func (s *FetchSizer) Adjust(cl *kgo.Client) {
	if s.wire.Load() == 0 {
		return
	}
	seen := float64(s.inMemory.Swap(0)) / float64(s.wire.Swap(0))
	s.growth = max(1, seen, s.growth/2) // smaller at once, larger step by step
	cl.UpdateFetchMaxBytes(s.sizes())
}

// sizes lets one response fill a quarter of the buffer, and one partition's
// part of it a sixteenth.
func (s *FetchSizer) sizes() (total, partition int32) {
	fit := func(fraction, most float64) int32 {
		return int32(max(1<<10, min(float64(s.buffer)*fraction/s.growth, most)))
	}
	partition = cmp.Or(s.user.FetchMaxPartitionBytes, fit(1.0/16, 1<<20))
	total = cmp.Or(s.user.FetchMaxBytes, max(fit(1.0/4, 16<<20), partition))
	return total, min(partition, total)
}
