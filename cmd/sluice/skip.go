package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/report/printable"
)

// skip marks one record as finished in the commit of a group that has no members.
type skip struct {
	group, topic      string
	partition, offset int64
	dryRun            bool
	maxMetadataBytes  int
}

// skipped is what a skip has done, or would do.
type skipped struct {
	Group     string `json:"group"`
	Topic     string `json:"topic"`
	Partition int64  `json:"partition"`
	Offset    int64  `json:"offset"`
	DryRun    bool   `json:"dry_run"`
	// Skipped is false if the record was finished already.
	Skipped bool `json:"skipped"`
	// Committed is the group's offset afterwards.
	Committed int64 `json:"committed"`
}

func (k *skip) declare(flags *flag.FlagSet) {
	flags.StringVar(&k.group, "group", "", "the consumer group's `name` (required)")
	flags.StringVar(&k.topic, "topic", "", "the record's `topic` (required)")
	k.partition, k.offset = -1, -1
	flags.Func("partition", "the record's partition `number` (required)", setDecimal(&k.partition, math.MaxInt32))
	flags.Func("offset", "the record's offset, a `number` (required)", setDecimal(&k.offset, math.MaxInt64-1))
	flags.BoolVar(&k.dryRun, "dry-run", false, "check everything, but commit nothing")
	flags.IntVar(&k.maxMetadataBytes, "max-metadata-bytes", 4096, "the broker's offset.metadata.max.bytes, in `bytes`")
}

// setDecimal differs from flag.Int64Var, which would take 010 for offset 8.
func setDecimal(n *int64, most int64) func(string) error {
	return func(text string) (err error) {
		if *n, err = strconv.ParseInt(strings.TrimSpace(text), 10, 64); err != nil || *n < 0 || *n > most {
			return fmt.Errorf("want digits alone, from 0 to %d", most)
		}
		return nil
	}
}

func (k *skip) check() error {
	return errors.Join(
		require(k.group != "", "no group: give --group"),
		require(k.topic != "", "no topic: give --topic"),
		require(k.partition >= 0, "no partition: give --partition"),
		require(k.offset >= 0, "no offset: give --offset"),
		require(0 < k.maxMetadataBytes && k.maxMetadataBytes <= commit.MaxMetadataBytes,
			fmt.Sprintf("--max-metadata-bytes is %d, want 1 to %d", k.maxMetadataBytes, commit.MaxMetadataBytes)))
}

func (k *skip) run(ctx context.Context, s *session) error {
	if err := s.connect(ctx); err != nil {
		return err
	}
	report, err := s.inspect(ctx, k.group)
	if err != nil {
		return err
	}
	if report.Members > 0 {
		return fmt.Errorf("group %q has members (%d), which would overwrite the change: skip the record on the service's status page, "+
			"or stop them all; a member that crashed stays until its session times out", k.group, report.Members)
	}
	l, err := s.measure(ctx, k.topic)
	if err != nil {
		return err
	}
	record, err := k.fetch(ctx, s, l)
	if err != nil {
		return err
	}

	// The commit is read last, to leave a member no time to join, commit and leave before it is written.
	ctx, cancel := s.limit(ctx)
	defer cancel()
	commits, err := s.admin.FetchOffsets(kadm.RequireStable(ctx), k.group)
	before, ok := commits.Lookup(k.topic, record.Partition)
	if err := cmp.Or(err, before.Err); err != nil {
		return fmt.Errorf("reading the commit, which waits for any open transaction: %w", err)
	}
	if !ok || before.At < 0 {
		return fmt.Errorf("group %q has no commit for partition %d of topic %q", k.group, k.partition, k.topic)
	}
	after, err := amendment{
		topicID: l.id, record: record, limit: max(k.maxMetadataBytes, len(before.Metadata)),
		epochEnd: func(epoch int32) (int64, error) { return epochEnd(ctx, s.admin, record, epoch) },
		first: func(start int64, readCommitted bool, alike func(*kgo.Record) bool) (int64, error) {
			return firstAlike(ctx, s, record, start, readCommitted, alike)
		},
	}.apply(before.Offset)
	if err != nil {
		return err
	}
	if after != before.Offset && !k.dryRun {
		// The broker refuses this commit if the group has gained a member meanwhile.
		if err := s.admin.CommitAllOffsets(ctx, k.group, kadm.OffsetsList{after}.Offsets()); err != nil {
			return fmt.Errorf("committing for group %q, which must have no members: %w", k.group, err)
		}
	}
	return k.report(s, record, after != before.Offset, after.At)
}

// fetch reads the record, which shows that it exists and gives its leader epoch.
func (k *skip) fetch(ctx context.Context, s *session, l log) (record *kgo.Record, err error) {
	span, ok := l.spans[int32(k.partition)]
	switch {
	case !ok:
		return nil, cmp.Or(l.down[int32(k.partition)], fmt.Errorf("topic %q has no partition %d", k.topic, k.partition))
	case k.offset < span.Start || k.offset >= span.End:
		return nil, fmt.Errorf("there is no record at offset %d: the partition starts at %d, and its next offset is %d", k.offset, span.Start, span.End)
	}
	l.spans = map[int32]commit.Range{int32(k.partition): {Start: k.offset, End: k.offset + 1}}
	err = s.read(ctx, l, kgo.ReadUncommitted(), func(_ int32, records []*kgo.Record, _ int64) error {
		if len(records) == 0 {
			return fmt.Errorf("there is no record at offset %d: it was compacted away, or is a transaction's marker", k.offset)
		}
		record = records[0]
		return nil
	})
	return record, err
}

// firstAlike returns the lowest offset from start up to r's whose record is alike.
func firstAlike(ctx context.Context, s *session, r *kgo.Record, start int64, readCommitted bool, alike func(*kgo.Record) bool) (int64, error) {
	isolation := kgo.ReadUncommitted()
	if readCommitted {
		isolation = kgo.ReadCommitted()
	}
	first, before := r.Offset, log{topic: r.Topic, spans: map[int32]commit.Range{r.Partition: {Start: start, End: r.Offset}}}
	err := s.read(ctx, before, isolation, func(_ int32, records []*kgo.Record, _ int64) error {
		for _, earlier := range records {
			if alike(earlier) {
				first = earlier.Offset
				return errEnough
			}
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return first, err
}

// epochEnd returns where the records of a leader epoch end in r's partition, or
// -1 if the log has lost that epoch.
func epochEnd(ctx context.Context, admin *kadm.Client, r *kgo.Record, epoch int32) (int64, error) {
	var req kadm.OffsetForLeaderEpochRequest
	req.Add(r.Topic, r.Partition, epoch)
	ends, err := admin.OffsetForLeaderEpoch(ctx, req)
	end, ok := ends[r.Topic][r.Partition]
	if err := cmp.Or(err, end.Err, require(ok, "the broker left the partition out")); err != nil {
		return 0, fmt.Errorf("checking the completed set against the log: %w", err)
	}
	if end.LeaderEpoch < epoch {
		return -1, nil
	}
	return end.EndOffset, nil
}

func (k *skip) report(s *session, r *kgo.Record, changed bool, committed int64) error {
	if s.json {
		return writeJSON(s.stdout, skipped{k.group, k.topic, k.partition, k.offset, k.dryRun, changed, committed})
	}
	what := fmt.Sprintf("offset %d of %s partition %d, with key %s", k.offset, printable.Text(k.topic), k.partition, printable.Key(r.Key))
	format := "skipped %s\n"
	if !changed {
		format = "nothing to do: %s, is finished already\n"
	} else if k.dryRun {
		format = "would skip %s\n"
	}
	_, err := fmt.Fprintf(s.stdout, format, what)
	return err
}
