package broker

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Span is the offsets of a partition from Start up to, but not including, End.
type Span struct{ Start, End int64 }

// Spans returns what each partition of the topic holds now.
func Spans(ctx context.Context, admin *kadm.Client, topic string) (map[int32]Span, error) {
	starts, err := admin.ListStartOffsets(ctx, topic)
	if err == nil {
		err = starts.Error()
	}
	if err != nil {
		return nil, fmt.Errorf("topic %q: %w", topic, err)
	}
	ends, err := admin.ListEndOffsets(ctx, topic)
	if err == nil {
		err = ends.Error()
	}
	if err != nil {
		return nil, fmt.Errorf("topic %q: %w", topic, err)
	}
	spans := map[int32]Span{}
	for partition, start := range starts[topic] {
		spans[partition] = Span{start.Offset, ends[topic][partition].Offset}
	}
	return spans, nil
}

// Read passes the committed records within the spans to visit: those of one
// partition at a time, in order, with the offset to read next. It waits for any
// transaction that is open within a span.
func (l List) Read(ctx context.Context, topic string, spans map[int32]Span, visit func(partition int32, records []*kgo.Record, next int64) error) error {
	unread := map[int32]kgo.Offset{}
	for partition, span := range spans {
		if span.Start < span.End {
			unread[partition] = kgo.NewOffset().At(span.Start)
		}
	}
	if len(unread) == 0 {
		return nil
	}
	client, err := l.Dial(ctx,
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: unread}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords()) // a span may end with a transaction's marker
	if err != nil {
		return err
	}
	defer client.Close()

	for left := len(unread); left > 0; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read topic %q: %w", topic, err)
		}
		var parts []kgo.FetchTopicPartition
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			if len(p.Records) > 0 {
				parts = append(parts, p)
			}
		})
		for _, p := range parts {
			end := spans[p.Partition].End
			next := min(p.Records[len(p.Records)-1].Offset+1, end)
			records := slices.DeleteFunc(p.Records, func(r *kgo.Record) bool { return r.Offset >= end || r.Attrs.IsControl() })
			if err := visit(p.Partition, records, next); err != nil {
				return err
			}
			if next == end {
				client.PauseFetchPartitions(map[string][]int32{topic: {p.Partition}})
				left--
			}
		}
	}
	return nil
}

// Header returns the value of the record's last header of that name, or "".
func Header(r *kgo.Record, name string) string {
	for _, h := range slices.Backward(r.Headers) {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}
