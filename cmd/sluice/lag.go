package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/report/printable"
	"github.com/sluice/sluice/parallel"
)

// mostRows is how many stuck lanes are listed, and how many tenants.
const mostRows = 50

// lag reports on a group. It works on any group, and changes nothing.
type lag struct {
	group string
	watch time.Duration
}

func (l *lag) declare(flags *flag.FlagSet) {
	flags.StringVar(&l.group, "group", "", "the consumer group's `name` (required)")
	flags.DurationVar(&l.watch, "watch", 0, "report again at this `interval`, such as 2s, until interrupted")
}

func (l *lag) check() error {
	return errors.Join(
		require(l.group != "", "no group: give --group"),
		require(l.watch >= 0, fmt.Sprintf("--watch is %v, want 0 or more", l.watch)))
}

func (l *lag) run(ctx context.Context, s *session) error {
	if err := s.connect(ctx); err != nil {
		return err
	}
	report, err := l.report(ctx, s)
	if err != nil {
		return err
	}
	if l.watch == 0 {
		return incomplete(report)
	}
	// A watch goes on through errors, since it is wanted most while things go wrong.
	for tick := time.Tick(l.watch); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
			if _, err := l.report(ctx, s); err != nil && ctx.Err() == nil {
				s.complain(fmt.Errorf("no report this time: %w", err))
			}
		}
	}
}

func (l *lag) report(ctx context.Context, s *session) (parallel.GroupReport, error) {
	report, err := s.inspect(ctx, l.group)
	switch {
	case err != nil:
		return report, err
	case s.json:
		return report, writeJSON(s.stdout, report)
	}
	return report, writeLag(s.stdout, report, time.Now())
}

func (s *session) inspect(ctx context.Context, group string) (parallel.GroupReport, error) {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	return parallel.Inspect(ctx, s.admin, group)
}

// incomplete returns an error if the report's totals leave a partition out.
func incomplete(r parallel.GroupReport) error {
	for _, p := range r.Partitions {
		if p.Error != "" {
			return fmt.Errorf("the totals are incomplete: partition %d of topic %q: %s", p.Partition, p.Topic, p.Error)
		}
	}
	return nil
}

func writeLag(w io.Writer, r parallel.GroupReport, now time.Time) error {
	table := newTable(w)
	fmt.Fprintf(table, "%s group %s: %s, %s protocol, members %d, lag %d, remaining %d, backlog %s%s\n",
		now.Format(time.TimeOnly), printable.Text(r.Group), printable.Text(r.State), r.Protocol, r.Members, r.Lag, r.Remaining, backlog(r), tenants(r))
	fmt.Fprintln(table, "TOPIC\tPARTITION\tOWNER\tCOMMITTED\tEND\tLAG\tREMAINING\tBACKLOG\tFIRST HOLES")
	for _, p := range r.Partitions {
		if p.Error != "" {
			p.Lag, p.Remaining, p.Backlog = -1, -1, -1
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", printable.Text(p.Topic), p.Partition, owner(p.Owner),
			figure(p.Committed), figure(p.End), figure(p.Lag), figure(p.Remaining), figure(p.Backlog), holes(p))
	}
	fmt.Fprintln(table)
	writeCrashes(table, r, now)
	writeStuck(table, r, now)
	writeTenants(table, r, now)
	return table.Flush()
}

func backlog(r parallel.GroupReport) string {
	if r.BacklogAge == 0 {
		return figure(r.Backlog)
	}
	return fmt.Sprintf("%d, the oldest from %v ago", r.Backlog, r.BacklogAge.Round(time.Second))
}

// stuckLane is a lane that a commit calls failing, parked or both.
type stuckLane struct {
	topic     string
	partition int32
	parallel.FailingRecord
	parked int64 // -1 if it is not
}

// stuckLanes lists those that have been failing longest first.
func stuckLanes(r parallel.GroupReport, now time.Time) (lanes []stuckLane) {
	for _, p := range r.Partitions {
		own := len(lanes)
		for _, f := range p.Failing {
			lanes = append(lanes, stuckLane{p.Topic, p.Partition, f, -1})
		}
		for _, l := range p.Parked {
			if i := slices.IndexFunc(lanes[own:], func(s stuckLane) bool { return s.Offset == l.Offset }); i >= 0 {
				lanes[own+i].parked = l.Records
			} else {
				lanes = append(lanes, stuckLane{p.Topic, p.Partition, parallel.FailingRecord{Offset: l.Offset}, l.Records})
			}
		}
	}
	slices.SortStableFunc(lanes, func(a, b stuckLane) int { return cmp.Or(a.Since, now).Compare(cmp.Or(b.Since, now)) })
	return lanes
}

func writeStuck(table io.Writer, r parallel.GroupReport, now time.Time) {
	lanes := stuckLanes(r, now)
	if len(lanes) == 0 {
		return
	}
	fmt.Fprintln(table, "STUCK IN\tPARTITION\tOFFSET\tFAILING FOR\tATTEMPTS\tRETRY IN\tPARKED RECORDS")
	for _, l := range lanes[:min(len(lanes), mostRows)] {
		attempts, retryIn := none, none
		if !l.Since.IsZero() {
			attempts = figure(int64(l.Attempts))
		}
		if l.RetryAt.After(now) {
			retryIn = l.RetryAt.Sub(now).Round(time.Second).String()
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%s\t%s\t%s\n", printable.Text(l.topic), l.partition, l.Offset, lasted(l.Since, now), attempts, retryIn, figure(l.parked))
	}
	endRows(table, len(lanes))
}

// endRows ends a table that has so many rows to list.
func endRows(table io.Writer, rows int) {
	if rows > mostRows {
		fmt.Fprintf(table, "and %d more, which --json lists\n", rows-mostRows)
	}
	fmt.Fprintln(table)
}

func tenants(r parallel.GroupReport) string {
	if r.ParkedTenants == 0 {
		return ""
	}
	return fmt.Sprintf(", parked tenants %d, of which %d failing", r.ParkedTenants, r.FailingTenants)
}

func writeTenants(table io.Writer, r parallel.GroupReport, now time.Time) {
	if r.ParkedTenants == 0 {
		return
	}
	fmt.Fprintln(table, "PARKED TENANT IN\tPARTITION\tFROM OFFSET\tFAILING FOR\tPARKED RECORDS")
	rows := 0
	for _, p := range r.Partitions {
		for _, t := range p.Tenants {
			if rows++; rows <= mostRows {
				fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%d\n", printable.Text(p.Topic), p.Partition, t.Offset, lasted(t.FailingSince, now), t.Records)
			}
		}
	}
	endRows(table, rows)
}

func lasted(since, now time.Time) string {
	if since.IsZero() {
		return none
	}
	return max(0, now.Sub(since)).Round(time.Second).String()
}

// writeCrashes lists the partitions in which a record may be killing the process.
func writeCrashes(table io.Writer, r parallel.GroupReport, now time.Time) {
	hunted := slices.DeleteFunc(slices.Clone(r.Partitions), func(p parallel.PartitionReport) bool { return p.Crash == nil })
	if len(hunted) == 0 {
		return
	}
	fmt.Fprintln(table, "CRASHES IN\tPARTITION\tFOR\tSUSPECTS\tACCUSED\tCONVICTED")
	for _, p := range hunted {
		c, suspects := p.Crash, none
		if c.Suspects != nil {
			suspects = span(*c.Suspects)
		}
		fmt.Fprintf(table, "%s\t%d\t%v\t%s\t%s\t%s\n", printable.Text(p.Topic), p.Partition, max(0, now.Sub(c.Since)).Round(time.Second),
			suspects, listOf(c.Accused, figure), listOf(c.Convicted, figure))
	}
	fmt.Fprintln(table)
}

func owner(o *parallel.Owner) string {
	if o == nil {
		return none
	}
	return printable.Text(cmp.Or(o.InstanceID, o.ClientID, o.MemberID) + "@" + strings.TrimPrefix(o.Host, "/"))
}

// holes lists each hole by its first and last offset, or says why none is known.
func holes(p parallel.PartitionReport) string {
	if why := cmp.Or(p.Error, p.Note); why != "" {
		return "(" + printable.Text(why) + ")"
	}
	return listOf(p.Holes, span)
}

func span(r parallel.OffsetRange) string {
	if last := r.End - 1; last > r.Start {
		return figure(r.Start) + "-" + figure(last)
	}
	return figure(r.Start)
}

func listOf[T any](items []T, text func(T) string) string {
	var listed []string
	for _, item := range items {
		listed = append(listed, text(item))
	}
	return cmp.Or(strings.Join(listed, ","), none)
}
