package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/examples/internal/exampletest"
	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/paralleltest"
)

func checkRun(t *testing.T, c exampletest.Cluster) {
	t.Helper()
	out := exampletest.Succeeds(t, run, nil, "-brokers", c.Brokers.String(), "-orders=1000")
	for label, want := range map[string]string{"invoices": "990", "dead letters": "10", "missing": "0", "extra": "0", "out of order": "0"} {
		if got := exampletest.Row(t, out, label)[0]; got != want {
			t.Errorf("%s: %s, want %s", label, got, want)
		}
	}
}

func TestEachOrderIsInvoicedOnceThoughTransactionsAbort(t *testing.T) {
	c := exampletest.Fake(t)
	refusal := c.Embedded.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.RebalanceInProgress, Count: 2})
	checkRun(t, c)
	if refusal.Hits() == 0 {
		t.Error("no transaction was refused")
	}
}

func TestHandlerEmitsAnInvoiceOrGivesUp(t *testing.T) {
	handle := parallel.Typed(json.Unmarshal, invoicer{topic: "invoices", tax: func(context.Context, order) (int, error) { return 20, nil }}.handle)
	got := paralleltest.Run(t.Context(), handle, &kgo.Record{Key: []byte("ann"), Value: []byte(`{"id":7,"cents":100}`)}, 1)
	if got.Err != nil || len(got.Emitted) != 1 {
		t.Fatalf("got %+v, want one invoice", got)
	}
	if r := got.Emitted[0]; r.Topic != "invoices" || string(r.Key) != "ann" || string(r.Value) != `{"order":7,"cents":120,"tax_cents":20}` {
		t.Errorf("emitted %s %s to %s", r.Key, r.Value, r.Topic)
	}
	for _, value := range []string{"", "null", `{"id":1.5}`} {
		if got := paralleltest.Run(t.Context(), handle, &kgo.Record{Value: []byte(value)}, 1); !parallel.IsPermanent(got.Err) {
			t.Errorf("%q: got %v, want a permanent failure", value, got.Err)
		}
	}
}

func TestOrdersAreInvoicedInOrderThroughRetriesAndARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := paralleltest.Start(t, parallel.Config{
			Topics: []string{"orders"}, DeadLetterTopic: "dead", TransactionalIDPrefix: "pipeline",
			Handler: parallel.Typed(json.Unmarshal, invoicer{topic: "invoices", tax: flakyTax}.handle),
		})
		for i := range 500 {
			if h.Produce(newOrder(i)); i == 250 {
				h.Restart()
			}
		}
		h.Wait()
		if err := audit(t.Output(), 500, h.Records("invoices"), h.Records("dead")); err != nil {
			t.Error(err)
		}
	})
}

func TestAuditFindsEachFault(t *testing.T) {
	invoices := func(ids ...int) (records []*kgo.Record) {
		for _, id := range ids {
			records = append(records, &kgo.Record{Value: fmt.Appendf(nil, `{"order":%d}`, id)})
		}
		return records
	}
	for label, ids := range map[string][]int{"missing": {1, 3}, "extra": {1, 2, 2, 3}, "out of order": {2, 1, 3}} {
		var out strings.Builder
		if err := audit(&out, 3, invoices(ids...), nil); err == nil || exampletest.Row(t, out.String(), label)[0] != "1" {
			t.Errorf("invoices %v: got %v after\n%s", ids, err, &out)
		}
	}
	if audit(io.Discard, 3, invoices(1, 2, 3), []*kgo.Record{{}}) == nil {
		t.Error("a dead letter too many passed")
	}
}
