package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sluice/sluice/examples/internal/cli"
	"github.com/sluice/sluice/parallel"
)

const none = "-"

func writeTable(w io.Writer, r parallel.GroupReport) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s group %s: %s, %s protocol, members %d, lag %d, remaining %d\n",
		time.Now().Format(time.TimeOnly), cli.Printable(r.Group), cli.Printable(r.State), r.Protocol, r.Members, r.Lag, r.Remaining)
	fmt.Fprintln(table, "TOPIC\tPARTITION\tOWNER\tCOMMITTED\tEND\tLAG\tREMAINING\tFIRST HOLES")
	for _, p := range r.Partitions {
		if p.Error != "" {
			p.Lag, p.Remaining = -1, -1
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\n", cli.Printable(p.Topic), p.Partition, owner(p.Owner),
			figure(p.Committed), figure(p.End), figure(p.Lag), figure(p.Remaining), holes(p))
	}
	fmt.Fprintln(table)
	return table.Flush()
}

func figure(n int64) string {
	if n < 0 {
		return none
	}
	return strconv.FormatInt(n, 10)
}

func owner(o *parallel.Owner) string {
	if o == nil {
		return none
	}
	return cli.Printable(cmp.Or(o.InstanceID, o.ClientID, o.MemberID) + "@" + strings.TrimPrefix(o.Host, "/"))
}

// holes lists each hole by its first and last offset, or says why none is known.
func holes(p parallel.PartitionReport) string {
	if why := cmp.Or(p.Error, p.Note); why != "" {
		return "(" + cli.Printable(why) + ")"
	}
	var listed []string
	for _, hole := range p.Holes {
		text := figure(hole.Start)
		if last := hole.End - 1; last > hole.Start {
			text += "-" + figure(last)
		}
		listed = append(listed, text)
	}
	return cmp.Or(strings.Join(listed, ","), none)
}
