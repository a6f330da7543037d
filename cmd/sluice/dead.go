package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/report/printable"
	"github.com/sluice/sluice/parallel"
)

// dead lists or counts dead letters, and changes nothing.
type dead struct {
	topic         string
	filter        filter
	count, values bool
	limit         int
}

// letter is a dead letter in JSON. A number whose header is missing is -1.
type letter struct {
	ID        string    `json:"id"`
	Time      time.Time `json:"time"`
	Topic     string    `json:"topic"`
	Partition int64     `json:"partition"`
	Offset    int64     `json:"offset"`
	Group     string    `json:"group"`
	Attempts  int64     `json:"attempts"`
	Error     string    `json:"error"`
	// A key or value that is not UTF-8 is given in base64 instead.
	Key         *string `json:"key,omitempty"`
	KeyBase64   []byte  `json:"key_base64,omitempty"`
	Value       *string `json:"value,omitempty"`
	ValueBase64 []byte  `json:"value_base64,omitempty"`
}

func (d *dead) declare(flags *flag.FlagSet) {
	flags.StringVar(&d.topic, "topic", "", "the dead-letter `topic` (required)")
	flags.BoolVar(&d.count, "count", false, "count the letters by error, whatever its numbers, instead of listing them")
	flags.BoolVar(&d.values, "values", false, "show each letter's value too")
	flags.IntVar(&d.limit, "limit", 0, "print at most this `number` of rows")
	d.filter.declare(flags)
}

func (d *dead) check() error {
	return errors.Join(d.filter.check(),
		require(d.topic != "", "no dead-letter topic: give --topic"),
		require(d.limit >= 0, fmt.Sprintf("--limit is %d, want 0 or more", d.limit)),
		require(!d.count || !d.values, "--count lists no letters, so it cannot go with --values"))
}

func (d *dead) run(ctx context.Context, s *session) error {
	if err := s.connect(ctx); err != nil {
		return err
	}
	l, err := s.measure(ctx, d.topic)
	if err != nil {
		return err
	}
	show := d.list
	if d.count {
		show = d.countByError
	}
	out := bufio.NewWriterSize(s.stdout, 64<<10) // a table is written a cell at a time
	rows, err := show(ctx, s, l, out)
	switch err = cmp.Or(out.Flush(), err); {
	case errors.Is(err, errEnough):
		fmt.Fprintf(s.stderr, "There are more than the %d rows shown.\n", d.limit)
	case err != nil:
		return err
	case rows == 0 && len(l.down) == 0:
		fmt.Fprintln(s.stderr, "There are no such dead letters.")
	}
	if err := l.missing(); err != nil {
		return fmt.Errorf("letters may be left out: %w", err)
	}
	return nil
}

func (d *dead) each(ctx context.Context, s *session, l log, visit func(*kgo.Record) error) error {
	return s.read(ctx, l, kgo.ReadCommitted(), func(_ int32, records []*kgo.Record, _ int64) error {
		for _, r := range records {
			if d.filter.matches(r) {
				if err := visit(r); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (d *dead) list(ctx context.Context, s *session, l log, out io.Writer) (rows int, err error) {
	const rowsInMemory = 1000
	table := newTable(out)
	err = d.each(ctx, s, l, func(r *kgo.Record) error {
		if rows++; d.limit > 0 && rows > d.limit {
			return errEnough
		}
		row := d.describe(r)
		if s.json {
			return writeJSON(out, row)
		}
		heading, last := "ERROR", printable.Text(row.Error)
		if d.values {
			heading, last = heading+"\tVALUE", last+"\t"+printable.Key(r.Value)
		}
		if rows == 1 {
			fmt.Fprintln(table, "ID\tTIME\tTOPIC\tPARTITION\tOFFSET\tGROUP\tATTEMPTS\tKEY\t"+heading)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", row.ID, row.Time.Format(time.RFC3339),
			cmp.Or(printable.Text(row.Topic), none), figure(row.Partition), figure(row.Offset),
			cmp.Or(printable.Text(row.Group), none), figure(row.Attempts), printable.Key(r.Key), last)
		if rows%rowsInMemory == 0 {
			return table.Flush()
		}
		return nil
	})
	return rows, cmp.Or(table.Flush(), err)
}

func (d *dead) describe(r *kgo.Record) letter {
	l := letter{
		ID:        letterID(r.Partition, r.Offset),
		Time:      r.Timestamp.UTC(),
		Topic:     header(r, parallel.HeaderTopic),
		Partition: number(r, parallel.HeaderPartition),
		Offset:    number(r, parallel.HeaderOffset),
		Group:     header(r, parallel.HeaderGroup),
		Attempts:  number(r, parallel.HeaderAttempts),
		Error:     header(r, parallel.HeaderError),
	}
	l.Key, l.KeyBase64 = textOrBytes(r.Key)
	if d.values {
		l.Value, l.ValueBase64 = textOrBytes(r.Value)
	}
	return l
}

func textOrBytes(b []byte) (*string, []byte) {
	if b != nil && utf8.Valid(b) {
		return new(string(b)), nil
	}
	return nil, b
}

func (d *dead) countByError(ctx context.Context, s *session, l log, out io.Writer) (rows int, err error) {
	counted := counter{}
	err = d.each(ctx, s, l, func(r *kgo.Record) error {
		counted.add(header(r, parallel.HeaderError), r.Timestamp.UTC())
		return nil
	})
	tallies := counted.tallies()
	if err != nil || len(tallies) == 0 {
		return 0, err
	}
	if d.limit > 0 && len(tallies) > d.limit {
		tallies, err = tallies[:d.limit], errEnough
	}
	return len(tallies), cmp.Or(writeTallies(out, s.json, tallies), err)
}

func writeTallies(out io.Writer, asJSON bool, tallies []tally) error {
	if asJSON {
		for _, t := range tallies {
			if err := writeJSON(out, t); err != nil {
				return err
			}
		}
		return nil
	}
	table := newTable(out)
	fmt.Fprintln(table, "COUNT\tFIRST\tLAST\tERROR")
	for _, t := range tallies {
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\n", t.Count, t.First.Format(time.RFC3339), t.Last.Format(time.RFC3339), cmp.Or(printable.Text(t.Error), none))
	}
	return table.Flush()
}
