package output

import (
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/records"
)

// The headers of a dead letter, beside those that name its source. They are a stored
// format: see docs/failures.md.
const (
	HeaderGroup    = "sluice-group"
	HeaderAttempts = "sluice-attempts"
	HeaderError    = "sluice-error"
)

// deadLetter has no timestamp of its own, so that retention counts from now.
func deadLetter(d *engine.DeadLetter, group string) *kgo.Record {
	source := d.Source
	letter := records.Clone(&kgo.Record{Topic: d.Topic, Key: source.Key, Value: source.Value, Headers: source.Headers})
	headers := records.AppendLastRead(make([]kgo.RecordHeader, 0, 11), records.PlaceOf(source))
	headers = append(headers,
		kgo.RecordHeader{Key: HeaderGroup, Value: []byte(group)},
		kgo.RecordHeader{Key: HeaderAttempts, Value: strconv.AppendInt(nil, int64(d.Attempts), 10)},
		kgo.RecordHeader{Key: HeaderError, Value: []byte(d.Failure.Text)})
	records.Headers{Record: letter}.SetAll(records.AppendOrigin(headers, records.Origin(source))...)
	return letter
}
