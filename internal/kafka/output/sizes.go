package output

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/kafka/outbox"
	"github.com/sluice/sluice/internal/records"
)

const (
	// largestBatch is the highest bound that kgo takes.
	largestBatch = 1 << 30
	// batchHeader is what a batch takes beside its records.
	batchHeader = 61
	// letterTail is how far from a batch's end a dead letter's last header lies
	// at most. Only those of its trace follow it.
	letterTail = 16 << 10
	zstdBetter = 3
)

// Sizes knows which records fit their topics. It is safe for concurrent use.
//
// A broker limits a batch as it is compressed, and kgo limits it before that. A
// record that its source topic took may therefore be too large for kgo, or for
// the client's codec. So dead letters are free of kgo's bound, and one that
// would not fit is compressed harder.
type Sizes struct {
	batchLimit  func(topic string) int32
	compressor  kgo.Compressor // nil for none
	deadLetters []string
	strong      []kgo.Compressor

	mu     sync.Mutex     // guards limits; takes no other lock
	limits map[string]int // of the dead-letter topics
}

// NewSizes takes the user's batch limit and compressor, and the dead-letter topics.
func NewSizes(batchLimit func(topic string) int32, compressor kgo.Compressor, deadLetterTopics ...string) *Sizes {
	s := &Sizes{batchLimit: batchLimit, compressor: compressor, limits: map[string]int{}}
	for _, topic := range deadLetterTopics {
		if topic != "" {
			s.deadLetters, s.limits[topic] = append(s.deadLetters, topic), outbox.DeadLetterBatch
		}
	}
	for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression().WithLevel(gzip.BestCompression), kgo.ZstdCompression().WithLevel(zstdBetter)} {
		compressor, _ := kgo.DefaultCompressor(codec) // it refuses only unknown codecs
		s.strong = append(s.strong, compressor)
	}
	return s
}

// Options returns what the client needs, after the user's options. streaming
// says that those have kgo.StreamingCompression, which only kgo's own compressor can do.
func (s *Sizes) Options(streaming bool) []kgo.Opt {
	switch {
	case len(s.deadLetters) == 0:
		return nil
	case streaming:
		return []kgo.Opt{kgo.ProducerBatchMaxBytesFn(s.clientLimit)}
	}
	return []kgo.Opt{kgo.ProducerBatchMaxBytesFn(s.clientLimit), kgo.WithCompressor(s)}
}

func (s *Sizes) clientLimit(topic string) int32 {
	if slices.Contains(s.deadLetters, topic) {
		return largestBatch
	}
	return s.batchLimit(topic)
}

func (s *Sizes) learn(found map[string]outbox.Topic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, topic := range s.deadLetters {
		if limit := found[topic].Limit; limit > 0 {
			s.limits[topic] = limit
		}
	}
}

// fitsDeadLetterTopics reports whether each of them takes a batch of that size.
func (s *Sizes) fitsDeadLetterTopics(size int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !slices.ContainsFunc(s.deadLetters, func(topic string) bool { return size+batchHeader > s.limits[topic] })
}

// Compress implements kgo.Compressor. kgo does not say which topic a batch is
// for, so a dead letter is known by its header.
func (s *Sizes) Compress(dst *bytes.Buffer, src []byte, flags ...kgo.CompressFlag) ([]byte, kgo.CompressionCodecType) {
	best, codec := src, kgo.CodecNone
	if s.compressor != nil {
		best, codec = s.compressor.Compress(dst, src, flags...)
	}
	if s.fitsDeadLetterTopics(len(best)) || !bytes.Contains(src[max(0, len(src)-letterTail):], []byte(records.HeaderOriginTimestamp)) {
		return best, codec
	}
	for _, strong := range s.strong {
		if packed, with := strong.Compress(new(bytes.Buffer), src, flags...); with > kgo.CodecNone && len(packed) < len(best) {
			best, codec = packed, with
		}
		if s.fitsDeadLetterTopics(len(best)) {
			break // gzip comes first, since every reader has it
		}
	}
	return best, codec
}

// oversize implements outbox.Host. It leaves a record's framing out, so it errs
// on the side of asking the broker.
func (s *Sizes) oversize(r *kgo.Record, limit int) error {
	size := records.Size(r)
	if most := int(s.clientLimit(r.Topic)); size > most {
		return fmt.Errorf("%w (it has %d bytes, and kgo.ProducerBatchMaxBytes is %d)", kerr.MessageTooLarge, size, most)
	}
	if limit == 0 || size <= limit {
		return nil
	}
	content := slices.Concat(r.Key, r.Value)
	for _, h := range r.Headers {
		content = append(append(content, h.Key...), h.Value...)
	}
	if packed, _ := s.Compress(new(bytes.Buffer), content); len(packed) > limit {
		return fmt.Errorf("%w (it has %d bytes, %d when compressed, and the topic's %s is %d)", kerr.MessageTooLarge, size, min(size, len(packed)), configLimit, limit)
	}
	return nil
}
