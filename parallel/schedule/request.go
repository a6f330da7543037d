package schedule

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The headers that make a record a request. They are a stored format. Letter case in
// their names and spaces around their values do not matter, and the last of a name counts.
const (
	// HeaderTarget names the topic that the record is for.
	HeaderTarget = "sluice-target"
	// HeaderDue is its time: RFC 3339, or Unix milliseconds in decimal.
	HeaderDue = "sluice-due"
)

const (
	// horizon is the longest delay. A later time is a mistake, such as Unix nanoseconds.
	horizon = 100 * 365 * 24 * time.Hour
	// A number between these is before April 1973 as milliseconds, and after it as seconds.
	leastSeconds, mostSeconds = 1e8, 1e11
)

// The errors quote no header, since it is a record's data. The dead letter has it.
var (
	errNoDue      = errors.New("the request has no " + HeaderDue + " header, want the time at which it is due")
	errDueFormat  = errors.New("the " + HeaderDue + " header is no time, want RFC 3339 with a zone, or Unix milliseconds")
	errDueSeconds = errors.New("the " + HeaderDue + " header looks like a time in Unix seconds, want milliseconds")
	errDueTooFar  = errors.New("the " + HeaderDue + " header is a time over 100 years away, want RFC 3339 or Unix milliseconds")
	errNoTarget   = errors.New("the request has no " + HeaderTarget + " header, want the topic that it is for")
	errTarget     = errors.New("the " + HeaderTarget + " header names a topic that is not among the scheduler's targets")
)

// At returns a copy of r for the schedule topic, which asks that r reach r.Topic at
// due. A time in the past means now. The copy has r's key, value, headers and context.
// Write it with any client, or with [parallel.Emit].
func At(topic string, due time.Time, r *kgo.Record) *kgo.Record {
	headers := ownHeaders(r)
	for i := range headers {
		headers[i].Value = bytes.Clone(headers[i].Value)
	}
	return &kgo.Record{
		Topic: topic, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Context: r.Context,
		Headers: append(headers,
			kgo.RecordHeader{Key: HeaderTarget, Value: []byte(r.Topic)},
			kgo.RecordHeader{Key: HeaderDue, Value: due.UTC().AppendFormat(nil, time.RFC3339Nano)}),
	}
}

// ownHeaders returns r's headers without those of a request.
func ownHeaders(r *kgo.Record) []kgo.RecordHeader {
	return slices.DeleteFunc(slices.Clone(r.Headers), func(h kgo.RecordHeader) bool {
		return strings.EqualFold(h.Key, HeaderTarget) || strings.EqualFold(h.Key, HeaderDue)
	})
}

func header(r *kgo.Record, name string) []byte {
	for _, h := range slices.Backward(r.Headers) {
		if strings.EqualFold(h.Key, name) {
			return bytes.TrimSpace(h.Value)
		}
	}
	return nil
}

// request is what a record's headers ask for.
type request struct {
	target string
	due    time.Time
}

// readRequest returns r's request, or why it makes no sense.
func readRequest(r *kgo.Record, targets []string, now time.Time) (request, error) {
	target := header(r, HeaderTarget)
	i := slices.IndexFunc(targets, func(name string) bool { return name == string(target) })
	switch {
	case len(target) == 0:
		return request{}, errNoTarget
	case i < 0:
		return request{}, errTarget
	}
	due, err := parseDue(string(header(r, HeaderDue)))
	if err == nil && due.Sub(now) > horizon {
		err = errDueTooFar
	}
	return request{targets[i], due}, err
}

// dueLayouts are RFC 3339, and the forms near it that languages print: with a shorter zone, or without seconds.
var dueLayouts = [...]string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04Z07:00"}

func parseDue(text string) (time.Time, error) {
	switch {
	case text == "":
		return time.Time{}, errNoDue
	case strings.Contains(text, ":"):
		return parseDate(text)
	}
	whole, fraction, _ := strings.Cut(text, ".")
	millis, err := strconv.ParseUint(whole, 10, 63)
	switch {
	case err != nil, strings.Trim(fraction, "0123456789") != "":
		return time.Time{}, errDueFormat
	case millis >= leastSeconds && millis < mostSeconds:
		return time.Time{}, errDueSeconds // to take it for a time in the past would deliver it early
	}
	due := time.UnixMilli(int64(millis))
	if strings.Trim(fraction, "0") != "" {
		due = due.Add(time.Millisecond)
	}
	return due, nil
}

func parseDate(text string) (time.Time, error) {
	if strings.HasSuffix(text, "]") {
		text, _, _ = strings.Cut(text, "[") // the zone's name, which follows its offset
	}
	// RFC 3339 allows lower case, and a space after the date. Package time does not.
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range dueLayouts {
		if due, err := time.Parse(layout, text); err == nil {
			return due, nil
		}
	}
	return time.Time{}, errDueFormat
}
