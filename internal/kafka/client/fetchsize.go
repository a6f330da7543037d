package client

import (
	"cmp"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/records"
)

const (
	// firstGrowth is assumed until a batch has been seen. Few data pack better.
	firstGrowth = 512
	// history is the weight that earlier batches keep with each new one.
	history = 0.9
	// batchHeader is what a batch has on the wire beside its records, rounded up.
	batchHeader = 64
	// brokerMemory is how long a broker counts after it has sent records.
	brokerMemory = 10 * time.Second
)

// ErrPostponed is a partition's error in a poll if its records were left packed
// for lack of memory. The client fetches them again by itself.
var ErrPostponed = errors.New("too much fetched data waits for a poll")

// FetchSizer bounds what the client has fetched and nobody has polled yet. Over
// all brokers that may take a quarter of the buffer's size, and up to all of it
// while the buffer holds little. Kafka's limits count packed bytes, so the sizer
// follows how much the data grows in memory. The first response is a small sample.
//
// Data can suddenly pack far better than before. So the sizer is also the
// client's decompressor, and stops unpacking when far too much has come.
type FetchSizer struct {
	buffer int64
	user   Settings
	client *kgo.Client

	mu sync.Mutex // guards the rest; takes no other lock
	// These three fade with each batch: two sums, and the largest batch on the wire.
	wire, inMemory, largest float64
	brokers                 map[int32]time.Time // when each last sent records
	backlogs                int                 // partitions that have more to fetch
	// held is the memory that the buffer takes, and unpolled what waits in the client.
	held, unpolled int64
	sample         float64 // the bytes that came on the wire before a poll took the first records
	sampled        bool
	// newResponse lets a response's first batch through, so that no broker starves.
	newResponse bool
}

// NewFetchSizer returns a sizer for a buffer of that many bytes. Sizes that the
// user set stay as they are.
func NewFetchSizer(buffer int64, user Settings) *FetchSizer {
	return &FetchSizer{buffer: buffer, user: user, brokers: map[int32]time.Time{}}
}

// Options sets the first sizes, and the hooks that adjust them.
func (s *FetchSizer) Options() []kgo.Opt {
	total, partition := s.sizes()
	return []kgo.Opt{kgo.FetchMaxBytes(total), kgo.FetchMaxPartitionBytes(partition), kgo.WithHooks(s), kgo.WithDecompressor(s)}
}

// BeforePoll sets the sizes of the fetches that the poll will set off. held is the
// memory that the buffer takes, and backlogs how many partitions have more to fetch.
func (s *FetchSizer) BeforePoll(held int64, backlogs int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held, s.backlogs = held, backlogs
	s.client.UpdateFetchMaxBytes(s.sizes())
}

// AfterPoll reports whether the poll took a sample that had no room for all the
// partitions, and left room in the buffer for a full response.
func (s *FetchSizer) AfterPoll() (cutSample bool) {
	left := s.client.BufferedFetchBytes() + s.client.BufferedFetchRecords()*records.Overhead
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held, s.unpolled = s.held+max(0, s.unpolled-left), left
	if s.sampled || s.wire == 0 {
		return false
	}
	s.sampled = true
	return s.user.FetchMaxBytes == 0 && s.backlogs > 1 && s.held < s.buffer/4 && s.sample > float64(s.buffer)/firstGrowth/2
}

// OnNewClient implements kgo.HookNewClient.
func (s *FetchSizer) OnNewClient(cl *kgo.Client) {
	s.client = cl
	cl.UpdateFetchMaxBytes(s.sizes()) // NewClient has lowered the partition's size to the sample's
}

// OnBrokerRead implements kgo.HookBrokerRead.
func (s *FetchSizer) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key != kmsg.Fetch.Int16() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newResponse = true
	maps.DeleteFunc(s.brokers, func(_ int32, last time.Time) bool { return time.Since(last) > brokerMemory })
}

// Decompress implements kgo.Decompressor.
func (s *FetchSizer) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	s.mu.Lock()
	postpone := s.unpolled > s.buffer/2 && float64(s.held+s.unpolled) > 1.7*float64(s.buffer) && !s.newResponse
	s.newResponse = false
	s.mu.Unlock()
	if postpone {
		return nil, ErrPostponed
	}
	return s.user.Decompressor.Decompress(src, codec)
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (s *FetchSizer) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	if m.NumRecords == 0 { // as when it was postponed
		return
	}
	wire, inMemory := float64(m.CompressedBytes+batchHeader), m.UncompressedBytes+m.NumRecords*records.Overhead
	if m.CompressionType != 0 {
		inMemory += m.CompressedBytes
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wire, s.inMemory, s.largest = s.wire*history+wire, s.inMemory*history+float64(inMemory), max(s.largest*history, wire)
	if s.unpolled += int64(inMemory); !s.sampled {
		s.sample += wire
	}
	s.brokers[broker.NodeID] = time.Now()
	s.client.UpdateFetchMaxBytes(s.sizes())
}

// sizes divides the budget among the brokers, and among the partitions with a backlog.
//
// A response that has room for only some partitions puts them out of step, and
// then prefetches are thrown away. But a partition's part holds at least a batch,
// since a broker makes an exception only for the first partition of a response.
// It is not small during the sample either: a fetch session keeps a partition's
// size until that partition has brought records.
func (s *FetchSizer) sizes() (total, partition int32) {
	buffer := float64(s.buffer)
	onWire, part := buffer/firstGrowth, buffer/16
	if s.wire > 0 {
		budget := max(buffer/4, min(buffer, buffer*3/2-float64(s.held+s.unpolled)))
		onWire = min(buffer/4, budget*s.wire/s.inMemory)
		part = max(onWire/float64(max(4, s.backlogs)), s.largest)
	}
	fit := func(size, most float64) int32 { return int32(max(1<<10, min(size, most))) }
	partition = cmp.Or(s.user.FetchMaxPartitionBytes, fit(part, 1<<20))
	total = cmp.Or(s.user.FetchMaxBytes, max(fit(onWire/float64(max(1, len(s.brokers))), 50<<20), s.user.FetchMaxPartitionBytes))
	return total, partition
}
