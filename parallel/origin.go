package parallel

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/records"
)

// Position names one record in Kafka.
type Position struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

func (p Position) topicPartition() engine.TopicPartition {
	return engine.TopicPartition{Topic: p.Topic, Partition: p.Partition}
}

// The headers that a dead letter has beside its own. Numbers are decimal text.
const (
	HeaderTopic     = "sluice-topic" // where the record was read
	HeaderPartition = "sluice-partition"
	HeaderOffset    = "sluice-offset"
	HeaderTimestamp = "sluice-timestamp" // its timestamp, in Unix milliseconds
	HeaderGroup     = "sluice-group"     // the group that gave it up
	HeaderAttempts  = "sluice-attempts"  // failed attempts
	HeaderError     = "sluice-error"     // the last error, as UTF-8 of at most 1,024 bytes
)

// Origin returns where and when r was first written. That is r's own position
// and timestamp, unless r is a dead letter or was sent back from one, however
// many times. A handler that ignores stale changes compares origins, since a
// record that was sent back has a new offset and timestamp.
//
// Origin reads the HeaderOrigin headers or, if r has none of them, HeaderTopic,
// HeaderPartition, HeaderOffset and HeaderTimestamp. Headers that are incomplete
// or make no sense give r's own position.
func Origin(r *kgo.Record) (Position, time.Time) {
	place := records.Origin(r)
	return Position{place.Topic, place.Partition, place.Offset}, place.Time
}

// The headers in which a dead letter carries its Origin. A program that sends
// dead letters back keeps them.
const (
	HeaderOriginTopic     = "sluice-origin-topic"
	HeaderOriginPartition = "sluice-origin-partition"
	HeaderOriginOffset    = "sluice-origin-offset"
	HeaderOriginTimestamp = "sluice-origin-timestamp" // in Unix milliseconds
)
