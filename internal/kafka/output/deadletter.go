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
	records.SetLastRead(letter, records.PlaceOf(source))
	headers := records.Headers{Record: letter}
	headers.Set(HeaderGroup, group)
	headers.Set(HeaderAttempts, strconv.Itoa(d.Attempts))
	headers.Set(HeaderError, d.Failure.Text)
	records.SetOrigin(letter, records.Origin(source))
	return letter
}
