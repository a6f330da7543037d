package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// A request is the record to publish, with two more headers. The event has a
// third in their place.
const (
	headerDue   = "schedule-at"
	headerTopic = "schedule-topic"
	headerID    = "schedule-id"
)

// intake moves requests from Kafka into the table.
type intake struct {
	pool *pgxpool.Pool
	// targets are the topics that a request may name. Without this list, whoever
	// can write a request could write wherever the scheduler can.
	targets []string
}

// handle needs ordering.Unordered: it stores the records behind a malformed one.
func (in intake) handle(ctx context.Context, requests []*kgo.Record) error {
	var events []event
	malformed := parallel.BatchErrors{}
	for i, r := range requests {
		if e, err := in.parse(r); err != nil {
			malformed[i] = parallel.Permanent(err)
		} else {
			events = append(events, e)
		}
	}
	if err := insert(ctx, in.pool, events); err != nil {
		return fmt.Errorf("store requests: %w", err)
	}
	return malformed
}

func (in intake) parse(r *kgo.Record) (event, error) {
	e := event{
		source: source{r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli()},
		key:    r.Key, value: r.Value,
		headerNames: [][]byte{}, headerValues: [][]byte{},
	}
	var due string
	for _, h := range r.Headers {
		switch strings.ToLower(h.Key) {
		case headerDue:
			due = strings.TrimSpace(string(h.Value))
		case headerTopic:
			e.topic = strings.TrimSpace(string(h.Value))
		case headerID: // an event that is scheduled again gets a new one
		default:
			e.headerNames, e.headerValues = append(e.headerNames, []byte(h.Key)), append(e.headerValues, h.Value)
		}
	}

	// RFC 3339 also allows lower case, and a space for the T.
	at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(due), " ", "T", 1))
	if err != nil {
		return event{}, fmt.Errorf("the header %s must be an RFC 3339 time with a zone, such as 2030-01-31T09:00:00Z", headerDue)
	}
	if !slices.Contains(in.targets, e.topic) {
		return event{}, fmt.Errorf("the header %s must be one of %q", headerTopic, in.targets)
	}
	// PostgreSQL keeps microseconds, and rounding down would be early.
	e.due = at.Add(time.Microsecond - 1).Truncate(time.Microsecond)
	return e, nil
}
