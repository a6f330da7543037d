package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/parallel"
)

var errUnroutable = errors.New("--skip-unroutable goes past such letters")

// failureHeaders are what a dead letter adds to its record.
var failureHeaders = []string{
	parallel.HeaderTopic, parallel.HeaderPartition, parallel.HeaderOffset, parallel.HeaderTimestamp,
	parallel.HeaderGroup, parallel.HeaderAttempts, parallel.HeaderError,
	parallel.HeaderOriginTopic, parallel.HeaderOriginPartition, parallel.HeaderOriginOffset, parallel.HeaderOriginTimestamp,
}

// restoredHeaders are the letter's own headers, and those that let parallel.Origin answer for
// the restored record as it does for the letter, also if the letter itself has no origin headers.
func restoredHeaders(letter *kgo.Record, origin parallel.Position, when time.Time) []kmsg.Header {
	headers := make([]kmsg.Header, 0, len(letter.Headers))
	for _, h := range letter.Headers {
		if !slices.Contains(failureHeaders, h.Key) {
			headers = append(headers, kmsg.Header{Key: h.Key, Value: h.Value})
		}
	}
	return append(headers,
		kmsg.Header{Key: parallel.HeaderOriginTopic, Value: []byte(origin.Topic)},
		kmsg.Header{Key: parallel.HeaderOriginPartition, Value: strconv.AppendInt(nil, int64(origin.Partition), 10)},
		kmsg.Header{Key: parallel.HeaderOriginOffset, Value: strconv.AppendInt(nil, origin.Offset, 10)},
		kmsg.Header{Key: parallel.HeaderOriginTimestamp, Value: strconv.AppendInt(nil, when.UnixMilli(), 10)})
}

// send sends letters back, and marks those that arrived. The error is for the first that did not.
func (d *redrive) send(ctx context.Context, letters []queued) (err error) {
	stoppedAt := func(l queued, err error) error {
		return fmt.Errorf("stopped at letter %s of %q: %w", l.id(), d.topic, err)
	}
	var records []*kgo.Record
	var routed []queued
	for _, l := range letters {
		r, bad := d.queue.record(l)
		if bad = cmp.Or(bad, d.checkTarget(ctx, *l.to)); bad == nil {
			records, routed = append(records, r), append(routed, l)
		} else if d.skipUnroutable && errors.Is(bad, errUnroutable) {
			d.outcome.Unroutable++
			d.done(l)
			fmt.Fprintf(d.stderr, "letter %s has no origin to go to\n", l.id())
		} else {
			err = stoppedAt(l, bad)
			break
		}
	}

	refusals := make([]error, len(records))
	if !d.dryRun {
		refusals = d.produce(ctx, records)
	}
	for i, l := range slices.Backward(routed) {
		switch refusal := refusals[i]; {
		case refusal == nil:
			d.outcome.Sent[l.to.topic]++
			d.done(l)
		case errors.Is(refusal, kerr.MessageTooLarge):
			err = stoppedAt(l, fmt.Errorf("writing to topic %q, whose max.message.bytes --max-batch-bytes must match: %w", l.to.topic, refusal))
		default:
			err = stoppedAt(l, fmt.Errorf("writing to topic %q: %w", l.to.topic, refusal))
		}
	}
	return err
}

func (d *redrive) done(l queued) {
	d.progress.add(l.partition, l.offset, l.offset+1)
	d.outcome.Unread--
}

func (d *redrive) checkTarget(ctx context.Context, to target) error {
	if to.topic == "" || to.partition < 0 {
		return fmt.Errorf("the headers %s and %s name no origin; %w", parallel.HeaderTopic, parallel.HeaderPartition, errUnroutable)
	}
	if _, seen := d.partitions[to.topic]; !seen {
		ctx, cancel := d.limit(ctx)
		defer cancel()
		details, err := d.admin.ListTopics(ctx, to.topic)
		err = cmp.Or(err, details.Error())
		if err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) && !errors.Is(err, kerr.InvalidTopicException) {
			return fmt.Errorf("looking up topic %q: %w", to.topic, err)
		}
		d.partitions[to.topic] = len(details[to.topic].Partitions)
	}
	if to.partition >= int64(d.partitions[to.topic]) {
		return fmt.Errorf("its origin, partition %d of topic %q, does not exist; %w", to.partition, to.topic, errUnroutable)
	}
	return nil
}

// produce returns the result of each record. The client must have kgo.ManualFlushing: since
// none is written before all are queued, those behind a refused one fail with it.
func (s *session) produce(ctx context.Context, records []*kgo.Record) []error {
	limited, cancel := s.limit(ctx)
	defer cancel()
	errs := make([]error, len(records))
	var answered sync.WaitGroup
	answered.Add(len(records))
	for i, r := range records {
		s.client.Produce(limited, r, func(_ *kgo.Record, err error) {
			errs[i] = err
			answered.Done()
		})
	}
	_ = s.client.Flush(context.WithoutCancel(ctx)) // it fails only by its context, and the records end by theirs
	answered.Wait()
	return errs
}
