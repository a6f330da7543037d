package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/twmb/franz-go/pkg/kgo"
)

// audit prints how the output compares with the orders 1 to n, and fails unless
// each good one has one invoice, in order, and each malformed one a dead letter.
func audit(w io.Writer, n int, invoices, deadLetters []*kgo.Record) error {
	var missing, extra, disordered, bad int
	seen, latest := map[int]bool{}, map[string]int{}
	for _, r := range invoices {
		var v invoice
		if err := json.Unmarshal(r.Value, &v); err != nil {
			return fmt.Errorf("partition %d, offset %d holds no invoice", r.Partition, r.Offset)
		}
		switch {
		case seen[v.Order] || v.Order < 1 || v.Order > n || malformed(v.Order):
			extra++
		case v.Order < latest[string(r.Key)]:
			disordered++
		}
		seen[v.Order], latest[string(r.Key)] = true, v.Order
	}
	for id := 1; id <= n; id++ {
		if malformed(id) {
			bad++
		} else if !seen[id] {
			missing++
		}
	}

	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\nA read_committed reader sees:\ninvoices\t%d\ndead letters\t%d\nmissing\t%d\nextra\t%d\nout of order\t%d\n",
		len(invoices), len(deadLetters), missing, extra, disordered)
	if err := table.Flush(); err != nil {
		return err
	}
	if missing+extra+disordered > 0 || len(deadLetters) != bad {
		return errors.New("the output is not exactly once and in order")
	}
	return nil
}
