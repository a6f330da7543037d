package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/report/printable"
)

// lettersAtOnce is how many letters are sent between two saves of the progress, and so how many a crash can repeat.
const lettersAtOnce = 100

// redrive sends dead letters back. It stops at the end that the topic had when it
// began, so a record that fails again is not sent round in a circle.
type redrive struct {
	topic, group, keptIn   string
	filter                 filter
	dryRun, skipUnroutable bool
	maxBatchBytes          int

	*session
	progress   *progress
	queue      queue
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
	// Unread is how many of the chosen letters are left.
	Unread int64 `json:"unread"`
}

func (d *redrive) declare(flags *flag.FlagSet) {
	flags.StringVar(&d.topic, "topic", "", "the dead-letter `topic` (required)")
	flags.StringVar(&d.group, "progress-group", "", "the `name` under which what was sent is remembered (default: the topic's name and -redrive)")
	flags.StringVar(&d.keptIn, "progress-topic", "", "the compacted `topic` that remembers it (default: the topic's name and -redrive-progress)")
	flags.BoolVar(&d.dryRun, "dry-run", false, "count, but send and commit nothing")
	flags.BoolVar(&d.skipUnroutable, "skip-unroutable", false, "go past letters whose origin is not given or no longer exists, instead of stopping")
	flags.IntVar(&d.maxBatchBytes, "max-batch-bytes", 1_000_012, "the largest batch to write, in `bytes`; match it to the origin's max.message.bytes")
	d.filter.declare(flags)
}

func (d *redrive) check() error {
	const least, most = 512, 64 << 20
	return errors.Join(d.filter.check(),
		require(d.topic != "", "no dead-letter topic: give --topic"),
		require(d.keptIn == "" || d.keptIn != d.topic, "--progress-topic is the dead-letter topic, want another"),
		require(least <= d.maxBatchBytes && d.maxBatchBytes <= most, fmt.Sprintf("--max-batch-bytes is %d, want %d to %d", d.maxBatchBytes, least, most)))
}

func (d *redrive) run(ctx context.Context, s *session) error {
	d.session, d.shown = s, time.Now()
	d.group, d.keptIn = cmp.Or(d.group, d.topic+"-redrive"), cmp.Or(d.keptIn, d.topic+"-redrive-progress")
	d.partitions, d.queue = map[string]int{}, queue{targets: map[target]*target{}}
	d.outcome = outcome{DryRun: d.dryRun, Sent: map[string]int{}}
	defer d.queue.bodies.close()
	err := s.connect(ctx, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.AllowIdempotentProduceCancellation(),
		kgo.ManualFlushing(), kgo.ProducerBatchMaxBytes(int32(d.maxBatchBytes)), kgo.MetadataMinAge(250*time.Millisecond))
	if err != nil {
		return err
	}
	if err := d.gather(ctx); err != nil {
		return d.explain(err)
	}
	return errors.Join(d.explain(d.sendAll(ctx)), d.report())
}

func (d *redrive) explain(err error) error {
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted: run it again to go on" + d.sinceHint())
	}
	return err
}

// sinceHint matters when --since was an age, which means a later time on each run.
func (d *redrive) sinceHint() string {
	if d.filter.Since == 0 {
		return ""
	}
	return ", with --since " + time.UnixMilli(d.filter.Since).UTC().Format(time.RFC3339Nano)
}

// gather reads the progress, and queues the chosen letters that it lacks.
func (d *redrive) gather(ctx context.Context) error {
	l, err := d.measure(ctx, d.topic)
	if err != nil {
		return err
	}
	if err := l.missing(); err != nil {
		return fmt.Errorf("nothing is sent, since a lane's earlier letters may be out of reach: %w", err)
	}
	commits, err := d.readCommits(ctx, d.group, l)
	if err != nil {
		return err
	}
	d.progress = newProgress(d.group, l)
	if err := (progressTopic{d.session, d.keptIn}).load(ctx, d.progress, !d.dryRun); err != nil {
		return err
	}
	reached := map[int32]int64{}
	for partition, span := range l.spans {
		d.progress.add(partition, span.Start, commits[partition].next)
		span.Start = d.progress.firstMissing(partition, span.Start)
		l.spans[partition], reached[partition] = span, span.Start
	}
	return d.read(ctx, l, kgo.ReadCommitted(), func(partition int32, letters []*kgo.Record, next int64) error {
		for _, r := range letters {
			d.progress.add(partition, reached[partition], r.Offset) // offsets without a letter
			reached[partition] = r.Offset + 1
			if commits[partition].sent(r) {
				d.progress.add(partition, r.Offset, r.Offset+1)
			} else if !d.progress.has(partition, r.Offset) && d.filter.matches(r) {
				if err := d.queue.add(r); err != nil {
					return err
				}
			}
		}
		d.progress.add(partition, reached[partition], next)
		reached[partition] = next
		d.show(fmt.Sprintf("found %d so far", len(d.queue.letters)))
		return nil
	})
}

// sendAll empties the queue, and saves the progress as it goes.
func (d *redrive) sendAll(ctx context.Context) error {
	d.queue.sort()
	total := len(d.queue.letters)
	d.outcome.Unread = int64(total)
	if total > 0 { // find out before sending anything whether progress can be saved
		d.progress.change(blockOf(d.queue.letters[0].partition, d.queue.letters[0].offset))
	}
	// An interrupt waits for a step, so that what was sent is also saved.
	whole := context.WithoutCancel(ctx)
	err := d.save(whole)
	for err == nil && len(d.queue.letters) > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		// kgo refuses a letter that is too large for a batch, and sends those behind it. So a large one goes alone.
		err = errors.Join(d.send(whole, d.queue.take(lettersAtOnce, d.maxBatchBytes/2)), d.save(whole))
		d.show(fmt.Sprintf("%s %d of %d", d.verb(), total-int(d.outcome.Unread)-d.outcome.Unroutable, total))
	}
	return err
}

func (d *redrive) save(ctx context.Context) error {
	if d.dryRun {
		return nil
	}
	return progressTopic{d.session, d.keptIn}.save(ctx, d.progress)
}

// show prints how far the run has come, at most once a second.
func (d *redrive) show(line string) {
	if time.Since(d.shown) >= time.Second {
		d.shown = time.Now()
		fmt.Fprintln(d.stderr, line)
	}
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
