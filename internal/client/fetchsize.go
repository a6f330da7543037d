package client

import (
	"cmp"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// recordOverhead is what a fetched record takes in memory beside its bytes.
	recordOverhead = 280
	// freeGrowth is the growth that the full fetch sizes allow for.
	freeGrowth = 4
	// memory is the weight that earlier batches keep with each new one.
	memory = 0.9
)

// FetchSizer fits fetch sizes to the buffer. Kafka's limits count compressed
// bytes, so it follows how much fetched data grows in memory.
//
// Sizes are no smaller than they must be. A response that has room for only
// some partitions puts them out of step, and then prefetches are thrown away.
type FetchSizer struct {
	buffer int64
	user   Settings
	client *kgo.Client

	mu             sync.Mutex // guards the two sums; takes no other lock
	wire, inMemory float64
}

// NewFetchSizer returns a sizer for a buffer of that many bytes. Sizes that the
// user set stay as they are.
func NewFetchSizer(buffer int64, user Settings) *FetchSizer {
	return &FetchSizer{buffer: buffer, user: user}
}

// Options sets the first sizes, and the hooks that adjust them.
func (s *FetchSizer) Options() []kgo.Opt {
	total, partition := s.sizes(1)
	return []kgo.Opt{kgo.FetchMaxBytes(total), kgo.FetchMaxPartitionBytes(partition), kgo.WithHooks(s)}
}

// OnNewClient implements kgo.HookNewClient.
func (s *FetchSizer) OnNewClient(cl *kgo.Client) { s.client = cl }

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (s *FetchSizer) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wire = s.wire*memory + float64(m.CompressedBytes)
	s.inMemory = s.inMemory*memory + float64(m.UncompressedBytes+m.NumRecords*recordOverhead)
	s.client.UpdateFetchMaxBytes(s.sizes(s.inMemory / max(1, s.wire)))
}

// sizes lets a response take a quarter of the buffer on the wire, and at most
// all of it in memory. One partition gets a quarter of a response.
func (s *FetchSizer) sizes(growth float64) (total, partition int32) {
	response := float64(s.buffer) / max(growth, freeGrowth)
	fit := func(size, most float64) int32 { return int32(max(1<<10, min(size, most))) }
	partition = cmp.Or(s.user.FetchMaxPartitionBytes, fit(response/4, 1<<20))
	total = cmp.Or(s.user.FetchMaxBytes, max(fit(response, 50<<20), partition))
	return total, min(partition, total)
}
