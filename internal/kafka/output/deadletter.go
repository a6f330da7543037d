package output

import (
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/records"
)

// The headers of a dead letter. They are a stored format: see docs/failures.md.
const (
	HeaderTopic     = "sluice-topic"
	HeaderPartition = "sluice-partition"
	HeaderOffset    = "sluice-offset"
	HeaderTimestamp = "sluice-timestamp"
	HeaderGroup     = "sluice-group"
	HeaderAttempts  = "sluice-attempts"
	HeaderError     = "sluice-error"

	HeaderOriginTopic     = "sluice-origin-topic"
	HeaderOriginPartition = "sluice-origin-partition"
	HeaderOriginOffset    = "sluice-origin-offset"
	HeaderOriginTimestamp = "sluice-origin-timestamp"
)

// deadLetter has no timestamp of its own, so that retention counts from now.
func deadLetter(d *engine.DeadLetter, group string) *kgo.Record {
	source := d.Source
	letter := records.Clone(&kgo.Record{Topic: d.Topic, Key: source.Key, Value: source.Value, Headers: source.Headers})
	lastRead.write(letter, placeOf(source))
	headers := records.Headers{Record: letter}
	headers.Set(HeaderGroup, group)
	headers.Set(HeaderAttempts, strconv.Itoa(d.Attempts))
	headers.Set(HeaderError, d.Failure.Text)
	firstWritten.write(letter, Origin(source))
	return letter
}
