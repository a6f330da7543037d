package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/report/printable"
)

// lettersAtOnce is how many letters are sent between two commits, and so how many a crash can repeat.
const lettersAtOnce = 100

// redrive sends dead letters back. It stops at the end that the topic had when it
// began, so a record that fails again is not sent round in a circle.
type redrive struct {
	topic, group           string
	filter                 filter
	dryRun, skipUnroutable bool
	maxBatchBytes          int

	*session
	progress   map[int32]*progress
	partitions map[string]int // how many each topic of origin has
	outcome    outcome
	shown      time.Time // when progress was last printed
}

// outcome is what a redrive has done, or would do.
type outcome struct {
	DryRun bool `json:"dry_run"`
	// Sent counts by topic of origin.
	Sent       map[string]int `json:"sent"`
	Unroutable int            `json:"unroutable"`
	// Unread is how many offsets are left to look at.
	Unread int64 `json:"unread"`
}

func (d *redrive) declare(flags *flag.FlagSet) {
	flags.StringVar(&d.topic, "topic", "", "the dead-letter `topic` (required)")
	flags.StringVar(&d.group, "progress-group", "", "the `name` of the group that remembers what was sent (default: the topic's name and -redrive)")
	flags.BoolVar(&d.dryRun, "dry-run", false, "count, but send and commit nothing")
	flags.BoolVar(&d.skipUnroutable, "skip-unroutable", false, "go past letters whose origin is not given or no longer exists, instead of stopping")
	flags.IntVar(&d.maxBatchBytes, "max-batch-bytes", 1_000_012, "the largest batch to write, in `bytes`; match it to the origin's max.message.bytes")
	d.filter.declare(flags)
}

func (d *redrive) check() error {
	const least, most = 512, 64 << 20
	return errors.Join(d.filter.check(),
		require(d.topic != "", "no dead-letter topic: give --topic"),
		require(least <= d.maxBatchBytes && d.maxBatchBytes <= most, fmt.Sprintf("--max-batch-bytes is %d, want %d to %d", d.maxBatchBytes, least, most)))
}

func (d *redrive) run(ctx context.Context, s *session) error {
	d.session, d.group, d.shown = s, cmp.Or(d.group, d.topic+"-redrive"), time.Now()
	d.progress, d.partitions = map[int32]*progress{}, map[string]int{}
	d.outcome = outcome{DryRun: d.dryRun, Sent: map[string]int{}}
	err := s.connect(ctx, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.AllowIdempotentProduceCancellation(),
		kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(int32(d.maxBatchBytes)))
	if err != nil {
		return err
	}
	unsent, err := d.resume(ctx)
	if err != nil {
		return err
	}
	err = s.read(ctx, unsent, kgo.ReadCommitted(), func(partition int32, letters []*kgo.Record, next int64) error {
		return d.visit(ctx, partition, letters, next)
	})
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted: run it again to go on" + d.sinceHint())
	}
	return errors.Join(err, d.report())
}

// sinceHint matters when --since was an age, which means a later time on each run.
func (d *redrive) sinceHint() string {
	if d.filter.Since == 0 {
		return ""
	}
	return ", with --since " + time.UnixMilli(d.filter.Since).UTC().Format(time.RFC3339Nano)
}

// resume reads the progress, and returns what lies between it and the topic's end.
func (d *redrive) resume(ctx context.Context) (log, error) {
	l, err := d.measure(ctx, d.topic)
	if err := cmp.Or(err, l.missing()); err != nil {
		return l, err
	}
	ctx, cancel := d.limit(ctx)
	defer cancel()
	commits, err := d.admin.FetchOffsets(ctx, d.group)
	if err = cmp.Or(err, commits.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return l, fmt.Errorf("reading the progress in group %q: %w", d.group, err)
	}
	for partition, span := range l.spans {
		stored, _ := commits.Lookup(d.topic, partition)
		p, err := readProgress(stored.Offset, l.id, span.End)
		if err != nil {
			return l, fmt.Errorf("the progress of partition %d in group %q cannot be used, so give a new --progress-group: %w", partition, d.group, err)
		}
		p.forgetBelow(span.Start)
		span.Start = p.start(d.filter)
		l.spans[partition], d.progress[partition] = span, p
		d.outcome.Unread += span.End - span.Start
	}
	// Find out before sending anything whether progress can be saved, with this filter in it.
	var room []byte
	if d.filter != (filter{}) {
		room, err = json.Marshal(progress{Passes: []pass{{d.filter, math.MaxInt64}}})
		if err != nil {
			return l, err
		}
	}
	return l, d.save(ctx, d.progress, len(room))
}

// visit sends the chosen ones among letters, and saves the progress up to next.
func (d *redrive) visit(ctx context.Context, partition int32, letters []*kgo.Record, next int64) error {
	p := d.progress[partition]
	letters = slices.DeleteFunc(letters, func(r *kgo.Record) bool { return !d.filter.matches(r) || p.sent(r) })
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		// The first letter goes alone. If it is the one that stopped the last run, nothing overtakes it.
		n := min(len(letters), lettersAtOnce)
		if len(d.outcome.Sent) == 0 || len(p.Strays) > 0 && n > 0 && letters[0].Offset < slices.Max(p.Strays) {
			n = min(n, 1)
		}
		reached := next
		if n < len(letters) {
			reached = letters[n].Offset
		}
		// An interrupt waits for this much, so that what was sent is also committed.
		if err := d.step(context.WithoutCancel(ctx), partition, letters[:n], reached); err != nil {
			return err
		}
		if letters = letters[n:]; len(letters) == 0 {
			return nil
		}
	}
}

func (d *redrive) step(ctx context.Context, partition int32, letters []*kgo.Record, next int64) error {
	p := d.progress[partition]
	sent, refused := d.send(ctx, letters)
	var err error
	if refused != nil {
		next = refused.offset
		err = fmt.Errorf("stopped at letter %s of %q: %w", letterID(partition, next), d.topic, refused.err)
		p.Strays = append(p.Strays, slices.DeleteFunc(sent, func(offset int64) bool { return offset < next })...)
	}
	d.outcome.Unread -= next - p.start(d.filter)
	p.advance(d.filter, next)
	if time.Since(d.shown) >= time.Second {
		d.shown = time.Now()
		total := 0
		for _, n := range d.outcome.Sent {
			total += n
		}
		fmt.Fprintf(d.stderr, "%s %d so far, with %d left to look at\n", d.verb(), total, d.outcome.Unread)
	}
	return errors.Join(err, d.save(ctx, map[int32]*progress{partition: p}, 0))
}

// save commits progress. It pads the metadata with so many spaces.
func (d *redrive) save(ctx context.Context, progress map[int32]*progress, padding int) error {
	if d.dryRun {
		return nil
	}
	var offsets kadm.Offsets
	for partition, p := range progress {
		metadata, err := p.metadata()
		if err != nil {
			return err
		}
		offsets.Add(kadm.Offset{Topic: d.topic, Partition: partition, At: p.next, LeaderEpoch: -1, Metadata: metadata + strings.Repeat(" ", padding)})
	}
	ctx, cancel := d.limit(ctx)
	defer cancel()
	switch err := d.admin.CommitAllOffsets(ctx, d.group, offsets); {
	case errors.Is(err, kerr.OffsetMetadataTooLarge):
		return fmt.Errorf("group %q has no room to remember this filter; give a shorter one, none, or a new --progress-group: %w", d.group, err)
	case err != nil:
		return fmt.Errorf("cannot save the progress in group %q, which must have no members: %w", d.group, err)
	}
	return nil
}

func (d *redrive) verb() string {
	if d.dryRun {
		return "would send"
	}
	return "sent"
}

func (d *redrive) report() error {
	if d.json {
		return writeJSON(d.stdout, d.outcome)
	}
	var text strings.Builder
	for _, topic := range slices.Sorted(maps.Keys(d.outcome.Sent)) {
		fmt.Fprintf(&text, "%s %d to %s\n", d.verb(), d.outcome.Sent[topic], printable.Text(topic))
	}
	if d.outcome.Unroutable > 0 {
		fmt.Fprintf(&text, "went past %d with no origin\n", d.outcome.Unroutable)
	}
	if text.Len() == 0 && d.outcome.Unread == 0 {
		text.WriteString("nothing to send\n")
	}
	_, err := fmt.Fprint(d.stdout, text.String())
	return err
}
