package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/kafka/extent"
)

// transactionPatience is how much longer than --timeout a read waits for an open
// transaction. It is above the time after which Kafka aborts one of sluice's.
const transactionPatience = time.Minute

// log is a topic as it was at one moment.
type log struct {
	topic string
	id    kadm.TopicID
	spans map[int32]commit.Range // the offsets that each partition holds
	down  map[int32]error        // why a partition has no span
}

func (s *session) measure(ctx context.Context, topic string) (log, error) {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	topics, err := extent.Measure(ctx, s.admin, topic)
	if err := cmp.Or(err, topics[topic].Err); err != nil {
		return log{}, fmt.Errorf("topic %q: %w", topic, err)
	}
	l := log{topic: topic, id: topics[topic].ID, spans: map[int32]commit.Range{}, down: map[int32]error{}}
	for partition, p := range topics[topic].Partitions {
		if p.Err != nil {
			l.down[partition] = fmt.Errorf("partition %d of topic %q cannot be read: %w", partition, topic, p.Err)
		} else {
			l.spans[partition] = commit.Range{Start: p.Start, End: p.End}
		}
	}
	return l, nil
}

// missing returns an error if a read of the log leaves partitions out.
func (l log) missing() error {
	if len(l.down) == 0 {
		return nil
	}
	partitions := slices.Sorted(maps.Keys(l.down))
	if len(partitions) == 1 {
		return l.down[partitions[0]]
	}
	return fmt.Errorf("%w; nor can %d more", l.down[partitions[0]], len(partitions)-1)
}

// errEnough is how a visitor ends a read early.
var errEnough = errors.New("enough has been read")

// A visitor takes records of one partition, in order, and the offset to read next.
type visitor func(partition int32, records []*kgo.Record, next int64) error

// read passes on the records within the log's spans, without transaction markers.
func (s *session) read(ctx context.Context, l log, isolation kgo.IsolationLevel, visit visitor) error {
	starts, unread := map[int32]kgo.Offset{}, map[int32]int64{}
	for partition, span := range l.spans {
		if span.Start < span.End {
			starts[partition], unread[partition] = kgo.NewOffset().At(span.Start), span.End
		}
	}
	if len(unread) == 0 {
		return nil
	}
	client, err := kgo.NewClient(slices.Concat(s.opts, []kgo.Opt{
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{l.topic: starts}),
		kgo.FetchIsolationLevel(isolation),
		kgo.FetchMaxWait(250 * time.Millisecond),
		kgo.KeepControlRecords(), // a span may end with a marker
	})...)
	if err != nil {
		return err
	}
	defer client.Close()

	for len(unread) > 0 {
		parts, err := poll(ctx, client, s.timeout+transactionPatience)
		if err != nil {
			return fmt.Errorf("reading topic %q: %w", l.topic, err)
		}
		for _, p := range parts {
			end, wanted := unread[p.Partition]
			if !wanted {
				continue
			}
			next := min(p.Records[len(p.Records)-1].Offset+1, end)
			records := slices.DeleteFunc(p.Records, func(r *kgo.Record) bool { return r.Offset >= end || r.Attrs.IsControl() })
			if err := visit(p.Partition, records, next); err != nil {
				return err
			}
			if next == end {
				client.PauseFetchPartitions(map[string][]int32{l.topic: {p.Partition}})
				delete(unread, p.Partition)
			}
		}
	}
	return nil
}

func poll(ctx context.Context, client *kgo.Client, patience time.Duration) (parts []kgo.FetchTopicPartition, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	fetches := client.PollFetches(ctx)
	if err = fetches.Err(); errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("nothing came for %v: a partition has no leader, or a transaction is still open", patience)
	}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if len(p.Records) > 0 {
			parts = append(parts, p)
		}
	})
	return parts, err
}

// header returns the value of the record's last header of that name, or "".
func header(r *kgo.Record, name string) string {
	for _, h := range slices.Backward(r.Headers) {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

// number returns the value of a header that holds a count or an offset, or -1.
func number(r *kgo.Record, name string) int64 {
	n, err := strconv.ParseInt(header(r, name), 10, 64)
	if err != nil || n < 0 {
		return -1
	}
	return n
}
